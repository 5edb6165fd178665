"""Whether a candidate passes `compare --fail-if-worse`. A check that cannot tell does not pass."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.custom.analysis.columns import main_columns
from jsonl_analytics.formats.custom.analysis.comparison import Comparison, Method, metric_named
from jsonl_analytics.ranking.coverage import Coverage
from jsonl_analytics.reporting.model import Gate
from jsonl_analytics.stats.comparison_gate import (
    Difference,
    tolerance_in,
    unread_sides,
    why_it_is_worse,
    why_it_passes,
)
from jsonl_analytics.stats.intervals import TOO_FEW
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import counted


class Rules(NamedTuple):
    tolerances: dict[str, float]
    allowed: set[str]


def tolerances_of(fail_if_worse: Sequence[str], baseline: Tables, method: Method) -> dict[str, float]:
    tolerances: dict[str, float] = {}
    for given in fail_if_worse:
        has_tolerance = ":" in given and given not in baseline.format.aliases
        name, number = given.rsplit(":", 1) if has_tolerance else (given, None)
        metric = metric_named(name.strip(), baseline, "--fail-if-worse")
        if method.lacks_direction(metric, baseline):
            raise UsageError(
                f"--fail-if-worse {name}: it reads like a cost, so say which way is good, with "
                f"--lower-is-better {name} or --higher-is-better {name}"
            )
        tolerance = tolerance_in(given, name, number, main_columns(baseline)[metric].dtype == pl.Boolean)
        tolerances[metric] = min(tolerance, tolerances.get(metric, math.inf))
    return tolerances


def judge(
    found: Comparison, tolerances: dict[str, float], baseline: Tables, candidate: Tables
) -> Gate | None:
    """None if no metric is guarded."""
    if not tolerances:
        return None
    rows = {row["metric"]: row for row in found.metrics.to_dicts()}
    reasons, grounds = [], []
    for metric, tolerance in tolerances.items():
        if metric not in rows:
            reasons.append(f"{metric} cannot be compared, as it is a key or is no number in the candidate")
            continue
        reasons += _why_it_fails(rows[metric], tolerance)
        grounds.append(why_it_passes(rows[metric], tolerance))
    reasons += unread_sides(baseline.counts, candidate.counts)
    left_out = (
        f", leaving out {counted(found.unpaired, 'row')} that only one run has" if found.unpaired else ""
    )
    return Gate(reasons, "; ".join(grounds) + left_out)


def coverage_of(comparison: Comparison, guarded: Collection[str]) -> Coverage:
    pairs_by_metric = comparison.metrics.filter(pl.col("metric").is_in(list(guarded)))["pairs"]
    without_a_value = comparison.pairs - min(pairs_by_metric, default=comparison.pairs)
    only_in_candidate = comparison.unpaired - comparison.unpaired_in_baseline
    return Coverage(comparison.pairs, comparison.unpaired_in_baseline, only_in_candidate, without_a_value)


def _why_it_fails(row: Difference, tolerance: float) -> Iterator[str]:
    metric = row["metric"]
    if row["verdict"] == TOO_FEW:
        yield f"{metric} rests on {counted(row['pairs'], 'pair')}, which is {TOO_FEW}"
    elif reason := why_it_is_worse(row, tolerance):
        yield reason
    # Otherwise a run could pass by giving no score where it does badly.
    if lost := row["only_in_baseline"]:
        yield (
            f"the candidate has no {metric} in {counted(lost, 'row')} where the baseline has one "
            f'(--where "{metric} IS NOT NULL" --common accepts that)'
        )
