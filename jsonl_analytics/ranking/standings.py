"""The results of all the candidates together."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, TypeVar

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.ranking.runs import Runs
from jsonl_analytics.stats import intervals
from jsonl_analytics.stats.differences import OWN_INTERVALS
from jsonl_analytics.stats.grouping import Keys
from jsonl_analytics.tables.tables import Tables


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
