"""Writes an export: one folder a table, and a manifest."""

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Protocol

import polars as pl

from jsonl_analytics.core import privacy
from jsonl_analytics.core.capabilities import UserDefined
from jsonl_analytics.core.declarations import Table
from jsonl_analytics.core.part import Group, LogSegment
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError, OutputError
from jsonl_analytics.exports import manifest, remote, staging
from jsonl_analytics.exports.csv import CsvFolder
from jsonl_analytics.exports.manifest import CoveredLog, Manifest, StoredFile, TableEntry, joined_segments
from jsonl_analytics.exports.read import StoredExport
from jsonl_analytics.exports.shaping import Shaper, SingleTable, single_tables
from jsonl_analytics.redacting.texts import Redactor
from jsonl_analytics.settings import REDACT, Settings
from jsonl_analytics.sources.paths import UNFINISHED_NAME
from jsonl_analytics.sources.stores import Address, Location
from jsonl_analytics.version import __version__

_DESKTOP_LITTER = (".DS_Store", "Thumbs.db")


@dataclass(frozen=True)
class WritePlan:
    """This says where and how to write some tables, and what else goes into the manifest."""

    target: Location
    settings: Settings
    skipped: dict[str, str]
    storage: str = "parquet"
    overwrite: bool = False
    has_text: bool = True
    more_tables: Mapping[str, SingleTable] = field(default_factory=dict)
    covered_logs: list[CoveredLog] = field(default_factory=list)
    earlier: StoredExport | None = None
    """An append adds to this export. Whatever of it is not among the tables to write stays as it is."""


class _Folder(Protocol):
    def write_parts(self, tables: Tables, shaper: Shaper) -> dict[int, Group]: ...
    def write_summary(self, name: str, tables: Tables, rows: pl.DataFrame) -> None: ...
    def write_single(self, name: str, rows: pl.DataFrame) -> None: ...
    def files_of(self, name: str, schema: pl.Schema) -> list[StoredFile]: ...


def write(all_tables: Sequence[Tables], plan: WritePlan, inputs: Collection[Location]) -> Manifest:
    """Write beside the target, and then take its place. The caller is the target's `sole_writer`."""
    _require_unchanged_target(plan)
    with staging.new_folder(plan.target, inputs) as folder:
        written = _write_tables(_folder_for(plan, folder), all_tables, plan)
        with (folder / manifest.NAME).open("wb") as file:
            file.write(written.encoded())
            staging.flush(file)
        if plan.earlier:
            _carry_over(plan.earlier, folder, dropped=plan.earlier.manifest.paths() - written.paths())
        if isinstance(plan.target, Path):
            _require_unchanged_target(plan)  # A long export gives others time to write there.
    return written


def _require_unchanged_target(plan: WritePlan) -> None:
    if plan.earlier is None:
        check_target(plan.target, plan.overwrite)
    elif manifest.load(plan.target, plan.earlier.name) != plan.earlier.manifest:
        raise OutputError(f"{plan.target}: another writer changed it meanwhile; run this again")


def is_free(target: Path) -> bool:
    return not target.exists() or (target.is_dir() and not any(target.iterdir()))


def check_target(target: Location, overwrite: bool) -> None:
    if isinstance(target, Address):
        if not (paths := remote.paths_under(target)):
            target.require_bucket()
        if remote.is_unfinished(paths) or not (paths or target.as_object()):
            return
    elif is_free(target):
        return
    if not manifest.is_export(target):
        raise OutputError(
            f"{target}: exists and is not an export, so even --overwrite leaves it; choose another target"
        )
    if not overwrite:
        or_append = ", or --append to add to it" if isinstance(target, Path) else ""
        raise OutputError(f"{target}: already exists; pass --overwrite to replace it{or_append}")
    try:
        ours = manifest.load(target, str(target)).paths()
    except InputError as error:
        raise OutputError(f"{error.for_command_line}; it is not replaced") from None
    if others := other_files(target, ours):
        raise OutputError(
            f"{target}: {others[0]} is not part of the export, and would be lost; move it first"
        )


def other_files(folder: Location, ours: Collection[str]) -> list[str]:
    """List the files that the user has put in an export's folder."""
    if isinstance(folder, Address):
        return sorted(set(remote.paths_under(folder)) - {*ours, UNFINISHED_NAME})
    present = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    paths = (path.relative_to(folder).as_posix() for path in present if path.name not in _DESKTOP_LITTER)
    return sorted(path for path in paths if path not in ours)


def _folder_for(plan: WritePlan, folder: Path) -> _Folder:
    if plan.storage == "csv":
        return CsvFolder(folder)
    from jsonl_analytics.exports.parquet import ParquetFolder  # pyarrow is slow to import.

    return ParquetFolder(folder, plan.earlier, plan.target if isinstance(plan.target, Address) else folder)


def _write_tables(folder: _Folder, all_tables: Sequence[Tables], plan: WritePlan) -> Manifest:
    salt = None if plan.has_text else privacy.new_salt()
    earlier = plan.earlier.manifest if plan.earlier else None
    now = datetime.now(UTC)
    declared: dict[str, Table] = {}
    segments: list[LogSegment] = []
    definitions = dict(earlier.definitions if earlier else {})
    for tables in all_tables:
        shaper = Shaper(tables.format, salt)
        declared |= shaper.declared
        segments += joined_segments(tables, folder.write_parts(tables, shaper), now)
        for name, rows in shaper.summaries(tables):
            folder.write_summary(name, tables, rows)
        if plan.has_text and isinstance(tables.format, UserDefined):
            definitions[tables.format.name] = tables.format.definition()
    if earlier:  # The stored segments keep their order, each as it is now, and the new ones follow.
        latest = {
            (log.format, log.first_record, log.reading_key): log for log in [*earlier.inputs, *segments]
        }
        segments = list(latest.values())
    for name, (table, rows) in {**single_tables(all_tables, segments), **plan.more_tables}.items():
        declared[name] = table if plan.has_text else privacy.declared_without_text(table)
        folder.write_single(name, rows.select(*declared[name].columns))
    if not plan.has_text:  # A digest could confirm a guess at the text.
        segments = [segment.changed(log="", signature=None) for segment in segments]

    written = {
        name: TableEntry.of(table, folder.files_of(name, table.schema)) for name, table in declared.items()
    }
    return Manifest(
        format=manifest.MARK,
        format_version=manifest.FORMAT_VERSION,
        tool_version=__version__,
        storage=plan.storage,
        has_text=plan.has_text,
        settings=plan.settings.in_words(plan.has_text),
        inputs=segments,
        skipped_files=_skipped_files(plan),
        tables=_tables_still_in_use(earlier, all_tables) | written,
        definitions=definitions,
        options=plan.settings.as_json() if plan.has_text else {},
        covered_logs=plan.covered_logs,
    )


def _skipped_files(plan: WritePlan) -> dict[str, str]:
    """The reason why a file was skipped can quote it."""
    if REDACT not in plan.settings:
        return plan.skipped
    reasons = Redactor().texts(pl.Series(list(plan.skipped.values()), dtype=pl.String))
    return dict(zip(plan.skipped, reasons, strict=True))


def _tables_still_in_use(earlier: Manifest | None, all_tables: Sequence[Tables]) -> dict[str, TableEntry]:
    """A schema that was widened may no longer have a table for some list."""
    stored = dict(earlier.tables if earlier else {})
    for format in (tables.format for tables in all_tables if isinstance(tables.format, UserDefined)):
        stored = {
            name: table
            for name, table in stored.items()
            if name in format.tables or not format.may_have_table(name)
        }
    return stored


def _carry_over(earlier: StoredExport, folder: Path, dropped: set[str]) -> None:
    """Give the new folder every file that it lacks: the unchanged parts, and any file of the user's."""

    def link(source: str, target: str) -> None:
        if os.path.lexists(target) or Path(target).relative_to(folder).as_posix() in dropped:
            return
        try:
            os.link(source, target)
        except OSError:  # Not every file system has hard links.
            shutil.copy2(source, target)

    assert isinstance(earlier.folder, Path)
    shutil.copytree(earlier.folder, folder, symlinks=True, copy_function=link, dirs_exist_ok=True)
    for table in {PurePosixPath(path).parent for path in dropped}:
        if is_free(folder / table):
            (folder / table).rmdir()
