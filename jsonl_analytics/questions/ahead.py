"""Tries the user's questions on no rows, so that a wrong one is refused before a long read."""

from collections.abc import Sequence

from jsonl_analytics.errors import UsageError
from jsonl_analytics.questions import conditions, sql
from jsonl_analytics.questions.facts import Facts
from jsonl_analytics.questions.joining import widened
from jsonl_analytics.tables.format import Format


def check_questions(
    formats: Sequence[Format], all_facts: Sequence[Facts], where: Sequence[str], query: str | None
) -> None:
    """The input may have any of these formats, so a question is wrong only if it is wrong for each."""
    wider, refusals = [], []
    for format in formats:
        try:
            for facts in all_facts:
                format = widened(format, facts)
            for condition in where:
                conditions.check_ahead(condition, format)
        except UsageError as error:
            refusals.append(error)
        wider.append(format)
    if refusals and len(refusals) == len(formats):
        raise refusals[0]
    if query is not None:
        sql.check_ahead(query, wider)
