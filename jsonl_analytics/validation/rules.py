"""Holds the rules by which a format's records are recognised and validated."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import msgspec
import polars as pl

from jsonl_analytics.validation.issues import ERRORS, WARNINGS, Fault
from jsonl_analytics.validation.schema import Checker, Schema

Row = dict[str, Any]

encode_json = msgspec.json.Encoder().encode


class Rules:
    """A JSON Schema is enough. A subclass adds issue codes, mending, or another way to recognise a record."""

    errors: Mapping[str, str] = ERRORS
    """These codes reject a record. Each has its meaning, and a format can add more."""
    warnings: Mapping[str, str] = WARNINGS
    nulling_warnings: Collection[str] = ("non_finite_as_null",)
    """These warnings leave a null in place of a value, and so change the numbers."""
    doubtful_warnings: Collection[str] = ()
    """These warnings change no value, but a reader of the numbers must hear of them."""
    contradictions: Collection[str] = ()
    """These errors say that files disagree. They reject no record, and fail every gate."""
    file_names: re.Pattern[str] | None = None
    """A file with such a name must be read, whatever its ending."""
    stores_floats = True
    """If so, a whole number beyond the range of a float counts as infinite."""

    is_detected = True
    """If not, the format is read only on request, and then takes every file of records in a folder."""
    spreadsheet_headings: str | None = None
    """This says in words which headings a CSV file needs. It is None if the format has no CSV form."""
    notes: Sequence[str] = ()
    """Reports say these of any input that is read under these rules."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def checker(self) -> Checker:
        return Checker(self.schema)

    def is_record(self, row: Row) -> bool:
        """Tell whether the row has this format's keys."""
        return has_most(row, self.schema["required"])

    def is_typical(self, row: Row) -> bool:
        """Tell whether a row with the right keys has values that fit too, as other logs may share keys."""
        return True

    def allows_null(self, path: tuple[str, ...]) -> bool:
        """Tell whether the schema names this key, and lets it be null."""
        rule = self.schema["properties"].get(path[0], {})
        return len(path) == 1 and "null" in rule.get("type", ())

    def mend(self, row: Row) -> Sequence[Fault]:
        """Change the row or find faults in it. This runs before the schema, so it can rely on no type."""
        return ()

    def extra(self, row: Row) -> str | None:
        """Give the keys that the schema does not know, as JSON text."""
        known = self.known_keys
        if known.issuperset(row):
            return None
        return encode_json({key: row[key] for key in row if key not in known}).decode()

    @cached_property
    def known_keys(self) -> frozenset[str]:
        return frozenset(self.schema["properties"])

    def severity(self) -> pl.Expr:
        is_error = pl.col("code").is_in(list(self.errors))
        return pl.when(is_error).then(pl.lit("error")).otherwise(pl.lit("warning")).alias("severity")

    def meaning(self) -> pl.Expr:
        return pl.col("code").replace({**self.errors, **self.warnings})


def has_most(row: Row, keys: Collection[str]) -> bool:
    """A record with a key missing is still recognised, so that validation can say what is wrong."""
    return 2 * len(row.keys() & keys) > len(keys)


def pluck(rows: list[Row], key: str) -> list[Any]:
    """Give the key's value in each row, or None. The loop runs in C."""
    return list(map(dict.get, rows, repeat(key)))


def mapping(value: Any) -> Row:
    return value if type(value) is dict else {}


def objects(value: Any) -> list[Row]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def json_or_none(value: Any) -> str | None:
    return None if value is None else encode_json(value).decode()


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Give each value that is no object or list, after its dotted path. An empty list gives a null."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for item in value or [None]:
            yield from leaves(item, path)
    else:
        yield path, value
