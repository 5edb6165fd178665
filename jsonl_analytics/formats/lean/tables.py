"""Declares the tables of a set of Lean labels, and what its counts mean."""

from jsonl_analytics.core.declarations import EXTRA, INT, PROVENANCE, RECORD, STRING, Column, Table, text
from jsonl_analytics.core.glossary import glossary_in

TERMS = glossary_in("jsonl_analytics.formats.lean")

ID = Column(STRING, "The problem's identifier.")
POSITION = Column(INT, "Index in its list, from 0.")

FIELDS = {
    "id": ID,
    "source": Column(STRING, "The benchmark that the problem comes from."),
    "problem_nl": text("The problem in natural language."),
    "lean_code": text("The Lean statement that is judged."),
    "expected_verdict": Column(STRING, "`YES` if the statement has a semantic error, else `NO`."),
    "error_primary": Column(STRING, "The primary category. Null for a clean problem."),
    "gold_explanation": text("Why the problem has this label."),
}
PROBLEMS = Table("One row a problem.", PROVENANCE | FIELDS | {"extra": EXTRA})
SECONDARY = Table(
    "One row a secondary category of a problem.",
    {"record": RECORD, "id": ID, "position": POSITION, "category": Column(STRING, "The category.")},
)
TAGS = Table(
    "One row a tag of a problem.",
    {
        "record": RECORD,
        "id": ID,
        "kind": Column(STRING, "`detail` (from `error_tags`) or `meta` (from `meta_tags`)."),
        "position": POSITION,
        "tag": Column(STRING, "The tag."),
        "category": Column(STRING, "The detail tag's own category in the taxonomy, if it has one."),
    },
)
