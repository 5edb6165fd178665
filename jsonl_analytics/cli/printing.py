"""Prints frames and messages, to streams that may be closed or full."""

import io
import json
import os
import shutil
import sys
import textwrap
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, TextIO

PIPE_CLOSED = 141


def prepare() -> None:
    """A closed stream becomes the null device, before some file of ours takes its descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _discard(stream: TextIO) -> None:
    """Python would try the unwritten text again at exit, and complain."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def emit(text: str) -> None:
    """Print a result. A reader that has gone away, such as `head`, ends the command quietly."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        _discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            sys.exit(PIPE_CLOSED)
        raise


def printable(text: str) -> str:
    """A file's name or a user's text may hold characters that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def tell(message: str) -> None:
    """Print a message. That nobody hears it is no reason to stop the work."""
    try:
        print(printable(message), file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def finish() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            _discard(stream)


if TYPE_CHECKING:
    import polars as pl

_LONGEST_CELL, _PARAGRAPH_WIDTH = 100, 100


def _text(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return str(value).lower()
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    return printable(text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…")


def _print_table(headings: list[str], is_number: list[bool], rows: list[list[str]]) -> None:
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]

    def line(cells: list[str], columns: list[int]) -> str:
        padded = []
        for at in columns:
            gap = " " * (widths[at] - cell_len(cells[at]))
            padded.append(gap + cells[at] if is_number[at] else cells[at] + gap)
        return "  ".join(padded)

    blocks = []
    for columns in _columns_abreast(widths):
        heading = line(headings, columns)
        lines = [heading, "─" * cell_len(heading), *(line(row, columns) for row in rows)]
        blocks.append("".join(text.rstrip(" ") + "\n" for text in lines))
    emit("\n".join(blocks))


def _terminal_width() -> int | None:
    """Give the terminal's width. A file or a pipe has none."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() or "COLUMNS" in os.environ else None


def _columns_abreast(widths: list[int]) -> list[list[int]]:
    """Split a table that is too wide into several. Each starts with the first column, if that is narrow."""
    room = _terminal_width()
    if room is None or not widths:
        return [list(range(len(widths)))]
    label = [0] if widths[0] <= room // 2 else []
    blocks = [[0]]
    for at in range(1, len(widths)):
        if sum(widths[column] + 2 for column in blocks[-1]) + widths[at] > room and blocks[-1] != label:
            blocks.append([*label])
        blocks[-1].append(at)
    return blocks


def print_rows(rows: "pl.DataFrame") -> None:
    is_number = [dtype.is_numeric() for dtype in rows.dtypes]
    _print_table(list(map(_text, rows.columns)), is_number, [list(map(_text, row)) for row in rows.rows()])


def print_counts(counts: "pl.DataFrame") -> None:
    """Print a frame whose last column is a count."""
    rows = [[*map(_text, names), f"{count:,}"] for *names, count in counts.rows()]
    is_number = [dtype.is_numeric() for dtype in counts.dtypes]
    _print_table([name.capitalize() for name in counts.columns], is_number, rows)


def print_columns(all_columns: "pl.DataFrame") -> None:
    """Print a paragraph for each table."""
    for (table,), columns in all_columns.group_by("table", maintain_order=True):
        names = printable(", ".join(columns["column"]))
        paragraph = textwrap.fill(
            names,
            min(_terminal_width() or _PARAGRAPH_WIDTH, _PARAGRAPH_WIDTH),
            initial_indent="  ",
            subsequent_indent="  ",
        )
        emit(f"{table}\n{paragraph}\n")


def _as_json(value: Any) -> str:
    return value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else str(value)


def print_json(rows: "pl.DataFrame") -> None:
    """Print a row a line, so that no copy of them all is made."""
    emit('{"rows": [')
    separator = "\n"
    for batch in rows.iter_slices():
        emit(separator + ",\n".join(json.dumps(row, default=_as_json) for row in batch.to_dicts()))
        separator = ",\n"
    emit("\n]}\n")
