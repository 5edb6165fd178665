"""Decides whether a candidate passes `compare --fail-if-worse`, in any format."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.comparing.standings import LEAST_SHARE
from jsonl_analytics.core.tables import Counts
from jsonl_analytics.errors import UsageError
from jsonl_analytics.stats.gates import Gate, unread_files
from jsonl_analytics.wording import some_of

Difference = dict[str, Any]


def tolerance_in(given: str, metric: str, number: str | None, is_rate: bool) -> float:
    """`number` is what follows the colon, if there is one."""
    try:
        tolerance = 0.0 if number is None else float(number)
    except ValueError:
        tolerance = math.nan
    if not 0 <= tolerance < math.inf:
        raise UsageError(f"--fail-if-worse {given}: a tolerance is a number from 0 up, as in {metric}:0.01")
    if tolerance > 1 and is_rate:
        raise UsageError(f"--fail-if-worse {given}: {metric} runs from 0 to 1, so one point is 0.01")
    return tolerance


def why_it_is_worse(row: Difference, tolerance: float) -> str | None:
    metric = row["metric"]
    if row["p_value"] is None:
        return f"{metric} cannot be tested, as its values overflow"
    if row["verdict"] != "worse" or _absolute_difference(row) <= tolerance:
        return None
    beyond = f", beyond the tolerance of {tolerance:g}" if tolerance else ""
    return f"{metric} is significantly worse in the candidate, by {_absolute_difference(row):.3g}{beyond}"


def why_it_passes(row: Difference, tolerance: float) -> str:
    metric = row["metric"]
    if row["verdict"] == "worse":
        return f"{metric} is worse by {_absolute_difference(row):.3g}, within the tolerance of {tolerance:g}"
    return f"{metric} is better" if row["verdict"] == "better" else f"{metric} is not significantly worse"


def unread_sides(baseline: Counts, candidate: Counts) -> Iterator[str]:
    for side, counts in (("baseline", baseline), ("candidate", candidate)):
        if unread := unread_files(counts.errors):
            yield f"the {side} has {unread}"


def joint_gate(gates: Mapping[str, Gate | None]) -> Gate | None:
    """Of all the candidates, by name."""
    judged = {name: gate for name, gate in gates.items() if gate is not None}
    if len(judged) <= 1:
        return next(iter(judged.values()), None)
    reasons = [f"{name}: {reason}" for name, gate in judged.items() for reason in gate.reasons]
    by_grounds: dict[str, list[str]] = {}
    for name, gate in judged.items():
        by_grounds.setdefault(gate.grounds, []).append(name)
    grounds = (f"for {some_of(names)}, {own}" for own, names in by_grounds.items())
    return Gate(reasons, "; ".join(grounds))


def _absolute_difference(row: Difference) -> float:
    return math.inf if row["difference"] is None else float(abs(row["difference"]))


class Coverage(NamedTuple):
    """How one candidate paired up with the baseline, in accepted rows that every filter keeps."""

    paired: int
    only_in_baseline: int
    only_in_candidate: int
    without_a_value: int = 0
    """The pairs in which a run lacks a guarded metric."""


def with_coverage_judged(
    gates: Mapping[str, Gate | None], coverages: Mapping[str, Coverage], runs: Runs, noun: str
) -> dict[str, Gate | None]:
    """Both go by the candidate's name. `noun` is what a row is called."""
    judged = dict(gates)
    for name, coverage in coverages.items():
        reason = _why_it_is_too_little(coverage, _rejected_from_baseline(coverage, coverages, runs), noun)
        if reason and (gate := gates[name]):
            judged[name] = gate._replace(reasons=[*gate.reasons, reason])
    return judged


def _why_it_is_too_little(coverage: Coverage, rejected: int, noun: str) -> str | None:
    rows = coverage.paired + coverage.only_in_baseline + rejected
    covered = coverage.paired - coverage.without_a_value
    if not rows or covered / rows >= LEAST_SHARE:
        return None
    losses = {
        "had no partner": coverage.only_in_baseline,
        "were rejected": rejected,
        'lack the metric (--where "METRIC IS NOT NULL" leaves those out)': coverage.without_a_value,
    }
    causes = " and ".join(f"{count:,} {cause}" for cause, count in losses.items() if count)
    share = f"{100 * covered // rows}% of the baseline's {noun}s"
    return f"the pairs cover {share}, and a gate needs {LEAST_SHARE:.0%}: {causes}"


def _rejected_from_baseline(coverage: Coverage, coverages: Mapping[str, Coverage], runs: Runs) -> int:
    """An estimate where a filter or a key would have had to judge a rejected record, which none can."""
    kept = coverage.paired + coverage.only_in_baseline
    if runs.split_by is None:
        counts = runs.baseline.counts
        return round(counts.rejected * kept / counts.accepted)
    kept += sum(other.paired + other.only_in_candidate for other in coverages.values())
    rejected = (
        sum(log.counts.rejected for log in runs.logs) * kept / sum(log.counts.accepted for log in runs.logs)
    )
    # What a candidate lacks was rejected from that run. What only a candidate has, from the baseline.
    unexplained = max(round(rejected) - sum(other.only_in_baseline for other in coverages.values()), 0)
    return max(min(unexplained, coverage.only_in_candidate), math.ceil(unexplained / (len(coverages) + 1)))
