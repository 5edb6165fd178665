"""Finds the alerts and caveats of a score report: signs that the answers are not read as they were meant."""

from collections.abc import Iterator

import polars as pl

from jsonl_analytics.formats.lean.tables import CATEGORIES
from jsonl_analytics.formats.lean.verdicts.answers import has_several_labels, looks_single_label
from jsonl_analytics.formats.lean.verdicts.cells import Answers
from jsonl_analytics.formats.lean.verdicts.copies import (
    doubts_about_labels,
    keys_that_hold_categories,
    unread_keys,
)
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.wording import counted, first_few, once_each, shortened

_EXAMPLES = 2
# More than this share of a judge's answers counts as many.
_MANY = 0.25


def alerts(answers: Answers) -> Iterator[str]:
    """Say where the scores are probably not those that the user is after."""
    undeclared = [
        judge
        for judge in answers.judges
        if not answers.is_single_label(judge) and looks_single_label(answers.of_judge(judge))
    ]
    if undeclared:
        yield (
            f"{first_few(undeclared)}: the answers name about one category a problem, and the other five "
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
    if doubts := doubts_about_labels(rows):
        yield from doubts
    elif rows["category"].count() == 0 or answers.is_single_label(judge):
        for key in keys_that_hold_categories(rows, _MANY):
            yield (
                f"The key {spelt(key)} holds categories, and is not read. If those are the judge's, rename "
                "it to category or, in a file without verdicts, to error_primary."
            )
    cells = answers.cells(judge, answers.natural_view(judge))
    is_perfect = cells["verdict"].eq_missing(cells["expected"]).all()
    if is_perfect and (unread := unread_keys(rows)):
        yield f"Every answer is right. If they copy the labels, the answer may be in {first_few(unread)}."
    asked = rows["category"].drop_nulls().n_unique()
    is_asked_each = not answers.is_single_label(judge) and not looks_single_label(rows)
    if is_asked_each and 0 < asked < len(CATEGORIES):
        yield f"Answers cover {asked} of the six categories, and the rest count as wrong; go by category."


def caveats(answers: Answers, has_text: bool) -> Iterator[str]:
    binary = [judge for judge in answers.judges if answers.natural_view(judge) == "binary"]
    if 0 < len(binary) < len(answers.judges):
        yield f"{first_few(binary)}: scored in the binary view, which is easier. Compare within a view only."
    elif binary:
        yield "No answer names a category, so these scores are of the binary view: is there any error?"
    single = [judge for judge in answers.judges if answers.is_single_label(judge)]
    if several := [judge for judge in single if has_several_labels(answers.of_judge(judge))]:
        yield f"{first_few(several)}: some problems have a YES for several categories, and each counts."
    if (coverage := _coverage(answers)) and answers.options.answered_only:
        yield f"{coverage} Only those are scored, which flatters a judge that skipped the hard ones."
        if len(set(map(answers.problems_digest, answers.judges))) > 1:
            yield "The judges are scored on different problems. A paired difference uses those of both."
    unreadable = answers.all.filter(pl.col("verdict").is_null(), ~pl.col("is_repeat"))
    if unreadable.height:
        texts = unreadable["unreadable"].drop_nulls().unique(maintain_order=True).head(_EXAMPLES)
        examples = " and ".join(f'"{shortened(text, 60)}"' for text in texts)
        such_as = f", such as {examples}" if has_text and examples else ""
        yield f"Counted as wrong: {counted(unreadable.height, 'unreadable answer')}{such_as}."


def _coverage(answers: Answers) -> str | None:
    """Say how many problems each judge answers, unless all have some answer for every problem."""
    total = answers.problems.height
    answered = {judge: len(answers.answered_ids(judge)) for judge in answers.judges}
    partial = [f"{judge} answers {spelt(count)}" for judge, count in answered.items() if count < total]
    return f"Of {counted(total, 'problem')}, {first_few(partial)}." if partial else None
