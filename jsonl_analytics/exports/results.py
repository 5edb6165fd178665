"""The rows that a query gives: in plain types, and as one file."""

import codecs
from collections.abc import Collection
from pathlib import Path
from typing import IO

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import spreadsheet, staging
from jsonl_analytics.stats.sums import finite
from jsonl_analytics.tables.declarations import BOOL, DATE, FLOAT, INT, STRING, TIME

_BATCH_ROWS = 100_000


def plain(rows: pl.LazyFrame) -> pl.LazyFrame:
    """With the types of our own tables, apart from lists and objects."""
    return rows.select(_plain(pl.nth(at), dtype) for at, dtype in enumerate(rows.collect_schema().dtypes()))


def _plain(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_nested() or dtype in (STRING, BOOL, DATE):
        return column
    if dtype.is_integer():
        return column.cast(INT)
    if dtype.is_numeric():
        return finite(column.cast(FLOAT)).name.keep()
    if dtype == pl.Datetime:
        return column.cast(TIME)
    if dtype == pl.Binary:
        return column.bin.encode("hex")
    return column.dt.to_string() if dtype.is_temporal() else column.cast(STRING)


def flat(rows: pl.LazyFrame) -> pl.LazyFrame:
    """As `plain`, with lists and objects as JSON text."""
    nested = (name for name, dtype in rows.collect_schema().items() if dtype.is_nested())
    return plain(rows).with_columns(map(_as_json_text, nested))


def _as_json_text(name: str) -> pl.Expr:
    wrapped = pl.struct(value=pl.col(name)).struct.json_encode()
    text = wrapped.str.strip_prefix('{"value":').str.strip_suffix("}")
    return pl.when(pl.col(name).is_not_null()).then(text).alias(name)


def check_target(target: Path) -> None:
    if target.suffix.lower() not in _WRITERS:
        raise UsageError(f"{target}: the name for a query's rows must end in .csv, .jsonl or .parquet")


def write_rows(rows: pl.LazyFrame, target: Path, inputs: Collection[Path]) -> int:
    """Gives their number."""
    check_target(target)
    with staging.new_file(target, inputs) as file:
        return _WRITERS[target.suffix.lower()](rows, file)


def _write_csv(rows: pl.LazyFrame, file: IO[bytes]) -> int:
    headings = pl.DataFrame([rows.collect_schema().names()], orient="row")
    file.write(codecs.BOM_UTF8 + spreadsheet.csv_lines(headings))
    count, losses = 0, spreadsheet.Losses()
    for batch in flat(rows).collect_batches(chunk_size=_BATCH_ROWS):
        file.write(spreadsheet.csv_lines(batch))
        count += batch.height
        losses += spreadsheet.losses_in(batch)
    spreadsheet.warn_of_losses("the result", losses)
    return count


def _write_jsonl(rows: pl.LazyFrame, file: IO[bytes]) -> int:
    count = 0
    times = pl.col(pl.Datetime).dt.to_string("%FT%T%.fZ")
    for batch in plain(rows).with_columns(times).collect_batches(chunk_size=_BATCH_ROWS):
        file.write(batch.write_ndjson().encode())
        count += batch.height
    return count


def _write_parquet(rows: pl.LazyFrame, file: IO[bytes]) -> int:
    from jsonl_analytics.exports import parquet  # pyarrow is slow to import.

    count, rows = 0, flat(rows)
    with parquet.writer(file, rows.collect_schema()) as writer:
        for batch in rows.collect_batches(chunk_size=_BATCH_ROWS):
            writer.write_table(batch.to_arrow().cast(writer.schema))
            count += batch.height
    return count


_WRITERS = {".csv": _write_csv, ".jsonl": _write_jsonl, ".parquet": _write_parquet}
