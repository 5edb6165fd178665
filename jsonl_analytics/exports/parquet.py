"""Writes the Parquet files of an export. `docs/export-format.md` gives the reasons for their profile."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import count, groupby
from pathlib import Path
from typing import IO, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from jsonl_analytics.core.capabilities import Exporting, Preparing, Reconciling
from jsonl_analytics.core.declarations import BOOL, DATE, FLOAT, INT, STRING, TIME
from jsonl_analytics.core.part import Group, Part, PartEntry
from jsonl_analytics.core.tables import Tables, task_on
from jsonl_analytics.errors import OutputError
from jsonl_analytics.exports import remote
from jsonl_analytics.exports.manifest import StoredFile
from jsonl_analytics.exports.read import StoredExport
from jsonl_analytics.exports.shaping import Shaper, outdated_tables
from jsonl_analytics.exports.staging import flush
from jsonl_analytics.frames import eager
from jsonl_analytics.running.runners import Task
from jsonl_analytics.sources.stores import Address, Location

_TYPES = {
    STRING: pa.string(),
    INT: pa.int64(),
    FLOAT: pa.float64(),
    BOOL: pa.bool_(),
    DATE: pa.date32(),
    TIME: pa.timestamp("us", "UTC"),
}
_EMPTY = "empty"


class _Written(NamedTuple):
    group: Group
    files: dict[str, StoredFile | None]
    """Each table that was written anew has its file here, or None if it has no rows."""


class ParquetFolder:
    def __init__(self, folder: Path, earlier: StoredExport | None, for_parts: Location) -> None:
        """The workers write the parts to `for_parts`: the folder itself, or straight to a store."""
        self._folder, self._earlier, self._for_parts = folder, earlier, for_parts
        kept = earlier.files_by_path.items() if earlier else ()
        self._files = {path: file.stored for path, file in kept if not path.endswith(f"/{_EMPTY}.parquet")}

    def write_parts(self, tables: Tables, shaper: Shaper) -> dict[int, Group]:
        """Write the parts in groups, and give each group by the index of its first part."""
        groups, first_part = {}, 0
        for group, written in tables.runner.results(self._tasks(tables, shaper)):
            groups[first_part] = group
            first_part += len(group.parts)
            for table, file in written.items():
                self._files.pop(f"{table}/{group.stem}.parquet", None)
                if file:
                    self._files[file.path] = file
        return groups

    def _tasks(self, tables: Tables, shaper: Shaper) -> Iterator[Task[_Written]]:
        stored = [part for part in tables.parts if self._earlier and part.stored]
        outdated = outdated_tables(self._earlier, shaper.declared) if self._earlier else set()
        for stem, parts in groupby(stored, lambda part: part.stored.stem if part.stored else ""):
            yield task_on(list(parts), partial(_revise_group, self._folder, stem, shaper, outdated))

        logs = self._earlier.manifest.inputs if self._earlier else []
        taken = {group.stem for log in logs for group in log.groups}
        stems = (stem for at in count() if (stem := f"{tables.format.name}-{at:05d}") not in taken)
        new = replace(tables, parts=tables.parts[len(stored) :])
        for group in new.groups(key=lambda part: (part.run_name, part.segments[0].reading_key)):
            write = partial(_write_group, self._for_parts, next(stems), shaper, set(shaper.declared))
            yield task_on(group, write)

    def write_summary(self, name: str, tables: Tables, rows: pl.DataFrame) -> None:
        format = tables.format
        stored = self._earlier.files_by_path.get(f"{name}/{format.name}.parquet") if self._earlier else None
        if stored and format.has_separate_runs and format.name_column:
            is_here = pl.col(format.name_column).is_in([run.name for run in tables.runs()])
            if (of_other_runs := stored.frame().filter(~is_here)).height:
                rows = pl.concat([of_other_runs, rows])
        self.write_single(name, rows, format.name)

    def write_single(self, name: str, rows: pl.DataFrame, stem: str | None = None) -> None:
        file = _write_whole(self._folder, name, stem or name, rows)
        self._files[file.path] = file

    def files_of(self, name: str, schema: pl.Schema) -> list[StoredFile]:
        """List a table's files. A table without rows gets an empty one."""
        files = [file for file in self._files.values() if file.table == name]
        return files or [_write_whole(self._folder, name, _EMPTY, pl.DataFrame(schema=schema))]


def _revise_group(folder: Path, stem: str, shaper: Shaper, outdated: set[str], parts: list[Part]) -> _Written:
    """Write again only those tables of some stored parts that have changed."""
    revised = outdated.union(*(part.stored.revised for part in parts if part.stored))
    if shaper.format.main not in revised:
        revised |= _changed_tables(shaper, parts)
    if shaper.format.main in revised:
        revised |= Exporting.of(shaper.format).export_tables.keys()
    return _write_group(folder, stem, shaper, revised & shaper.declared.keys(), parts)


def _changed_tables(shaper: Shaper, parts: list[Part]) -> set[str]:
    """Later records, prices and facts can change only a few columns of a stored row."""
    format = shaper.format
    columns = [
        *Preparing.of(format).prepared_columns,
        *Reconciling.of(format).linked_columns,
        *format.added_columns,
    ]
    if not columns:
        return set()
    now = eager(pl.concat(part[format.main].select(columns) for part in parts))
    before = eager(pl.concat(replace(part, views=())[format.main].select(columns) for part in parts))
    return set() if now.equals(before) else {format.main}


def _write_group(
    folder: Location, stem: str, shaper: Shaper, wanted: Collection[str], parts: list[Part]
) -> _Written:
    """Write the wanted tables of some parts. This runs on a worker, so no rows travel."""
    if isinstance(folder, Address):
        with remote.uploading(folder) as local:
            return _write_group(local, stem, shaper, wanted, parts)
    if not folder.is_dir():
        raise OutputError(f"a worker cannot see {folder.parent}; export to shared storage")
    files: dict[str, ParquetFile] = {}
    group = Group(stem, [])
    with ExitStack() as stack:
        for part in parts:
            rows = {
                name: n for name, n in part.heights.items() if name in shaper.declared and name not in wanted
            }
            for name, frame in shaper.of_part(part, wanted) if wanted else ():
                if frame.height:
                    if name not in files:
                        files[name] = stack.enter_context(ParquetFile(folder, name, stem, frame.schema))
                    files[name].write(frame)
                    rows[name] = frame.height
            group.parts.append(PartEntry(part.records, part.rejected, rows, part.pruned))
        return _Written(group, {name: files[name].finish() if name in files else None for name in wanted})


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


def _write_whole(folder: Path, table: str, stem: str, frame: pl.DataFrame) -> StoredFile:
    with ParquetFile(folder, table, stem, frame.schema) as file:
        file.write(frame)
        return file.finish()


def writer(file: IO[bytes], schema: pl.Schema) -> pq.ParquetWriter:
    columns = pa.schema([(name, _TYPES[dtype]) for name, dtype in schema.items()])
    # A dictionary of numbers that seldom repeat costs time and space.
    repeating = [name for name in schema if name not in ("record", "line") and schema[name] != FLOAT]
    return pq.ParquetWriter(
        file,
        columns,
        compression="snappy",
        data_page_version="1.0",
        store_schema=False,
        use_dictionary=repeating,
    )
