"""Ranks the runs by their paired differences from the baseline."""

from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.core.declarations import BOOL, FLOAT, INT, STRING
from jsonl_analytics.errors import UsageError
from jsonl_analytics.stats import intervals, paired
from jsonl_analytics.stats.gates import LEAST_SHARE

DIFFERENCE = pl.Schema(
    {"metric": STRING}
    | dict.fromkeys(("baseline", "candidate", "difference", "low", "high", "p_value"), FLOAT)
    | {"verdict": STRING}
)
RUN_INTERVALS = dict.fromkeys(("baseline_low", "baseline_high", "candidate_low", "candidate_high"), FLOAT)
"""The leaderboard shows these intervals of each run's value on the paired rows."""
CLEAR_VERDICTS = ("better", "worse")

_TEST = dict.fromkeys(("difference", "low", "high", "p_value", "p_adjusted"), FLOAT) | {"verdict": STRING}
_COLUMNS = ("run", "rank", "is_baseline", "tied_with_best", "metric", *_TEST, "paired")


class Lead(NamedTuple):
    """The lead metric ranks the runs."""

    metric: str
    direction: int
    """It is -1 if less is better."""
    p_value_between: Callable[[str, str], float | None]
    """This tests two candidates against each other, given their names."""


class Standings(NamedTuple):
    runs: Runs
    differences: pl.DataFrame
    """Each candidate has a row for each metric, with its name in `run`."""
    board: pl.DataFrame
    directions: dict[str, int]
    """Each main metric has its direction here. The first is the lead metric."""
    count_column: str

    @property
    def lead_metric(self) -> str:
        return next(iter(self.directions))

    @property
    def has_one_candidate(self) -> bool:
        return len(self.runs.candidates) == 1

    def differences_of(self, candidate: str) -> pl.DataFrame:
        return self.differences.filter(run=candidate).drop("run", *RUN_INTERVALS)


def shared_metrics(differences: pl.DataFrame) -> list[str]:
    """Name the metrics in which every candidate was compared. For a single candidate, any will do."""
    candidates, compared = differences["run"].n_unique(), differences.drop_nulls("difference")
    shared = compared.filter(pl.len().over("metric") == candidates)
    if shared.height:
        return shared["metric"].unique(maintain_order=True).to_list()
    if candidates > 1:
        raise UsageError("the candidates have no metric in common, so they cannot be ranked")
    return differences["metric"].to_list()


def column_of(metric: str) -> str:
    """Name a metric's column in the leaderboard, where it gives way to the fixed columns."""
    is_taken = metric in (*_COLUMNS, "baseline", "candidate") or metric.endswith(("_low", "_high"))
    return f"{metric}_" if is_taken else metric


def leaderboard(baseline: str, differences: pl.DataFrame, lead: Lead, count_column: str) -> pl.DataFrame:
    """Give a row for each run, best first, from the `differences` of `Standings`."""
    tests = differences.filter(metric=lead.metric)
    comparable = tests[count_column]
    if "only_in_baseline" in tests:
        comparable += tests["only_in_baseline"]
    # A run can lift its mean by leaving out hard rows, and its difference by leaving out many.
    is_whole = pl.col("paired") >= LEAST_SHARE * pl.lit(comparable).max()
    gain = pl.when("is_baseline").then(0.0).when(is_whole).then(pl.col("difference") * lead.direction)

    board = pl.DataFrame({"run": [baseline, *differences["run"].unique(maintain_order=True)]})
    tests = tests.select("run", *_TEST, paired=count_column)
    board = board.join(tests, on="run", how="left", maintain_order="left")
    board = board.with_columns(is_baseline=pl.col("run") == baseline, metric=pl.lit(lead.metric))
    board = board.with_columns(rank=gain.rank("min", descending=True).cast(INT))
    board = board.sort("rank", nulls_last=True, maintain_order=True)
    ties = _ties(board.drop_nulls("rank"), lead)
    board = board.with_columns(tied_with_best=ties.extend_constant(None, board.height - len(ties)))
    values = _values(baseline, differences, count_column)
    return board.select(_COLUMNS).join(values, on="run", maintain_order="left")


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
    """Give the p-value, and whether a verdict against the baseline has told the two apart already."""
    if not (best["is_baseline"] or other["is_baseline"]):
        return lead.p_value_between(best["run"], other["run"]), False
    candidate = other if best["is_baseline"] else best
    return candidate["p_value"], candidate["verdict"] in CLEAR_VERDICTS


def _values(baseline: str, differences: pl.DataFrame, count_column: str) -> pl.DataFrame:
    """Give each run's metrics and their intervals. The baseline's are from its largest pairing."""
    is_largest = pl.col(count_column) == pl.max(count_column).over("metric")
    largest = differences.filter(is_largest).unique("metric", keep="first")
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


def as_tests(tests: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Give the result of `paired.tested` the columns of a comparison's metrics, after its keys."""
    schema = dict(DIFFERENCE) | dict.fromkeys(paired.COUNTS, INT) | RUN_INTERVALS
    return tests.select(*keys, *(pl.col(name).cast(dtype) for name, dtype in schema.items()))
