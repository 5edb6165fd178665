"""Reads an export back, as the files that it was made from."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

import msgspec
import polars as pl

from jsonl_analytics.errors import InputError
from jsonl_analytics.exports import manifest
from jsonl_analytics.exports.manifest import Group, InputEntry, Manifest, PartEntry, StoredFile
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.declarations import added_column
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.ingest import count_codes, trimmed
from jsonl_analytics.tables.part import Part, Share, with_frames, without_frames
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.options import ReadOptions
from jsonl_analytics.tables.running.runners import Runner, Task
from jsonl_analytics.tables.running.storage import Held


@dataclass(frozen=True)
class _Rows:
    path: Path
    offset: int
    length: int

    def lazy(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.path, glob=False, hive_partitioning=False).slice(self.offset, self.length)


def read_export(folder: Path, name: str, runner: Runner, options: ReadOptions) -> list[File]:
    listing = manifest.load(folder, name)
    stored = _checked_files(listing, folder, name)
    formats = {key: _as_stored(format, listing, name) for key, format in options.formats.items()}
    files: list[File] = []
    tasks, owners = [], []
    for at, entry in enumerate(listing.inputs):
        if entry.format not in options.formats:
            raise InputError(
                f"{name}: this release does not know the format {entry.format}; upgrade jsonl-analytics"
            )
        if options.only_format not in (None, entry.format):
            files.append(
                File(
                    entry.file,
                    entry.origin,
                    skipped=f"its format is {entry.format}, not {options.only_format}",
                )
            )
            continue
        format = formats[entry.format]
        files.append(File(entry.file, entry.origin, format=format, label=PurePath(name, entry.name)))
        first_record = entry.first_record
        for group in entry.groups:
            parts = []
            for own in group.parts:
                shares = _shares(own, listing.inputs, at)
                parts.append(
                    Part(format, None, own.rows, shares, Counter(), record_shift=-first_record, export=name)
                )
                first_record += own.records
            tasks.append(Task(partial(_load_group, folder, _files_of(group, stored, name), parts)))
            owners.append(files[-1])
    for file, (parts, handles) in zip(owners, runner.keep(tasks), strict=True):
        file.parts += with_frames(parts, handles)
    return files


def _as_stored(format: Format, listing: Manifest, name: str) -> Format:
    if format.name in listing.definitions:
        try:
            format = format.with_definition(listing.definitions[format.name])
        except msgspec.ValidationError as error:
            raise InputError(f"{name}: the export's {manifest.NAME} is damaged ({error})") from None
    return _with_added_columns(format, listing)


def _with_added_columns(format: Format, listing: Manifest) -> Format:
    """Those that a join gave the first table."""
    dtypes = {name: dtype for dtype, name in manifest.TYPE_NAMES.items()}
    stored = listing.tables[format.main].columns if format.main in listing.tables else []
    added = {
        column.name: added_column(dtypes[column.type], column.description)
        for column in stored
        if column.name not in format.tables[format.main].columns and column.type in dtypes
    }
    return format.with_columns(added) if added else format


def _shares(part: PartEntry, entries: list[InputEntry], at: int) -> tuple[Share, ...]:
    is_of_one_file = part.records <= entries[at].records
    if is_of_one_file:
        return (Share(part.records, part.rejected, entries[at].file, entries[at].origin),)
    sharing = [entries[at], *takewhile(lambda entry: not entry.groups, entries[at + 1 :])]
    return tuple(Share(entry.records, entry.rejected, entry.file, entry.origin) for entry in sharing)


def _checked_files(listing: Manifest, folder: Path, name: str) -> dict[str, StoredFile]:
    if listing.storage != "parquet":
        raise InputError(
            f"{name}: a CSV export is for spreadsheets and cannot be read back; use a Parquet export"
        )
    if not listing.has_text:
        raise InputError(
            f"{name}: this export was made with --no-text and cannot be read back; use a full export"
        )
    stored = {file.path: file for table in listing.tables.values() for file in table.files}
    for file in stored.values():
        path = PurePosixPath(file.path)
        if path.is_absolute() or ".." in path.parts or not (folder / path).is_file():
            raise InputError(f"{name}: the export is incomplete: the part {path} is missing")
        if (folder / path).stat().st_size != file.bytes:
            raise _changed(name, file)
    return stored


def _changed(name: str, file: StoredFile) -> InputError:
    return InputError(
        f"{name}: the part {file.path} is corrupt or was changed since the export; copy it again"
    )


def _files_of(group: Group, stored: dict[str, StoredFile], name: str) -> dict[str, StoredFile]:
    try:
        return {table: stored[f"{table}/{group.stem}.parquet"] for part in group.parts for table in part.rows}
    except KeyError as error:
        raise InputError(f"{name}: the export is incomplete: its manifest does not list {error}") from None


def _load_group(
    folder: Path, files: dict[str, StoredFile], parts: list[Part], _: object
) -> tuple[list[Part], list[Any]]:
    for file in files.values():
        if manifest.checksum(folder / file.path) != file.crc32:
            raise _changed(str(parts[0].export), file)
    offsets, loaded = dict.fromkeys(files, 0), []
    for part in parts:
        frames: dict[str, Held] = {}
        for table, rows in part.heights.items():
            frames[table] = _Rows(folder / files[table].path, offsets[table], rows)
            offsets[table] += rows
        as_stored = replace(part, frames=frames, record_shift=0)
        restored = trimmed(part.format.restore(as_stored), part.format)
        heights = part.heights | {name: frame.height for name, frame in restored.items()}
        issue_counts = count_codes(eager(as_stored["issues"].select("code")))
        loaded.append(replace(part, frames=frames | restored, heights=heights, issue_counts=issue_counts))
    return without_frames(loaded)
