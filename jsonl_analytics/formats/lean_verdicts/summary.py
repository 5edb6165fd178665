"""Which judge is best, and whether each beats the baselines, in a few sentences."""

import math

import polars as pl

from jsonl_analytics.formats.lean_verdicts.analysis.baselines import Contest, outcome
from jsonl_analytics.formats.lean_verdicts.tables import TERMS
from jsonl_analytics.reporting.model import Entry, most_alike
from jsonl_analytics.reporting.prose import Estimate, with_interval
from jsonl_analytics.stats.intervals import SIGNIFICANT, TOO_FEW
from jsonl_analytics.wording import some_of

_OUTCOMES = {
    "yes": "beats the baselines",
    "partly": "beats the baselines only in part",
    "not clearly": "does not clearly beat the baselines",
    TOO_FEW: "answered too few problems to be set against the baselines",
    "no": "does not beat the baselines",
}
_COMPARISONS = {"better": "above", "worse": "below"}


def against_baselines(judge: str, contests: list[Contest]) -> str:
    if outcome(contests) == TOO_FEW:
        return f"{judge} {_OUTCOMES[TOO_FEW]}."
    clauses = []
    for metric, baseline, test in contests:
        own, other = (
            with_interval(Estimate(value or 0), TERMS[metric]) for value in (test.candidate, test.baseline)
        )
        place = _COMPARISONS.get(test.verdict, "not clearly different from")
        clauses.append(f"its {TERMS[metric].in_a_sentence}, {own}, is {place} the {other} of {baseline}")
    return f"{judge} {_OUTCOMES[outcome(contests)]}: {', and '.join(clauses)}."


def sentences(
    entries: list[Entry], by_judge: dict[str, list[Contest]], differences: pl.DataFrame
) -> list[str]:
    if len(entries) == 1:
        return [against_baselines(entries[0].name, by_judge[entries[0].name])]
    by_outcome: dict[str, list[str]] = {}
    for judge, contests in by_judge.items():
        by_outcome.setdefault(outcome(contests), []).append(judge)
    clauses = [
        f"{'each of ' if len(judges) > 1 else ''}{some_of(judges, 3)} {words}"
        for key, words in _OUTCOMES.items()
        if (judges := by_outcome.get(key))
    ]
    return [*_best_judge(entries, differences), f"In F1 and accuracy, {'; '.join(clauses)}."]


def _best_judge(entries: list[Entry], differences: pl.DataFrame) -> list[str]:
    alike = most_alike(entries, "f1")
    if len(alike) < 2:
        return []
    best, *others = sorted(alike, key=lambda entry: -entry.metrics["f1"])
    rivals = [other.name for other in others]
    among = "" if len(alike) == len(entries) else f" of the {len(alike)} judges on the same questions"
    start = f"{best.name} has the highest F1{among}, {with_interval(best.estimate('f1'), TERMS['f1'])}"
    if ties := _tied_with(best.name, rivals, differences):
        return [f"{start}, but cannot be told from {some_of(ties, 3)}."]
    return [f"{start}, clearly above that of {some_of(rivals, 3)}."]


def _tied_with(best: str, rivals: list[str], differences: pl.DataFrame) -> list[str]:
    # Any judge could have come out best, so the correction is for all pairs.
    threshold = SIGNIFICANT / math.comb(len(rivals) + 1, 2)
    clear = differences.filter(pl.col("p_value") < threshold, metric="f1")
    apart = set(map(frozenset, clear.select("baseline_judge", "candidate_judge").rows()))
    return [rival for rival in rivals if frozenset((best, rival)) not in apart]
