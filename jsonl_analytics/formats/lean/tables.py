"""Declares the taxonomy of semantic Lean errors and the tables of a set of labels, and mends typed labels."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from jsonl_analytics.core.declarations import (
    EXTRA,
    INT,
    PROVENANCE,
    RECORD,
    STRING,
    Column,
    Table,
    glossary_in,
    text,
)
from jsonl_analytics.validation.issues import Fault, quote

SOURCES = ("CombiBench", "FormalMath", "ProofNet", "ProverBench")
VERDICTS = ("YES", "NO")

_TAGS = {
    "problem_statement_error": "ambiguity_or_unformalizable wrong_question incomplete_statement "
    "unprovable_problem literal_mismatch",
    "specification_error": "missing_hypothesis extra_hypothesis distinctness_missing incomplete_spec "
    "incorrect_spec oversimplified_spec base_case_missing division_by_zero_risk uniqueness_missing",
    "formalization_error": "goal_mismatch missing_subgoal premise_translation_error goal_translation_error "
    "connective_mismatch contradictory_premises",
    "domain_mismatch": "type_mismatch domain_of_variables_mismatch truncation_issue",
    "definition_mismatch": "misuse_of_concept wrong_operator wrong_constant library_usage_error "
    "incorrect_function_choice paper_vs_lean_semantics encoding_issue",
    "quantifier_indexing_mismatch": "quantifier_mismatch indexing_mismatch bound_mismatch variable_mismatch",
}
CATEGORIES = tuple(_TAGS)
CATEGORY_OF_TAG = {tag: category for category, tags in _TAGS.items() for tag in tags.split()}


@lru_cache(maxsize=1024)
def letters_of(label: str) -> str:
    """Reduce a label so that `Needs Review`, `NeedsReview` and `needs_review` are the same."""
    return re.sub(r"[\s_/-]", "", label).lower()


def known_label(label: str, known: Iterable[str]) -> str | None:
    """Give the known label that differs from `label` at most in case, spaces or hyphens."""
    letters = letters_of(label)
    return next((option for option in known if letters_of(option) == letters), None)


def mend(holder: Any, key: str | int, known: Iterable[str], field: str) -> Iterator[Fault]:
    """Replace `holder[key]` with the known label that it stands for."""
    label = holder[key]
    if isinstance(label, str) and label not in known and (mended := known_label(label, known)):
        holder[key] = mended
        yield Fault("mended_label", field, f'{quote(label)} was read as "{mended}"')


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
