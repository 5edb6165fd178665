"""Paired tests, from sums that add up over buckets of pairs.

`sums_of` sums one bucket, `estimates` adds the buckets up, `averaged` may join strata, and `tested` gives
the intervals, p-values and verdicts. Each takes `keys`, the columns that tell one test from another.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl

from jsonl_analytics.stats import intervals
from jsonl_analytics.stats.sums import finite

RUNS = ("baseline", "candidate")
COUNTS = ("pairs", "only_in_baseline", "only_in_candidate")
_MEANS = (*RUNS, "difference")
_TALLIES = (*COUNTS, "wins", "losses")
_ARE_BINARY = [f"{run}:is_binary" for run in RUNS]
_TEST = {
    "low": pl.Float64,
    "high": pl.Float64,
    "p_value": pl.Float64,
    "verdict": pl.String,
    "is_exact": pl.Boolean,
}


def sums_of(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Sum the columns `baseline` and `candidate`, over the rows in which both have a value."""
    old, new = map(pl.col, RUNS)
    has_both = old.is_not_null() & new.is_not_null()
    sums = {
        "pairs": has_both.sum(),
        "only_in_baseline": (old.is_not_null() & new.is_null()).sum(),
        "only_in_candidate": (new.is_not_null() & old.is_null()).sum(),
        "wins": (new > old).sum(),
        "losses": (new < old).sum(),
    }
    for run in RUNS:
        sums[f"{run}:is_binary"] = intervals.is_binary(pl.col(run)).all()
    for name, value in zip(_MEANS, (old, new, new - old), strict=True):
        sums[f"{name}:sum"] = value.filter(has_both).sum()
        sums[f"{name}:squares"] = value.filter(has_both).var(ddof=0).fill_null(0) * has_both.sum()
    return rows.group_by(keys).agg(**sums) if keys else rows.select(**sums)


def estimates(bucket_sums: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Give the mean of both runs and of their difference, each with its `:error` and its `:freedom`."""
    pairs = pl.col("pairs").cast(pl.Int64)
    columns: dict[str, pl.Expr] = {}
    for name in _MEANS:
        total = pl.col(f"{name}:sum")
        mean = total.sum() / pairs.sum()
        # The spread within the buckets, and that between them.
        squares = pl.sum(f"{name}:squares") + (pairs * (total / pairs - mean) ** 2).filter(pairs > 0).sum()
        columns[name] = finite(mean)
        columns[f"{name}:error"] = finite((squares / (pairs.sum() - 1) / pairs.sum()).sqrt())
        columns[f"{name}:freedom"] = pairs.sum() - 1.0
    groups = bucket_sums.group_by(keys).agg(
        pl.col(_TALLIES).cast(pl.Int64).sum(),
        pl.col(_ARE_BINARY).all(),
        is_pooled=True,
        has_a_lone_pair=pairs.sum() == 1,
        **columns,
    )
    return groups.sort(keys, nulls_last=True)


def averaged(strata: pl.DataFrame, keys: Sequence[str], size: pl.Expr | None = None) -> pl.DataFrame:
    """Average the `estimates` of independent strata. Each counts once, unless it has a `size`."""
    pairs, size = pl.col("pairs"), pl.lit(None, pl.Int64) if size is None else size
    weight = (pairs > 0).cast(pl.Float64) * size.fill_null(1)
    columns: dict[str, pl.Expr] = {}
    for name in _MEANS:
        columns |= intervals.stratified(name, weight)
    # Where every pair counts once, the average is a plain mean, to which the exact methods apply.
    is_pooled = (pairs.eq_missing(size).all() | ((pairs > 0).sum() <= 1)) & pl.col("is_pooled").all()
    groups = strata.group_by(keys).agg(
        pl.col(_TALLIES).sum(),
        pl.col(_ARE_BINARY).all(),
        pl.col("has_a_lone_pair").any(),
        is_pooled=is_pooled,
        **columns,
    )
    return groups.sort(keys, nulls_last=True)


def tested(means: pl.DataFrame) -> pl.DataFrame:
    """Add the runs' intervals and the test. `means` also has `is_rate`, and `direction` as for a verdict."""
    for run in RUNS:
        half = intervals.margin(means[f"{run}:error"], means[f"{run}:freedom"])
        is_binary = pl.col(f"{run}:is_binary")
        low, high = intervals.mean_bounds(
            pl.col(run),
            pl.lit(half),
            pl.col("pairs"),
            is_binary & pl.col("is_pooled"),
            is_binary | pl.col("is_rate"),
        )
        means = means.with_columns(low.alias(f"{run}_low"), high.alias(f"{run}_high"))
    return means.hstack(pl.DataFrame(list(map(_test, means.iter_rows(named=True))), _TEST, orient="row"))


def _test(row: dict[str, Any]) -> tuple[object, ...]:
    pairs, difference, error = row["pairs"], row["difference"], row["difference:error"]
    are_binary = all(row[name] for name in _ARE_BINARY)
    # Strata of zeros and ones that show no spread would make the t test certain.
    lacks_spread = are_binary and error == 0 and not row["is_pooled"]
    goes_one_way = not (row["wins"] and row["losses"])
    is_exact = are_binary and pairs > 0 and (row["is_pooled"] or (lacks_spread and goes_one_way))
    if is_exact:
        test = intervals.exact_test(difference, row["wins"], row["losses"], pairs)
    else:
        test = intervals.paired_test(
            difference, None if lacks_spread else error, row["difference:freedom"] or 0
        )
    lacks_an_error = not is_exact and (lacks_spread or row["has_a_lone_pair"])
    if lacks_an_error or (are_binary and pairs < intervals.FEWEST_BINARY_PAIRS):
        return *test, intervals.TOO_FEW, is_exact
    return *test, intervals.verdict(difference, test.p_value, pairs, row["direction"]), is_exact
