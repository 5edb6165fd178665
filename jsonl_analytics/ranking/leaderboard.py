"""Ranks the runs by their paired differences from the baseline."""

from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.stats import intervals
from jsonl_analytics.tables.declarations import BOOL, FLOAT, INT, STRING

_TEST = dict.fromkeys(("difference", "low", "high", "p_value", "p_adjusted"), FLOAT) | {"verdict": STRING}
_COLUMNS = {"run": STRING, "rank": INT, "is_baseline": BOOL, "tied_with_best": BOOL, "metric": STRING} | _TEST
_COLUMNS |= {"paired": INT}
LEAST_SHARE = 0.8
"""A run that was compared on less of the data than this gets no rank."""


class Lead(NamedTuple):
    """The metric that ranks the runs."""

    metric: str
    direction: int
    """-1 if less is better."""
    p_value_between: Callable[[str, str], float | None]
    """Pairs two candidates, given their names."""
    whole: int = 0
    """How many rows a candidate could have been compared on, if that is more than any was."""


def column_of(metric: str) -> str:
    """A metric of the user's gives way to the leaderboard's own columns."""
    is_taken = metric in _COLUMNS or metric in ("baseline", "candidate") or metric.endswith(("_low", "_high"))
    return f"{metric}_" if is_taken else metric


def leaderboard(baseline: str, differences: pl.DataFrame, lead: Lead, size: str) -> pl.DataFrame:
    """`differences` has every candidate's, after its `run`. Its column `size` counts the pairs."""
    tests = differences.filter(metric=lead.metric).select("run", *_TEST, paired=size)
    runs = pl.DataFrame({"run": [baseline, *differences["run"].unique(maintain_order=True)]})
    # A run can lift its own mean by leaving out hard rows, and its difference by leaving out many.
    is_whole = pl.col("paired") >= LEAST_SHARE * pl.max_horizontal(pl.max("paired"), lead.whole)
    gain = pl.when("is_baseline").then(0.0).when(is_whole).then(pl.col("difference") * lead.direction)
    board = runs.join(tests, on="run", how="left", maintain_order="left")
    board = board.with_columns(is_baseline=pl.col("run") == baseline, metric=pl.lit(lead.metric))
    board = board.with_columns(rank=gain.rank("min", descending=True).cast(INT))
    board = board.sort("rank", nulls_last=True, maintain_order=True)
    ties = _ties(board.drop_nulls("rank"), lead)
    board = board.with_columns(tied_with_best=ties.extend_constant(None, board.height - len(ties))).select(
        *_COLUMNS
    )
    return board.join(_values(baseline, differences, size), on="run", maintain_order="left")


def _ties(board: pl.DataFrame, lead: Lead) -> pl.Series:
    best, *others = board.to_dicts()
    rows = [_test_against_best(best, other, lead) for other in others]
    tests = pl.DataFrame(rows, {"p_value": FLOAT, "has_verdict": BOOL}, orient="row")
    # Any run could have come out best, so the correction is for all pairs of runs.
    pairs = board.height * (board.height - 1) // 2
    # Without a p-value there is no ground to tell two runs apart.
    is_significant = (intervals.holm(pl.col("p_value"), pairs) < intervals.SIGNIFICANT).fill_null(False)
    is_tied = tests.select(~(is_significant | pl.col("has_verdict"))).to_series()
    return pl.Series([True, *is_tied])  # The best is tied with itself.


def _test_against_best(best: dict[str, Any], other: dict[str, Any], lead: Lead) -> tuple[float | None, bool]:
    """The p-value, and whether a verdict against the baseline has told the two apart already."""
    if not (best["is_baseline"] or other["is_baseline"]):
        return lead.p_value_between(best["run"], other["run"]), False
    candidate = other if best["is_baseline"] else best
    return candidate["p_value"], candidate["verdict"] in ("better", "worse")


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
