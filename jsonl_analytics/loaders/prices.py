"""A price table, from TOML or from CSV as a spreadsheet saves it."""

import csv
import io
import math
import re
import tomllib
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from jsonl_analytics.errors import InputError
from jsonl_analytics.loaders.format import FLOAT, STRING, TIME
from jsonl_analytics.loaders.mistral.dates import to_utc
from jsonl_analytics.sources.paths import reason
from jsonl_analytics.sources.streams import wide_encoding_of

RATES = ("input", "output", "cached_input", "page")
SCHEMA = pl.Schema({"model": STRING, "start": TIME} | dict.fromkeys(RATES, FLOAT))

# The first that matches a heading wins.
_HEADINGS = {
    "cached_input": r"cache",
    "page": r"page",
    "input": r"input|prompt",
    "output": r"output|completion",
    "start": r"start|from|since|effective|^date$",
    "model": r"^(model|model name|model id|name)$",
}
_CURRENCY = re.compile(r"[$€£\s]|USD|EUR|GBP|US", re.IGNORECASE)
_NO_VALUE = {"", "-", "n/a", "na", "null", "none"}
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)

Entry = tuple[str, dict[str, Any]]
"""Where a row is, and its cells by heading."""


def read_prices(path: Path) -> pl.DataFrame:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {reason(error)}") from None
    try:
        text = data.decode(wide_encoding_of(data[:8]) or "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    try:
        is_toml = path.suffix.lower() == ".toml"
        return table_of(
            _toml_entries(tomllib.loads(text), str(path)) if is_toml else _csv_entries(text, path), path
        )
    except (tomllib.TOMLDecodeError, csv.Error) as error:
        raise InputError(f"{path}: not a readable price table: {error}") from None


def _column_of(heading: str) -> str | None:
    words = re.sub(r"[\W_]+", " ", heading).strip().lower()
    return next((column for column, pattern in _HEADINGS.items() if re.search(pattern, words)), None)


def _csv_entries(text: str, path: Path) -> Iterator[Entry]:
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        # Titles, notes and Excel's `sep=` line may stand above the headings.
        headings = next((row for row in reader if _are_headings(row)), None)
        if headings is None:
            continue
        for row in reader:
            where = f"{path}:{reader.line_num}"
            if any(cell.strip() for cell in row[len(headings) :]):
                raise InputError(f"{where}: more cells than headings; quote any number with a comma")
            if any(cell.strip() for cell in row) and not row[0].startswith("#") and row != headings:
                if delimiter == "," and (odd := [c for c in row if re.fullmatch(r"[1-9]\d{0,2},\d{3}", c)]):
                    raise InputError(f"{where}: {odd[0]!r} is ambiguous; write it with a decimal point only")
                yield where, dict(zip(headings, row, strict=False))
        return
    raise InputError(f"{path}: no row of headings; a price table starts: model,input,output")


def _are_headings(row: list[str]) -> bool:
    columns = set(map(_column_of, row))
    return "model" in columns and not columns.isdisjoint(RATES)


def _toml_entries(value: Any, where: str, name: str | None = None) -> Iterator[Entry]:
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _toml_entries(item, f"{where} {number}", name)
    elif isinstance(value, dict):
        cells = {key: cell for key, cell in value.items() if not isinstance(cell, dict | list)}
        if any(_column_of(key) in (*RATES, "model") for key in cells):
            yield where, cells if "model" in map(_column_of, cells) else cells | {"model": name}
        for key in (key for key in value if key not in cells):
            yield from _toml_entries(value[key], f"{where}: [{key}]", key)


def table_of(entries: Iterable[Entry], name: object) -> pl.DataFrame:
    """Token rates come out per million tokens, and the page rate per page."""
    rows: dict[tuple[str, datetime | None], dict[str, Any]] = {}
    for where, cells in entries:
        row: dict[str, Any] = {}
        for heading, cell in cells.items():
            column = _column_of(heading)
            value = "" if cell is None else str(cell).strip()
            if column is None or value.lower() in _NO_VALUE:
                continue
            if column in row:
                raise InputError(f"{where}: two columns give the {column}; keep one")
            if column in RATES:
                row[column] = _amount(value, f"{where}: {heading}") * _scale(column, heading)
            else:
                row[column] = _start(value, where) if column == "start" else value
        if "model" not in row:
            raise InputError(f"{where}: the row names no model")
        if rows.setdefault((row["model"], row.get("start")), row) != row:
            raise InputError(f"{where}: {row['model']} already has another price from that date")
    if not rows:
        raise InputError(f"{name}: the price table has no rows")
    return pl.DataFrame(list(rows.values()), schema=SCHEMA)


def _scale(column: str, heading: str) -> float:
    """Honour a unit that the heading names, as in `input per 1K`."""
    words = re.sub(r"[\s_,/]+", "", heading.lower())
    per = (
        1e6
        if re.search(r"1m|million|1000000|mtok", words)
        else 1e3
        if re.search(r"1k|1000|thousand", words)
        else 0
    )
    if column == "page":
        return 1 / (per or 1)
    return 1e6 / (per or (1 if "pertoken" in words else 1e6))


def _amount(value: str, where: str) -> float:
    try:
        amount = float(_CURRENCY.sub("", value).replace(",", "."))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise InputError(f"{where}: {value!r} is not a price; write a number from 0 up, such as 0.5")
    return amount


def _start(value: str, where: str) -> datetime:
    if re.fullmatch(r"4\d{4}", value):
        return _SPREADSHEET_EPOCH + timedelta(days=int(value))
    readings = {to_utc(value)}
    if parts := re.fullmatch(r"(\d\d?)([./-])(\d\d?)\2(\d{4})(?: 0?0:00(?::00)?)?", value):
        first, mark, second, year = parts.groups()
        orders = [(second, first)] + [(first, second)] * (mark != ".")
        readings = {to_utc(f"{year}-{month:0>2}-{day:0>2}") for month, day in orders}
    dates = [date for date in readings if date]
    if len(dates) != 1:
        raise InputError(f"{where}: the date {value!r} is ambiguous or unreadable; write it as 2026-03-01")
    return dates[0]
