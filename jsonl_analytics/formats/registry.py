"""The formats. Where a record has the keys of two, the earlier one takes it."""

from jsonl_analytics.formats.lean.format import Lean
from jsonl_analytics.formats.lean_verdicts.format import LeanVerdicts
from jsonl_analytics.formats.lmchallenge.format import LmChallenge
from jsonl_analytics.formats.mistral.format import Mistral
from jsonl_analytics.tables.format import Format, Option

FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        LmChallenge(),
        Lean(),
        LeanVerdicts(),
        Mistral(),
    )
}


def all_options() -> dict[str, Option]:
    return {name: option for format in FORMATS.values() for name, option in format.options.items()}
