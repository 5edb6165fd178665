"""Writes an export: one folder a table, and a manifest."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from jsonl_analytics.errors import InputError, OutputError
from jsonl_analytics.exports import manifest, staging
from jsonl_analytics.exports.manifest import Group, InputEntry, Manifest, PartEntry, StoredFile, TableEntry
from jsonl_analytics.exports.shaping import Shaper
from jsonl_analytics.exports.spreadsheet import CsvTable
from jsonl_analytics.tables.declarations import Table
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables, task_on
from jsonl_analytics.version import __version__

Files = defaultdict[str, list[StoredFile]]


@dataclass(frozen=True)
class Export:
    target: Path
    storage: str
    overwrite: bool
    has_text: bool
    settings: dict[str, str]
    skipped: dict[str, str]


def check_target(target: Path, overwrite: bool) -> None:
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    if not manifest.is_export(target):
        raise OutputError(
            f"{target}: exists and is not an export, so even --overwrite leaves it; choose another target"
        )
    if not overwrite:
        raise OutputError(f"{target}: already exists; pass --overwrite (overwrite=True) to replace it")
    try:
        ours = manifest.load(target, str(target)).paths()
    except InputError as error:
        raise OutputError(f"{error}; it is not replaced") from None
    present = (path for path in target.rglob("*") if path.is_symlink() or not path.is_dir())
    for path in (path.relative_to(target) for path in present):
        if path.as_posix() not in ours and path.name not in (".DS_Store", "Thumbs.db"):
            raise OutputError(f"{target}: {path} is not part of the export, and would be lost; move it first")


def write(all_tables: Sequence[Tables], export: Export, inputs: Collection[Path]) -> Manifest:
    check_target(export.target, export.overwrite)
    salt = None if export.has_text else secrets.token_bytes(16)
    sides = [(tables, Shaper(tables.format, salt)) for tables in all_tables]
    declared = {name: table for _, shaper in sides for name, table in shaper.declared.items()}
    write_tables = _write_csv if export.storage == "csv" else _write_parquet
    with staging.new_folder(export.target, inputs) as folder:
        for name in declared:
            (folder / name).mkdir()
        files, entries = write_tables(folder, sides, declared)
        written = Manifest(
            format=manifest.MARK,
            format_version=manifest.FORMAT_VERSION,
            tool_version=__version__,
            storage=export.storage,
            has_text=export.has_text,
            settings=export.settings,
            inputs=entries,
            skipped_files=export.skipped,
            tables={name: TableEntry.of(table, files[name]) for name, table in declared.items()},
            definitions=_definitions(all_tables) if export.has_text else {},
        )
        with (folder / manifest.NAME).open("wb") as file:
            file.write(written.encoded())
            staging.flush(file)
        check_target(export.target, export.overwrite)  # A long export gives others time to write there.
    return written


def _definitions(all_tables: Sequence[Tables]) -> dict[str, Any]:
    found = {tables.format.name: tables.format.definition() for tables in all_tables}
    return {name: definition for name, definition in found.items() if definition is not None}


def _inputs(tables: Tables, groups: Mapping[int, Group]) -> list[InputEntry]:
    """An entry for each file. `groups` goes by the index of each group's first part."""
    entries: list[InputEntry] = []
    for at, part in enumerate(tables.parts):
        record = part.first_record
        for share in part.shares:
            if not entries or (entries[-1].file, entries[-1].name) != (share.file, share.short_name):
                names = share.file, share.origin, share.short_name, tables.format.name
                entries.append(InputEntry(*names, first_record=record, records=0, rejected=0, groups=[]))
            entries[-1].records += share.records
            entries[-1].rejected += share.rejected
            record += share.records
        if at in groups:
            first_file = entries[-len(part.shares)]
            first_file.groups.append(groups[at])
    return entries


def _write_parquet(
    folder: Path, sides: list[tuple[Tables, Shaper]], declared: dict[str, Table]
) -> tuple[Files, list[InputEntry]]:
    from jsonl_analytics.exports.parquet import write_whole  # pyarrow is slow to import.

    files: Files = defaultdict(list)
    entries: list[InputEntry] = []
    for tables, shaper in sides:
        batches = tables.groups(key=lambda part: (part.shares[0].file, part.short_name))
        tasks = (
            task_on(parts, partial(_write_group, folder, f"{tables.format.name}-{at:05d}", shaper))
            for at, parts in enumerate(batches)
        )
        groups, first_part = {}, 0
        for group, written in tables.runner.results(tasks):
            groups[first_part] = group
            first_part += len(group.parts)
            for name, file in written.items():
                files[name].append(file)
        entries += _inputs(tables, groups)
        for name, frame in shaper.summaries(tables):
            files[name].append(write_whole(folder, name, tables.format.name, frame))
    for name, table in declared.items():
        files[name] = files[name] or [write_whole(folder, name, "empty", table.frame([]))]
    return files, entries


def _write_group(
    folder: Path, stem: str, shaper: Shaper, parts: list[Part]
) -> tuple[Group, dict[str, StoredFile]]:
    """Runs on a worker, which writes its own files."""
    from jsonl_analytics.exports.parquet import ParquetFile

    if not folder.is_dir():
        raise OutputError(f"a worker cannot see {folder.parent}; export to shared storage")
    files: dict[str, ParquetFile] = {}
    group = Group(stem, [PartEntry(part.records, part.rejected, {}) for part in parts])
    with ExitStack() as stack:
        for part, entry in zip(parts, group.parts, strict=True):
            for name, frame in shaper.of_part(part):
                if frame.height:
                    if name not in files:
                        files[name] = stack.enter_context(ParquetFile(folder, name, stem, frame.schema))
                    files[name].write(frame)
                    entry.rows[name] = frame.height
        return group, {name: file.finish() for name, file in files.items()}


def _write_csv(
    folder: Path, sides: list[tuple[Tables, Shaper]], declared: dict[str, Table]
) -> tuple[Files, list[InputEntry]]:
    sheets = {name: CsvTable(folder, name, table.schema) for name, table in declared.items()}
    entries: list[InputEntry] = []
    for tables, shaper in sides:
        of_parts = chain.from_iterable(tables.stream(partial(_frames_of, shaper)))
        for name, frame in chain(of_parts, shaper.summaries(tables)):
            sheets[name].write(frame)
        entries += _inputs(tables, {})
    return defaultdict(list, {name: sheet.finish() for name, sheet in sheets.items()}), entries


def _frames_of(shaper: Shaper, part: Part) -> list[tuple[str, pl.DataFrame]]:
    return list(shaper.of_part(part))
