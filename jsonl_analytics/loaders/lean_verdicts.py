"""A judge's answers about Lean problems: one row for a problem and a category, or a problem alone."""

from collections.abc import Iterator, Mapping

import polars as pl

from jsonl_analytics.loaders.format import (
    BOOL,
    EXTRA,
    PROVENANCE,
    RECORD,
    STRING,
    Column,
    Findings,
    Format,
    Frames,
    Parts,
    Table,
    checker,
    finding,
    gather,
    later_repeats,
    text,
)
from jsonl_analytics.loaders.lean import ID, POSITION
from jsonl_analytics.loaders.lean_labels import CATEGORIES, VERDICTS, known_label, mend
from jsonl_analytics.validation.issues import Fault, quote
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rows import Row, Rules

VERDICT_TABLE = Table(
    "One row an answer.",
    PROVENANCE
    | {
        "judge": Column(STRING, "Who answered. The file's name if the row does not say."),
        "id": ID,
        "category": Column(STRING, "The category asked about. Null for an answer in the binary view."),
        "verdict": Column(STRING, "`YES` or `NO`. Null if the answer is unreadable."),
        "explanation": text("The judge's reasoning."),
        "needs_review": Column(BOOL, "The judge asked for a second look."),
        "is_repeat": Column(BOOL, "The judge answered this question earlier, and that answer counts."),
        "extra": EXTRA,
    },
)
VERDICT_TAGS = Table(
    "One row a detail tag of an answer.",
    {"record": RECORD, "position": POSITION, "tag": text("The tag, as the judge wrote it.")},
)

_PROMPT_SPELLINGS = {
    "Verdict": "verdict",
    "Explanation": "explanation",
    "DetailTags": "detail_tags",
    "NeedsReview": "needs_review",
}
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


def _mend(row: Row) -> Iterator[Fault]:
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


def _load(ledger: Ledger, _with_children: bool) -> Frames:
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


def _reconcile(parts: Parts, _assets: Mapping[str, str]) -> Findings:
    question = ("judge", "id", "category")
    repeats = later_repeats(
        gather(parts, lambda part: part["verdicts"].select(*PROVENANCE, *question)), *question
    )
    message = pl.format("already answered at {}, and the first answer counts", "earlier_place")
    return Findings(
        [finding(repeats, "repeated_answer", "id", message)],
        updates={"verdicts": repeats.select("record", is_repeat=pl.col("record").is_not_null())},
    )


def _is_typical(row: Row) -> bool:
    """Any test result has an id and a verdict."""
    verdict, category = row.get("verdict", row.get("Verdict")), row.get("category")
    return (
        (isinstance(verdict, str) and verdict.strip(" \t\r\n*_.").upper() in VERDICTS)
        or (isinstance(category, str) and known_label(category, CATEGORIES) is not None)
        or not row.keys().isdisjoint(("DetailTags", "detail_tags", "NeedsReview"))
    )


FORMAT = Format(
    name="lean-verdicts",
    title="Lean verdicts",
    rules=Rules(
        checker("lean-verdicts"),
        is_record=lambda row: "id" in row and ("verdict" in row or "Verdict" in row),
        mend=_mend,
    ),
    tables={"verdicts": VERDICT_TABLE, "verdict_tags": VERDICT_TAGS},
    load=_load,
    reconcile=_reconcile,
    is_typical=_is_typical,
    name_column="judge",
    holds_gil=True,
)
