"""The formats."""

from jsonl_analytics.errors import UsageError
from jsonl_analytics.loaders import lean, lean_verdicts, lmchallenge
from jsonl_analytics.loaders.format import Format
from jsonl_analytics.loaders.mistral import loader as mistral
from jsonl_analytics.validation.rows import Row

FORMATS: dict[str, Format] = {
    module.FORMAT.name: module.FORMAT for module in (lmchallenge, lean, lean_verdicts, mistral)
}


def by_name(name: str) -> Format:
    if name not in FORMATS:
        raise UsageError(f"unknown format {name!r}; use one of {', '.join(FORMATS)}")
    return FORMATS[name]


def format_of(row: Row) -> Format | None:
    return next((format for format in FORMATS.values() if format.rules.is_record(row)), None)


def is_record(row: Row) -> bool:
    return format_of(row) is not None
