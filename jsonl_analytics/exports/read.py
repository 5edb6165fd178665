"""Reads an export back as it was when it was opened, as the files that it was made from."""

import io
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, Any

import msgspec
import polars as pl

from jsonl_analytics.core.capabilities import Exporting, UserDefined
from jsonl_analytics.core.declarations import added_column
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.ingest import count_codes, trimmed
from jsonl_analytics.core.part import LogSegment, Part, Stored, with_frames, without_frames
from jsonl_analytics.errors import InputError
from jsonl_analytics.exports import manifest, staging
from jsonl_analytics.exports.manifest import Manifest, StoredFile
from jsonl_analytics.exports.staging import ReadersLock
from jsonl_analytics.frames import eager
from jsonl_analytics.reading.files import File
from jsonl_analytics.running.runners import Runner, Task
from jsonl_analytics.running.storage import Held
from jsonl_analytics.sources.paths import real_path, reason
from jsonl_analytics.sources.stores import Address, Location


@dataclass(frozen=True)
class PinnedFile:
    """A pinned file is read only while it has the size and time that it had when the export was opened."""

    folder: Path
    export: str
    stored: StoredFile
    modified: int

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """Open the file in the export, or else in an earlier state that a writer has left for its readers."""
        for folder in chain([self.folder], staging.beside(self.folder)):
            try:
                file = (folder / self.stored.path).open("rb")
            except FileNotFoundError:
                continue
            with file:
                status = os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) == (self.stored.bytes, self.modified):
                    yield file
                    return
        raise InputError(f"{self.export}: the export has changed since it was read; read it again")

    def lazy(self) -> pl.LazyFrame:
        with self.opened() as file:
            return pl.scan_parquet(file)

    def verify(self) -> None:
        with self.opened() as file:
            _require_checksum(file, self.export, self.stored)

    def frame(self) -> pl.DataFrame:
        self.verify()
        return self.lazy().collect()


@dataclass(frozen=True)
class RemoteFile:
    """A store keeps no earlier state for its readers, so a file is fetched once, and its rows are kept."""

    folder: Address
    export: str
    stored: StoredFile

    def frame(self) -> pl.DataFrame:
        file = io.BytesIO((self.folder / self.stored.path).read_bytes())
        _require_checksum(file, self.export, self.stored)
        return pl.read_parquet(file.getvalue())

    def lazy(self) -> pl.LazyFrame:
        return self.frame().lazy()


@dataclass(frozen=True)
class _Rows:
    """One part's rows of a table are a slice of its group's file."""

    file: PinnedFile
    offset: int
    length: int

    def lazy(self) -> pl.LazyFrame:
        return self.file.lazy().slice(self.offset, self.length)


@dataclass(frozen=True)
class StoredExport:
    """A snapshot is an export as it was when it was opened."""

    folder: Location
    name: str
    manifest: Manifest
    files_by_path: Mapping[str, PinnedFile | RemoteFile]
    release: Callable[[], object] = lambda: None

    def file(self, table: str, stem: str) -> PinnedFile | RemoteFile:
        path = f"{table}/{stem}.parquet"
        if path not in self.files_by_path:
            raise InputError(f"{self.name}: the export is incomplete: its manifest does not list {path!r}")
        return self.files_by_path[path]

    def rows(self, table: str, query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
        files = self.manifest.tables[table].files
        return pl.concat(query(self.files_by_path[file.path].lazy()).collect() for file in files)

    def single_table(self, name: str) -> pl.DataFrame | None:
        """Read a table that belongs to no one format, such as the prices."""
        return self.file(name, name).frame() if name in self.manifest.tables else None


def open_for_reading(folder: Location, name: str, holder: object) -> StoredExport:
    """Open an export so that writers keep its files until it is released, or the holder is gone."""
    if isinstance(folder, Address):
        return open_unlocked(folder, name)
    while True:
        try:
            lock = ReadersLock(folder / manifest.NAME, holder)
        except OSError as error:
            raise InputError(f"{name}: cannot open its {manifest.NAME}: {reason(error)}") from None
        try:
            export = open_unlocked(folder, name)
            if not lock.is_outdated():
                return replace(export, release=lock.release)
        except InputError:
            if not lock.is_outdated():
                raise
        lock.release()  # A writer swapped the export just now.


def open_unlocked(folder: Location, name: str) -> StoredExport:
    """Open an export for a caller that holds a lock already."""
    stored = manifest.load(folder, name)
    if stored.storage != "parquet":
        raise InputError(
            f"{name}: a CSV export is for spreadsheets and cannot be read back; use a Parquet export"
        )
    if not stored.has_text:
        raise InputError(
            f"{name}: this export was made with --no-text and cannot be read back; use a full export"
        )
    folder = real_path(folder)
    files = (file for table in stored.tables.values() for file in table.files)
    return StoredExport(folder, name, stored, {file.path: _pinned(folder, name, file) for file in files})


def _pinned(folder: Location, name: str, file: StoredFile) -> PinnedFile | RemoteFile:
    path = PurePosixPath(file.path)
    missing = InputError(f"{name}: the export is incomplete: the part {path} is missing")
    if path.is_absolute() or ".." in path.parts:
        raise missing
    if isinstance(folder, Address):
        return RemoteFile(folder, name, file)
    try:
        status = (folder / path).stat()
    except OSError:
        raise missing from None
    if status.st_size != file.bytes:
        raise _changed(name, file)
    return PinnedFile(folder, name, file, status.st_mtime_ns)


def _require_checksum(file: IO[bytes], name: str, stored: StoredFile) -> None:
    if manifest.checksum(file) != stored.crc32:
        raise _changed(name, stored)


def _changed(name: str, file: StoredFile) -> InputError:
    return InputError(
        f"{name}: the part {file.path} is corrupt or was changed since the export; copy it again"
    )


def formats_as_stored(export: StoredExport, formats: Mapping[str, Format]) -> dict[str, Format]:
    """Give each format with its stored schema, and with the columns that a join or prices added."""
    for segment in export.manifest.inputs:
        if segment.format not in formats:
            raise InputError(
                f"{export.name}: this release does not know the format {segment.format}; "
                "upgrade jsonl-analytics"
            )
    return {name: _as_stored(format, export) for name, format in formats.items()}


def _as_stored(format: Format, export: StoredExport) -> Format:
    definitions, tables = export.manifest.definitions, export.manifest.tables
    if isinstance(format, UserDefined) and format.name in definitions:
        try:
            format = format.for_definition(definitions[format.name])
        except msgspec.ValidationError as error:
            raise InputError(f"{export.name}: the export's {manifest.NAME} is damaged ({error})") from None
    added = {
        column.name: added_column(manifest.TYPES[column.type], column.description)
        for column in (tables[format.main].columns if format.main in tables else ())
        if column.name not in format.tables[format.main].columns and column.type in manifest.TYPES
    }
    return format.with_columns(added) if added else format


def read_export(
    export: StoredExport,
    formats: Mapping[str, Format],
    runner: Runner,
    is_wanted: Callable[[LogSegment], bool],
    *,
    keeps_numbers: bool = True,
    verify_and_restore: bool = True,
) -> list[File]:
    """Give the wanted logs, and any small logs that lie in the same part as one of them."""
    files: list[File] = []
    tasks, holders = [], []
    for logs in _by_parts(export.manifest.inputs):
        if not any(map(is_wanted, logs)):
            continue
        first, format = logs[0], formats[logs[0].format]
        files += (File(log, format=format, export=export.name, keeps_numbers=keeps_numbers) for log in logs)
        record = first.first_record
        for group in first.groups:
            parts, stored = [], Stored(export.name, group.stem)
            for entry in group.parts:
                # Several logs lie in one part only if each is whole in it.
                span = first.spanning(record, entry.records, entry.rejected, entry.pruned)
                segments = logs if len(logs) > 1 else [span]
                parts.append(Part(format, None, entry.rows, tuple(segments), Counter(), stored=stored))
                record += entry.records
            pinned = {table: export.file(table, group.stem) for part in parts for table in part.heights}
            tasks.append(Task(partial(_load_group, pinned, parts, verify_and_restore)))
            holders.append(files[-len(logs)])
    for file, (parts, handles) in zip(holders, runner.keep(tasks), strict=True):
        file.parts += with_frames(parts, handles)
    return files


def _by_parts(logs: list[LogSegment]) -> list[list[LogSegment]]:
    """Group each log that has parts with the small logs after it, whose rows lie in those parts."""
    grouped: list[list[LogSegment]] = []
    for log in logs:
        if log.groups or not grouped:
            grouped.append([])
        grouped[-1].append(log)
    return grouped


def _load_group(
    files: dict[str, PinnedFile | RemoteFile], parts: list[Part], verify_and_restore: bool, _: object
) -> tuple[list[Part], list[Any]]:
    offsets, loaded = dict.fromkeys(files, 0), []
    fetched = {table: file.frame() for table, file in files.items() if isinstance(file, RemoteFile)}
    for part in parts:
        frames: dict[str, Held] = {}
        for table, rows in part.heights.items():
            file, offset = files[table], offsets[table]
            frames[table] = (
                _Rows(file, offset, rows)
                if isinstance(file, PinnedFile)
                else fetched[table].slice(offset, rows)
            )
            offsets[table] += rows
        loaded.append(replace(part, frames=frames))
    if not verify_and_restore:
        return without_frames(loaded)
    for file in files.values():
        if isinstance(file, PinnedFile):
            file.verify()
    return without_frames([_restored(part) for part in loaded])


def _restored(part: Part) -> Part:
    restored = Exporting.of(part.format).restore(part)
    with_rows = trimmed({name: frame for name, frame in restored.items() if frame.height}, part.format)
    heights = {name: rows for name, rows in part.heights.items() if name not in restored}
    heights |= {name: frame.height for name, frame in with_rows.items()}
    frames = {name: with_rows[name] if name in with_rows else part.frames[name] for name in heights}
    part = replace(part, frames=frames, heights=heights)
    if Exporting.of(part.format).changes_stored_rows:
        part = part.with_revised(*part.format.public_tables)
    if "issues" in heights:
        part = replace(part, issue_counts=count_codes(eager(part["issues"].select("code"))))
    return part
