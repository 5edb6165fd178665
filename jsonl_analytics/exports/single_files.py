"""Writes the outputs that are one file: a copy of a log, the rejected lines, and a query's rows."""

import base64
import bz2
import codecs
import lzma
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import partial
from typing import IO, Any

import polars as pl
from zlib_ng import gzip_ng

from jsonl_analytics.core.capabilities import Exporting, Redacting
from jsonl_analytics.core.declarations import BOOL, DATE, FLOAT, INT, STRING, TIME
from jsonl_analytics.core.quality import require_records
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import csv, staging
from jsonl_analytics.frames import eager
from jsonl_analytics.redacting.texts import Redactor, in_words
from jsonl_analytics.sources.paths import is_named_as_archive
from jsonl_analytics.sources.stores import Location
from jsonl_analytics.sources.streams import zstd
from jsonl_analytics.stats.sums import finite

_KEEPS = ("all", "message", "token")
_BATCH_ROWS = 100_000

_COMPRESSORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((".gz", ".gzip"), partial(gzip_ng.open, mode="wb", compresslevel=6)),
    **dict.fromkeys((".zst", ".zstd"), partial(zstd.open, mode="wb")),
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
}


def check_copy_target(target: Location, overwrite: bool) -> None:
    if is_named_as_archive(target.name):
        raise UsageError(f"{target}: a copy is one file, not an archive; use .gz, .zst, .bz2 or .xz")
    staging.check_file(target, overwrite)


def write_copy(
    tables: Tables, target: Location, keep: str, overwrite: bool, inputs: Collection[Location], redact: bool
) -> int:
    """Write the source text of the records that are left, and give the number of lines."""
    if keep not in _KEEPS:
        raise UsageError(f"keep= takes one of {', '.join(_KEEPS)}, not {keep!r}")
    check_copy_target(target, overwrite)
    require_records(tables)
    _require_source_text(tables)
    _refuse_to_pool_names(tables)
    compressed = _COMPRESSORS.get(target.suffix.lower(), nullcontext)
    count, redactor, rules = 0, Redactor(), Redacting.of(tables.format)
    if redact:
        tables, redactor.counts = rules.without_details_that_span_rows(tables)
    with staging.new_file(target, inputs, overwrite) as file, compressed(file) as out:
        for lines in Exporting.of(tables.format).copied_lines(tables, keep):
            lines = redactor.lines(lines, rules.identifiers) if redact else lines
            out.write((lines + "\n").str.join("").cast(pl.Binary).item())
            count += len(lines)
    if redact:
        warnings.warn(in_words(redactor.counts), stacklevel=1)
    return count


def _require_source_text(tables: Tables) -> None:
    for part in tables.parts:
        if part.export:
            raise UsageError(f"{part.export}: an export has no source text; copy the logs that it came from")
        if "_lines" in part.unwanted:
            raise UsageError("a copy needs the source text; read the logs with source_text=True")


def _refuse_to_pool_names(tables: Tables) -> None:
    """Runs or judges that only their files' names tell apart would become one."""
    column, main = tables.format.name_column, tables.format.main
    file_names = {segment.name for part in tables.parts for segment in part.segments}
    if column is None or len(file_names) == 1:
        return
    used = tables.gather(lambda part: part[main].select(pl.col(column).unique()))[column]
    if len(names := sorted(file_names.intersection(used))) > 1:
        remedy = ", or pool shards with --merge" if tables.format.has_separate_runs else ""
        raise UsageError(
            f"in one file, {names[0]} and {names[1]} would become one {column}; copy each on its own{remedy}"
        )


def raw_bytes(text: str, exact: str | None) -> bytes:
    """Give a rejected record's bytes, from its `raw_text` and `raw_base64`."""
    return base64.b64decode(exact) if exact else text.encode()


def write_rejects(all_tables: Sequence[Tables], inputs: Sequence[Location], file: Location) -> None:
    last = b"\n"
    with staging.new_file(file, inputs) as out:
        for tables in all_tables:
            for frame in tables.stream(lambda part: eager(part["rejects"].select("raw_text", "raw_base64"))):
                for text, exact in frame.iter_rows():
                    # Only a file's last line can lack its end, and it must not run into the next file's.
                    out.write(b"" if last.endswith((b"\n", b"\r")) else b"\n")
                    raw = raw_bytes(text, exact)
                    out.write(raw)
                    last = raw or b"\n"


def check_rows_target(target: Location) -> None:
    if target.suffix.lower() not in _WRITERS:
        raise UsageError(f"{target}: the name for a query's rows must end in .csv, .jsonl or .parquet")


def write_rows(rows: pl.LazyFrame, target: Location, inputs: Collection[Location]) -> int:
    """Write rows in the form that the target's name says, and give their number."""
    check_rows_target(target)
    with staging.new_file(target, inputs) as file:
        return _WRITERS[target.suffix.lower()](rows, file)


def _write_csv(rows: pl.LazyFrame, file: IO[bytes]) -> int:
    headings = pl.DataFrame([rows.collect_schema().names()], orient="row")
    file.write(codecs.BOM_UTF8 + csv.csv_lines(headings))
    count, losses = 0, csv.Losses()
    for batch in flat(rows).collect_batches(chunk_size=_BATCH_ROWS):
        file.write(csv.csv_lines(batch))
        count += batch.height
        losses += csv.losses_in(batch)
    csv.warn_of_losses("the result", losses)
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


def plain(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Cast each column to a type that our tables use. Lists and objects stay as they are."""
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
    """Cast as `plain` does, and turn lists and objects into JSON text."""
    nested = (name for name, dtype in rows.collect_schema().items() if dtype.is_nested())
    return plain(rows).with_columns(map(_as_json_text, nested))


def _as_json_text(name: str) -> pl.Expr:
    wrapped = pl.struct(value=pl.col(name)).struct.json_encode()
    text = wrapped.str.strip_prefix('{"value":').str.strip_suffix("}")
    return pl.when(pl.col(name).is_not_null()).then(text).alias(name)
