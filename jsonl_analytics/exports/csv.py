"""CSV that Excel opens as meant: accents intact, text as text, and no more rows than a sheet holds."""

import codecs
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.core.part import Group, Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.exports.manifest import StoredFile
from jsonl_analytics.exports.shaping import Shaper
from jsonl_analytics.exports.staging import flush
from jsonl_analytics.wording import counted

MAX_CELL_CHARACTERS = 32_767
MAX_DIGITS = 15

_FORMULA = r"^(?:'|[\t\r\n]|\s*[=+\-@＝＋－＠])"
_NUMBER_OR_DATE = r"^\s*[$€£(.]?\d[\d\s.,:/%)eE+\-]*$"
_CONSTANT = r"^(?i:true|false|#[a-z0-9/]+[!?]?)$"
_NOT_TEXT = "|".join([_FORMULA, _NUMBER_OR_DATE, _CONSTANT])


def guarded(frame: pl.DataFrame) -> pl.DataFrame:
    """An apostrophe keeps text from being run or converted. Taking one off the front gives it back."""
    text = pl.col(pl.String)
    return frame.with_columns(
        pl.when(text.str.contains(_NOT_TEXT)).then("'" + text).otherwise(text).name.keep()
    )


def csv_lines(frame: pl.DataFrame) -> bytes:
    text = guarded(frame).write_csv(include_header=False, line_terminator="\r\n", datetime_format="%F %T%.f")
    return text.encode()


Losses = Counter[tuple[str, str]]
"""By what Excel will do and by column, the cells that it cannot hold."""

_CUT = f"holds {MAX_CELL_CHARACTERS:,} characters in a cell, and will cut or split"
_ROUNDED = f"keeps {MAX_DIGITS} digits of a number, so unless they are imported as text it will round"


def losses_in(frame: pl.DataFrame) -> Losses:
    losses = Losses()
    for column in frame.select(pl.col(pl.String)):
        suspects = column.filter(column.str.len_bytes() >= MAX_CELL_CHARACTERS)
        if len(suspects):
            texts = guarded(suspects.to_frame("text"))["text"]
            # Excel counts a character beyond U+FFFF as two.
            lengths = texts.str.len_chars() + texts.str.count_matches(r"[^\x00-\uffff]")
            losses[_CUT, column.name] = int((lengths > MAX_CELL_CHARACTERS).sum())
    for column in frame.select(pl.col(pl.Int64)):
        fits = column.is_between(-(10**MAX_DIGITS), 10**MAX_DIGITS)
        losses[_ROUNDED, column.name] = int((~fits).sum())
    return +losses


def warn_of_losses(name: str, losses: Losses) -> None:
    for loss in (_CUT, _ROUNDED):
        cells = [
            f"{counted(count, 'cell')} of {column}"
            for (kind, column), count in losses.items()
            if kind == loss
        ]
        if cells:
            warnings.warn(f"{name}: Excel {loss} {', '.join(cells)}; the file has them whole", stacklevel=1)


class CsvTable:
    """`TABLE/TABLE.csv`, continued in `TABLE-2.csv` and so on."""

    def __init__(self, folder: Path, table: str, schema: pl.Schema) -> None:
        self._folder, self._table, self._schema = folder, table, schema
        self._rows: dict[str, int] = {}
        self._losses = Losses()
        (folder / table).mkdir()
        self._start_file()

    def _start_file(self) -> None:
        number = f"-{len(self._rows) + 1}" if self._rows else ""
        self._path = f"{self._table}/{self._table}{number}.csv"
        self._rows[self._path] = 0
        (self._folder / self._path).write_bytes(codecs.BOM_UTF8 + ",".join(self._schema).encode() + b"\r\n")

    def write(self, frame: pl.DataFrame) -> None:
        self._losses += losses_in(frame)
        while frame.height:
            if self._rows[self._path] == limits.MAX_CSV_ROWS:
                self._start_file()
            some = frame.head(limits.MAX_CSV_ROWS - self._rows[self._path])
            with (self._folder / self._path).open("ab") as file:
                file.write(csv_lines(some))
                flush(file)
            self._rows[self._path] += some.height
            frame = frame.slice(some.height)

    def finish(self) -> list[StoredFile]:
        warn_of_losses(self._table, self._losses)
        return [StoredFile.of(self._folder, path, rows) for path, rows in self._rows.items()]


class CsvFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sheets: dict[str, CsvTable] = {}

    def _sheet(self, name: str, schema: pl.Schema) -> CsvTable:
        if name not in self._sheets:
            self._sheets[name] = CsvTable(self._folder, name, schema)
        return self._sheets[name]

    def write_parts(self, tables: Tables, shaper: Shaper) -> dict[int, Group]:
        for frames in tables.stream(partial(_frames_of, shaper)):
            for name, rows in frames:
                self.write_single(name, rows)
        return {}

    def write_summary(self, name: str, tables: Tables, rows: pl.DataFrame) -> None:
        self.write_single(name, rows)

    def write_single(self, name: str, rows: pl.DataFrame) -> None:
        self._sheet(name, rows.schema).write(rows)

    def files_of(self, name: str, schema: pl.Schema) -> list[StoredFile]:
        return self._sheet(name, schema).finish()


def _frames_of(shaper: Shaper, part: Part) -> list[tuple[str, pl.DataFrame]]:
    return list(shaper.of_part(part, shaper.declared))
