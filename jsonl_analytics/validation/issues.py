"""Declares the issue codes that every format has, and the frame that holds issues."""

import json
from functools import lru_cache
from typing import Any

import polars as pl
from msgspec import Struct

KeyPath = tuple[str | int, ...]

ERRORS = {
    "invalid_json": "the text is not valid JSON",
    "cut_record": "the record stops before its end",
    "invalid_utf8": "the record is not valid UTF-8",
    "not_an_object": "the value is not a JSON object",
    "too_large": "the record is over the size limit",
    "too_deep": "the record is nested beyond the limit",
    "cut_file": "the file ends early",
    "nested_archive": "an archive within an archive is not read",
    "unreadable_log": "a file is corrupt, or is named as a log or an archive and holds no JSON records",
    "missing_field": "a required field is absent",
    "unknown_field": "the schema does not allow a key",
    "wrong_type": "a value has the wrong type",
    "not_finite": "NaN or an infinity stands where null is not allowed",
    "out_of_range": "a number is outside its range",
    "wrong_length": "a list, string or object is too short or too long",
    "repeated_item": "a list holds an item twice",
    "invalid_value": "a value breaks another rule of the schema",
}
FILE_ERRORS = ("cut_file", "nested_archive", "unreadable_log")
UNREAD_FILE_CODES = ("nested_archive", "unreadable_log", "skipped_log")
"""A file with one of these gives no record at all."""
EMPTY_FILE = "the file is empty"
WARNINGS = {
    "skipped_log": "a file named as a log is empty or of no known format",
    "lone_surrogate": "half a surrogate pair was replaced by U+FFFD",
    "non_finite_as_null": "NaN or an infinity was read as null",
}

SCHEMA = pl.Schema(
    {"line": pl.Int64, "code": pl.String, "field": pl.String, "message": pl.String, "record": pl.Int64}
)
NO_ISSUES = pl.DataFrame(schema=SCHEMA)
_encode = json.JSONEncoder(ensure_ascii=False).encode


class Fault(Struct, frozen=True, gc=False):
    """A record has this issue. One is made for each bad row, and a named tuple is several times slower."""

    code: str
    field: str | None
    message: str


def flag(rows: pl.DataFrame, code: str, field: str | None, message: pl.Expr) -> pl.DataFrame:
    """Make an issue for each of `rows`, which have `line` and `record`."""
    if not rows.height:
        return NO_ISSUES
    named = rows.with_columns(code=pl.lit(code), field=pl.lit(field, pl.String), message=message)
    return named.select(SCHEMA.names())


@lru_cache(maxsize=1024)
def field_name(path: KeyPath) -> str | None:
    """Spell a path as `results[2][1]` or `usage.total_tokens`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in path if step != "")
    return "".join(steps).removeprefix(".") or None


def quote(value: Any) -> str:
    """Spell a value as the file does, short enough for a message."""
    text = _encode(value[:80] if isinstance(value, str | list) else value)
    return text if len(text) <= 60 else text[:59] + "…"
