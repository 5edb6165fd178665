"""95% intervals, paired tests and their verdicts.

An interval is Wilson's for zeros and ones, Student's for other means, and the jackknife's over clusters.
"""

import math
from typing import NamedTuple

import polars as pl

from jsonl_analytics.stats import student
from jsonl_analytics.stats.sums import finite

_Z = 1.959963984540054
TOO_FEW, UNCLEAR = "too few to tell", "no clear difference"
SIGNIFICANT = 0.05
FEWEST_BINARY_PAIRS = 6
"""With fewer pairs, the exact test cannot reach significance."""
_MOST_EXACT_TERMS = 1000


class Test(NamedTuple):
    low: float | None
    high: float | None
    p_value: float | None


def wilson(share: pl.Expr, count: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    pull = _Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = (pull * share * (1 - share) + pull**2 / 4).sqrt() / (1 + pull)
    return finite((centre - half).clip(0, share)), finite((centre + half).clip(share, 1))


def jackknife_shift(top: pl.Expr, bottom: pl.Expr, top_total: pl.Expr, bottom_total: pl.Expr) -> pl.Expr:
    """Tell how far a ratio of sums moves when a cluster is left out, in closed form, with no resampling."""
    return (top - bottom * (top_total / bottom_total)) / (bottom_total - bottom)


def jackknife_error(squared_shifts: pl.Expr, clusters: pl.Expr) -> pl.Expr:
    """Unlike the plain sandwich estimate, this stays honest when a few clusters hold most of the rows."""
    count = clusters.cast(pl.Float64)
    return finite((squared_shifts * (count - 1) / count).sqrt())


def margin(error: pl.Series, freedom: pl.Series) -> pl.Series:
    """Give half the width of the interval, or null without a degree of freedom."""
    critical = {
        degrees: student.critical_value(degrees) for degrees in freedom.unique() if degrees and degrees > 0
    }
    return error * freedom.replace_strict(critical, default=None, return_dtype=pl.Float64)


def rate_bounds(rate: pl.Expr, half: pl.Expr, clusters: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Keep an interval within 0 and 1. At either end the clusters show no spread, so Wilson's is used."""
    at_end = (half == 0) & rate.is_in([0.0, 1.0])
    low, high = wilson(rate, clusters)
    return (
        pl.when(at_end).then(low).otherwise((rate - half).clip(0, 1)),
        pl.when(at_end).then(high).otherwise((rate + half).clip(0, 1)),
    )


def bounds(value: pl.Expr, half: pl.Expr, clusters: pl.Expr, is_rate: bool) -> tuple[pl.Expr, pl.Expr]:
    return rate_bounds(value, half, clusters) if is_rate else (value - half, value + half)


def is_binary(value: pl.Expr) -> pl.Expr:
    return value.is_in([0.0, 1.0])


def mean_bounds(
    mean: pl.Expr, half: pl.Expr, count: pl.Expr, is_share: pl.Expr, is_rate: pl.Expr
) -> tuple[pl.Expr, pl.Expr]:
    """Give Wilson's interval for a plain share of ones, and keep that of any other rate within 0 and 1."""
    ends = zip(wilson(mean, count), rate_bounds(mean, half, count), (mean - half, mean + half), strict=True)
    low, high = (
        pl.when(is_share).then(of_share).when(is_rate).then(of_rate).otherwise(finite(of_number))
        for of_share, of_rate, of_number in ends
    )
    return low, high


def stratified(name: str, weight: pl.Expr) -> dict[str, pl.Expr]:
    """Aggregate strata, which have the columns `NAME`, `NAME:error` and `NAME:freedom`, into their average.

    The degrees of freedom are Welch and Satterthwaite's. One stratum without an error leaves all without.
    """
    counts = weight > 0
    mean, error, freedom = (pl.col(name + end).filter(counts) for end in ("", ":error", ":freedom"))
    share = weight.filter(counts) / weight.sum()
    variances = (share * error) ** 2
    welch = finite(variances.sum() ** 2 / (variances**2 / freedom).sum())
    return {
        name: pl.when(counts.any() & ~mean.has_nulls()).then((share * mean).sum()),
        f"{name}:error": pl.when(counts.any() & ~error.has_nulls()).then(variances.sum().sqrt()),
        f"{name}:freedom": pl.max_horizontal(welch.fill_null(freedom.sum()), freedom.min()),
    }


def exact_test(difference: float, wins: int, losses: int, pairs: int) -> Test:
    """Give McNemar's exact p-value, and the interval of Bonett and Price (2012), which always has a width."""
    gained, lost = (wins + 1) / (pairs + 2), (losses + 1) / (pairs + 2)
    half = _Z * math.sqrt((gained + lost - (gained - lost) ** 2) / (pairs + 2))
    centre = difference * pairs / (pairs + 2)
    changed, fewer = wins + losses, min(wins, losses)
    if changed <= _MOST_EXACT_TERMS:
        tail = sum(math.comb(changed, count) for count in range(fewer + 1)) / 2**changed
    else:
        tail = student.incomplete_beta(0.5, 0.5, changed - fewer, fewer + 1)
    return Test(max(centre - half, -1.0), min(centre + half, 1.0), min(2 * tail, 1.0))


def paired_test(difference: float | None, error: float | None, freedom: float) -> Test:
    if difference is None or error is None or freedom <= 0:
        return Test(None, None, 1.0 if difference == 0 else None)
    half = error * student.critical_value(freedom)
    t = difference / error if error else math.inf if difference else 0
    return Test(difference - half, difference + half, student.p_value(t, freedom))


def verdict(difference: float | None, p_value: float | None, clusters: int, direction: int = 1) -> str:
    """`direction` is -1 where less is better."""
    if clusters < 2:
        return TOO_FEW
    if not difference or p_value is None or p_value >= SIGNIFICANT:
        return UNCLEAR
    return "better" if difference * direction > 0 else "worse"


def holm(p_values: pl.Expr, tests: pl.Expr | int) -> pl.Expr:
    """Apply Holm's correction for a family of this many tests. Tests without a p-value count as p = 1."""
    order = p_values.arg_sort(nulls_last=True)
    steps = p_values.gather(order) * (tests - pl.int_range(pl.len()))
    return steps.cum_max().clip(upper_bound=1).gather(order.arg_sort())


def corrected(differences: pl.DataFrame) -> pl.DataFrame:
    """Add `p_adjusted` over the rows of each `metric`, and keep only the verdicts that it bears out."""
    p_value, verdict = pl.col("p_value"), pl.col("verdict")
    adjusted = differences.select(p_adjusted=holm(p_value, p_value.count()).over("metric")).to_series()
    is_chance = (verdict != TOO_FEW) & (adjusted >= SIGNIFICANT)
    revised = differences.with_columns(verdict=pl.when(is_chance).then(pl.lit(UNCLEAR)).otherwise(verdict))
    return revised.insert_column(revised.get_column_index("p_value") + 1, adjusted)
