"""CSV that Excel opens as meant: accents intact, text as text, and no more rows than a sheet holds."""

import codecs
from pathlib import Path

import polars as pl

from jsonl_analytics.exports.manifest import StoredFile
from jsonl_analytics.exports.staging import flush

MAX_ROWS = 1_048_575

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


class CsvTable:
    """`TABLE/TABLE.csv`, continued in `TABLE-2.csv` and so on."""

    def __init__(self, folder: Path, table: str, schema: pl.Schema) -> None:
        self._folder, self._table, self._schema = folder, table, schema
        self._rows: dict[str, int] = {}
        self._start_file()

    def _start_file(self) -> None:
        number = f"-{len(self._rows) + 1}" if self._rows else ""
        self._path = f"{self._table}/{self._table}{number}.csv"
        self._rows[self._path] = 0
        (self._folder / self._path).write_bytes(codecs.BOM_UTF8 + ",".join(self._schema).encode() + b"\r\n")

    def write(self, frame: pl.DataFrame) -> None:
        while frame.height:
            if self._rows[self._path] == MAX_ROWS:
                self._start_file()
            some = frame.head(MAX_ROWS - self._rows[self._path])
            with (self._folder / self._path).open("ab") as file:
                file.write(csv_lines(some))
                flush(file)
            self._rows[self._path] += some.height
            frame = frame.slice(some.height)

    def finish(self) -> list[StoredFile]:
        return [StoredFile.of(self._folder, path, rows) for path, rows in self._rows.items()]
