"""The first screen of a section: what it found, its headline figures, and whether to trust them."""

from collections.abc import Sequence
from typing import NamedTuple

from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.cells import Grid
from jsonl_analytics.reporting.model import Chart, Figure, Quality, Section
from jsonl_analytics.wording import counted, once_each, visible

_MOST_FIGURES, _MOST_CHART_ROWS, _MOST_REMARKS = 5, 20, 4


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


def summary_of(section: Section) -> list[str]:
    accepted = sum(own.accepted for own in section.quality)
    return section.summary or [f"{section.title}: {counted(accepted, 'accepted record')}."]


def key_metrics(section: Section) -> list[str]:
    names = section.key_metrics or section.headline
    present = (
        name for name in names if any(entry.metrics.get(name) is not None for entry in section.entries)
    )
    return list(present)[:_MOST_FIGURES]


def opening(section: Section) -> Opening:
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
        quality=quality_line(section.quality),
        is_flawed=any(own.rejected or own.doubts for own in section.quality),
        caveats=list(map(visible, caveats_of(section))),
        chart=main_chart,
        later_charts=[chart for chart in charts if chart is not main_chart],
    )


def quality_line(found: Sequence[Quality]) -> str:
    first, *others = found
    totals = (
        sum(getattr(own, count) for own in found) for count in ("records", "accepted", "rejected", "warnings")
    )
    return cells.counts_line(counted(len(found), "log") if others else first.name, *totals)


def caveats_of(section: Section) -> list[str]:
    """The section's own, and then those of its logs."""
    of_logs = list(once_each({own.name: [*own.doubts, *own.notes] for own in section.quality}))
    if len(of_logs) > _MOST_REMARKS + 1:
        more = len(of_logs) - _MOST_REMARKS
        of_logs[_MOST_REMARKS:] = [f"the full report has {more} more remarks on data quality"]
    return [*section.caveats, *(f"Data: {remark}." for remark in of_logs)]


def warnings_of(section: Section) -> list[str]:
    return [*section.alerts, *caveats_of(section)]


def _main_chart(charts: list[Chart]) -> Chart | None:
    """The first that fits the screen."""
    short = (
        chart
        for chart in charts
        if chart.kind not in ("bars", "intervals") or chart.frame["key"].n_unique() <= _MOST_CHART_ROWS
    )
    return next(short, charts[0] if charts else None)
