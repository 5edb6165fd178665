"""CSV that Excel opens as meant: accents intact, text as text, and no more rows than Excel holds."""

import codecs
import warnings
from collections import Counter
from pathlib import Path

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.core.part import Group
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.exports.manifest import StoredFile
from jsonl_analytics.exports.shaping import Shaper
from jsonl_analytics.exports.staging import flush
from jsonl_analytics.wording import counted

_MAX_CELL_CHARACTERS = 32_767
_MAX_DIGITS = 15

_FORMULA = r"^(?:'|[\t\r\n]|\s*[=+\-@＝＋－＠])"
_NUMBER_OR_DATE = r"^\s*[$€£(.]?\d[\d\s.,:/%)eE+\-]*$"
_CONSTANT = r"^(?i:true|false|#[a-z0-9/]+[!?]?)$"
_NOT_TEXT = "|".join([_FORMULA, _NUMBER_OR_DATE, _CONSTANT])

_CUT = f"holds {_MAX_CELL_CHARACTERS:,} characters in a cell, and will cut or split"
_ROUNDED = f"keeps {_MAX_DIGITS} digits of a number, so unless they are imported as text it will round"

Losses = Counter[tuple[str, str]]
"""This counts the cells that Excel cannot hold, by what it will do to them and by column."""


def _guarded(frame: pl.DataFrame) -> pl.DataFrame:
    """An apostrophe keeps text from being run or converted. Taking one off the front gives it back."""
    text = pl.col(pl.String)
    return frame.with_columns(
        pl.when(text.str.contains(_NOT_TEXT)).then("'" + text).otherwise(text).name.keep()
    )


def csv_lines(frame: pl.DataFrame) -> bytes:
    text = _guarded(frame).write_csv(include_header=False, line_terminator="\r\n", datetime_format="%F %T%.f")
    return text.encode()


def losses_in(frame: pl.DataFrame) -> Losses:
    losses = Losses()
    for column in frame.select(pl.col(pl.String)):
        suspects = column.filter(column.str.len_bytes() >= _MAX_CELL_CHARACTERS)
        if len(suspects):
            texts = _guarded(suspects.to_frame("text"))["text"]
            # Excel counts a character beyond U+FFFF as two.
            lengths = texts.str.len_chars() + texts.str.count_matches(r"[^\x00-\uffff]")
            losses[_CUT, column.name] = int((lengths > _MAX_CELL_CHARACTERS).sum())
    for column in frame.select(pl.col(pl.Int64)):
        fits = column.is_between(-(10**_MAX_DIGITS), 10**_MAX_DIGITS)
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


class _CsvTable:
    """A table starts in `TABLE/TABLE.csv`, and goes on in `TABLE-2.csv` and so on."""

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
            batch = frame.head(limits.MAX_CSV_ROWS - self._rows[self._path])
            with (self._folder / self._path).open("ab") as file:
                file.write(csv_lines(batch))
                flush(file)
            self._rows[self._path] += batch.height
            frame = frame.slice(batch.height)

    def finish(self) -> list[StoredFile]:
        warn_of_losses(self._table, self._losses)
        return [StoredFile.of(self._folder, path, rows) for path, rows in self._rows.items()]


class CsvFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tables: dict[str, _CsvTable] = {}

    def _table(self, name: str, schema: pl.Schema) -> _CsvTable:
        if name not in self._tables:
            self._tables[name] = _CsvTable(self._folder, name, schema)
        return self._tables[name]

    def write_parts(self, tables: Tables, shaper: Shaper) -> dict[int, Group]:
        for frames in tables.stream(lambda part: list(shaper.of_part(part, shaper.declared))):
            for name, rows in frames:
                self.write_single(name, rows)
        return {}

    def write_summary(self, name: str, tables: Tables, rows: pl.DataFrame) -> None:
        self.write_single(name, rows)

    def write_single(self, name: str, rows: pl.DataFrame) -> None:
        self._table(name, rows.schema).write(rows)

    def files_of(self, name: str, schema: pl.Schema) -> list[StoredFile]:
        return self._table(name, schema).finish()
