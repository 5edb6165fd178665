"""The steps of every comparison, and the capability by which a format opts into them.

The inputs become runs, the format's `Method` pairs and tests each candidate against the baseline, the runs
are ranked, the gate is judged, and the report is built.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from jsonl_analytics.comparing import report, standings
from jsonl_analytics.comparing.gate import gate_of
from jsonl_analytics.comparing.means import PairedMeans
from jsonl_analytics.comparing.method import C, Method, Request
from jsonl_analytics.comparing.runs import ComparedDataset, runs_of
from jsonl_analytics.comparing.standings import RUN_INTERVALS, Lead, Standings
from jsonl_analytics.core.capabilities import Capability
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query.grouping import By, Keys, resolved
from jsonl_analytics.reporting.model import Document
from jsonl_analytics.stats import intervals


class Comparing(Capability):
    """Runs of the format can be compared. To get a paired t test over its rows, it names keys and values."""

    pairing_keys: Sequence[str] = ()
    """These columns identify a row in every run. Without any, the user must name them with `--on`."""
    compared_values: Mapping[str, int] = {}
    """Each of these numbers and booleans has 1 if more is better, and -1 if less is. The first ranks."""
    compared_as: str | None = None
    """Formats that name the same one here can be compared with each other."""
    takes_keys = True
    """If not, `--on` and the directions that go with it are refused."""

    def check_comparison(self, request: Request, candidates: int) -> None:
        """Refuse a request that cannot be met, whatever the data."""

    def comparison_method(self, inputs: Sequence[ComparedDataset], request: Request) -> Method[Any]:
        """Override this to pair or to test the runs in another way. The baseline is the first input."""
        runs = runs_of(inputs, request.runs)
        return PairedMeans(runs, request, request.on or self.pairing_keys, self.compared_values)

    def compare(self, inputs: Sequence[ComparedDataset], request: Request) -> Document:
        """Override this only for a comparison that has no paired test and no leaderboard."""
        return document(self.comparison_method(inputs, request))


def document(method: Method[C]) -> Document:
    runs, request = method.runs, method.request
    by, keys = _grouping(method)
    comparisons = method.corrected(_each_candidate(method, keys, with_details=len(runs.candidates) == 1))
    ranked = _ranked(method, comparisons)
    # From here on, the verdicts are those that stand after Holm's correction.
    comparisons = {
        name: replace(comparison, metrics=ranked.differences_of(name))
        for name, comparison in comparisons.items()
    }

    section = report.section(ranked, method.wording(ranked, comparisons), request.has_text)
    method.describe(section, ranked, comparisons)
    result = report.document(ranked, section, gate_of(method, comparisons, section.quality))
    if by is not None:
        groups = stacked({name: comparison.groups for name, comparison in comparisons.items()})
        report.add_groups(result, ranked, method, by, _adjusted(groups, keys))
    method.complete(result, ranked, comparisons)
    result.settings |= request.in_words()
    return result


def leaderboard(method: Method[C]) -> pl.DataFrame:
    _, keys = _grouping(method)
    return _ranked(method, _each_candidate(method, keys, with_details=False)).board


def corrected_comparisons(method: Method[C]) -> dict[str, C]:
    _, keys = _grouping(method)
    return method.corrected(_each_candidate(method, keys, with_details=False))


def differences(method: Method[C]) -> pl.DataFrame:
    """Give the only candidate's test of each metric, overall or by group."""
    _, keys = _grouping(method)
    (comparison,) = _each_candidate(method, keys, with_details=False).values()
    if comparison.groups is None:
        return comparison.metrics.drop(*RUN_INTERVALS)
    return _adjusted(comparison.groups, keys)


def _grouping(method: Method[C]) -> tuple[By, Keys]:
    baseline = method.runs.baseline
    by = resolved(method.request.by, baseline)
    return by, Keys.of(by, baseline)


def _each_candidate(method: Method[C], keys: Keys, with_details: bool) -> dict[str, C]:
    runs, comparisons = method.runs, {}
    for candidate in runs.candidates:
        try:
            comparisons[candidate.name] = method.compare(candidate, keys, with_details)
        except UsageError as error:
            if len(runs.candidates) == 1:
                raise
            raise UsageError(
                f"{candidate.name} against {runs.baseline.name}: {error.for_command_line}"
            ) from None
    return comparisons


def _ranked(method: Method[C], comparisons: Mapping[str, C]) -> Standings:
    tests = stacked({name: comparison.metrics for name, comparison in comparisons.items()})
    tests = intervals.corrected(tests)
    directions = method.main_metrics(tests, standings.shared_metrics(tests))
    metric, direction = next(iter(directions.items()))
    lead = Lead(metric, direction, lambda one, other: method.p_value_between(one, other, metric))
    board = standings.leaderboard(method.runs.baseline.name, tests, lead, method.count_column)
    return Standings(method.runs, tests, board, directions, method.count_column)


def stacked(frames_by_run: Mapping[str, pl.DataFrame | None]) -> pl.DataFrame:
    named = [
        frame.select(pl.lit(run).alias("run"), pl.all())
        for run, frame in frames_by_run.items()
        if frame is not None
    ]
    return pl.concat(named, how="diagonal_relaxed")


def _adjusted(groups: pl.DataFrame, keys: Keys) -> pl.DataFrame:
    """Correct the tests of each metric for its number of rows."""
    return keys.labelled(intervals.corrected(groups).drop(*RUN_INTERVALS))
