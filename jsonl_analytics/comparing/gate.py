"""Decides whether the candidates pass `compare --fail-if-worse`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import polars as pl

from jsonl_analytics.comparing.method import C, Difference, Method, size_of
from jsonl_analytics.comparing.pairing import Coverage
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.core.quality import Quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.stats.gates import LEAST_SHARE, Gate, why_incomplete
from jsonl_analytics.stats.intervals import FEWEST_BINARY_PAIRS, TOO_FEW
from jsonl_analytics.wording import counted, first_few


def tolerance_in(argument: str, metric: str, number: str | None, is_rate: bool) -> float:
    """Check the `number` that follows the colon in an argument of `--fail-if-worse`, if it has one."""
    try:
        tolerance = 0.0 if number is None else float(number)
    except ValueError:
        tolerance = math.nan
    if not 0 <= tolerance < math.inf:
        raise UsageError(
            f"--fail-if-worse {argument}: a tolerance is a number from 0 up, as in {metric}:0.01"
        )
    if tolerance > 1 and is_rate:
        raise UsageError(f"--fail-if-worse {argument}: {metric} runs from 0 to 1, so one point is 0.01")
    return tolerance


def strictest(tolerances: Iterable[tuple[str, float]]) -> dict[str, float]:
    lowest: dict[str, float] = {}
    for metric, tolerance in tolerances:
        lowest[metric] = min(tolerance, lowest.get(metric, math.inf))
    return lowest


def gate_of(method: Method[C], comparisons: Mapping[str, C], qualities: Sequence[Quality]) -> Gate | None:
    """Judge all the candidates. There is no gate if no metric is guarded."""
    if not method.tolerances:
        return None
    gates = {run.name: _judge(method, comparisons, run) for run in method.runs.candidates}
    gate = _joint(gates)
    if "skipped_log" in method.request.allow:
        return gate
    # A checkpoint whose log is empty must not slip through.
    skipped = pl.concat(quality.examples for quality in qualities).filter(code="skipped_log")["file"]
    unjudged = [f"{file} was not judged, as it is empty or of no known format" for file in skipped]
    return Gate(gate.reasons + unjudged, gate.grounds)


def _judge(method: Method[C], comparisons: Mapping[str, C], candidate: Tables) -> Gate:
    comparison = comparisons[candidate.name]
    reasons = list(method.why_it_fails(comparison, candidate))
    for side, run in (("baseline", method.runs.baseline), ("candidate", candidate)):
        reasons += why_incomplete(run, f"the {side}")

    coverage = comparison.tally.coverage
    coverages = [other.tally.coverage for other in comparisons.values()]
    rejected = _rejected_from_baseline(coverage, coverages, method.runs)
    reasons += _why_it_is_too_little(
        coverage, rejected, method.pairs_without_a_value(comparison), method.row_noun
    )

    grounds = "; ".join(method.why_it_passes(comparison))
    if unpaired := comparison.tally.unpaired:
        grounds += f", leaving out {counted(unpaired, method.unpaired_noun)} that only one run has"
    return Gate(reasons, grounds)


def _joint(gates: Mapping[str, Gate]) -> Gate:
    if len(gates) == 1:
        return next(iter(gates.values()))
    reasons = [f"{name}: {reason}" for name, gate in gates.items() for reason in gate.reasons]
    names_by_grounds: dict[str, list[str]] = {}
    for name, gate in gates.items():
        names_by_grounds.setdefault(gate.grounds, []).append(name)
    all_grounds = (f"for {first_few(names)}, {grounds}" for grounds, names in names_by_grounds.items())
    return Gate(reasons, "; ".join(all_grounds))


def pairs_in_words(row: Difference) -> str:
    """Say what a test rests on. With enough pairs, only the groups of a macro average can be too few."""
    if row["pairs"] < FEWEST_BINARY_PAIRS:
        return counted(row["pairs"], "pair")
    return "a group of one pair, or on groups without any spread"


def why_a_metric_fails(row: Difference, tolerance: float, sample: str) -> Iterator[str]:
    """Judge one guarded metric. `sample` says what its test rests on, such as "1 pair"."""
    metric = row["metric"]
    if row["verdict"] == TOO_FEW:
        yield f"{metric} rests on {sample}, which is {TOO_FEW}"
    elif row["p_value"] is None:
        yield f"{metric} cannot be tested, as its values overflow"
    elif row["verdict"] == "worse" and size_of(row) > tolerance:
        beyond = f", beyond the tolerance of {tolerance:g}" if tolerance else ""
        yield f"{metric} is significantly worse in the candidate, by {size_of(row):.3g}{beyond}"


def _why_it_is_too_little(
    coverage: Coverage, rejected: int, without_a_value: int, noun: str
) -> Iterator[str]:
    rows = coverage.paired + coverage.only_in_baseline + rejected
    covered = coverage.paired - without_a_value
    if not rows or covered / rows >= LEAST_SHARE:
        return
    losses = {
        "had no partner": coverage.only_in_baseline,
        "were rejected": rejected,
        'lack the metric (--where "METRIC IS NOT NULL" leaves those out)': without_a_value,
    }
    causes = " and ".join(f"{count:,} {cause}" for cause, count in losses.items() if count)
    share = f"{100 * covered // rows}% of the baseline's {noun}s"
    yield f"the pairs cover {share}, and a gate needs {LEAST_SHARE:.0%}: {causes}"


def _rejected_from_baseline(coverage: Coverage, coverages: Sequence[Coverage], runs: Runs) -> int:
    """Estimate how many rejected records belong to the baseline, as no filter or key can judge one."""
    kept = coverage.paired + coverage.only_in_baseline
    if runs.split_by is None:
        counts = runs.baseline.counts
        return round(counts.rejected * kept / counts.accepted)
    kept += sum(other.paired + other.only_in_candidate for other in coverages)
    rejected = (
        sum(log.counts.rejected for log in runs.logs) * kept / sum(log.counts.accepted for log in runs.logs)
    )
    # What a candidate lacks was rejected from that run. What only a candidate has, from the baseline.
    unexplained = max(round(rejected) - sum(other.only_in_baseline for other in coverages), 0)
    return max(min(unexplained, coverage.only_in_candidate), math.ceil(unexplained / (len(coverages) + 1)))
