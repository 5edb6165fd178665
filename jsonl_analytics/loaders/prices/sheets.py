"""The rows of a price table and the prose around them, from CSV, TOML or a frame."""

import csv
import io
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.errors import InputError
from jsonl_analytics.loaders.prices.headings import RATES, are_headings, column_of
from jsonl_analytics.sources.paths import reason

MAX_BYTES = 4 << 20

# Left free, the detection takes the euro sign of cp1252 for a letter of some other code page.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]
_INHERITED = ("unit", "currency", "tier", *(f"{rate} unit" for rate in RATES))


class Row(NamedTuple):
    where: str
    cells: list[tuple[str, Any]]
    """Each with its heading."""


@dataclass
class Sheet:
    name: str
    rows: list[Row] = field(default_factory=list)
    prose: list[tuple[str, str]] = field(default_factory=list)
    """Titles, comments and footnotes, each after its place."""
    delimiter: str | None = None


def of_frame(frame: pl.DataFrame) -> Sheet:
    rows = [Row(f"prices, row {at}", list(row.items())) for at, row in enumerate(frame.to_dicts())]
    return Sheet("prices", rows)


def of_file(path: Path) -> Sheet:
    text = _text_of(path)
    try:
        return _of_toml(text, str(path)) if path.suffix.lower() == ".toml" else _of_csv(text, str(path))
    except (tomllib.TOMLDecodeError, csv.Error, RecursionError) as error:
        raise InputError(f"{path}: not a readable price table: {error}") from None


def _text_of(path: Path) -> str:
    from charset_normalizer import from_bytes

    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {reason(error)}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: a price table may have up to {MAX_BYTES >> 20} MiB")
    # A table is mostly digits and signs, which the default threshold takes for noise.
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100.0)
    if not readings:
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252; save it as CSV in UTF-8")
    # It also ranks cp1252 above valid UTF-8 where `\xa0€` is frequent.
    best = max(readings, key=lambda reading: reading.encoding == "utf_8" and b"\0" not in data)
    return str(best).removeprefix("\ufeff")


def _of_csv(text: str, name: str) -> Sheet:
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        sheet = Sheet(name, delimiter=delimiter)
        headings: list[str] = []
        for cells in reader:
            where, filled = f"{name}:{reader.line_num}", [cell for cell in cells if cell.strip()]
            if not filled or cells == headings:
                continue
            if not headings and are_headings(cells):
                headings = cells
            elif cells[0].startswith("#") and len(filled) == len(headings):
                continue  # A row that is commented out.
            elif not headings or cells[0].startswith("#") or filled == cells[:1]:
                sheet.prose.append((where, delimiter.join(filled)))
            elif any(cell.strip() for cell in cells[len(headings) :]):
                raise InputError(f"{where}: more cells than headings; quote any number with a comma")
            else:
                sheet.rows.append(Row(where, list(zip(headings, cells, strict=False))))
        if headings:
            return sheet
    raise InputError(f"{name}: no row of headings; a price table starts: model,input,output")


def _of_toml(text: str, name: str) -> Sheet:
    sheet = Sheet(name)
    for number, line in enumerate(text.split("\n"), 1):
        comment = line.partition("#")[2]
        is_a_key_commented_out = re.match(r"\s*+\w++\s*+=", comment)
        if comment and not is_a_key_commented_out:
            sheet.prose.append((f"{name}:{number}", comment))
    _add_toml(sheet, tomllib.loads(text), name, None, {})
    return sheet


def _add_toml(sheet: Sheet, value: Any, where: str, name: str | None, inherited: dict[str, Any]) -> None:
    """A table's name stands for its model, and its unit holds for the tables inside it."""
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            _add_toml(sheet, item, f"{where} {number}", name, inherited)
    if not isinstance(value, dict):
        return
    inner = {key: item for key, item in value.items() if isinstance(item, dict | list)}
    cells = {key: item for key, item in value.items() if key not in inner}
    columns = set(map(column_of, cells))
    cells = {key: item for key, item in inherited.items() if column_of(key) not in columns} | cells
    if not columns.isdisjoint(RATES) or ("model" in columns and name is not None):
        model = {} if "model" in columns else {"model": name}
        sheet.rows.append(Row(where, list((cells | model).items())))
    else:
        for key, item in cells.items():
            if not inner and column_of(key) == "unit":
                sheet.rows.append(Row(where, [("model", "unit"), (key, item)]))
            elif isinstance(item, str) and column_of(key) not in _INHERITED:
                sheet.prose.append((where, item))
    passed_on = {key: item for key, item in cells.items() if column_of(key) in _INHERITED}
    for key, item in inner.items():
        _add_toml(sheet, item, f"{where}: [{key}]", key, passed_on)
