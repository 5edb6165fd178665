"""Reads an export back, as the files that it was made from."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import msgspec
import polars as pl

from jsonl_analytics.errors import InputError
from jsonl_analytics.exports import manifest
from jsonl_analytics.exports.manifest import InputEntry, Manifest, PartEntry
from jsonl_analytics.exports.snapshot import PinnedFile, Snapshot
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.declarations import added_column
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.ingest import count_codes, trimmed
from jsonl_analytics.tables.part import Part, Share, with_frames, without_frames
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.running.runners import Runner, Task
from jsonl_analytics.tables.running.storage import Held


@dataclass(frozen=True)
class _Rows:
    file: PinnedFile
    offset: int
    length: int

    def lazy(self) -> pl.LazyFrame:
        return self.file.lazy().slice(self.offset, self.length)


def read_export(
    export: Snapshot,
    formats: Mapping[str, Format],
    runner: Runner,
    is_wanted: Callable[[InputEntry], bool],
    *,
    keeps_numbers: bool = True,
    verify_and_restore: bool = True,
) -> list[File]:
    """The wanted inputs, and those that share a part with them."""
    files: list[File] = []
    tasks, owners = [], []
    for entries in _sharing_parts(export.listing.inputs):
        if not any(map(is_wanted, entries)):
            continue
        format = formats[entries[0].format]
        own_files = [_file_of(entry, format, export.name, keeps_numbers) for entry in entries]
        files += own_files
        record = entries[0].first_record
        for group in entries[0].groups:
            parts = []
            for own in group.parts:
                part = Part(format, None, own.rows, _shares(own, entries), Counter(), export=export.name)
                parts.append(replace(part, first_record=record, record_shift=-record, stem=group.stem))
                record += own.records
            pinned = {table: export.file(table, group.stem) for own in group.parts for table in own.rows}
            tasks.append(Task(partial(_load_group, pinned, parts, verify_and_restore)))
            owners.append(own_files[0])
    for file, (parts, handles) in zip(owners, runner.keep(tasks), strict=True):
        file.parts += with_frames(parts, handles)
    return files


def _sharing_parts(entries: list[InputEntry]) -> list[list[InputEntry]]:
    """Each entry that has parts, with the small files whose rows lie in them."""
    found: list[list[InputEntry]] = []
    for entry in entries:
        if entry.groups or not found:
            found.append([])
        found[-1].append(entry)
    return found


def _file_of(entry: InputEntry, format: Format, export: str, keeps_numbers: bool) -> File:
    return File(
        entry.file,
        entry.origin,
        format=format,
        export=export,
        run=entry.name,
        keeps_numbers=keeps_numbers,
        addition=entry.addition,
    )


def formats_as_stored(export: Snapshot, formats: Mapping[str, Format]) -> dict[str, Format]:
    for entry in export.listing.inputs:
        if entry.format not in formats:
            raise InputError(
                f"{export.name}: this release does not know the format {entry.format}; "
                "upgrade jsonl-analytics"
            )
    return {name: _as_stored(format, export.listing, export.name) for name, format in formats.items()}


def _as_stored(format: Format, listing: Manifest, name: str) -> Format:
    if format.name in listing.definitions:
        try:
            format = format.with_definition(listing.definitions[format.name])
        except msgspec.ValidationError as error:
            raise InputError(f"{name}: the export's {manifest.NAME} is damaged ({error})") from None
    return _with_added_columns(format, listing)


def _with_added_columns(format: Format, listing: Manifest) -> Format:
    """Those that a join or prices gave the first table."""
    stored = listing.tables[format.main].columns if format.main in listing.tables else []
    added = {
        column.name: added_column(manifest.TYPES[column.type], column.description)
        for column in stored
        if column.name not in format.tables[format.main].columns and column.type in manifest.TYPES
    }
    return format.with_columns(added) if added else format


def _shares(part: PartEntry, entries: list[InputEntry]) -> tuple[Share, ...]:
    if len(entries) == 1:
        return (Share(part.records, part.rejected, entries[0].file, entries[0].origin),)
    gaps = [later.first_record - entry.end_record for entry, later in pairwise(entries)]
    return tuple(
        Share(entry.records, entry.rejected, entry.file, entry.origin, gap=gap)
        for entry, gap in zip(entries, [*gaps, 0], strict=True)
    )


def _load_group(
    files: dict[str, PinnedFile], parts: list[Part], verify_and_restore: bool, _: object
) -> tuple[list[Part], list[Any]]:
    offsets, loaded = dict.fromkeys(files, 0), []
    for part in parts:
        frames: dict[str, Held] = {}
        for table, rows in part.heights.items():
            frames[table] = _Rows(files[table], offsets[table], rows)
            offsets[table] += rows
        loaded.append(replace(part, frames=frames))
    if not verify_and_restore:
        return without_frames(loaded)
    for file in files.values():
        file.verify()
    return without_frames([_restored(part) for part in loaded])


def _restored(part: Part) -> Part:
    as_stored = replace(part, record_shift=0)
    restored = trimmed(part.format.restore(as_stored), part.format)
    heights = part.heights | {name: frame.height for name, frame in restored.items()}
    if "issues" in heights:
        part = replace(part, issue_counts=count_codes(eager(as_stored["issues"].select("code"))))
    return replace(part, frames=part.frames | restored, heights=heights)
