"""Fails a gate whose pairs cover too little of the baseline."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from jsonl_analytics.ranking.leaderboard import LEAST_SHARE
from jsonl_analytics.ranking.runs import Runs
from jsonl_analytics.reporting.model import Gate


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
