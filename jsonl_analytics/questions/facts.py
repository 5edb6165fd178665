"""A table of facts to join: a key in its first column, and anything in the others."""

import io
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.exports.results import flat
from jsonl_analytics.questions.fact_sheets import read_sheet
from jsonl_analytics.sources import records, sheets
from jsonl_analytics.tables.naming import column_name
from jsonl_analytics.validation.issues import quote
from jsonl_analytics.validation.repair import repaired

MAX_BYTES = 64 << 20

_FRAME = "the frame"
_JSON_START = re.compile(r"\s*+\[?\s*+\{")


@dataclass(frozen=True)
class Facts:
    name: str
    path: Path | None
    key: str
    """The first heading, as it was typed."""
    keys: pl.Series
    """As text, sorted."""
    columns: pl.DataFrame
    is_joined_again: bool = False
    """An append joins again on purpose, so no note says that columns are replaced."""

    def __str__(self) -> str:
        return self.name


def read_facts(table: Any, likely_keys: Collection[str]) -> Facts:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return _of_frame(table.lazy().collect(), _FRAME, None)
    if records.is_frame(table):
        return _of_json(records.json_lines(records.rows_of_frame(table), _FRAME).decode(), _FRAME, None)
    if not isinstance(table, str | os.PathLike):
        raise UsageError(f"join takes the path of a table, or a frame, and got {type(table).__name__}")
    path, name = Path(table), os.fspath(table)
    data = sheets.read_table(path, "table of facts", MAX_BYTES)
    if data.startswith(b"PAR1"):
        return _of_frame(_read_parquet(data, name), name, path)
    text = sheets.text_of(data, name)
    if _JSON_START.match(text):
        return _of_json(text, name, path)
    return _checked(*read_sheet(text, name, likely_keys), name, path)


def _read_parquet(data: bytes, name: str) -> pl.DataFrame:
    try:
        return pl.read_parquet(io.BytesIO(data))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise InputError(f"{name}: the Parquet file is cut short or corrupt; copy it again") from None


def _of_frame(frame: pl.DataFrame, name: str, path: Path | None) -> Facts:
    integers = (column for column in frame if column.dtype.is_integer())
    too_wide = (own for own in integers if own.cast(pl.Int64, strict=False).count() < own.count())
    frame = frame.with_columns(column.cast(pl.String) for column in too_wide)
    rows = pl.int_range(1, frame.height + 1, eager=True)
    return _checked(frame.columns, flat(frame.lazy()).collect(), rows, name, path)


def _of_json(text: str, name: str, path: Path | None) -> Facts:
    lines, rows = [], []
    for line, row in _json_rows(text, name):
        if not isinstance(row, dict):
            raise InputError(f"{name}:{line}: a row of facts must be an object, found {quote(row)}")
        lines.append(line)
        rows.append(repaired(row, []))
    headings = list(dict.fromkeys(key for row in rows for key in row))
    columns = [_series(str(at), [row.get(key) for row in rows]) for at, key in enumerate(headings)]
    return _checked(headings, pl.DataFrame(columns), pl.Series(lines), name, path)


def _json_rows(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Those of an array are numbered as if each had a line."""
    if text.lstrip().startswith("["):
        yield from enumerate(_parsed(text, name), 1)
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield number, _parsed(line, f"{name}:{number}")


def _parsed(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: not valid JSON ({error})") from None


def _series(name: str, values: list[Any]) -> pl.Series:
    kinds = {type(value) for value in values if value is not None}
    widest = max((abs(value) for value in values if type(value) is int), default=0)
    if kinds == {bool} or (kinds == {int} and widest < 2**63):
        return pl.Series(name, values)
    if kinds and kinds <= {int, float} and widest <= 2**53:
        return pl.Series(name, values, pl.Float64, strict=False)
    texts = [
        own if own is None or type(own) is str else json.dumps(own, ensure_ascii=False) for own in values
    ]
    return pl.Series(name, texts, pl.String)


def as_text(key: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A whole number is the same key whether it is stored as 7 or as 7.0."""
    text = key.cast(pl.String)
    return text.str.strip_suffix(".0") if dtype.is_float() else text


def _checked(
    headings: list[str], table: pl.DataFrame, lines: pl.Series, name: str, path: Path | None
) -> Facts:
    if len(headings) < 2 or not table.height:
        raise InputError(f"{name}: it holds no facts; it needs a column of keys, and others beside it")
    keys = table.select(as_text(pl.first(), table.dtypes[0]).replace("", None)).to_series()
    if keys.has_nulls():
        raise InputError(
            f"{name}:{lines.filter(keys.is_null())[0]}: the row has no {headings[0]}; fill it in"
        )
    if len(repeats := keys.filter(~keys.is_first_distinct())):
        first, second = lines.filter(keys == repeats[0]).head(2)
        raise InputError(
            f"{name}:{second}: {quote(repeats[0])} already has a row, on line {first}; "
            "a join would count its records twice"
        )
    order = keys.arg_sort()
    columns = table.drop(table.columns[0])[order]
    columns.columns = _column_names(headings[1:], name)
    return Facts(name, path, headings[0], keys.gather(order), columns.rechunk())


def _column_names(headings: Iterable[str], name: str) -> list[str]:
    by_name: dict[str, str] = {}
    for heading in headings:
        if not heading:
            raise InputError(f"{name}: a column has values and no heading; give it one")
        if (column := column_name(heading)) in by_name:
            raise InputError(f"{name}: the headings {by_name[column]!r} and {heading!r} name one column")
        by_name[column] = heading
    return list(by_name)
