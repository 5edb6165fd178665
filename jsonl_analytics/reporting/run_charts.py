"""Builds the charts of several runs: a point for each, curves over their steps, and a line for each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from jsonl_analytics.core.glossary import Glossary
from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.arranging import MOST_ABREAST, frame_of
from jsonl_analytics.reporting.chart_frames import MOST_SERIES, metric_chart
from jsonl_analytics.reporting.model import Chart, Entry
from jsonl_analytics.run_names import natural_order, short_names, step_in

_MOST_METRICS, _MOST_CURVES = 4, 8

FramesByRun = Mapping[str, Frames]


def entry_charts(entries: Sequence[Entry], metrics: Sequence[str], terms: Glossary) -> list[Chart]:
    """Chart several runs by the first metric, or by several if the runs are too many to stand abreast."""
    if len(entries) < 2:
        return []
    charted = metrics if len(entries) > MOST_ABREAST else metrics[:1]
    return list(run_charts(frame_of(entries, "run"), charted, terms))


def run_charts(runs: pl.DataFrame, metrics: Sequence[str], terms: Glossary) -> Iterator[Chart]:
    """Chart a frame that has `run`, and each metric with its interval."""
    steps = _steps(runs["run"])
    present = [name for name in metrics if name in runs and runs[name].count()]
    varying = [name for name in present[1:] if runs[name].n_unique() > 1]
    for at, name in enumerate([*present[:1], *varying][:_MOST_METRICS]):
        term = terms[name]
        ends = {end: f"{name}_{end}" for end in ("low", "high") if f"{name}_{end}" in runs}
        points = runs.select("run", value=name, **ends).drop_nulls("value")
        if at == 0 or steps is None:
            names = pl.Series(short_names(points["run"].to_list()), dtype=pl.String)
            frame = points.drop("run").with_columns(key=names)
            note = "With 95% intervals. Runs whose intervals overlap may still differ, in a paired test."
            yield metric_chart(f"runs_{name}", f"{term.label} of each run", "intervals", frame, note, term)
        if steps is not None:
            word, note = steps["word"][0], "The band is the 95% interval."
            frame = points.join(steps.drop("word"), on="run").sort("series", "key").drop("run")
            yield metric_chart(f"curve_{name}", f"{term.label} by {word}", "curve", frame, note, term, word)


def _steps(names: pl.Series) -> pl.DataFrame | None:
    """Give the step in each name, if the steps make a few curves that each have one run at a step."""
    rows = [(name, *step) for name in names if (step := step_in(name))]
    schema = {"run": pl.String, "series": pl.String, "word": pl.String, "key": pl.Float64}
    steps = pl.DataFrame(rows, schema, orient="row").filter(pl.len().over("series") > 1)
    if not 0 < steps["series"].n_unique() <= _MOST_CURVES or steps["word"].n_unique() > 1:
        return None
    return None if steps.select("series", "key").is_duplicated().any() else steps


def of_a_few_runs(runs: FramesByRun, charts_of: Callable[[FramesByRun], Iterable[Chart]]) -> Iterator[Chart]:
    """Make charts with a series for each run. Many could not be told apart, so a few stand for the rest."""
    names = sorted(runs, key=natural_order)
    spaced = (names[round(at * (len(names) - 1) / (MOST_SERIES - 1))] for at in range(MOST_SERIES))
    chosen = {name: runs[name] for name in spaced}
    remark = f" {len(chosen)} of the {len(runs)} runs, evenly spaced." if len(chosen) < len(runs) else ""
    return (replace(chart, note=chart.note + remark) for chart in charts_of(chosen))


def series_of(runs: FramesByRun, table: str, key: str | pl.Expr, value: str | pl.Expr) -> pl.DataFrame:
    """Give a chart's frame with a series for each run, from the table of that name in each."""
    series = (frames[table].select(key=key, value=value, series=pl.lit(run)) for run, frames in runs.items())
    return pl.concat(series).drop_nulls("value")
