"""The formats. Where a record has the keys of two, the earlier one takes it."""

from functools import reduce

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.batch.format import Batch
from jsonl_analytics.formats.custom.format import Custom
from jsonl_analytics.formats.lean.format import Lean
from jsonl_analytics.formats.lean_verdicts.format import LeanVerdicts
from jsonl_analytics.formats.lmchallenge.format import LmChallenge
from jsonl_analytics.formats.mistral.format import Mistral
from jsonl_analytics.formats.mistral.format import read_prices as read_prices
from jsonl_analytics.questions.conditions import where
from jsonl_analytics.questions.joining import join
from jsonl_analytics.tables.format import Format, Option

FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        LmChallenge(),
        Lean(),
        LeanVerdicts(),
        Mistral(),
        Batch(),
        Custom(),
    )
}


COMMON_OPTIONS = {
    "join": Option("a table of facts", lambda tables, all_facts: reduce(join, all_facts, tables)),
    "where": Option("a condition", lambda tables, texts: reduce(where, texts, tables), is_text=True),
}


def options_of(format: Format) -> dict[str, Option]:
    return {**COMMON_OPTIONS, **format.options}


def all_options() -> dict[str, Option]:
    return {name: option for format in FORMATS.values() for name, option in options_of(format).items()}


def known_format(name: str | None) -> str | None:
    if name is not None and name not in FORMATS:
        raise UsageError(f"unknown format {name!r}; use one of {', '.join(FORMATS)}")
    return name
