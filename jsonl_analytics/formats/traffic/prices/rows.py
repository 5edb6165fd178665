"""Reads the rows of a price table and the prose around them, from CSV, TOML or a frame."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.traffic.prices import prose, values
from jsonl_analytics.formats.traffic.prices.prose import Mention
from jsonl_analytics.formats.traffic.prices.units import words_of
from jsonl_analytics.formats.traffic.tables import RATES
from jsonl_analytics.sources.spreadsheets import Line, find_spreadsheet, read_file, text_of

_LIMIT = r"\b(max\w*|min|minimum|limits?|context|ctx|window|length|size|quota|cap|tpm|rpm)\b"
_OTHER_PRICE = r"\b(storage|discount|multiplier|factor|ratio|batch|batches|priority|flex|audio|training)\b"
_WRITE = r"^(?!.*\b(date|ttl)\b)(?=.*cach|(\d+ \w+ )?writes?\b).*\b(writes?|creation)\b"
_WRITE_RATES = ("cache_write", "cache_write_1h")
_FACTOR = re.compile(r"[x×%]", re.IGNORECASE)
_HOURS = r"(h|hrs?|hours?)\b"
_LIFETIME = re.compile(r"(?<![0-9])((5|30)[ _-]?m(in(ute)?s?)?|1[ _-]?h(r|our)?)(?![a-z])", re.IGNORECASE)
_UNIT = (
    r"^((price|pricing|billing|token) )?(units?|per|basis|uom|scale)( of \w+| size| tokens)?$|"
    r"^tokens( per unit)?$"
)
# A heading belongs to the first column whose pattern it matches.
_HEADINGS = [
    ("unit", _UNIT),
    ("input unit", r"^(input|prompt) (units?|per)$"),
    ("output unit", r"^(output|completion) (units?|per)$"),
    ("cached_input unit", r"^cached?( input)? (units?|per)$"),
    ("page unit", r"^pages? (units?|per)$"),
    ("currency", r"^currency$"),
    ("tier", r"^((service|price|pricing) )?tier$"),
    ("above", r"^above( prompt)?( tokens)?$"),
    ("no price", f"{_LIMIT}|{_OTHER_PRICE}"),
    ("cache_write_1h", rf"(?={_WRITE}).*\b1 {_HOURS}"),
    ("no price", rf"(?={_WRITE}).*\b\d+ {_HOURS}"),
    ("cache_write", _WRITE),
    ("no price", r"\b(writes?|creation)\b"),
    ("input", r"\b(uncached|non cached|cache miss|no cache)\b"),
    ("cached_input", r"cach"),
    ("page", r"\bpage"),
    ("input", r"input|prompt"),
    ("output", r"output|completion"),
    ("end", r"^(end|end date|until|valid (until|to)|effective (until|to)|expires)$"),
    ("start", r"start|from|since|effective|^date$"),
    ("model", r"^(model|model name|model id|name)$"),
]
_NO_VALUE = {"", "-", "–", "—", "n/a", "na", "null", "none"}
_INHERITED = ("unit", "currency", "tier", *(f"{rate} unit" for rate in RATES))


class Cell(NamedTuple):
    heading: str
    text: str
    value: Any

    @property
    def heading_without_lifetime(self) -> str:
        """In `5m cache writes`, that is no five million."""
        is_a_write = _column_of(self.heading) in _WRITE_RATES
        return _LIFETIME.sub(" ", self.heading) if is_a_write else self.heading


class PriceRow(NamedTuple):
    where: str
    cells: dict[str, Cell]
    """These are the filled cells, by what their columns hold, such as `model` or `input unit`."""
    mentions: list[Mention]
    """The row mentions these units in columns that we do not know."""

    @property
    def rates(self) -> list[str]:
        return [rate for rate in RATES if rate in self.cells]


@dataclass
class RawTable:
    """A raw table holds the cells as they were typed, before their prices, units and dates are read."""

    name: str
    delimiter: str | None = None
    """Only a CSV file has a delimiter."""
    text: str = ""
    """This is the whole of a file, any part of which may name the currency."""
    rows: list[PriceRow] = field(default_factory=list)
    rows_of_units: list[PriceRow] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)
    """The titles, comments and footnotes mention these units."""

    def add(self, row: PriceRow) -> None:
        if "model" in row.cells:
            is_a_row_of_units = row.cells["model"].text.lower().strip(":()") in ("unit", "units", "per")
        else:
            is_a_row_of_units = not any(values.split_price(row.cells[rate].text) for rate in row.rates)
        if is_a_row_of_units:
            self.rows_of_units.append(row)
            self.mentions += row.mentions
        else:
            self.rows.append(row)


def of_frame(frame: pl.DataFrame) -> RawTable:
    table = RawTable("prices")
    for at, cells in enumerate(frame.to_dicts()):
        table.add(_row(f"prices, row {at}", cells.items()))
    return table


def of_file(path: Path) -> RawTable:
    text = text_of(read_file(path, "price table", limits.MAX_PRICE_TABLE_BYTES), str(path))
    return _of_toml(text, str(path)) if path.suffix.lower() == ".toml" else _of_csv(text, str(path))


def _row(where: str, cells: Iterable[tuple[str, Any]]) -> PriceRow:
    row = PriceRow(where, {}, [])
    for heading, value in cells:
        column, text = _column_of(heading), "" if value is None else str(value).strip()
        is_a_factor = column in _WRITE_RATES and _FACTOR.search(text)
        if column == "no price" or is_a_factor or text.lower() in _NO_VALUE:
            continue
        if column is None:
            row.mentions.extend(prose.mentions(text, where))
        elif column in row.cells:
            both = f"{row.cells[column].heading!r} and {heading!r}"
            raise InputError(f"{where}: two columns give the {column}, {both}; keep one")
        else:
            row.cells[column] = Cell(heading, text, value)
    return row


@lru_cache(maxsize=1024)
def _column_of(heading: str) -> str | None:
    words = " ".join(word for word in words_of(heading) if word[0].isalnum())
    for column, pattern in _HEADINGS:
        if re.search(pattern, words):
            return column
    return None


def _of_csv(text: str, name: str) -> RawTable:
    sheet = find_spreadsheet(text, name, _find_headings)
    if sheet is None:
        raise InputError(f"{name}: no row of headings; a price table starts: model,input,output")
    table, headings = RawTable(name, sheet.delimiter, text), sheet.headings.cells
    for title in sheet.titles:
        table.mentions += prose.mentions(sheet.delimiter.join(title.cells), f"{name}:{title.number}")
    for heading in headings:
        if _column_of(heading) is None:
            table.mentions += prose.mentions(heading, f"{name}:{sheet.headings.number}")
    lines = list(sheet.lines_below(text, strict=False))
    if any("\n" in cell for line in lines for cell in line.trimmed):
        # A stray quote is harmless within its line, but one that is left open swallows the rows below.
        lines = list(sheet.lines_below(text))
    for line in lines:
        where, is_comment = f"{name}:{line.number}", line.cells[0].startswith("#")
        if is_comment and any(map(values.split_price, line.trimmed[1:])):
            continue  # The row is commented out.
        if is_comment or not any(line.trimmed[1:]):
            # Among the rows, a remark may be about only some of them.
            remark = sheet.delimiter.join(cell for cell in line.cells if cell.strip())
            table.mentions += prose.mentions(remark, where, may_state=prose.is_about_all_prices(remark))
        else:
            cells = sheet.row_of(line.number, line.trimmed, remedy="quote any number with a comma")
            table.add(_row(where, zip(headings, cells, strict=True)))
    return table


def _find_headings(lines: list[Line]) -> Line | None:
    for line in lines:
        columns = set(map(_column_of, line.cells))
        if "model" in columns and not columns.isdisjoint(RATES):
            return line
    return None


def _of_toml(text: str, name: str) -> RawTable:
    table, is_at_the_top = RawTable(name, text=text), True
    for number, line in enumerate(text.split("\n"), 1):
        code, _, comment = line.partition("#")
        is_at_the_top = is_at_the_top and not code.strip()
        is_a_key_commented_out = re.match(r"\s*+\w++\s*+=", comment)
        if not is_a_key_commented_out:
            table.mentions += prose.mentions(comment, f"{name}:{number}", may_state=is_at_the_top)
    try:
        _add_toml(table, tomllib.loads(text), name, None, {})
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{name}: not a readable price table: {error}") from None
    return table


def _add_toml(table: RawTable, value: Any, where: str, name: str | None, inherited: dict[str, Any]) -> None:
    """Add a TOML table's rows. Its name stands for its model, and its unit and tier hold for inner tables."""
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            _add_toml(table, item, f"{where} {number}", name, inherited)
    if not isinstance(value, dict):
        return
    inner = {key: item for key, item in value.items() if isinstance(item, dict | list)}
    if nested := [key for key in inner if key in RATES and isinstance(inner[key], dict)]:
        raise InputError(f"{where}: {nested[0]} must be a number; give its unit under the key unit")
    scalars = {key: item for key, item in value.items() if key not in inner}
    columns = set(map(_column_of, scalars))
    cells = {key: item for key, item in inherited.items() if _column_of(key) not in columns} | scalars
    row = _row(where, cells.items())
    if row.rates or ("model" in columns and name is not None):
        table.add(row if "model" in columns else _row(where, (cells | {"model": name}).items()))
    else:
        table.mentions += row.mentions
        if "unit" in columns and not inner:
            table.rows_of_units.append(row)
    passed_on = {key: item for key, item in cells.items() if _column_of(key) in _INHERITED}
    for key, item in inner.items():
        _add_toml(table, item, f"{where}: [{key}]", key, passed_on)
