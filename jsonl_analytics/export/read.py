"""Reads an export back, as the files that it was made from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import polars as pl

from jsonl_analytics.engine.content import Content, Summary, count_codes, trimmed
from jsonl_analytics.engine.files import LoadedFile, Piece, Stored
from jsonl_analytics.engine.placement import PlacedPart, Placement
from jsonl_analytics.engine.runners import Runner, Task
from jsonl_analytics.engine.storage import Held
from jsonl_analytics.errors import InputError
from jsonl_analytics.export import manifest
from jsonl_analytics.export.manifest import Group, StoredFile
from jsonl_analytics.loaders.registry import FORMATS


@dataclass(frozen=True)
class _Rows:
    path: Path
    offset: int
    length: int

    def lazy(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.path, glob=False, hive_partitioning=False).slice(self.offset, self.length)


def read_export(folder: Path, name: str, runner: Runner, format_name: str | None) -> Iterator[LoadedFile]:
    record = manifest.load(folder, name)
    if record.storage != "parquet":
        raise InputError(
            f"{name}: a CSV export is for spreadsheets and cannot be read back; use a Parquet export"
        )
    if not record.has_text:
        raise InputError(
            f"{name}: this export was made with --no-text and cannot be read back; use a full export"
        )
    stored = {file.path: file for table in record.tables.values() for file in table.files}
    for file in stored.values():
        path = PurePosixPath(file.path)
        if path.is_absolute() or ".." in path.parts or not (folder / path).is_file():
            raise InputError(f"{name}: the export is incomplete: the part {path} is missing")
        if (folder / path).stat().st_size != file.bytes:
            raise _changed(name, file)
    for entry in record.inputs:
        if entry.format not in FORMATS:
            raise InputError(
                f"{name}: this release does not know the format {entry.format}; upgrade jsonl-analytics"
            )
        if format_name not in (None, entry.format):
            yield LoadedFile(
                entry.file, entry.origin, None, skipped=f"its format is {entry.format}, not {format_name}"
            )
            continue
        load = partial(_load_group, folder, name, entry.format)
        tasks: Iterator[Task[tuple[list[Summary], list[Content]]]] = (
            (partial(load, group, _files_of(group, stored, name)), []) for group in entry.groups
        )
        pieces = [
            Piece(summary, handle, slot)
            for summaries, handle in runner.keep(tasks)
            for slot, summary in enumerate(summaries)
        ]
        place = Stored(name, entry.name, entry.first_record)
        yield LoadedFile(entry.file, entry.origin, None, entry.format, pieces, stored=place)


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
    folder: Path, name: str, format_name: str, group: Group, files: dict[str, StoredFile], _: object
) -> tuple[list[Summary], list[Content]]:
    for file in files.values():
        if manifest.checksum(folder / file.path) != file.crc32:
            raise _changed(name, file)
    format, offsets = FORMATS[format_name], dict.fromkeys(files, 0)
    summaries, contents = [], []
    for entry in group.parts:
        tables: dict[str, Held] = {}
        for table, rows in entry.rows.items():
            tables[table] = _Rows(folder / files[table].path, offsets[table], rows)
            offsets[table] += rows
        part = PlacedPart(
            Content(tables), Placement(format_name, "", "", 0, 0, export=name), has_rejects=False
        )
        codes = count_codes(part["issues"].select("code").collect(engine="in-memory"))
        summaries.append(Summary(entry.records, entry.rejected, codes))
        contents.append(Content(tables | trimmed(format.restore(part), format)))
    return summaries, contents
