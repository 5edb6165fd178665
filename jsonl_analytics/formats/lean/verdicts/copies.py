"""Notices a judge's answer under a key that is not read, as beside a copy of the gold labels."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.tables import letters_of
from jsonl_analytics.formats.lean.verdicts.words import answer_in, category_of, is_clean, verdict_of
from jsonl_analytics.validation.rules import Row, leaves
from jsonl_analytics.wording import first_few

_SAMPLED, _SAMPLED_FOR_CATEGORIES = 500, 200
_NAMED_AS_AN_ANSWER = re.compile(
    "pred|answer|output|response|reply|completion|generation|guess|judge|judgment|decision|verdict|label|llm"
    "|has_?error|faithful",
    re.IGNORECASE,
)
_NEVER_AN_ANSWER = re.compile(
    r"gold|expected|error_secondary|needs_review|(?:[_.](?:id|at|ms|time|tokens|model|name|reason))$",
    re.IGNORECASE,
)
_OPENING_VERDICT = re.compile(r"\W*(yes|no)\b[,.:]", re.IGNORECASE)
# A copy of an earlier version of the labels may differ in a few.
_AGREEMENT_OF_A_COPY = 0.9


def refuse_copied_labels(answers: pl.DataFrame, problems: pl.DataFrame) -> None:
    """Refuse one judge's answers if they look copied from the `error_primary` of the problems."""
    rows = answers.join(problems, on="id", maintain_order="left")
    category, label, is_yes = pl.col("category"), pl.col("error_primary"), pl.col("verdict") == "YES"
    if rows["single_label"].any():
        key, is_a_copy = "error_primary", category.eq_missing(label).mean() >= _AGREEMENT_OF_A_COPY
    else:
        expected = pl.when(category.is_null()).then(label.is_not_null()).otherwise(category.eq_missing(label))
        key, is_a_copy = "verdict", is_yes.eq_missing(expected).all()
    if rows.select(is_a_copy).item() and (others := _other_answer_keys(rows)):
        raise UsageError(
            f"{rows['file'][0]}: its {key} agrees with the gold labels, so it may be a copy of them, and "
            f"{first_few(others)} could be the answer. Remove the copy and name the answer verdict "
            f"(YES or NO) or error_primary (a category); if {key} is the answer, remove {first_few(others)}"
        )


def doubts_about_labels(answers: pl.DataFrame) -> list[str]:
    """Warn of single labels that another key contradicts, where they are not known to be a copy."""
    others = _other_answer_keys(answers.filter("single_label"))
    return [f"The answer is read from error_primary, and not from {first_few(others)}."] if others else []


def unread_keys(answers: pl.DataFrame) -> list[str]:
    """Name the unread keys that are not known to hold something other than an answer."""
    sample = answers.drop_nulls("extra").head(_SAMPLED)
    uses = _count_unread_keys(sample, lambda key, *_: key != "model" and not _NEVER_AN_ANSWER.search(key))
    return list(uses)


def keys_that_hold_categories(answers: pl.DataFrame, share: float) -> list[str]:
    """Name the unread keys that hold a category in more than this share of the answers."""
    sample = answers.head(_SAMPLED_FOR_CATEGORIES)
    uses = _count_unread_keys(sample, lambda _key, value, _answer: category_of(value) is not None)
    return [key for key, count in uses.items() if count > share * sample.height]


def _other_answer_keys(answers: pl.DataFrame) -> list[str]:
    """Name the unread keys that could hold the answer, and do not give the one that was read."""
    sample = answers.drop_nulls("extra").gather_every(answers.height // _SAMPLED + 1)
    return list(_count_unread_keys(sample, _could_be_another_answer, entries=leaves))


def _count_unread_keys(
    sample: pl.DataFrame,
    is_suspect: Callable[[str, Any, Row], bool],
    entries: Callable[[Row], Iterable[tuple[str, Any]]] = dict.items,
) -> Counter[str]:
    """Count the suspect keys in `extra`. The test gets a key, its value and the answer as it was read."""
    return Counter(
        key
        for answer in sample.drop_nulls("extra").iter_rows(named=True)
        for key, value in entries(json.loads(answer["extra"]))
        if is_suspect(key, value, answer)
    )


def _could_be_another_answer(key: str, value: Any, answer: Row) -> bool:
    """Words that spell an answer count under any key. A null, a number or other text needs a likely key."""
    if _NEVER_AN_ANSWER.search(key):
        return False
    category, verdict = category_of(value), _verdict_in(value)
    spells_an_answer = isinstance(value, str) and value != "" and (category or verdict or is_clean(value))
    if not spells_an_answer and not _NAMED_AS_AN_ANSWER.search(key):
        return False
    if answer["single_label"]:
        if answer["category"] is None:
            return not is_clean(value) and verdict != "NO"
        return not (isinstance(value, str) and letters_of(answer["category"]) in letters_of(value))
    if spells_an_answer and not verdict:
        verdict = "YES" if category and answer["category"] in (None, category) else "NO"
    return verdict not in (None, answer["verdict"])


def _verdict_in(value: Any) -> str | None:
    if not isinstance(value, str):
        return verdict_of(value)
    opening = _OPENING_VERDICT.match(value)
    return answer_in(value).verdict or (opening[1].upper() if opening else None)
