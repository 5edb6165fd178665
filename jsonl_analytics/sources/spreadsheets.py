"""Reads CSV as a spreadsheet saves it, for price tables, tables of facts and records.

`find_spreadsheet` finds the delimiter and the headings, below any title. Its result reads the rows.
"""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.paths import reason

_DELIMITERS = ",;\t|"
# Left free, the detection takes the euro sign of cp1252 for a letter of some other code page.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]

Cells = list[str]
Row = list[str | None]
"""A row has a trimmed cell for every heading, and None for one that is empty."""


class Line(NamedTuple):
    number: int
    cells: Cells
    """The cells are as they were typed, with any white space at their ends."""

    @property
    def trimmed(self) -> Cells:
        return list(map(str.strip, self.cells))


class Spreadsheet(NamedTuple):
    name: str
    delimiter: str
    titles: list[Line]
    """These lines stand above the headings."""
    headings: Line

    def rows(self, text: str, is_skipped: Callable[[Cells], bool]) -> Iterator[tuple[int, Row]]:
        """Give each row with the number of its line, except the comments that `is_skipped` tells."""
        headings = self.headings.trimmed
        for line in self.lines_below(text):
            cells = line.trimmed
            if cells != headings and not is_skipped(cells):
                yield line.number, self.row_of(line.number, cells)

    def lines_below(self, text: str, *, strict: bool = True) -> Iterator[Line]:
        """Give the lines below the headings, except empty ones and copies of the headings.

        `strict` refuses a stray quote, which could swallow the lines after it.
        """
        first, headings = self.headings
        lines = _filled_lines(text, self.delimiter, self.name, strict=strict)
        return (line for line in lines if line.number > first and line.cells != headings)

    def row_of(self, number: int, cells: Cells, remedy: str | None = None) -> Row:
        """Fit a line's trimmed cells to the headings, and refuse the line if it has too many."""
        width = len(self.headings.cells)
        if any(cells[width:]):
            remedy = remedy or f"quote any cell with a {self.delimiter!r}"
            raise InputError(f"{self.name}:{number}: more cells than headings; {remedy}")
        return [cell or None for cell in cells[:width]] + [None] * (width - len(cells))


def find_spreadsheet(
    head: str,
    name: str,
    find_headings: Callable[[list[Line]], Line | None],
    *,
    max_lines: int | None = None,
    rank: Callable[[Line], tuple[int, ...]] | None = None,
) -> Spreadsheet | None:
    """Split the start of a text by each delimiter, until `find_headings` recognises one of its lines.

    With `rank`, every delimiter is tried, and the headings of the lowest rank win.
    """
    candidates = []
    for delimiter in _DELIMITERS:
        lines = list(islice(_filled_lines(head, delimiter, name, strict=False), max_lines))
        if headings := find_headings(lines):
            sheet = Spreadsheet(name, delimiter, lines[: lines.index(headings)], headings)
            if rank is None:
                return sheet
            candidates.append((rank(headings), sheet))
    return min(candidates, key=itemgetter(0))[1] if candidates else None


def is_comment(cells: Cells) -> bool:
    """Tell a comment by its `#` and a space. Without the space it may be a key, such as `#general`."""
    return cells[0].startswith("# ")


def _filled_lines(text: str, delimiter: str, name: str, *, strict: bool) -> Iterator[Line]:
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


def read_file(path: Path, kind: str, max_bytes: int) -> bytes:
    """Read a whole file, unless it is too large or a workbook. Messages call the file a `kind`."""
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
