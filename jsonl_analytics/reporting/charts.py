"""Builds the common charts of a report as data, for `vega` to draw."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

import polars as pl

from jsonl_analytics.core.declarations import FLOAT, INT, TIME, Glossary, Term
from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.arranging import MOST_ABREAST, frame_of
from jsonl_analytics.reporting.model import Chart, ChartKind, Entry
from jsonl_analytics.run_names import natural_order, short_names, step_in

MOST_BARS, MOST_SERIES = 12, 6
_MOST_POINTS, _BINS = 15, 20
# These are in microseconds, from a second to a week.
_TIME_BIN_WIDTHS = (1e6, 1e7, 6e7, 3e8, 9e8, 3.6e9, 1.08e10, 2.16e10, 8.64e10, 6.048e11)
# A period serves for spans of fewer days than this, so that the number of bars stays bounded.
_PERIODS = (("hour", "1h", 2), ("day", "1d", 92), ("month", "1mo", 1900), ("year", "1y", timedelta.max.days))


def estimates(frame: pl.DataFrame, key: str | pl.Expr, metric: str, **more: str) -> pl.DataFrame:
    """Give a chart's frame for a metric whose interval is in `METRIC_low` and `METRIC_high`."""
    return frame.select(key=key, value=metric, low=f"{metric}_low", high=f"{metric}_high", **more)


def metric_chart(
    name: str, title: str, kind: ChartKind, frame: pl.DataFrame, note: str, term: Term, key_title: str = ""
) -> Chart:
    """Chart the values of a metric, on an axis that its term describes."""
    is_share = term.kind == "rate"
    return Chart(
        name, title, kind, frame, note, key_title=key_title, value_title=term.with_unit, is_share=is_share
    )


def share_chart(
    name: str, title: str, kind: ChartKind, frame: pl.DataFrame, note: str, of: str, key_title: str = ""
) -> Chart:
    """Chart values that are shares of something, such as tokens."""
    return Chart(
        name, title, kind, frame, note, key_title=key_title, value_title=f"share of {of}", is_share=True
    )


def count_chart(name: str, title: str, counts: pl.DataFrame, note: str = "") -> Chart:
    """Chart the first rows of a frame that starts with a column of labels and a column of counts."""
    label, unit = counts.columns[:2]
    bars = counts.head(MOST_BARS).select(key=label, value=unit)
    return Chart(name, title, "bars", bars, note, value_title=unit)


def heat_chart(
    name: str, title: str, cells: pl.DataFrame, note: str, axes: Sequence[str] = ("", "")
) -> Chart:
    """Chart three columns, which go down, across and inside. `axes` has the titles of the first two."""
    down, across, inside = cells.columns
    frame = cells.select(key=down, series=across, value=inside)
    return Chart(name, title, "heat", frame, note, key_title=axes[0], value_title=axes[1])


def spread_chart(name: str, noun: str, points: pl.DataFrame, term: Term) -> Chart:
    """Chart a metric with a point for each key, such as a user, or by percentile if there are many."""
    title = f"Spread across {noun}s"
    if points["key"].n_unique() <= _MOST_POINTS:
        note = f"Each point is a {noun}" + (", with a 95% interval." if "low" in points else ".")
        return metric_chart(name, title, "intervals", points, note, term)
    by_series = points.group_by("series", maintain_order=True)
    quantiles = pl.concat(
        by_series.agg(key=pl.lit(percent, INT), value=pl.col("value").quantile(percent / 100))
        for percent in range(0, 101, 5)
    )
    note = f"{noun.capitalize()}s from the lowest to the highest."
    return metric_chart(name, title, "lines", quantiles, note, term, f"percentile of {noun}s")


def time_charts(
    hours: pl.DataFrame,
    ranking: pl.Series,
    roll_up: Callable[[pl.DataFrame, list[str]], pl.DataFrame],
    metrics: Sequence[str],
    terms: Glossary,
    zone: str,
) -> Iterator[Chart]:
    """Chart each metric over time, from sums by `hour` that `roll_up` turns into metrics by any keys.

    The bars are split by the column that `ranking` is named for. Its first few values get a colour each.
    """
    dated = hours.drop_nulls("hour").with_columns(pl.col("hour").dt.replace_time_zone(None))
    if not dated.height:
        return
    span = dated.select(pl.max("hour") - pl.min("hour")).item()
    period, every = next((period, every) for period, every, days in _PERIODS if span.days < days)
    split, named = ranking.name, ranking.drop_nulls().head(MOST_SERIES).to_list()
    series = pl.when(pl.col(split).is_in(named)).then(split).otherwise(pl.lit(f"other {split}s"))
    totals = roll_up(
        dated.with_columns(key=pl.col("hour").dt.truncate(every), series=series), ["key", "series"]
    )
    totals = totals.sort(pl.col("series").replace_strict(named, range(len(named)), default=len(named)), "key")
    for name in metrics:
        yield Chart(
            f"{name}_over_time",
            f"{terms[name].label} over time",
            "stacks",
            totals.select("key", "series", value=pl.col(name).fill_null(0)),
            f"By {period} and {split}.",
            key_title=f"{period} ({zone})",
            value_title=terms[name].in_a_sentence,
        )


def value_bars(counts: Sequence[tuple[str, int]], are_numbers: bool) -> pl.DataFrame:
    """Give a bar for each value and its count. Numbers come in their own order."""
    bars = pl.DataFrame(counts, {"key": pl.String, "value": INT}, orient="row")
    # Long values are cut short, and may then be the same.
    nth = pl.int_range(1, pl.len() + 1).over("key")
    bars = bars.with_columns(key=pl.when(nth > 1).then(pl.format("{} ({})", "key", nth)).otherwise("key"))
    return bars.sort(pl.col("key").cast(FLOAT)) if are_numbers else bars


def histogram(values: pl.Series) -> pl.DataFrame:
    """Give the share of the numbers or times in each bin of a round width."""
    is_time = values.dtype.is_temporal()
    numbers = (values.cast(TIME).cast(INT) if is_time else values).cast(FLOAT)
    numbers = numbers.filter(numbers.is_finite())
    if not len(numbers):
        return pl.DataFrame()
    least, most = numbers.sort().gather([0, -1])
    width = _round_width(most / _BINS - least / _BINS, is_time)
    if values.dtype.is_integer():
        width = max(width, 1)
    # The small steps keep 0.3 out of the bin that ends there, and a top score of 1 in the bin that does.
    indices = (numbers / width + 1e-9).floor().alias("bin")
    if values.dtype.is_float() and least < most:
        indices = indices.clip(upper_bound=math.floor(most / width - 1e-9))
    bins = indices.value_counts(normalize=True, name="value").sort("bin")
    bins = bins.select("value", key=pl.col("bin") * width, end=(pl.col("bin") + 1) * width)
    return bins.with_columns(pl.col("key", "end").cast(INT).cast(TIME)) if is_time else bins


def _round_width(least: float, is_time: bool) -> float:
    if is_time and least <= _TIME_BIN_WIDTHS[-1]:
        return next(width for width in _TIME_BIN_WIDTHS if width >= least)
    if least < 1e-300:
        return 1
    power = 10.0 ** math.floor(math.log10(least))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= least * 0.999)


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
