"""What a user asks of a comparison, and the `Method` through which a format gives what is particular."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import polars as pl

from jsonl_analytics.comparing.pairing import PairCounts
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.comparing.standings import Standings
from jsonl_analytics.core.declarations import Glossary
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query.grouping import By, Keys
from jsonl_analytics.reporting.model import Document, Section
from jsonl_analytics.wording import counted

Difference = dict[str, Any]
"""A difference is one row of `Comparison.metrics`."""


class Request(NamedTuple):
    """A request holds the arguments of `ja.compare`."""

    on: Sequence[str] = ()
    lower_is_better: Sequence[str] = ()
    higher_is_better: Sequence[str] = ()
    common: bool = False
    runs: str | None = None
    rank_by: str | None = None
    by: By = None
    fail_if_worse: Sequence[str] = ()
    allow: Collection[str] = ()
    has_text: bool = True

    def refuse(self, names: Sequence[str], subject: str) -> None:
        """Refuse any of these arguments that is set, as it does not apply to the subject."""
        for name in names:
            if getattr(self, name):
                raise UsageError(f"--{name.replace('_', '-')} does not apply to {subject}")

    def in_words(self) -> dict[str, str]:
        """Give the settings for the foot of a report."""
        words = {
            "on": ", ".join(self.on),
            "lower_is_better": ", ".join(self.lower_is_better),
            "higher_is_better": ", ".join(self.higher_is_better),
            "common": "yes" if self.common else None,
            "runs": self.runs,
            "rank_by": self.rank_by,
        }
        return {name: value for name, value in words.items() if value}


@dataclass(frozen=True)
class Comparison:
    """A comparison sets one candidate against the baseline. A method adds its findings in a subclass."""

    metrics: pl.DataFrame
    """Each metric has a row, with the columns of `DIFFERENCE` and `RUN_INTERVALS` and the count of pairs."""
    groups: pl.DataFrame | None
    """If there are keys to group by, each group has those rows too."""
    tally: PairCounts

    def by_metric(self) -> dict[str, Difference]:
        return {row["metric"]: row for row in self.metrics.to_dicts()}


class Wording(NamedTuple):
    """The summary's sentences follow this."""

    terms: Glossary
    metric: str
    """The sentences speak of the lead metric, or of one with the same test that reads better."""
    without_direction: Collection[str] = ()
    """No sentence says that one of these metrics is better or worse."""
    left_out: Sequence[str] = ()
    """These fields have numbers and were not compared. If there are any, no sentence calls two runs alike."""


C = TypeVar("C", bound=Comparison)


class Method(ABC, Generic[C]):
    """A method pairs and tests the runs of one format, for one request. `PairedMeans` is the default."""

    count_column = "pairs"
    """This column of `Comparison.metrics` counts what a metric was compared on."""
    row_noun = "row"
    unpaired_noun = "row"

    def __init__(self, runs: Runs, request: Request) -> None:
        self.runs, self.request = runs, request
        self.tolerances: Mapping[str, float] = {}
        """The gate guards these metrics, and lets each be worse by this much."""

    @abstractmethod
    def compare(self, candidate: Tables, groups: Keys, with_details: bool) -> C:
        """Test every metric against the baseline. Details are for the report of a single candidate."""

    @abstractmethod
    def p_value_between(self, one: str, other: str, metric: str) -> float | None:
        """Test one metric between two candidates, on the rows that they share."""

    @abstractmethod
    def main_metrics(self, differences: pl.DataFrame, shared: list[str]) -> dict[str, int]:
        """Choose the leaderboard's metrics, each with -1 if less is better. The first ranks the runs.

        Every candidate was compared in the `shared` metrics.
        """

    @abstractmethod
    def why_it_fails(self, comparison: C, candidate: Tables) -> Iterable[str]:
        """Give the gate's reasons. The gate adds those about unread files and about too few pairs."""

    def pairs_without_a_value(self, comparison: C) -> int:
        """Count the pairs that do not help to cover the baseline, as they lack a guarded metric."""
        return 0

    def why_it_passes(self, comparison: C) -> Iterable[str]:
        rows = comparison.by_metric()
        return (
            grounds_of(rows[metric], tolerance)
            for metric, tolerance in self.tolerances.items()
            if metric in rows
        )

    def corrected(self, comparisons: dict[str, C]) -> dict[str, C]:
        """Correct any further tests that the comparisons hold, for their number."""
        return comparisons

    @abstractmethod
    def test_in_words(self, metric: str) -> str:
        """Name the test, for the caption of a table."""

    def average_in_words(self) -> str:
        """Say what counts once in an overall mean."""
        return f"Each {self.row_noun} counts once in a mean."

    @abstractmethod
    def wording(self, standings: Standings, comparisons: Mapping[str, C]) -> Wording: ...

    @abstractmethod
    def describe(self, section: Section, standings: Standings, comparisons: Mapping[str, C]) -> None:
        """Add notes, caveats, tables and charts. A single candidate needs a `main_table`."""

    def complete(self, document: Document, standings: Standings, comparisons: Mapping[str, C]) -> None:
        """Change what lies outside the section, such as the table of runs."""
        return


def unpaired_caveat(tally: PairCounts, noun: str) -> str:
    return f"Only the common part is compared: {counted(tally.unpaired, noun)} had no partner."


def grounds_of(row: Difference, tolerance: float) -> str:
    metric = row["metric"]
    if row["verdict"] == "worse":
        return f"{metric} is worse by {size_of(row):.3g}, within the tolerance of {tolerance:g}"
    return f"{metric} is better" if row["verdict"] == "better" else f"{metric} is not significantly worse"


def size_of(row: Difference) -> float:
    return math.inf if row["difference"] is None else float(abs(row["difference"]))


def require_one_direction(lower_is_better: Collection[str], higher_is_better: Collection[str]) -> None:
    if both := set(lower_is_better) & set(higher_is_better):
        raise UsageError(f"{min(both)} has both --lower-is-better and --higher-is-better; give one")
