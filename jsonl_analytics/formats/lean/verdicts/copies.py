"""Notices answers that carry a copy of the gold labels, with the judge's own answer under another key."""

import json
import re
from typing import Any

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.taxonomy import letters_of
from jsonl_analytics.formats.lean.verdicts.words import answer_in, category_of, is_clean, verdict_of
from jsonl_analytics.validation.rules import leaves
from jsonl_analytics.wording import some_of

_SAMPLED = 500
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
    """`answers` are one judge's. `problems` has each `id` with its `error_primary`."""
    rows = answers.join(problems, on="id", maintain_order="left")
    category, label, is_yes = pl.col("category"), pl.col("error_primary"), pl.col("verdict") == "YES"
    if rows["single_label"].any():
        key, is_a_copy = "error_primary", category.eq_missing(label).mean() >= _AGREEMENT_OF_A_COPY
    else:
        expected = pl.when(category.is_null()).then(label.is_not_null()).otherwise(category.eq_missing(label))
        key, is_a_copy = "verdict", is_yes.eq_missing(expected).all()
    if rows.select(is_a_copy).item() and (others := other_answer_keys(rows)):
        raise UsageError(
            f"{rows['file'][0]}: its {key} agrees with the gold labels, so it may be a copy of them, and "
            f"{some_of(others)} could be the answer. Remove the copy and name the answer verdict (YES or NO) "
            f"or error_primary (a category); if {key} is the answer, remove {some_of(others)}"
        )


def other_answer_keys(answers: pl.DataFrame) -> list[str]:
    """The unread keys that could hold the answer, and do not give the one that was read."""
    sample = answers.drop_nulls("extra").gather_every(answers.height // _SAMPLED + 1)
    keys = (
        key
        for answer in sample.iter_rows(named=True)
        for key, value in leaves(json.loads(answer["extra"]))
        if not _NEVER_AN_ANSWER.search(key) and _could_be_another_answer(key, value, answer)
    )
    return list(dict.fromkeys(keys))


def _could_be_another_answer(key: str, value: Any, answer: dict[str, Any]) -> bool:
    """Words that spell an answer count under any key. A null, a number or other text needs a likely key."""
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


def doubts_about_labels(answers: pl.DataFrame) -> list[str]:
    """For answers that are not known to be a copy."""
    others = other_answer_keys(answers.filter("single_label"))
    return [f"The answer is read from error_primary, and not from {some_of(others)}."] if others else []


def unread_keys(answers: pl.DataFrame) -> list[str]:
    keys = (key for extra in answers["extra"].drop_nulls().head(_SAMPLED) for key in json.loads(extra))
    return [key for key in dict.fromkeys(keys) if key != "model" and not _NEVER_AN_ANSWER.search(key)]
