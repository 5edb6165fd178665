"""A chart for each column, and for each mean by group."""

import math
from collections.abc import Iterator

import polars as pl

from jsonl_analytics.formats.custom.analysis.columns import label_of
from jsonl_analytics.formats.custom.analysis.summaries import Summary
from jsonl_analytics.formats.custom.layout import MAIN
from jsonl_analytics.reporting.glossary import Term
from jsonl_analytics.reporting.model import Chart
from jsonl_analytics.tables.declarations import FLOAT, INT, STRING, TIME
from jsonl_analytics.wording import counted

_BINS, _TELLING_SHARE = 20, 0.2
_TIME_BIN_WIDTHS = (1e6, 1e7, 6e7, 3e8, 9e8, 3.6e9, 1.08e10, 2.16e10, 8.64e10, 6.048e11)
"""In microseconds, from a second to a week."""


def column_chart(own: Summary) -> Chart:
    name, title = f"{own.table}.{own.name}", label_of(own.name, own.column)
    rows = "records" if own.table == MAIN else "items"
    if _is_told_by_its_commonest(own):
        bars = pl.DataFrame(own.commonest, {"key": pl.String, "value": INT}, orient="row")
        # Long values are cut short, and may then be the same.
        nth = pl.int_range(1, pl.len() + 1).over("key")
        bars = bars.with_columns(key=pl.when(nth > 1).then(pl.format("{} ({})", "key", nth)).otherwise("key"))
        if own.column.dtype.is_numeric():
            bars = bars.sort(pl.col("key").cast(FLOAT))
        note = f"The commonest of {counted(own.distinct, 'value')}." if bars.height < own.distinct else ""
        return Chart(name, title, "bars", bars, note, value_title=rows)
    note = f"From a sample of {counted(len(own.sample), 'value')}." if own.is_sampled else ""
    unit = {STRING: "length in characters", TIME: "UTC"}.get(own.column.dtype, "")
    bins = _histogram(own.sample)
    return Chart(
        name, title, "histogram", bins, note, key_title=unit, value_title=f"share of {rows}", is_share=True
    )


def _is_told_by_its_commonest(own: Summary) -> bool:
    covered = sum(count for _, count in own.commonest)
    return covered == own.present or (own.is_string and covered >= _TELLING_SHARE * own.present)


def _histogram(values: pl.Series) -> pl.DataFrame:
    """`key` and `end` bound each bin."""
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


def group_charts(groups: pl.DataFrame, keys: list[str], terms: dict[str, Term]) -> Iterator[Chart]:
    """`groups` has `NAME`, `NAME_low` and `NAME_high` for each of `terms`."""
    key = pl.concat_str((pl.col(name).cast(pl.String).fill_null("(none)") for name in keys), separator=", ")
    for name, term in terms.items():
        frame = groups.select(key=key, value=name, low=f"{name}_low", high=f"{name}_high").drop_nulls("value")
        is_share = term.kind == "rate"
        yield Chart(
            f"{term.label} by group",
            f"{term.label} by {' and '.join(keys)}",
            "intervals",
            frame,
            "With 95% intervals.",
            value_title="share that is true" if is_share else "mean",
            is_share=is_share,
        )
