"""How far two sets of labels agree on the primary label, clean being a seventh."""

import math
from collections import Counter
from typing import Any

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.analysis import ALIASES, CLEAN, table_of
from jsonl_analytics.frames import eager
from jsonl_analytics.stats import intervals, student, sums
from jsonl_analytics.stats.grouping import Keys
from jsonl_analytics.stats.source import Source
from jsonl_analytics.tables.declarations import FLOAT, INT
from jsonl_analytics.tables.format import By

_SCHEMA = dict.fromkeys(("problems", "changed", "added", "removed"), INT) | {
    f"{name}{end}": FLOAT for name in ("share", "kappa") for end in ("", "_low", "_high")
}

_ROUNDING = 1e-20

PairCounts = Counter[tuple[str, str]]


def _labels(problems: pl.LazyFrame, side: str, more: list[str]) -> pl.DataFrame:
    label = pl.col("error_primary").fill_null(CLEAN).alias(side)
    why = pl.col("gold_explanation").alias(f"explanation_{side}")
    found = eager(problems.select("id", "source", *more, label, why, code=pl.col("lean_code").hash()))
    if found["id"].is_duplicated().any():
        raise UsageError("an id is there twice in one set of labels; give each problem one row")
    return found


def matched(old: Source, new: Source, keys: Keys) -> pl.DataFrame:
    """A row for each id of either set. `before` or `after` is null if that set lacks it."""

    before = _labels(keys.added_to(table_of(old, "problems")), "before", keys.names)
    after = _labels(table_of(new, "problems"), "after", [])
    both = before.join(after, on="id", how="full", coalesce=True, maintain_order="left_right")
    if not both.drop_nulls(["before", "after"]).height:
        raise UsageError("the two sets of labels have no id in common")
    return both.with_columns(
        source=pl.coalesce("source", "source_right"), same_code=pl.col("code") == pl.col("code_right")
    )


def agreement(old: Source, new: Source, by: By = None) -> pl.DataFrame:
    """A problem is in the group that the first set gives it, so one that was added is in none."""
    keys = Keys.of(by, old, ALIASES)
    pairs = matched(old, new, keys)
    if not keys.names:
        return summary(pairs)
    groups = pairs.drop_nulls("before").sort(keys.names, nulls_last=True).partition_by(keys.names)
    found = pl.concat(group.select(keys.names).head(1).hstack(summary(group)) for group in groups)
    return keys.labelled(found.drop("added"))


def summary(pairs: pl.DataFrame) -> pl.DataFrame:
    both = pairs.drop_nulls(["before", "after"])
    changed = both.filter(pl.col("before") != pl.col("after")).height
    row: dict[str, Any] = {"problems": both.height, "changed": changed}
    row |= {"added": pairs["before"].null_count(), "removed": pairs["after"].null_count()}
    share = sums.ratio(pl.lit(both.height - changed, FLOAT), pl.lit(both.height))
    low, high = intervals.wilson(share, pl.lit(both.height))
    row |= pl.select(share=share, share_low=low, share_high=high).row(0, named=True)
    table = Counter({(old, new): count for old, new, count in both.group_by("before", "after").len().rows()})
    row["kappa"] = _kappa(table, row["share"])
    if row["kappa"] is not None:
        row["kappa_low"], row["kappa_high"] = _kappa_interval(table, row)
    return pl.DataFrame([row], _SCHEMA)


def _share_alike(table: PairCounts) -> float:
    return sum(count for (old, new), count in table.items() if old == new) / table.total()


def _kappa(table: PairCounts, share: float | None) -> float | None:
    """Cohen's, at this share of agreement. None where chance alone would make the two agree throughout."""
    before, after = Counter[str](), Counter[str]()
    for (old, new), count in table.items():
        before[old] += count
        after[new] += count
    by_chance, pairs = sum(before[label] * after[label] for label in before), table.total() ** 2
    if share is None or by_chance == pairs:
        return None
    return (share * pairs - by_chance) / (pairs - by_chance)


def _jackknife_error(table: PairCounts, kappa: float) -> float | None:
    """None where leaving a problem out changes nothing, or leaves no kappa."""
    squares = 0.0
    for cell, count in sorted(table.items()):
        rest = table - Counter([cell])
        without = _kappa(rest, _share_alike(rest))
        if without is None:
            return None
        squares += count * (without - kappa) ** 2
    return math.sqrt(squares * (table.total() - 1) / table.total()) if squares > _ROUNDING else None


def _kappa_interval(table: PairCounts, row: dict[str, Any]) -> tuple[float | None, float | None]:
    if table.total() < 2:
        return None, None
    error = _jackknife_error(table, row["kappa"])
    if error is None:
        # The interval of the share is carried over.
        low, high = _kappa(table, row["share_low"]), _kappa(table, row["share_high"])
        return None if low is None else max(low, -1), high
    half = error * student.critical_value(table.total() - 1)
    return max(row["kappa"] - half, -1), min(row["kappa"] + half, 1)
