"""Ranks the runs by their paired differences from the baseline."""

from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.stats import intervals
from jsonl_analytics.tables.declarations import BOOL, FLOAT, INT, STRING

_TEST = dict.fromkeys(("difference", "low", "high", "p_value", "p_adjusted"), FLOAT) | {"verdict": STRING}
_COLUMNS = {"run": STRING, "rank": INT, "is_baseline": BOOL, "tied_with_best": BOOL, "metric": STRING} | _TEST


class Lead(NamedTuple):
    """The metric that ranks the runs."""

    metric: str
    direction: int
    """-1 if less is better."""
    p_value_between: Callable[[str, str], float | None]
    """Pairs two candidates, given their names."""


def column_of(metric: str) -> str:
    """A metric of the user's gives way to the leaderboard's own columns."""
    is_taken = metric in _COLUMNS or metric in ("baseline", "candidate") or metric.endswith(("_low", "_high"))
    return f"{metric}_" if is_taken else metric


def leaderboard(baseline: str, differences: pl.DataFrame, lead: Lead, size: str) -> pl.DataFrame:
    """`differences` has every candidate's, after its `run`. Its column `size` counts the pairs."""
    # The paired difference ranks, and not a run's own mean, which it could lift by leaving out hard rows.
    tests = differences.filter(metric=lead.metric).select("run", *_TEST)
    runs = pl.DataFrame({"run": [baseline, *differences["run"].unique(maintain_order=True)]})
    gain = pl.when("is_baseline").then(0.0).otherwise(pl.col("difference") * lead.direction)
    board = runs.join(tests, on="run", how="left", maintain_order="left")
    board = board.with_columns(is_baseline=pl.col("run") == baseline, metric=pl.lit(lead.metric))
    board = board.with_columns(rank=gain.rank("min", descending=True).cast(INT))
    board = board.sort("rank", nulls_last=True, maintain_order=True)
    board = board.with_columns(tied_with_best=_ties(board, lead)).select(*_COLUMNS)
    return board.join(_values(baseline, differences, size), on="run", maintain_order="left")


def _ties(board: pl.DataFrame, lead: Lead) -> pl.Series:
    best, *others = board.to_dicts()
    p_values, has_verdict = [], []
    for other in others:
        if test := _test_with_baseline(best, other):
            p_values.append(test["p_value"])
        else:
            p_values.append(lead.p_value_between(best["run"], other["run"]))
        has_verdict.append(test is not None and test["verdict"] in ("better", "worse"))
    # Any run could have come out best, so the correction is for all pairs of runs.
    pairs = board.height * (board.height - 1) // 2
    tests = pl.DataFrame({"p": p_values, "has_verdict": has_verdict}, {"p": FLOAT, "has_verdict": BOOL})
    is_apart = (intervals.holm(pl.col("p"), pairs) < intervals.SIGNIFICANT) | pl.col("has_verdict")
    return pl.Series([True, *tests.select(~is_apart.fill_null(False)).to_series()])


def _test_with_baseline(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any] | None:
    if one["is_baseline"]:
        return other
    return one if other["is_baseline"] else None


def _values(baseline: str, differences: pl.DataFrame, size: str) -> pl.DataFrame:
    """A row a run, with each metric and its interval. The baseline's are from its largest pairing."""
    largest = differences.filter(pl.col(size) == pl.max(size).over("metric")).unique("metric", keep="first")
    sides = [(baseline, "baseline", row) for row in largest.to_dicts()]
    sides += [(row["run"], "candidate", row) for row in differences.to_dicts()]
    ends = ("", "_low", "_high")
    rows: dict[str, dict[str, Any]] = {}
    for run, side, row in sides:
        values = {column_of(row["metric"]) + end: row[side + end] for end in ends}
        rows.setdefault(run, {"run": run}).update(values)
    metrics = differences["metric"].unique(maintain_order=True)
    schema = {column_of(metric) + end: FLOAT for metric in metrics for end in ends}
    return pl.DataFrame(list(rows.values()), {"run": STRING} | schema)
