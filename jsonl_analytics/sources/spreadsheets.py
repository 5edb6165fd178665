"""Reads a table as a spreadsheet saves it, for price tables, tables of facts and answers."""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.paths import reason

DELIMITERS = ",;\t|"

# Left free, the detection takes the euro sign of cp1252 for a letter of some other code page.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]


class Line(NamedTuple):
    number: int
    cells: list[str]


class Headings(NamedTuple):
    delimiter: str
    line: int
    cells: list[str]


def read_table(path: Path, kind: str, max_bytes: int) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {reason(error)}") from None
    if len(data) > max_bytes:
        raise InputError(f"{path}: a {kind} may have up to {max_bytes >> 20} MiB")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path}: it is a workbook or an archive; save it as CSV in UTF-8")
    return data


def text_of(data: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    # A table is mostly digits and signs, which the default threshold takes for noise.
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100.0)
    if not readings:
        raise InputError(f"{name}: not text in UTF-8, UTF-16 or Windows-1252; save it as CSV in UTF-8")
    # It also ranks cp1252 above valid UTF-8 where `\xa0€` is frequent.
    best = max(readings, key=lambda reading: reading.encoding == "utf_8" and b"\0" not in data)
    return str(best).removeprefix("\ufeff")


def filled_lines(text: str, delimiter: str, name: str, strict: bool = False) -> Iterator[Line]:
    """`strict` refuses a stray quote, which could swallow the lines after it."""
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Line(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}:{start}: not readable as CSV ({error}); check the quotes") from None


def is_comment(cells: list[str]) -> bool:
    """Without the space it may be a key, such as `#general`."""
    return cells[0].startswith("# ")


def rows_below(
    headings: Headings, text: str, name: str, is_skipped: Callable[[list[str]], bool]
) -> Iterator[tuple[int, list[str | None]]]:
    """Each after its line, with a cell for every heading."""
    width = len(headings.cells)
    for number, given in filled_lines(text, headings.delimiter, name, strict=True):
        cells = [cell.strip() for cell in given]
        if number <= headings.line or cells == headings.cells or is_skipped(cells):
            continue
        if any(cells[width:]):
            raise InputError(
                f"{name}:{number}: more cells than headings; quote any cell with a {headings.delimiter!r}"
            )
        yield number, [*(cell or None for cell in cells[:width]), *[None] * (width - len(cells))]
