"""What a score report says in words: how answers were read, and whether judges beat the baselines."""

from collections.abc import Callable, Iterator

import polars as pl

from jsonl_analytics.formats.lean_verdicts.analysis.baselines import Contest, outcome
from jsonl_analytics.formats.lean_verdicts.analysis.cells import Answers
from jsonl_analytics.formats.lean_verdicts.analysis.given import looks_single_label
from jsonl_analytics.formats.lean_verdicts.tables import TERMS
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.wording import counted, some_of

OUTCOMES = {
    "yes": "beats the baselines",
    "partly": "beats the baselines only in part",
    "not clearly": "does not clearly beat the baselines",
    "no": "does not beat the baselines",
}
_COMPARISONS = {"better": "above", "worse": "below"}


def against_baselines(judge: str, contests: list[Contest]) -> str:
    clauses = []
    for metric, baseline, test in contests:
        own, other = (spelt(value, kind=TERMS[metric].kind) for value in (test.candidate, test.baseline))
        place = _COMPARISONS.get(test.verdict, "not clearly different from")
        clauses.append(
            f"its {'F1' if metric == 'f1' else metric}, {own}, is {place} the {other} of {baseline}"
        )
    return f"{judge} {OUTCOMES[outcome(contests)]}: {', and '.join(clauses)}."


def caveats(answers: Answers) -> Iterator[str]:
    def those_where(test: Callable[[str], object]) -> list[str]:
        return [judge for judge in answers.judges if test(judge)]

    if judges := those_where(
        lambda own: not answers.is_single_label(own) and looks_single_label(answers.of(own))
    ):
        yield (
            f"{some_of(judges)}: the answers name about one category a problem, and the other five count as "
            "missing and wrong. If each is the judge's one label, give --single-label."
        )
    if judges := those_where(
        lambda own: answers.is_single_label(own) and _has_several_labels(answers.of(own))
    ):
        yield f"{some_of(judges)}: some problems have a YES for several categories, and each of those counts."
    yield from _of_unanswered_problems(answers)
    unknown = answers.all.filter("is_unknown")
    for judge in those_where(lambda own: 2 * unknown.filter(judge=own).height > answers.of(own).height):
        example = unknown.filter(judge=judge)["id"][0]
        yield f"{judge}: many answers are about ids that the labels lack, such as {spelt(example)}."


def _has_several_labels(own: pl.DataFrame) -> bool:
    return own.filter(verdict="YES").drop_nulls("category")["id"].is_duplicated().any()


def _of_unanswered_problems(answers: Answers) -> Iterator[str]:
    total = answers.problems.height
    answered = {judge: answers.of(judge)["id"].n_unique() for judge in answers.judges}
    partial = [f"{judge} answers {count:,}" for judge, count in answered.items() if count < total]
    if not partial:
        return
    start = f"Of {counted(total, 'problem')}, {some_of(partial)}."
    if not answers.reading.answered_only:
        yield f"{start} The rest count as wrong; --answered-only scores just those that have an answer."
        return
    yield f"{start} Only those are scored, which flatters a judge that skipped the hard ones."
    if len({problems_of(answers, judge) for judge in answers.judges}) > 1:
        yield "The judges are scored on different problems. A paired difference uses those of both."


def problems_of(answers: Answers, judge: str) -> int:
    """A digest of those on which it is scored."""
    return int(answers.questions("binary", [judge])["record"].hash().sum())
