"""Arranges a section for people: its first screen, and its runs side by side or in rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.core.glossary import Glossary
from jsonl_analytics.core.quality import Quality
from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.cells import Grid, spelt
from jsonl_analytics.reporting.model import Chart, Document, Entry, Figure, ReportTable, Section
from jsonl_analytics.run_names import natural_order
from jsonl_analytics.wording import counted, once_each, shortened, visible

MOST_ABREAST = 4
MOST_ROWS = 200


class Opening(NamedTuple):
    alerts: list[str]
    summary: list[str]
    figures: list[Figure]
    grid: Grid | None
    """The figures of a few runs side by side, in place of `figures`."""
    quality: str
    is_flawed: bool
    caveats: list[str]
    chart: Chart | None
    later_charts: list[Chart]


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


_MOST_FIGURES, _MOST_CHART_ROWS, _MOST_REMARKS = 5, 20, 4


def summary_of(section: Section) -> list[str]:
    accepted = sum(own.accepted for own in section.quality)
    return section.summary or [f"{section.title}: {counted(accepted, 'accepted record')}."]


def key_metrics(section: Section) -> list[str]:
    names = section.key_metrics or section.headline
    present = (
        name for name in names if any(entry.metrics.get(name) is not None for entry in section.entries)
    )
    return list(present)[:_MOST_FIGURES]


def opening(section: Section, settings: Mapping[str, str]) -> Opening:
    figures, grid = section.figures, None
    if len(section.entries) == 1:
        (entry,), terms = section.entries, section.terms
        figures = [
            Figure(
                terms[name].label,
                *cells.cell(entry.metrics[name], name, terms, entry.intervals.get(name, ())),
            )
            for name in key_metrics(section)
        ]
    elif section.entries:
        grid = cells.headline(section, metrics=key_metrics(section))._replace(meanings=None)
    charts = [chart for chart in section.charts if chart.frame.height]
    main_chart = _main_chart(charts)
    return Opening(
        alerts=list(map(visible, section.alerts)),
        summary=list(map(visible, summary_of(section))),
        figures=figures,
        grid=grid,
        quality=_totals_line(section.quality),
        is_flawed=any(own.rejected or own.doubts for own in section.quality),
        caveats=list(map(visible, [*_conditions(settings), *_caveats(section)])),
        chart=main_chart,
        later_charts=[chart for chart in charts if chart is not main_chart],
    )


def _totals_line(found: Sequence[Quality]) -> str:
    first, *others = found
    totals = (
        sum(getattr(own, count) for own in found) for count in ("records", "accepted", "rejected", "warnings")
    )
    return cells.counts_line(counted(len(found), "input") if others else first.name, *totals)


def _remarks_on_logs(section: Section) -> list[str]:
    remarks = once_each({own.name: [*own.doubts, *own.notes] for own in section.quality})
    return [f"Data: {remark}." for remark in remarks]


def warnings_of(section: Section) -> list[str]:
    """All that a reader of the numbers must know."""
    return [*section.alerts, *section.caveats, *_remarks_on_logs(section)]


def _conditions(settings: Mapping[str, str]) -> list[str]:
    given = (name for name in ("where", "select") if name in settings)
    return [f"Narrowed by --{name}: {shortened(settings[name], 200)}" for name in given]


def _caveats(section: Section) -> list[str]:
    remarks = _remarks_on_logs(section)
    if len(remarks) > _MOST_REMARKS + 1:
        remarks[_MOST_REMARKS:] = [
            f"The full report has {len(remarks) - _MOST_REMARKS} more remarks on the data."
        ]
    return [*section.caveats, *remarks]


def _main_chart(charts: list[Chart]) -> Chart | None:
    """The first that fits the screen."""
    short = (
        chart
        for chart in charts
        if chart.kind not in ("bars", "intervals") or chart.frame["key"].n_unique() <= _MOST_CHART_ROWS
    )
    return next(short, charts[0] if charts else None)
