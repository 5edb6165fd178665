"""Reads a table of facts to join: a key in its first column, and anything in the others."""

import io
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.core.declarations import column_name, snake_case
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.exports.single_files import flat
from jsonl_analytics.sources import records, spreadsheets
from jsonl_analytics.sources.spreadsheets import Line, find_spreadsheet, is_comment
from jsonl_analytics.validation.issues import quote
from jsonl_analytics.validation.rows import repaired

_HEAD_CHARACTERS = 1 << 20
_HEAD_LINES = 100
_BATCH_LINES = 50_000

_FRAME = "the frame"
_JSON_START = re.compile(r"\s*+\[?\s*+\{")

# A leading zero or a plus sign marks a code, such as a postcode or a phone number.
_WHOLE = r"-?(?:0|[1-9][0-9]{0,14})"
_DECIMAL_OR_THOUSANDS = r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_DATE = r"^(?:[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.](?:19|20)[0-9]{2})$"
_DATE_SPELLINGS = ("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%m-%d-%Y", "%d-%m-%Y", "%d.%m.%Y")


@dataclass(frozen=True)
class Facts:
    name: str
    path: Path | None
    key: str
    """This is the first heading, as it was typed."""
    keys: pl.Series
    """The keys are text, and sorted. The rows of `columns` are in the same order."""
    columns: pl.DataFrame
    is_joined_again: bool = False
    """An append joins again on purpose, so no note says that columns are replaced."""

    def __str__(self) -> str:
        return self.name

    def as_json(self) -> dict[str, Any]:
        return {"key": self.key, "columns": self.columns.columns}


def read_facts(table: Any, likely_keys: Collection[str]) -> Facts:
    """Read a frame, or a file of Parquet, JSON or CSV. `likely_keys` help to find the CSV's headings."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return _of_frame(table.lazy().collect(), _FRAME, None)
    if records.is_frame(table):
        return _of_json(records.json_lines(records.rows_of_frame(table), _FRAME).decode(), _FRAME, None)
    if not isinstance(table, str | os.PathLike):
        raise UsageError(f"join takes the path of a table, or a frame, and got {type(table).__name__}")
    path, name = Path(table), os.fspath(table)
    data = spreadsheets.read_file(path, "table of facts", limits.MAX_FACT_TABLE_BYTES)
    if data.startswith(b"PAR1"):
        return _of_frame(_read_parquet(data, name), name, path)
    text = spreadsheets.text_of(data, name)
    if _JSON_START.match(text):
        return _of_json(text, name, path)
    return _of_spreadsheet(text, likely_keys, name, path)


def as_text(key: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Give a key as text, which is the same whether a whole number is stored as 7 or as 7.0."""
    text = key.cast(pl.String)
    return text.str.strip_suffix(".0") if dtype.is_float() else text


def _checked(
    headings: list[str], table: pl.DataFrame, lines: pl.Series, name: str, path: Path | None
) -> Facts:
    """Make the facts, if each row has a key that no other row has."""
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


def _read_parquet(data: bytes, name: str) -> pl.DataFrame:
    try:
        return pl.read_parquet(io.BytesIO(data))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise InputError(f"{name}: the Parquet file is cut short or corrupt; copy it again") from None


def _of_frame(frame: pl.DataFrame, name: str, path: Path | None) -> Facts:
    integers = (column for column in frame if column.dtype.is_integer())
    too_wide = (column for column in integers if column.cast(pl.Int64, strict=False).count() < column.count())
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
    """Give each row with its line. The rows of an array are numbered as if each had a line."""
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
        value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False)
        for value in values
    ]
    return pl.Series(name, texts, pl.String)


def _of_spreadsheet(text: str, likely_keys: Collection[str], name: str, path: Path) -> Facts:
    def rank(line: Line) -> tuple[int, ...]:
        # A title may look like headings under the wrong delimiter, so a likely key counts most.
        return not _starts_with_a_key(line, likely_keys), line.number, -len(line.cells)

    find_headings = partial(_find_headings, likely_keys)
    sheet = find_spreadsheet(text[:_HEAD_CHARACTERS], name, find_headings, max_lines=_HEAD_LINES, rank=rank)
    if sheet is None:
        raise InputError(
            f"{name}: no row of headings; a table of facts has a key and facts, as in user,locale"
        )
    headings = sheet.headings.trimmed
    rows = ([number, *cells] for number, cells in sheet.rows(text, is_comment))
    schema = {"line": pl.Int64, **{str(at): pl.String for at in range(len(headings))}}
    batches = [pl.DataFrame(schema=schema)]
    while batch := list(islice(rows, _BATCH_LINES)):
        batches.append(pl.DataFrame(batch, schema=schema, orient="row"))
    lines, *columns = pl.concat(batches, rechunk=True)
    # A spreadsheet saves the empty columns around a table too.
    kept = [at for at, heading in enumerate(headings) if heading or columns[at].count()]
    facts = [_typed(columns[at], sheet.delimiter, f"{name}: {headings[at]}") for at in kept[1:]]
    table = pl.DataFrame([columns[kept[0]], *facts])
    return _checked([headings[at] for at in kept], table, lines, name, path)


def _find_headings(likely_keys: Collection[str], lines: list[Line]) -> Line | None:
    """Take an early line that starts with a likely key, or else the first that is as wide as most are."""
    wide = [line for line in lines if _width(line) > 1 and not is_comment(line.cells)]
    if not wide:
        return None
    for line in wide[:2]:
        if _starts_with_a_key(line, likely_keys):
            return line
    usual_width, _ = Counter(map(_width, wide)).most_common(1)[0]
    return next(line for line in wide if _width(line) >= usual_width)


def _width(line: Line) -> int:
    return sum(map(bool, line.trimmed))


def _starts_with_a_key(line: Line, likely_keys: Collection[str]) -> bool:
    return snake_case(next(filter(None, line.trimmed))) in likely_keys


def _typed(cells: pl.Series, delimiter: str, place: str) -> pl.Series:
    """Make numbers, dates or booleans of a column if every filled cell is one beyond doubt."""
    filled = cells.drop_nulls()
    if filled.is_empty():
        return cells
    if filled.str.contains("(?i)^(true|false)$").all():
        return cells.str.to_lowercase() == "true"
    if filled.str.contains(_DATE).all():
        return _dates(cells, place)
    digits = _without_thousands_marks(cells)
    if digits.str.contains(f"^{_WHOLE}$").all():
        return digits.cast(pl.Int64)
    if not _are_decimals(digits.drop_nulls(), delimiter):
        return cells
    numbers = digits.str.replace(",", ".").cast(pl.Float64)
    # Versions such as 1.1 and 1.10 would become one.
    return numbers if numbers.n_unique() == cells.n_unique() else cells


def _dates(cells: pl.Series, place: str) -> pl.Series:
    readings = [cells.str.to_date(spelling, strict=False) for spelling in _DATE_SPELLINGS]
    complete = [dates for dates in readings if dates.count() == cells.count()]
    if not complete:
        return cells
    if not complete[0].equals(complete[-1]):
        example = cells.filter(complete[0] != complete[-1])[0]
        raise InputError(f"{place}: {example} may have the day or the month first; write it as 2026-03-01")
    return complete[0]


def _without_thousands_marks(cells: pl.Series) -> pl.Series:
    """Drop the marks if a number such as 1,234.50 shows which is which. Dots alone may be an address."""
    for thousands, decimal in (",.", ".,"):
        grouped = f"^-?(?:0|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})*)(?:[{decimal}][0-9]+)?$"
        if cells.str.contains(grouped).all() and cells.str.contains(r",.*[.,]|\..*,").any():
            return cells.str.replace_all(thousands, "", literal=True)
    return cells


def _are_decimals(filled: pl.Series, delimiter: str) -> bool:
    shows_its_mark = (filled.str.contains("[.,]") & ~filled.str.contains(_DECIMAL_OR_THOUSANDS)).any()
    if shows_its_mark:
        marks = ".,"
    elif delimiter == ",":
        marks = "."  # Spreadsheets use another delimiter where the comma is the decimal mark.
    else:
        return False
    spellings = (f"^{_WHOLE}([{mark}][0-9]+)?([eE][-+]?[0-9]{{1,2}})?$" for mark in marks)
    return any(filled.str.contains(spelling).all() for spelling in spellings)
