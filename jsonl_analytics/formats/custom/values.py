"""Turns JSON values into a typed column. A value that the column cannot hold exactly is handed back."""

from datetime import MAXYEAR, MINYEAR
from functools import cache
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.core.declarations import DATE, STRING, TIME
from jsonl_analytics.formats.custom.layout import DTYPES, Node
from jsonl_analytics.validation.issues import quote
from jsonl_analytics.validation.rules import json_or_none
from jsonl_analytics.validation.schema import new_validator

LARGEST_INTEGER, LARGEST_EXACT_FLOAT = 2**63 - 1, 2**53
DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = rf"{DAY}[Tt ][0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}(\.[0-9]+)?"
_ZONE = r"([Zz]|[+-][0-9]{2}:?[0-9]{2})"
# A leap second, or a fraction of a microsecond.
_FINER_THAN_A_TIMESTAMP = r":60[.Zz+-]|\.[0-9]{6}0*[1-9]"
_PYTHON_TYPES = {"boolean": bool, "integer": int, "number": float}


class Miss(NamedTuple):
    """A column cannot hold a value exactly, for this cause."""

    code: str | None
    """This is the warning's code. It is None if the column still holds the value, only less finely."""
    cause: str


Misses = dict[int, Miss]
"""Each miss is under the index of its value."""


def typed(values: list[Any], types: set[type], node: Node) -> tuple[pl.Series, Misses]:
    """Make the column of a node. `types` are those of the values that are not None."""
    if node.holds == "json":
        return pl.Series(node.name, list(map(json_or_none, values)), STRING), {}
    misses: Misses = {}
    if not _all_fit(values, types, node.holds):
        fitted = [_fitted(value, node.holds) for value in values]
        misses = {
            at: unfit(value) for at, value in enumerate(values) if fitted[at] is None and value is not None
        }
        values = fitted
    if node.format:
        column, missed_formats = in_format(pl.Series(node.name, values, STRING), node)
        return column, misses | missed_formats
    return pl.Series(node.name, values, DTYPES[node.holds]), misses


def in_format(texts: pl.Series, node: Node) -> tuple[pl.Series, Misses]:
    """Make the column of a node whose strings have a format. One that lacks the format becomes null."""
    if node.holds in ("date", "date-time"):
        column = moments(texts, node.holds)
        return column, _missed_moments(texts, column, node.holds)
    misses = _missed_format(texts.to_list(), node.format or "")
    return texts.clone().scatter(list(misses), None) if misses else texts, misses


def unfit(value: Any) -> Miss:
    return Miss("unfit_value", f"{quote(value)} does not fit its column")


def _all_fit(values: list[Any], types: set[type], holds: str) -> bool:
    if int in types and holds in ("integer", "number"):
        limit = LARGEST_INTEGER if holds == "integer" else LARGEST_EXACT_FLOAT
        allowed = {int} if holds == "integer" else {int, float}
        return types <= allowed and max(map(abs, filter(None, values)), default=0) <= limit
    return types <= {_PYTHON_TYPES.get(holds, str)}


def _fitted(value: Any, holds: str) -> Any:
    """Convert a value for the column, or give None if the column cannot hold it exactly."""
    if holds == "integer" and type(value) in (int, float):
        # A float beyond its exact range was rounded as it was read.
        largest = LARGEST_INTEGER if type(value) is int else LARGEST_EXACT_FLOAT
        return int(value) if -largest - 1 <= value <= largest and value == int(value) else None
    if holds == "number" and type(value) is int:
        return float(value) if value.bit_length() < 1024 and float(value) == value else None
    return value if type(value) is _PYTHON_TYPES.get(holds, str) else None


def moments(texts: pl.Series, format: str) -> pl.Series:
    """Parse dates, or times into UTC, as RFC 3339 spells them. Any other text gives null."""
    if format == "date":
        parsed, spelling = texts.str.strptime(DATE, "%F", strict=False), DAY
    else:
        parsed, spelling = texts.str.strptime(TIME, "%+", strict=False, cache=False), _CLOCK + _ZONE
    is_held = texts.str.contains(f"^{spelling}$") & parsed.dt.year().is_between(MINYEAR, MAXYEAR)
    return parsed if is_held.all() else parsed.set(~is_held.fill_null(False), None)


def _missed_moments(texts: pl.Series, column: pl.Series, format: str) -> Misses:
    example = "2026-03-01" if format == "date" else "2026-03-01T09:30:00Z"
    misses = dict.fromkeys(texts.str.contains(_FINER_THAN_A_TIMESTAMP).arg_true(), Miss(None, ""))
    is_missed = texts.is_not_null() & column.is_null()
    missed = texts.filter(is_missed)
    lacks_zone = missed.str.contains(f"^{_CLOCK}$")
    for at, text, has_no_zone in zip(is_missed.arg_true(), missed, lacks_zone, strict=True):
        cause = f"is not a {format} such as {example}"
        if has_no_zone and format == "date-time":
            cause = "has no time zone"
        misses[at] = Miss("wrong_format", f"{quote(text)} {cause}")
    return misses


def _missed_format(texts: list[str | None], format: str) -> Misses:
    has_format = _format_validator(format).is_valid
    missed = (at for at, text in enumerate(texts) if not has_format(text))
    return {at: Miss("wrong_format", f"{quote(texts[at])} is not a valid {format}") for at in missed}


@cache
def _format_validator(format: str) -> Any:
    """A format that the library does not know lets everything pass."""
    return new_validator({"format": format}, validate_formats=True)
