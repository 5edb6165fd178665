"""Builds the table of runs for CSV and LaTeX: a row for each run or judge, or for each group if any."""

from collections.abc import Iterator, Mapping
from itertools import chain, zip_longest
from typing import Any

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.reporting.arranging import in_order, warnings_of
from jsonl_analytics.reporting.model import Document, Entry, PaperTable, ReportTable, RunTable, Section
from jsonl_analytics.run_names import natural_order, short_names, without_endings

MOST_PAPER_METRICS = 5


def run_table_of(report: Document) -> RunTable:
    if report.run_table:
        return report.run_table
    if not any(section.entries for section in report.sections):
        raise UsageError("this report has no table of runs; save it as .html, .md or .json")
    # The sections of one format share a table.
    by_format: dict[str, list[Section]] = {}
    for section in report.sections:
        by_format.setdefault(section.quality[0].format, []).append(section)
    noun = report.entry_noun
    pieces = [piece for sections in by_format.values() if (piece := _of_groups(sections, noun))]
    pieces = pieces or [
        sections[0].run_table or _of_entries(sections, noun) for sections in by_format.values()
    ]
    frame = pl.concat((piece.frame for piece in pieces), how="diagonal_relaxed")
    return RunTable(frame, [paper for piece in pieces for paper in piece.papers])


def _of_entries(sections: list[Section], noun: str) -> RunTable:
    by_row = _entries_by_row(sections)
    rows = [{noun: name} | _joined_row(entries, noun) for name, entries in by_row.items()]
    frame = pl.DataFrame(rows, infer_schema_length=None)
    metrics = _paper_metrics(sections, frame)
    bold = set(_best_cells(list(by_row.values()), metrics))

    sentences = [sections[0].title + "." if len(sections) == 1 else sections[0].title.partition(":")[0] + "."]
    if bold:
        entries = [entry for section in sections for entry in section.entries]
        is_one_basis = all(
            len({entry.bases[name] for entry in entries if name in entry.bases}) < 2 for name in metrics
        )
        among = "" if is_one_basis else f", among the {noun}s that were measured on the same data"
        sentences.append(f"The best value of a column is in bold{among}.")
    sentences += (caveat for section in sections for caveat in warnings_of(section))
    names = frame.with_columns(pl.Series(noun, short_names(list(by_row))))
    return RunTable(frame, [PaperTable(" ".join(sentences), names, [noun], metrics, sections[0].terms, bold)])


def _models_that_share_a_row(sections: list[Section]) -> set[str]:
    """Name the models with several logs, no two of which give the same metric."""
    leads_by_model: dict[str, list[str]] = {}
    for section in sections:
        for entry in section.entries:
            leads_by_model.setdefault(entry.model, []).append(next(iter(section.directions), ""))
    taken = {"", *(entry.name for section in sections for entry in section.entries)}
    return {model for model, leads in leads_by_model.items() if 1 < len(leads) == len(set(leads))} - taken


def _entries_by_row(sections: list[Section]) -> dict[str, list[Entry]]:
    models = _models_that_share_a_row(sections)
    rows: dict[str, list[Entry]] = {}
    for section in sections:
        for entry in section.entries:
            rows.setdefault(entry.model if entry.model in models else entry.name, []).append(entry)
    return {name: rows[name] for name in sorted(rows, key=natural_order)}


def _joined_row(entries: list[Entry], noun: str) -> dict[str, Any]:
    """Join the logs of one model. What they disagree on, such as their number of tokens, is left empty."""
    row: dict[str, Any] = {}
    for entry in entries:
        for name, value in entry.as_row().items():
            column = f"{name}_" if name == noun else name
            row[column] = value if row.get(column, value) == value else None
    return row


def _paper_metrics(sections: list[Section], frame: pl.DataFrame) -> dict[str, int]:
    numbers = [column.name for column in frame if column.dtype.is_numeric() and column.count()]
    directions = {name: way for section in sections for name, way in section.directions.items()}
    if not directions:
        return {name: 0 for section in sections for name in section.headline if name in numbers}
    in_turn = dict.fromkeys(chain.from_iterable(zip_longest(*(section.directions for section in sections))))
    chosen = [name for name in in_turn if name in numbers][:MOST_PAPER_METRICS]
    return {name: way for name, way in directions.items() if name in chosen}


def _best_cells(rows: list[list[Entry]], metrics: Mapping[str, int]) -> Iterator[tuple[int, str]]:
    for name, direction in metrics.items():
        gains_by_basis: dict[object, dict[int, float]] = {}
        for at, entries in enumerate(rows):
            for entry in entries:
                if entry.has(name):
                    gains_by_basis.setdefault(entry.bases.get(name), {})[at] = entry.metrics[name] * direction
        for gains in gains_by_basis.values():
            yield from ((at, name) for at in best_of(gains))


def best_of(gains: Mapping[int, float]) -> list[int]:
    """Give the rows with the highest gain. No row is best where all are equal."""
    best = [at for at, gain in gains.items() if gain == max(gains.values())]
    return best if len(best) < len(gains) else []


def _of_groups(sections: list[Section], noun: str) -> RunTable | None:
    """Stack the tables that `by=` added, if there are any."""
    frames: list[pl.DataFrame] = []
    papers: list[PaperTable] = []
    for section in sections:
        for entry in in_order(section.entries):
            for table in (table for table in entry.tables if table.keys):
                name = [] if noun in table.frame else [pl.lit(entry.name).alias(noun)]
                frames.append(table.frame.select(*name, pl.all()))
                papers += (_paper_of_groups(piece, entry, section) for piece in table.for_people)
    return RunTable(pl.concat(frames, how="diagonal_relaxed"), papers) if frames else None


def _paper_of_groups(table: ReportTable, entry: Entry, section: Section) -> PaperTable:
    metrics = [name for name in table.columns or table.frame.columns if name not in table.keys]
    caption = " ".join([f"{without_endings(entry.name)}: {table.title}.", *warnings_of(section)])
    return PaperTable(caption, table.frame, table.keys, dict.fromkeys(metrics, 0), section.terms)
