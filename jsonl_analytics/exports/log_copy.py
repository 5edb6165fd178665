"""Writes a clean or selected copy of a log, as JSON Lines."""

import bz2
import lzma
from collections.abc import Callable, Collection
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from zlib_ng import gzip_ng

from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import staging
from jsonl_analytics.sources.paths import is_named_as_archive
from jsonl_analytics.sources.streams import zstd
from jsonl_analytics.tables.quality import require_records
from jsonl_analytics.tables.tables import Tables

KEEPS = ("all", "message", "token")

_COMPRESSORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((".gz", ".gzip"), partial(gzip_ng.open, mode="wb", compresslevel=6)),
    **dict.fromkeys((".zst", ".zstd"), partial(zstd.open, mode="wb")),
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
}


def check_target(target: Path, overwrite: bool) -> None:
    if is_named_as_archive(target.name):
        raise UsageError(f"{target}: a copy is one file, not an archive; use .gz, .zst, .bz2 or .xz")
    staging.check_file(target, overwrite)


def write_copy(tables: Tables, target: Path, keep: str, overwrite: bool, inputs: Collection[Path]) -> int:
    """Gives the number of lines."""
    if keep not in KEEPS:
        raise UsageError(f"keep= takes one of {', '.join(KEEPS)}, not {keep!r}")
    check_target(target, overwrite)
    require_records(tables)
    _require_source_text(tables)
    _refuse_to_pool_names(tables)
    compressed = _COMPRESSORS.get(target.suffix.lower(), nullcontext)
    count = 0
    with staging.new_file(target, inputs, overwrite) as file, compressed(file) as out:
        for lines in tables.format.copied_lines(tables, keep):
            out.write((lines + "\n").str.join("").cast(pl.Binary).item())
            count += len(lines)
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
    file_names = {share.short_name for part in tables.parts for share in part.shares}
    if column is None or len(file_names) == 1:
        return
    used = tables.gather(lambda part: part[main].select(pl.col(column).unique()))[column]
    if len(names := sorted(file_names.intersection(used))) > 1:
        remedy = ", or pool shards with --merge" if tables.format.has_separate_runs else ""
        raise UsageError(
            f"in one file, {names[0]} and {names[1]} would become one {column}; copy each on its own{remedy}"
        )
