"""Turns the files that were read into the tables of each format."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.capabilities import Combining, Reconciling
from jsonl_analytics.core.declarations import ISSUES
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError
from jsonl_analytics.reading.copies import possible_twins, skip_twins
from jsonl_analytics.reading.files import File
from jsonl_analytics.reading.numbering import numbered
from jsonl_analytics.reading.reconciling import reconciled, with_file_issues
from jsonl_analytics.running.runners import Runner
from jsonl_analytics.sources.paths import ids_in_name, is_named_as_log

_ASSET_FOLDERS = {"assets", "attachments", "file", "files", "uploads"}


def find_assets(files: list[File]) -> list[File]:
    mapping = [(file.name, file.asset_ids) for file in files if file.asset_ids]
    if not mapping and not any(file.format and Reconciling.of(file.format).asset_table for file in files):
        return []
    ids = {file_id for log, own in mapping for file_id in own - ids_in_name(log)}
    inside = [file for file in files if file.within]
    named = {file.name for file in inside if ids and not ids.isdisjoint(ids_in_name(file.within or ""))}

    # The spec does not name the file directory, so any folder of mapped files is one, unless it leads to a
    # log that maps files. `DIRECTORY/ID.png` and `DIRECTORY/ID/photo.png` both occur.
    above_logs = {folder for log, _ in mapping if log not in named for folder in PurePosixPath(log).parents}
    folders = {PurePosixPath(name).parent for name in named}
    with_a_file_an_id = folders - above_logs
    with_a_folder_an_id = {folder.parent for folder in folders if folder.name in ids} - above_logs

    def is_asset(file: File) -> bool:
        if not looks_like_a_log(file) and not _ASSET_FOLDERS.isdisjoint(
            (file.within or "").lower().split("/")[:-1]
        ):
            return True
        if not named:
            return False
        folder = PurePosixPath(file.name).parent
        return file.name in named or folder in with_a_file_an_id or folder.parent in with_a_folder_an_id

    return list(filter(is_asset, inside))


def looks_like_a_log(file: File) -> bool:
    return bool(file.format or file.faults) or is_named_as_log(file.name)


_IS_AN_ASSET = "it is taken for an uploaded asset, as it or a file beside it is named for a mapped file id"


def needs_files_apart(files: list[File]) -> bool:
    """Whether a small file shares its part with others, and may have to be left out without them."""
    left_out = {file.name for file in find_assets(files)} | {file.name for file in files if not file.format}
    twins = {file.name for pair in possible_twins(files) for file in pair}
    for part in (part for file in files for part in file.parts if len(part.segments) > 1):
        names = {segment.file for segment in part.segments}
        if names & twins or (names & left_out and names - left_out):
            return True
    return False


class ClassifiedFiles(NamedTuple):
    files: list[File]
    """All but the assets. The logs among them have a format."""
    assets: dict[str, str]
    """Each one's full name, by its path in the input."""
    skipped: dict[str, str]
    """Each with the reason."""

    @property
    def logs(self) -> list[File]:
        return [file for file in self.files if file.format]

    @property
    def read_names(self) -> set[str]:
        """Of the logs, and of the archives that held them."""
        return {name for log in self.logs for name in (log.name, log.origin)}

    @property
    def unreadable(self) -> list[str]:
        return [file.name for file in self.files if file.is_unreadable]


def classify_files(files: list[File], runner: Runner) -> ClassifiedFiles:
    assets = {file.name: file for file in find_assets(files)}
    files = [file for file in files if file.name not in assets]
    skip_twins(possible_twins(files), runner)
    skipped = {file.name: file.skipped for file in files if file.skipped}
    skipped |= {name: _IS_AN_ASSET for name, file in assets.items() if looks_like_a_log(file)}
    return ClassifiedFiles(files, {file.within or name: name for name, file in assets.items()}, skipped)


def assemble(
    found: ClassifiedFiles, runner: Runner, merge: bool, next_records: Mapping[str, int] | None = None
) -> list[Tables]:
    """`next_records` has, by first table, the number after those in use by records that are not here."""
    if not found.logs:
        raise no_log_error(found)
    by_format: dict[str, list[File]] = {}
    # Formats that share their tables must not segment numbers.
    next_record = dict(next_records or {})
    for file in found.files:
        if file.format:
            by_format.setdefault(file.format.name, []).append(file)
            kept_ends = [part.end_record for part in file.parts if file.keeps_numbers]
            next_record[file.format.main] = max([next_record.get(file.format.main, 1), *kept_ends])
    faults = _faults_by_log(found.files)
    all_tables = []
    for logs in by_format.values():
        main = logs[0].parts[0].format.main
        tables = numbered(logs, runner, merge, next_record[main])
        next_record[main] = max(next_record[main], tables.parts[-1].end_record)
        all_tables.append(_finished(Combining.of(tables.format).combine(tables), found.assets, faults))
    return all_tables


def no_log_error(found: ClassifiedFiles) -> InputError:
    files, _, skipped = found
    if not skipped:
        return InputError("no input was given")
    name = next((file.name for file in files if file.faults), next(iter(skipped)))
    more = f" ({len(skipped) - 1} more files were skipped)" if len(skipped) > 1 else ""
    return InputError(f"{name}: {skipped[name]}{more}")


def _faults_by_log(files: list[File]) -> dict[str, list[File]]:
    """The files that have faults. One that was not read goes with a log, from its own archive if it can."""
    logs = sorted((file for file in files if file.format), key=lambda log: log.export is not None)
    first_of_origin = {log.origin: log for log in reversed(logs)}
    by_log: dict[str, list[File]] = {}
    for file in files:
        if file.faults:
            log = file if file.format else first_of_origin.get(file.origin, logs[0])
            by_log.setdefault(log.name, []).append(file)
    return by_log


def _finished(tables: Tables, assets: dict[str, str], faults: dict[str, list[File]]) -> Tables:
    all_parts = []
    for run in tables.runs():
        parts = reconciled(run, assets)
        last_part_of = {segment.file: at for at, part in enumerate(parts) for segment in part.segments}
        for log in (log for log in faults if log in last_part_of):
            found = [
                {"file": file.name, "code": fault.code, "message": fault.message}
                for file in faults[log]
                for fault in file.faults
            ]
            rows = pl.DataFrame(found, ISSUES.schema).with_columns(run.format.rules.severity())
            at = last_part_of[log]
            parts[at] = with_file_issues(parts[at], log, rows)
        all_parts += parts
    return replace(tables, parts=sorted(all_parts, key=lambda part: part.first_record))
