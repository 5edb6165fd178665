"""The first screen of a section: what it found, its headline figures, and whether to trust them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.cells import Grid
from jsonl_analytics.reporting.model import Chart, Figure, Quality, Section
from jsonl_analytics.wording import counted, once_each, shortened, visible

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
