"""Ranks the runs by their paired differences from the baseline."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

import polars as pl

from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.core.declarations import BOOL, FLOAT, INT, STRING
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query.grouping import Keys
from jsonl_analytics.stats import intervals

DIFFERENCE = pl.Schema(
    {"metric": STRING}
    | dict.fromkeys(("baseline", "candidate", "difference", "low", "high", "p_value"), FLOAT)
    | {"verdict": STRING}
)
OWN_INTERVALS = dict.fromkeys(("baseline_low", "baseline_high", "candidate_low", "candidate_high"), FLOAT)
"""Of each run's value on the paired rows. They are for the leaderboard."""

_NEARLY_ALL = 0.8


def common_hint(paired: int, unpaired: int) -> str:
    """For runs that do not pair up. Where little is shared, the common part is seldom what was meant."""
    share = paired / (paired + unpaired)
    if share >= _NEARLY_ALL:
        return "--common (common=True) compares the common part"
    return (
        f"only {share:.0%} is in both. If one run stopped early, --common (common=True) compares that part; "
        "if a file is one shard of a run, give the run's folder with --merge"
    )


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


class Paired(Protocol):
    """One candidate against the baseline."""

    @property
    def metrics(self) -> pl.DataFrame: ...

    @property
    def groups(self) -> pl.DataFrame | None: ...


P = TypeVar("P", bound=Paired)


class Standings(NamedTuple):
    runs: Runs
    differences: pl.DataFrame
    """A row for each candidate, which is its `run`, and each metric."""
    board: pl.DataFrame
    directions: dict[str, int]
    """The main metrics with their directions. The first is the one that ranks."""
    count_column: str
    """The one that says how much was paired."""

    @property
    def lead_metric(self) -> str:
        return next(iter(self.directions))

    def differences_of(self, candidate: str) -> pl.DataFrame:
        return self.differences.filter(run=candidate).drop("run", *OWN_INTERVALS)


def each_candidate(runs: Runs, pair: Callable[[Tables], P]) -> dict[str, P]:
    found = {}
    for candidate in runs.candidates:
        try:
            found[candidate.name] = pair(candidate)
        except UsageError as error:
            if len(runs.candidates) == 1:
                raise
            raise UsageError(f"{candidate.name} against {runs.baseline.name}: {error}") from None
    return found


def _stacked(frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    named = (frame.select(pl.lit(name).alias("run"), pl.all()) for name, frame in frames.items())
    return pl.concat(named, how="diagonal_relaxed")


def all_differences(found: Mapping[str, Paired]) -> pl.DataFrame:
    return intervals.corrected(_stacked({name: own.metrics for name, own in found.items()}))


def adjusted_groups(groups: pl.DataFrame, keys: Keys) -> pl.DataFrame:
    """Each metric is corrected for its number of rows."""
    return keys.labelled(intervals.corrected(groups).drop(*OWN_INTERVALS))


def all_groups(found: Mapping[str, Paired], keys: Keys) -> pl.DataFrame:
    groups = {name: own.groups for name, own in found.items() if own.groups is not None}
    return adjusted_groups(_stacked(groups), keys)


def shared_metrics(differences: pl.DataFrame) -> list[str]:
    """Those in which every candidate was compared. A single candidate needs no ranking, so any will do."""
    candidates, compared = differences["run"].n_unique(), differences.drop_nulls("difference")
    shared = compared.filter(pl.len().over("metric") == candidates)
    if shared.height:
        return shared["metric"].unique(maintain_order=True).to_list()
    if candidates > 1:
        raise UsageError("the candidates have no metric in common, so they cannot be ranked")
    return differences["metric"].to_list()
