"""The Parquet profile that BI tools open. `docs/export.md` gives the reason for each choice."""

from contextlib import suppress
from pathlib import Path
from typing import IO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from jsonl_analytics.exports.manifest import StoredFile
from jsonl_analytics.exports.staging import flush
from jsonl_analytics.tables.declarations import BOOL, DATE, FLOAT, INT, STRING, TIME

_TYPES = {
    STRING: pa.string(),
    INT: pa.int64(),
    FLOAT: pa.float64(),
    BOOL: pa.bool_(),
    DATE: pa.date32(),
    TIME: pa.timestamp("us", "UTC"),
}


def writer(file: IO[bytes], schema: pl.Schema) -> pq.ParquetWriter:
    columns = pa.schema([(name, _TYPES[dtype]) for name, dtype in schema.items()])
    return pq.ParquetWriter(file, columns, compression="snappy", data_page_version="1.0", store_schema=False)


class ParquetFile:
    def __init__(self, folder: Path, table: str, stem: str, schema: pl.Schema) -> None:
        self._folder, self._path, self._rows = folder, f"{table}/{stem}.parquet", 0
        (folder / table).mkdir(exist_ok=True)
        self._file = (folder / self._path).open("wb")
        self._writer = writer(self._file, schema)

    def write(self, frame: pl.DataFrame) -> None:
        self._writer.write_table(frame.to_arrow().cast(self._writer.schema))
        self._rows += frame.height

    def finish(self) -> StoredFile:
        self._writer.close()
        flush(self._file)
        self._file.close()
        return StoredFile.of(self._folder, self._path, self._rows)

    def __enter__(self) -> "ParquetFile":
        return self

    def __exit__(self, *_: object) -> None:
        # On a full disk, closing fails too. The first error is the one to tell.
        for close in (self._writer.close, self._file.close):
            with suppress(OSError, ValueError):
                close()
        self._writer.is_open = False


def write_whole(folder: Path, table: str, stem: str, frame: pl.DataFrame) -> StoredFile:
    with ParquetFile(folder, table, stem, frame.schema) as file:
        file.write(frame)
        return file.finish()
