"""Arranges a section for people: its first screen, and its runs side by side or, if many, in rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.core.declarations import Glossary
from jsonl_analytics.core.quality import Quality, with_unread_files_apart
from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.cells import Grid, spelt
from jsonl_analytics.reporting.model import Chart, Document, Entry, Figure, ReportTable, Section
from jsonl_analytics.run_names import natural_order
from jsonl_analytics.wording import counted, once_each, shortened, visible

MOST_ABREAST, MOST_ROWS = 4, 200
_MOST_FIGURES, _MOST_CHART_ROWS, _MOST_REMARKS = 5, 20, 4


class Opening(NamedTuple):
    """The opening is the first screen of a section."""

    alerts: list[str]
    summary: list[str]
    figures: list[Figure]
    grid: Grid | None
    """A few runs have their figures side by side here, and not in `figures`."""
    quality: str
    is_flawed: bool
    caveats: list[str]
    chart: Chart | None


def for_people(report: Document) -> list[tuple[Opening, Section]]:
    """Give each section's opening, and the rest of the section without what the opening has shown."""
    arranged = []
    for section in report.sections:
        section = replace(section, entries=in_order(section.entries))
        if len(section.entries) > MOST_ABREAST:
            section = _with_entries_in_rows(section, report.entry_noun)
        # The opening counts every log, so it comes before they are condensed.
        opening = _opening(section, report.settings)
        section.quality = _condensed(with_unread_files_apart(section.quality))
        section.notes = [note for note in section.notes if note not in section.summary]
        section.charts = [
            chart for chart in section.charts if chart.frame.height and chart is not opening.chart
        ]
        arranged.append((opening, section))
    return arranged


def in_order(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: natural_order(entry.name))


def frame_of(entries: Sequence[Entry], noun: str) -> pl.DataFrame:
    rows = [{noun: entry.name} | entry.as_row() for entry in in_order(entries)]
    return pl.DataFrame(rows, infer_schema_length=None)


def meanings(metrics: Sequence[str], terms: Glossary) -> str:
    return " ".join(f"{terms[name].label}: {terms[name].meaning}" for name in metrics if terms[name].meaning)


def summary_of(section: Section) -> list[str]:
    accepted = sum(log.accepted for log in section.quality)
    return section.summary or [f"{section.title}: {counted(accepted, 'accepted record')}."]


def key_metrics(section: Section) -> list[str]:
    return section.measured(section.key_metrics or section.headline)[:_MOST_FIGURES]


def warnings_of(section: Section) -> list[str]:
    """Give all that a reader of the numbers must know."""
    return [*section.alerts, *section.caveats, *_remarks_on_logs(section)]


def _opening(section: Section, settings: Mapping[str, str]) -> Opening:
    figures, grid = section.figures, None
    if len(section.entries) == 1:
        rows = cells.headline(section, metrics=key_metrics(section)).rows
        figures = [Figure(label.text, *value) for label, value in rows]
    elif section.entries:
        grid = cells.headline(section, metrics=key_metrics(section))._replace(meanings=None)
    logs = section.quality
    name = counted(len(logs), "input") if len(logs) > 1 else logs[0].name
    return Opening(
        alerts=list(map(visible, section.alerts)),
        summary=list(map(visible, summary_of(section))),
        figures=figures,
        grid=grid,
        quality=cells.quality_line(_pooled(logs, name)),
        is_flawed=any(log.rejected or log.doubts for log in logs),
        caveats=list(map(visible, _caveats(section, settings))),
        chart=_main_chart(section),
    )


def _caveats(section: Section, settings: Mapping[str, str]) -> list[str]:
    filters = [name for name in ("where", "select") if name in settings]
    conditions = [f"Narrowed by --{name}: {shortened(settings[name], 200)}" for name in filters]
    remarks = _remarks_on_logs(section)
    if (more := len(remarks) - _MOST_REMARKS) > 1:
        remarks[_MOST_REMARKS:] = [f"The full report has {more} more remarks on the data."]
    return [*conditions, *section.caveats, *remarks]


def _remarks_on_logs(section: Section) -> list[str]:
    by_subject: dict[str, list[str]] = {log.name: [] for log in section.quality}
    for log in section.quality:
        for doubt in log.doubts:
            by_subject.setdefault(doubt.subject, []).append(doubt.text)
        by_subject[log.name] += log.notes
    remarks = once_each({subject: dict.fromkeys(texts) for subject, texts in by_subject.items()})
    return [f"Data: {remark}." for remark in remarks]


def _main_chart(section: Section) -> Chart | None:
    """Choose the first chart that fits the screen, or else the first."""
    charts = [chart for chart in section.charts if chart.frame.height]
    for chart in charts:
        if chart.kind not in ("bars", "intervals") or chart.frame["key"].n_unique() <= _MOST_CHART_ROWS:
            return chart
    return charts[0] if charts else None


def _condensed(logs: list[Quality]) -> list[Quality]:
    """Let many logs share a line, where they have no issues and the same notes."""
    if len(logs) <= MOST_ABREAST:
        return logs
    by_notes: dict[tuple[str, ...], list[Quality]] = {}
    for log in logs:
        if not log.codes.height:
            by_notes.setdefault(tuple(log.notes), []).append(log)
    lines = [log for log in logs if log.codes.height]
    for notes, alike in by_notes.items():
        name = f"{len(alike)} logs" if len(alike) == len(logs) else f"{len(alike)} of the logs"
        lines.append(_pooled(alike, name, [f"in each, {note}" for note in notes]) if alike[1:] else alike[0])
    return lines


def _pooled(logs: Sequence[Quality], name: str, notes: Sequence[str] = ()) -> Quality:
    counts = ("records", "accepted", "rejected", "warnings")
    totals: dict[str, Any] = {count: sum(getattr(log, count) for log in logs) for count in counts}
    return replace(logs[0], name=name, notes=notes, **totals)


def _with_entries_in_rows(section: Section, noun: str) -> Section:
    first, *others = _metric_tables(section, noun)
    tables = [*section.tables, *_stacked_tables(section.entries, noun), *others]
    return replace(section, entries=[], main_table=first, tables=tables, figures=_spans(section, noun))


def _spans(section: Section, noun: str) -> list[Figure]:
    """Give the number of entries, and the range of the first key metrics."""
    figures = [Figure(f"{noun.capitalize()}s", spelt(len(section.entries)))]
    for name in key_metrics(section)[:3]:
        values = [entry.metrics[name] for entry in section.entries if entry.has(name)]
        ends = (spelt(end, name, section.terms[name].kind) for end in (min(values), max(values)))
        figures.append(Figure(section.terms[name].label, " to ".join(dict.fromkeys(ends))))
    return figures


def _metric_tables(section: Section, noun: str) -> Iterator[ReportTable]:
    frame = frame_of(section.entries, noun)
    names = section.measured(dict.fromkeys([*section.directions, *section.headline]))
    for at in range(0, len(names), MOST_ABREAST):
        abreast = names[at : at + MOST_ABREAST]
        title = ", ".join(section.terms[name].label for name in abreast) if at else ""
        note = meanings(abreast, section.terms)
        yield ReportTable("", title, frame, note, [noun, *abreast], rows=frame.height, is_detail=at > 0)


def _stacked_tables(entries: list[Entry], noun: str) -> Iterator[ReportTable]:
    """Stack the entries' tables of each title into one. The details of single entries are left to JSON."""
    by_title: dict[str, list[tuple[str, ReportTable]]] = {}
    for entry in entries:
        for piece in (piece for table in entry.tables for piece in table.for_people):
            if not piece.is_detail:
                by_title.setdefault(piece.title, []).append((entry.name, piece))
    for title, tables in by_title.items():
        first = tables[0][1]
        each = min(first.rows, max(MOST_ROWS // len(tables), 3))
        frames = [table.frame.head(each).with_columns(pl.lit(name).alias(noun)) for name, table in tables]
        frame, note = pl.concat(frames, how="diagonal_relaxed"), first.note
        if any(table.frame.height > each for _, table in tables):
            note += f" The first {each} rows of each {noun}; JSON has them all."
        columns = list(dict.fromkeys([noun, *(first.columns or first.frame.columns)]))
        yield ReportTable("", title, frame, note, columns, rows=frame.height, keys=first.keys)
