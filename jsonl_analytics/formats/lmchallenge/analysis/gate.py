"""Whether a candidate passes `compare --fail-if-worse`. A check that cannot tell does not pass."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge.analysis.comparison import Comparison
from jsonl_analytics.formats.lmchallenge.analysis.definitions import (
    ESTIMATES,
    LOGP_METRICS,
    RATIOS,
    ZERO_PROBABILITY,
)
from jsonl_analytics.reporting.model import Gate
from jsonl_analytics.stats.gates import strings_of, unread_files
from jsonl_analytics.stats.intervals import TOO_FEW
from jsonl_analytics.tables.tables import Counts
from jsonl_analytics.wording import counted

_LOGP_WARNINGS = ("positive_logp", "non_finite_as_null")
_COVERAGE = "logp_coverage"

Metrics = dict[str, dict[str, Any]]


def _metric_and_tolerance(given: str) -> tuple[str, float]:
    metric, colon, number = (part.strip() for part in given.partition(":"))
    metric = metric.lower()
    if metric not in ESTIMATES:
        raise _no_such_metric(metric, ESTIMATES)
    try:
        tolerance = float(number) if colon else 0.0
    except ValueError:
        tolerance = math.nan
    if not 0 <= tolerance < math.inf:
        raise UsageError(f"--fail-if-worse {given}: a tolerance is a number from 0 up, as in {metric}:0.01")
    if tolerance > 1 and metric in RATIOS and RATIOS[metric].is_rate:
        raise UsageError(f"--fail-if-worse {given}: {metric} runs from 0 to 1, so one point is 0.01")
    return metric, tolerance


def tolerances_of(fail_if_worse: str | Sequence[str]) -> dict[str, float]:
    tolerances: dict[str, float] = {}
    for metric, tolerance in map(_metric_and_tolerance, strings_of("fail_if_worse", fail_if_worse)):
        tolerances[metric] = min(tolerance, tolerances.get(metric, math.inf))
    return tolerances


def _no_such_metric(metric: str, known: Sequence[str]) -> UsageError:
    return UsageError(f"--fail-if-worse {metric}: no such metric here; use one of {', '.join(known)}")


def more_logp_warnings(baseline: Counts, candidate: Counts) -> dict[str, str]:
    """By code, the signs that the candidate's scores are not what they seem."""
    doubts = {}
    for code in _LOGP_WARNINGS:
        if candidate.warnings[code] > baseline.warnings[code]:
            warnings = counted(candidate.warnings[code], f"{code} warning")
            doubts[code] = f"the candidate has {warnings} and the baseline {baseline.warnings[code]:,}"
    return doubts


class ComparisonRules:
    def __init__(self, fail_if_worse: str | Sequence[str], allowed: set[str]) -> None:
        self._allowed = allowed
        self._tolerances = tolerances_of(fail_if_worse)

    def judge(self, comparison: Comparison, baseline: Counts, candidate: Counts) -> Gate | None:
        """None if no metric is guarded."""
        if not self._tolerances:
            return None
        metrics = {row["metric"]: row for row in comparison.metrics.to_dicts()}
        reasons = [reason for metric in self._tolerances if (reason := self._why_it_fails(metric, metrics))]
        reasons += self._dropped_results(comparison.dropped, metrics)
        if not self._tolerances.keys().isdisjoint(LOGP_METRICS):
            reasons += self._doubts_about_logp(metrics, more_logp_warnings(baseline, candidate))
            reasons += self._stand_ins(comparison, metrics)
        for side, counts in (("baseline", baseline), ("candidate", candidate)):
            if unread := unread_files(counts.errors):
                reasons.append(f"the {side} has {unread}")
        grounds = "; ".join(
            self._why_it_passes(metrics[metric]) for metric in self._tolerances if metric in metrics
        )
        if comparison.unpaired:
            grounds += f", leaving out {counted(comparison.unpaired, 'position')} that only one run has"
        return Gate(reasons, grounds)

    def _why_it_fails(self, metric: str, metrics: Metrics) -> str | None:
        if metric in LOGP_METRICS and metric not in metrics and _COVERAGE in metrics:
            return f"{metric} cannot be compared, as no token is scored by both runs"
        if metric not in metrics:
            raise _no_such_metric(metric, list(metrics))
        row, tolerance = metrics[metric], self._tolerances[metric]
        if row["verdict"] == TOO_FEW:
            return f"{metric} rests on {counted(row['clusters'], row['clustered_by'])}, which is {TOO_FEW}"
        if row["p_value"] is None:
            return f"{metric} cannot be tested, as its values overflow"
        if row["verdict"] != "worse" or _absolute_difference(row) <= tolerance:
            return None
        beyond = f", beyond the tolerance of {tolerance:g}" if tolerance else ""
        return f"{metric} is significantly worse in the candidate, by {_absolute_difference(row):.3g}{beyond}"

    def _dropped_results(self, dropped: Counter[str], metrics: Metrics) -> Iterator[str]:
        """A token that lacks a challenge is in none of its rates, so leaving out the hard ones would pass."""
        guarded = {
            RATIOS["entropy" if metric in LOGP_METRICS else metric].challenge for metric in self._tolerances
        }
        for challenge in sorted(guarded & dropped.keys()):
            if challenge == "entropy" and _COVERAGE in metrics:
                share = dropped[challenge] / (dropped[challenge] + metrics[_COVERAGE]["tokens"])
                if share <= self._tolerances.get(_COVERAGE, 0):
                    continue
            tokens = counted(dropped[challenge], "token")
            yield f"the candidate's coverage is lower: it unselects or lacks {challenge} results on {tokens}"

    def _doubts_about_logp(self, metrics: Metrics, warnings: dict[str, str]) -> Iterator[str]:
        coverage = metrics[_COVERAGE]
        if coverage["verdict"] == "worse" and _COVERAGE not in self._tolerances:
            yield (
                f"{_COVERAGE} is significantly worse, at {coverage['candidate']:.2%} against "
                f"{coverage['baseline']:.2%} (--fail-if-worse {_COVERAGE}:TOLERANCE accepts some loss)"
            )
        for code, doubt in warnings.items():
            if code not in self._allowed:
                yield f"{doubt} (--allow {code} accepts that)"

    def _stand_ins(self, comparison: Comparison, metrics: Metrics) -> Iterator[str]:
        """One huge loss widens the interval so far that no loss is significant."""
        if comparison.new_stand_ins and "non_finite_as_null" not in self._allowed:
            tokens = counted(comparison.new_stand_ins, "token")
            yield (
                f"the candidate has a logp below {ZERO_PROBABILITY} on {tokens}"
                " where the baseline has not (--allow non_finite_as_null accepts that)"
            )
        if "entropy" in metrics and metrics["entropy"]["candidate"] == 0 != metrics["entropy"]["baseline"]:
            yield "every logp of the candidate is 0"

    def _why_it_passes(self, row: dict[str, Any]) -> str:
        metric = row["metric"]
        if row["verdict"] == "worse":
            loss, tolerance = _absolute_difference(row), self._tolerances[metric]
            return f"{metric} is worse by {loss:.3g}, within the tolerance of {tolerance:g}"
        return f"{metric} is better" if row["verdict"] == "better" else f"{metric} is not significantly worse"


def _absolute_difference(row: dict[str, Any]) -> float:
    return math.inf if row["difference"] is None else float(abs(row["difference"]))
