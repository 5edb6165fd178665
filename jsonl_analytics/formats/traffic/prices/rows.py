"""Reads the rows of a price table and the prose around them, from CSV, TOML or a frame."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.traffic.prices import units, values
from jsonl_analytics.formats.traffic.prices.units import Mention, words_of
from jsonl_analytics.formats.traffic.tables import RATES
from jsonl_analytics.sources.spreadsheets import DELIMITERS, filled_lines, read_table, text_of

_LIMIT = r"\b(max\w*|min|minimum|limits?|context|ctx|window|length|size|quota|cap|tpm|rpm)\b"
_OTHER_PRICE = (
    r"\b(writes?|creation|storage|discount|multiplier|factor|ratio|"
    r"batch|batches|priority|flex|audio|training)\b"
)
_UNIT = (
    r"^((price|pricing|billing|token) )?(units?|per|basis|uom|scale)( of \w+| size| tokens)?$|"
    r"^tokens( per unit)?$"
)
# The first that matches wins.
_PATTERNS = [
    ("unit", _UNIT),
    ("input unit", r"^(input|prompt) (units?|per)$"),
    ("output unit", r"^(output|completion) (units?|per)$"),
    ("cached_input unit", r"^cached?( input)? (units?|per)$"),
    ("page unit", r"^pages? (units?|per)$"),
    ("currency", r"^currency$"),
    ("tier", r"^((service|price|pricing) )?tier$"),
    ("no price", f"{_LIMIT}|{_OTHER_PRICE}"),
    ("input", r"\b(uncached|non cached|cache miss|no cache)\b"),
    ("cached_input", r"cach"),
    ("page", r"\bpage"),
    ("input", r"input|prompt"),
    ("output", r"output|completion"),
    ("end", r"^(end|end date|until|valid (until|to)|effective (until|to)|expires)$"),
    ("start", r"start|from|since|effective|^date$"),
    ("model", r"^(model|model name|model id|name)$"),
]


@lru_cache(maxsize=1024)
def column_of(heading: str) -> str | None:
    words = " ".join(word for word in words_of(heading) if word[0].isalnum())
    for column, pattern in _PATTERNS:
        if re.search(pattern, words):
            return column
    return None


def are_headings(row: list[str]) -> bool:
    columns = set(map(column_of, row))
    return "model" in columns and not columns.isdisjoint(RATES)


_NO_VALUE = {"", "-", "–", "—", "n/a", "na", "null", "none"}
_INHERITED = ("unit", "currency", "tier", *(f"{rate} unit" for rate in RATES))


class Cell(NamedTuple):
    heading: str
    text: str
    value: Any


class PriceRow(NamedTuple):
    where: str
    cells: dict[str, Cell]
    """Those that are filled, by what their columns hold."""
    mentions: list[Mention]
    """Of units, in the columns that we do not know."""

    @property
    def rates(self) -> list[str]:
        return [rate for rate in RATES if rate in self.cells]

    @property
    def has_prices(self) -> bool:
        return any(values.split_price(self.cells[rate].text) for rate in self.rates)


@dataclass
class Sheet:
    name: str
    delimiter: str | None = None
    rows: list[PriceRow] = field(default_factory=list)
    rows_of_units: list[PriceRow] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)
    """Of units, in titles, comments and footnotes."""
    text: str = ""
    """All of a file."""

    def add(self, row: PriceRow) -> None:
        model = row.cells["model"].text.lower().strip(":()") if "model" in row.cells else None
        if model in ("unit", "units", "per") or (model is None and not row.has_prices):
            self.rows_of_units.append(row)
            self.mentions += row.mentions
        else:
            self.rows.append(row)


def _row(where: str, cells: Iterable[tuple[str, Any]]) -> PriceRow:
    row = PriceRow(where, {}, [])
    for heading, value in cells:
        column, text = column_of(heading), "" if value is None else str(value).strip()
        if column == "no price" or text.lower() in _NO_VALUE:
            continue
        if column is None:
            row.mentions.extend(units.mentions(text, where))
        elif column in row.cells:
            both = f"{row.cells[column].heading!r} and {heading!r}"
            raise InputError(f"{where}: two columns give the {column}, {both}; keep one")
        else:
            row.cells[column] = Cell(heading, text, value)
    return row


def of_frame(frame: pl.DataFrame) -> Sheet:
    sheet = Sheet("prices")
    for at, cells in enumerate(frame.to_dicts()):
        sheet.add(_row(f"prices, row {at}", cells.items()))
    return sheet


def of_file(path: Path) -> Sheet:
    text = text_of(read_table(path, "price table", limits.MAX_PRICE_TABLE_BYTES), str(path))
    try:
        sheet = _of_toml(text, str(path)) if path.suffix.lower() == ".toml" else _of_csv(text, str(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not a readable price table: {error}") from None
    return replace(sheet, text=text)


def _of_csv(text: str, name: str) -> Sheet:
    for delimiter in DELIMITERS:
        lines = [(f"{name}:{number}", cells) for number, cells in filled_lines(text, delimiter, name)]
        for at, (where, headings) in enumerate(lines):
            if are_headings(headings):
                sheet = Sheet(name, delimiter)
                spare_headings = [(where, [heading]) for heading in headings if column_of(heading) is None]
                for place, title in [*lines[:at], *spare_headings]:
                    sheet.mentions += units.mentions(delimiter.join(title), place)
                for place, cells in lines[at + 1 :]:
                    _add_csv_line(sheet, place, headings, cells)
                return sheet
    raise InputError(f"{name}: no row of headings; a price table starts: model,input,output")


def _add_csv_line(sheet: Sheet, where: str, headings: list[str], cells: list[str]) -> None:
    filled = [cell for cell in cells if cell.strip()]
    if cells == headings:
        return
    if cells[0].startswith("#") and any(values.split_price(cell.strip()) for cell in cells[1:]):
        return  # A row that is commented out.
    if cells[0].startswith("#") or filled == cells[:1]:
        # Among the rows, a remark may be about only some of them.
        text = str(sheet.delimiter).join(filled)
        sheet.mentions += units.mentions(text, where, may_state=units.is_about_all_prices(text))
    elif any(cell.strip() for cell in cells[len(headings) :]):
        raise InputError(f"{where}: more cells than headings; quote any number with a comma")
    else:
        sheet.add(_row(where, zip(headings, cells, strict=False)))


def _of_toml(text: str, name: str) -> Sheet:
    sheet, is_at_the_top = Sheet(name), True
    for number, line in enumerate(text.split("\n"), 1):
        code, _, comment = line.partition("#")
        is_at_the_top = is_at_the_top and not code.strip()
        is_a_key_commented_out = re.match(r"\s*+\w++\s*+=", comment)
        if not is_a_key_commented_out:
            sheet.mentions += units.mentions(comment, f"{name}:{number}", may_state=is_at_the_top)
    _add_toml(sheet, tomllib.loads(text), name, None, {})
    return sheet


def _add_toml(sheet: Sheet, value: Any, where: str, name: str | None, inherited: dict[str, Any]) -> None:
    """A table's name stands for its model, and its unit and tier hold for the tables inside it."""
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            _add_toml(sheet, item, f"{where} {number}", name, inherited)
    if not isinstance(value, dict):
        return
    inner = {key: item for key, item in value.items() if isinstance(item, dict | list)}
    if nested := [key for key in inner if key in RATES and isinstance(inner[key], dict)]:
        raise InputError(f"{where}: {nested[0]} must be a number; give its unit under the key unit")
    own = {key: item for key, item in value.items() if key not in inner}
    columns = set(map(column_of, own))
    cells = {key: item for key, item in inherited.items() if column_of(key) not in columns} | own
    row = _row(where, cells.items())
    if row.rates or ("model" in columns and name is not None):
        sheet.add(row if "model" in columns else _row(where, (cells | {"model": name}).items()))
    else:
        sheet.mentions += row.mentions
        if "unit" in columns and not inner:
            sheet.rows_of_units.append(row)
    passed_on = {key: item for key, item in cells.items() if column_of(key) in _INHERITED}
    for key, item in inner.items():
        _add_toml(sheet, item, f"{where}: [{key}]", key, passed_on)
