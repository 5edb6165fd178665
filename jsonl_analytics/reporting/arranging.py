"""Arranges a section for people: a few runs stand side by side, and many get a row each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.glossary import Glossary
from jsonl_analytics.reporting.model import Document, Entry, Figure, Quality, ReportTable, Section
from jsonl_analytics.reporting.opening import Opening, key_metrics, opening
from jsonl_analytics.run_names import natural_order

MOST_ABREAST = 4
MOST_ROWS = 200


def for_people(report: Document) -> list[tuple[Opening, Section]]:
    arranged = []
    for given in report.sections:
        section = _arranged(given, report.entry_noun)
        notes = [note for note in section.notes if note not in section.summary]
        # The opening counts every log, so it comes before they are condensed.
        arranged.append(
            (
                opening(section, report.settings),
                replace(section, quality=_condensed(section.quality), notes=notes),
            )
        )
    return arranged


def in_order(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: natural_order(entry.name))


def row_of(entry: Entry) -> dict[str, Any]:
    """Its metrics, each followed by the ends of its interval."""
    row = {}
    for name, value in entry.metrics.items():
        row[name] = value
        if name in entry.intervals and not entry.metrics.keys() & {f"{name}_low", f"{name}_high"}:
            row[f"{name}_low"], row[f"{name}_high"] = entry.intervals[name]
    return row


def frame_of(entries: Sequence[Entry], noun: str) -> pl.DataFrame:
    rows = [{noun: entry.name} | row_of(entry) for entry in in_order(entries)]
    return pl.DataFrame(rows, infer_schema_length=None)


def meanings(metrics: Sequence[str], terms: Glossary) -> str:
    return " ".join(f"{terms[name].label}: {terms[name].meaning}" for name in metrics if terms[name].meaning)


def _arranged(section: Section, noun: str) -> Section:
    entries = in_order(section.entries)
    section = replace(section, entries=entries)
    if len(entries) <= MOST_ABREAST:
        return section
    first, *others = _metric_tables(section, noun)
    tables = [*section.tables, *_stacked_tables(entries, noun), *others]
    return replace(section, entries=[], main_table=first, tables=tables, figures=_spans(section, noun))


def _spans(section: Section, noun: str) -> list[Figure]:
    """How many there are, and the range of each key metric."""
    figures = [Figure(f"{noun.capitalize()}s", f"{len(section.entries):,}")]
    for name in key_metrics(section)[:3]:
        values = [entry.metrics[name] for entry in section.entries if entry.metrics.get(name) is not None]
        ends = (spelt(end, name, section.terms[name].kind) for end in (min(values), max(values)))
        figures.append(Figure(section.terms[name].label, " to ".join(dict.fromkeys(ends))))
    return figures


def _metric_tables(section: Section, noun: str) -> Iterator[ReportTable]:
    frame = frame_of(section.entries, noun)
    names = [name for name in dict.fromkeys([*section.directions, *section.headline]) if name in frame]
    names = [name for name in names if frame[name].count()]
    for at in range(0, len(names), MOST_ABREAST):
        some = names[at : at + MOST_ABREAST]
        title = ", ".join(section.terms[name].label for name in some) if at else ""
        note = meanings(some, section.terms)
        yield ReportTable("", title, frame, note, [noun, *some], rows=frame.height, is_detail=at > 0)


def _stacked_tables(entries: list[Entry], noun: str) -> Iterator[ReportTable]:
    """One of each kind, in place of one an entry. The details of single entries are left to JSON."""
    by_title: dict[str, list[tuple[str, ReportTable]]] = {}
    for entry in entries:
        for table in entry.tables:
            for piece in table.pieces or [table]:
                if not piece.is_detail:
                    shown = piece if piece.shown is None else replace(piece, frame=piece.shown, shown=None)
                    by_title.setdefault(piece.title, []).append((entry.name, shown))
    for tables in by_title.values():
        first = tables[0][1]
        each = min(first.rows, max(MOST_ROWS // len(tables), 3))
        frames = [table.frame.head(each).with_columns(pl.lit(name).alias(noun)) for name, table in tables]
        frame, note = pl.concat(frames, how="diagonal_relaxed"), first.note
        if any(table.frame.height > each for _, table in tables):
            note += f" The first {each} rows of each {noun}; JSON has them all."
        columns = list(dict.fromkeys([noun, *(first.columns or first.frame.columns)]))
        yield replace(first, frame=frame, note=note, columns=columns, rows=frame.height, is_main=False)


def _condensed(found: list[Quality]) -> list[Quality]:
    """Many logs of which there is the same to say share a line."""
    if len(found) <= MOST_ABREAST:
        return found
    by_notes: dict[tuple[str, ...], list[Quality]] = {}
    for own in found:
        if not own.codes.height:
            by_notes.setdefault(tuple(own.notes), []).append(own)
    lines = [own for own in found if own.codes.height]
    for first, *rest in by_notes.values():
        if rest:
            records = first.records + sum(own.records for own in rest)
            name = f"{len(rest) + 1} logs" if len(rest) + 1 == len(found) else f"{len(rest) + 1} of the logs"
            notes = [f"in each, {note}" for note in first.notes]
            first = replace(first, name=name, records=records, accepted=records, notes=notes)
        lines.append(first)
    return lines
