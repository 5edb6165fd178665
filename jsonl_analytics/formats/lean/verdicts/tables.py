"""Declares the tables of judges' answers, and what their scores mean."""

from jsonl_analytics.core.declarations import (
    BOOL,
    EXTRA,
    PROVENANCE,
    RECORD,
    STRING,
    Column,
    Table,
    glossary_in,
    text,
)
from jsonl_analytics.formats.lean.tables import ID, POSITION

TERMS = glossary_in("jsonl_analytics.formats.lean", "jsonl_analytics.formats.lean.verdicts")

VERDICT_TABLE = Table(
    "One row an answer.",
    PROVENANCE
    | {
        "judge": Column(
            STRING, "Who answered. Otherwise the `model`, in a file of several, or the file's name."
        ),
        "id": ID,
        "category": Column(STRING, "The category asked about. Null for an answer in the binary view."),
        "verdict": Column(STRING, "`YES` or `NO`. Null if the answer is unreadable."),
        "explanation": text("The judge's reasoning."),
        "needs_review": Column(BOOL, "The judge asked for a second look."),
        "is_repeat": Column(BOOL, "The judge answered this question earlier, and that answer counts."),
        "extra": EXTRA,
        "single_label": Column(
            BOOL,
            "True if the row gave `error_primary`, which says NO to the other categories.",
            is_recent=True,
        ),
    },
)
VERDICT_TAGS = Table(
    "One row a detail tag of an answer.",
    {"record": RECORD, "position": POSITION, "tag": text("The tag, as the judge wrote it.")},
)
