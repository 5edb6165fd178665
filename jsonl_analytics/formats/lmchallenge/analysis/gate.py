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
from jsonl_analytics.stats.comparison_gate import tolerance_in, unread_sides, why_it_is_worse, why_it_passes
from jsonl_analytics.stats.gates import strings_of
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
    is_rate = metric in RATIOS and RATIOS[metric].is_rate
    return metric, tolerance_in(given, metric, number if colon else None, is_rate)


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
        self.allowed = allowed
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
        if comparison.is_other_text:
            reasons.append("the runs are of different text, and agree on a few tokens by chance")
        reasons += unread_sides(baseline, candidate)
        grounds = "; ".join(
            why_it_passes(metrics[metric], tolerance)
            for metric, tolerance in self._tolerances.items()
            if metric in metrics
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
        return why_it_is_worse(row, tolerance)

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
            if code not in self.allowed:
                yield f"{doubt} (--allow {code} accepts that)"

    def _stand_ins(self, comparison: Comparison, metrics: Metrics) -> Iterator[str]:
        """One huge loss widens the interval so far that no loss is significant."""
        if comparison.new_stand_ins and "non_finite_as_null" not in self.allowed:
            tokens = counted(comparison.new_stand_ins, "token")
            yield (
                f"the candidate has a logp below {ZERO_PROBABILITY} on {tokens}"
                " where the baseline has not (--allow non_finite_as_null accepts that)"
            )
        if "entropy" in metrics and metrics["entropy"]["candidate"] == 0 != metrics["entropy"]["baseline"]:
            yield "every logp of the candidate is 0"
