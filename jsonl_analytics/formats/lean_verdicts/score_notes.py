"""What a score report says in words: how answers were read, and whether judges beat the baselines."""

import json
from collections import Counter
from collections.abc import Iterator

import polars as pl

from jsonl_analytics.formats.lean.taxonomy import CATEGORIES
from jsonl_analytics.formats.lean_verdicts.analysis.baselines import Contest, outcome
from jsonl_analytics.formats.lean_verdicts.analysis.cells import Answers
from jsonl_analytics.formats.lean_verdicts.analysis.single_label import has_several_labels, looks_single_label
from jsonl_analytics.formats.lean_verdicts.tables import TERMS
from jsonl_analytics.formats.lean_verdicts.words import category_of
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.model import Entry
from jsonl_analytics.reporting.prose import Estimate, level
from jsonl_analytics.stats.intervals import SIGNIFICANT, TOO_FEW
from jsonl_analytics.wording import counted, once_each, shortened, some_of

OUTCOMES = {
    "yes": "beats the baselines",
    "partly": "beats the baselines only in part",
    "not clearly": "does not clearly beat the baselines",
    TOO_FEW: "answered too few problems to be set against the baselines",
    "no": "does not beat the baselines",
}
_EXAMPLES, _SAMPLED, _MANY = 2, 200, 0.25
_COMPARISONS = {"better": "above", "worse": "below"}


def against_baselines(judge: str, contests: list[Contest]) -> str:
    if outcome(contests) == TOO_FEW:
        return f"{judge} {OUTCOMES[TOO_FEW]}."
    clauses = []
    for metric, baseline, test in contests:
        own, other = (level(Estimate(value or 0), TERMS[metric]) for value in (test.candidate, test.baseline))
        place = _COMPARISONS.get(test.verdict, "not clearly different from")
        clauses.append(f"its {TERMS[metric].in_a_sentence}, {own}, is {place} the {other} of {baseline}")
    return f"{judge} {OUTCOMES[outcome(contests)]}: {', and '.join(clauses)}."


def summary(entries: list[Entry], by_judge: dict[str, list[Contest]], differences: pl.DataFrame) -> list[str]:
    if len(entries) == 1:
        return [against_baselines(entries[0].name, by_judge[entries[0].name])]
    by_outcome: dict[str, list[str]] = {}
    for judge, contests in by_judge.items():
        by_outcome.setdefault(outcome(contests), []).append(judge)
    clauses = [
        f"{'each of ' if len(judges) > 1 else ''}{some_of(judges, 3)} {words}"
        for key, words in OUTCOMES.items()
        if (judges := by_outcome.get(key))
    ]
    return [*_best_judge(entries, differences), f"In F1 and accuracy, {'; '.join(clauses)}."]


def _best_judge(entries: list[Entry], differences: pl.DataFrame) -> list[str]:
    """Among those that were scored on the same questions."""
    scored = [entry for entry in entries if entry.metrics["f1"] is not None]
    bases = Counter(entry.bases["f1"] for entry in scored).most_common(1)
    if not bases or bases[0][1] < 2:
        return []
    alike = [entry for entry in scored if entry.bases["f1"] == bases[0][0]]
    best, *others = sorted(alike, key=lambda entry: -entry.metrics["f1"])
    tests = differences.filter(metric="f1").select("baseline_judge", "candidate_judge", "p_value").rows()
    p_values = {frozenset(judges): p_value for *judges, p_value in tests}
    # Any judge could have come out best, so the correction is for all pairs.
    least = SIGNIFICANT / (len(alike) * (len(alike) - 1) / 2)
    close = [
        other.name
        for other in others
        if (p_value := p_values.get(frozenset((best.name, other.name)))) is None or p_value >= least
    ]
    among = "" if len(alike) == len(entries) else f" of the {len(alike)} judges on the same questions"
    start = f"{best.name} has the highest F1{among}, {level(best.estimate('f1'), TERMS['f1'])}"
    if close:
        return [f"{start}, but cannot be told from {some_of(close, 3)}."]
    return [f"{start}, clearly above that of {some_of([other.name for other in others], 3)}."]


def alerts(answers: Answers) -> Iterator[str]:
    """Where the scores are probably not those that the user is after."""
    undeclared = [
        judge
        for judge in answers.judges
        if not answers.is_single_label(judge) and looks_single_label(answers.given_by(judge))
    ]
    if undeclared:
        yield (
            f"{some_of(undeclared)}: the answers name about one category a problem, and the other five "
            "count as missing and wrong. If each is the judge's one label, give --single-label."
        )
    if (coverage := _coverage(answers)) and not answers.options.answered_only:
        yield f"{coverage} The rest count as wrong; --answered-only scores just those that have an answer."
    yield from once_each({judge: _misreadings(answers, judge) for judge in answers.judges})


def _misreadings(answers: Answers, judge: str) -> Iterator[str]:
    rows = answers.all.filter(judge=judge)
    unknown = rows.filter("is_unknown")["id"]
    if len(unknown) > _MANY * rows.height:
        yield f"Many answers are about ids that the labels lack, such as {spelt(unknown[0])}."
    if rows["is_repeat"].sum() > _MANY * rows.height:
        yield (
            "Many answers repeat a question, and only the first counts. Judges are told apart by the key "
            "judge or model, and questions by id and category."
        )
    if rows["category"].count() == 0 or answers.is_single_label(judge):
        for key in _keys_that_hold_categories(rows["extra"]):
            yield (
                f"The key {spelt(key)} holds categories, and is not read. If those are the judge's, rename "
                "it to category or, in a file without verdicts, to error_primary."
            )
    asked = rows["category"].drop_nulls().n_unique()
    is_asked_each = not answers.is_single_label(judge) and not looks_single_label(rows)
    if is_asked_each and 0 < asked < len(CATEGORIES):
        yield f"Answers cover {asked} of the six categories, and the rest count as wrong; go by category."


def _keys_that_hold_categories(extras: pl.Series) -> list[str]:
    rows = [json.loads(text) for text in extras.head(_SAMPLED).drop_nulls()]
    uses = Counter(key for row in rows for key, value in row.items() if category_of(value))
    return [key for key, count in uses.items() if count > _MANY * min(len(extras), _SAMPLED)]


def caveats(answers: Answers, has_text: bool) -> Iterator[str]:
    binary = [judge for judge in answers.judges if answers.natural_view(judge) == "binary"]
    if 0 < len(binary) < len(answers.judges):
        yield f"{some_of(binary)}: scored in the binary view, which is easier. Compare within a view only."
    single = [judge for judge in answers.judges if answers.is_single_label(judge)]
    if several := [judge for judge in single if has_several_labels(answers.given_by(judge))]:
        yield f"{some_of(several)}: some problems have a YES for several categories, and each counts."
    if (coverage := _coverage(answers)) and answers.options.answered_only:
        yield f"{coverage} Only those are scored, which flatters a judge that skipped the hard ones."
        if len(set(map(answers.problems_digest, answers.judges))) > 1:
            yield "The judges are scored on different problems. A paired difference uses those of both."
    unreadable = answers.all.filter(pl.col("verdict").is_null(), ~pl.col("is_repeat"))
    if unreadable.height:
        examples = (
            unreadable["unreadable"]
            .drop_nulls()
            .unique(maintain_order=True)
            .head(_EXAMPLES if has_text else 0)
        )
        such_as = (
            ", such as " + " and ".join(f'"{shortened(text, 60)}"' for text in examples)
            if len(examples)
            else ""
        )
        yield f"Counted as wrong: {counted(unreadable.height, 'unreadable answer')}{such_as}."


def _coverage(answers: Answers) -> str | None:
    """None if every judge has some answer for every problem."""
    total = answers.problems.height
    answered = {judge: len(answers.answered_ids(judge)) for judge in answers.judges}
    partial = [f"{judge} answers {count:,}" for judge, count in answered.items() if count < total]
    return f"Of {counted(total, 'problem')}, {some_of(partial)}." if partial else None
