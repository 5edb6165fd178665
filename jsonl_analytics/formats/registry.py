"""The formats. Where a record has the keys of two, the earlier one takes it."""

from jsonl_analytics.core.capabilities import UserDefined
from jsonl_analytics.core.format import Format
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.custom.format import Custom
from jsonl_analytics.formats.lean.format import Lean
from jsonl_analytics.formats.lean.verdicts.format import LeanVerdicts
from jsonl_analytics.formats.lm_eval.format import LmEval
from jsonl_analytics.formats.lmchallenge.format import LmChallenge
from jsonl_analytics.formats.traffic.batch.format import Batch
from jsonl_analytics.formats.traffic.format import Mistral
from jsonl_analytics.formats.traffic.prices.table import read_prices as read_prices
from jsonl_analytics.validation.rules import Rules

USER_DEFINED: UserDefined = Custom()
FORMATS: dict[str, Format] = {
    format.name: format
    for format in (LmChallenge(), Lean(), LeanVerdicts(), Mistral(), Batch(), LmEval(), USER_DEFINED)
}


def all_rules() -> list[Rules]:
    return [format.rules for format in FORMATS.values()]


def known_format(name: str | None) -> str | None:
    if name is not None and name not in FORMATS:
        raise UsageError(f"unknown format {name!r}; use one of {', '.join(FORMATS)}")
    return name
