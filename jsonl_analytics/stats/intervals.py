"""95% intervals: Wilson's for independent rows, and the jackknife over clusters for the rest."""

import math
from typing import NamedTuple

import polars as pl

from jsonl_analytics.stats import student
from jsonl_analytics.stats.sums import finite

_Z = 1.959963984540054
TOO_FEW = "too few to tell"


def wilson(share: pl.Expr, count: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    pull = _Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = (pull * share * (1 - share) + pull**2 / 4).sqrt() / (1 + pull)
    return finite((centre - half).clip(0, share)), finite((centre + half).clip(share, 1))


def jackknife_shift(top: pl.Expr, bottom: pl.Expr, top_total: pl.Expr, bottom_total: pl.Expr) -> pl.Expr:
    """How far a ratio of sums moves when a cluster is left out: a closed form, with no resampling."""
    return (top - bottom * (top_total / bottom_total)) / (bottom_total - bottom)


def jackknife_error(squared_shifts: pl.Expr, clusters: pl.Expr) -> pl.Expr:
    """Unlike the plain sandwich estimate, this stays honest when a few clusters hold most of the rows."""
    count = clusters.cast(pl.Float64)
    return finite((squared_shifts * (count - 1) / count).sqrt())


def margin(error: pl.Series, clusters: pl.Series) -> pl.Series:
    """Half the width of the interval. Null with fewer than two clusters."""
    critical = {
        count: student.critical_value(count - 1) for count in clusters.unique() if count and count > 1
    }
    return error * clusters.replace_strict(critical, default=None, return_dtype=pl.Float64)


def rate_bounds(rate: pl.Expr, half: pl.Expr, clusters: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Within 0 and 1. At either end the clusters show no spread, so Wilson's interval over them stands in."""
    at_end = (half == 0) & rate.is_in([0.0, 1.0])
    low, high = wilson(rate, clusters)
    return (
        pl.when(at_end).then(low).otherwise((rate - half).clip(0, 1)),
        pl.when(at_end).then(high).otherwise((rate + half).clip(0, 1)),
    )


class Test(NamedTuple):
    low: float | None
    high: float | None
    p_value: float | None


def paired_test(difference: float | None, error: float | None, clusters: int) -> Test:
    if difference is None or error is None or clusters < 2:
        return Test(None, None, 1.0 if difference == 0 else None)
    half = error * student.critical_value(clusters - 1)
    t = difference / error if error else math.inf if difference else 0
    return Test(difference - half, difference + half, student.p_value(t, clusters - 1))


def verdict(gain: float | None, p_value: float | None, clusters: int) -> str:
    if clusters < 2:
        return TOO_FEW
    if not gain or p_value is None or p_value >= 0.05:
        return "no clear difference"
    return "better" if gain > 0 else "worse"
