"""Judges' answers as tables."""

from collections.abc import Iterator

import polars as pl

from jsonl_analytics.formats.lean.taxonomy import CATEGORIES, VERDICTS, known_label, mend
from jsonl_analytics.formats.lean_verdicts.tables import VERDICT_TABLE, VERDICT_TAGS
from jsonl_analytics.frames import Frames
from jsonl_analytics.tables.declarations import PROVENANCE
from jsonl_analytics.tables.findings import Findings, finding, later_repeats
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.issues import Fault, quote
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row

_PROMPT_SPELLINGS = {
    "Verdict": "verdict",
    "Explanation": "explanation",
    "DetailTags": "detail_tags",
    "NeedsReview": "needs_review",
}
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


def mend_answer(row: Row) -> Iterator[Fault]:
    for spelling, key in _PROMPT_SPELLINGS.items():
        if spelling in row and key not in row:
            row[key] = row.pop(spelling)
    for key, known in (("category", CATEGORIES), ("verdict", VERDICTS)):
        if key in row:
            yield from mend(row, key, known, key)
    if row.get("verdict") not in VERDICTS:
        message = f"{quote(row.get('verdict'))} is neither YES nor NO, so it counts as wrong"
        yield Fault("unreadable_verdict", "verdict", message)
        _set_aside(row, "verdict")
    if isinstance(review := row.get("needs_review"), str):
        row["needs_review"] = _TRUTH.get(review.strip().lower(), review)
    if isinstance(tags := row.get("detail_tags"), str):
        row["detail_tags"] = tags = [tag.strip() for tag in tags.split(",") if tag.strip()]
    usable = {
        "explanation": isinstance(row.get("explanation"), str),
        "needs_review": isinstance(row.get("needs_review"), bool),
        "detail_tags": isinstance(tags, list) and all(isinstance(tag, str) for tag in tags),
    }
    # A fault beside the verdict must not cost the judge its answer.
    for key in usable:
        if row.get(key) is not None and not usable[key]:
            yield Fault("unusable_value", key, f"{quote(row[key])} is of no use here and was read as null")
            _set_aside(row, key)


def _set_aside(row: Row, key: str) -> None:
    """Move a value to `extra`."""
    if (value := row.pop(key, None)) is not None:
        row[f"unreadable_{key}"] = value


def load(ledger: Ledger) -> Frames:
    keys = ("judge", "id", "category", "verdict", "explanation", "needs_review")
    verdicts: list[tuple[object, ...]] = []
    tags: list[tuple[object, ...]] = []
    for record, line, row in ledger.rows():
        verdicts.append((record, line, *map(row.get, keys), False, ledger.rules.extra(row)))
        tags += [(record, *entry) for entry in enumerate(row.get("detail_tags") or ())]
    return {
        "verdicts": VERDICT_TABLE.frame(verdicts, without=["file"]),
        "verdict_tags": VERDICT_TAGS.frame(tags),
    }


def repeated_answers(tables: Tables) -> Findings:
    question = ("judge", "id", "category")
    repeats = later_repeats(
        tables.gather(lambda part: part["verdicts"].select(*PROVENANCE, *question)), *question
    )
    message = pl.format("already answered at {}, and the first answer counts", "earlier_place")
    return Findings(
        [finding(repeats, "repeated_answer", "id", message)],
        updates={"verdicts": repeats.select("record", is_repeat=pl.col("record").is_not_null())},
    )


def is_typical(row: Row) -> bool:
    """Any test result has an id and a verdict."""
    verdict, category = row.get("verdict", row.get("Verdict")), row.get("category")
    return (
        (isinstance(verdict, str) and verdict.strip(" \t\r\n*_.").upper() in VERDICTS)
        or (isinstance(category, str) and known_label(category, CATEGORIES) is not None)
        or not row.keys().isdisjoint(("DetailTags", "detail_tags", "NeedsReview"))
    )
