"""Prints a frame, as a table or as JSON."""

import json
import textwrap
from datetime import datetime
from typing import TYPE_CHECKING, Any

from jsonl_analytics.cli.streams import emit, printable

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

    def line(cells: list[str]) -> str:
        padded = []
        for cell, width, is_right in zip(cells, widths, is_number, strict=True):
            gap = " " * (width - cell_len(cell))
            padded.append(gap + cell if is_right else cell + gap)
        return "  ".join(padded)

    lines = [line(headings), "─" * cell_len(line(headings)), *map(line, rows)]
    emit("".join(text.rstrip(" ") + "\n" for text in lines))


def print_rows(rows: "pl.DataFrame") -> None:
    is_number = [dtype.is_numeric() for dtype in rows.dtypes]
    _print_table(list(map(_text, rows.columns)), is_number, [list(map(_text, row)) for row in rows.rows()])


def print_counts(counts: "pl.DataFrame") -> None:
    """Print a frame whose last column is a count."""
    rows = [[*map(_text, names), f"{count:,}"] for *names, count in counts.rows()]
    is_number = [dtype.is_numeric() for dtype in counts.dtypes]
    _print_table([name.capitalize() for name in counts.columns], is_number, rows)


def print_columns(listing: "pl.DataFrame") -> None:
    """Print a paragraph for each table."""
    for (table,), columns in listing.group_by("table", maintain_order=True):
        names = printable(", ".join(columns["column"]))
        paragraph = textwrap.fill(names, _PARAGRAPH_WIDTH, initial_indent="  ", subsequent_indent="  ")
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
