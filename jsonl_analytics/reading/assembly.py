"""Turns the files that were read into the `Tables` of each format.

`classify_files` tells logs from assets and from copies. `assemble` then numbers the records of the logs,
and applies the rules that span rows.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from jsonl_analytics.core.capabilities import Combining, Reconciling
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError
from jsonl_analytics.reading.copies import possible_twins, skip_twins
from jsonl_analytics.reading.files import File
from jsonl_analytics.reading.numbering import numbered
from jsonl_analytics.reading.reconciling import reconciled, with_file_issues
from jsonl_analytics.running.runners import Runner
from jsonl_analytics.sources.paths import ids_in_name, is_named_as_log

_ASSET_FOLDERS = {"assets", "attachments", "file", "files", "uploads"}
_IS_AN_ASSET = "it is taken for an uploaded asset, as it or a file beside it is named for a mapped file id"


class ClassifiedFiles(NamedTuple):
    files: list[File]
    """These are all the files but the assets. The logs among them have a format."""
    assets: dict[str, str]
    """Each asset's path in its input maps to its full name."""
    skipped: dict[str, str]
    """Each skipped file's name maps to the reason."""

    @property
    def logs(self) -> list[File]:
        return [file for file in self.files if file.format]

    @property
    def read_names(self) -> set[str]:
        """Name the logs, and the archives that held them."""
        return {name for log in self.logs for name in (log.name, log.origin)}

    @property
    def unreadable(self) -> set[str]:
        return {file.name for file in self.files if file.is_unreadable}


def classify_files(files: list[File], runner: Runner) -> ClassifiedFiles:
    assets = {file.name: file for file in _find_assets(files)}
    files = [file for file in files if file.name not in assets]
    skip_twins(files, runner)
    skipped = {file.name: file.skipped for file in files if file.skipped}
    skipped |= {name: _IS_AN_ASSET for name, file in assets.items() if _looks_like_a_log(file)}
    return ClassifiedFiles(files, {file.within or name: name for name, file in assets.items()}, skipped)


def _find_assets(files: list[File]) -> list[File]:
    """Find the uploads that came with some logs, which may look like logs themselves."""
    mapping = [(file.name, file.asset_ids) for file in files if file.asset_ids]
    if not mapping and not any(file.format and Reconciling.of(file.format).asset_table for file in files):
        return []
    ids = {file_id for log, mapped in mapping for file_id in mapped - ids_in_name(log)}
    inside = [file for file in files if file.within]
    named = {file.name for file in inside if ids and not ids.isdisjoint(ids_in_name(file.within or ""))}

    # The spec does not name the file directory, so any folder of mapped files is one, unless it leads to a
    # log that maps files. `DIRECTORY/ID.png` and `DIRECTORY/ID/photo.png` both occur.
    above_logs = {folder for log, _ in mapping if log not in named for folder in PurePosixPath(log).parents}
    folders = {PurePosixPath(name).parent for name in named}
    with_a_file_an_id = folders - above_logs
    with_a_folder_an_id = {folder.parent for folder in folders if folder.name in ids} - above_logs

    def is_asset(file: File) -> bool:
        folder_names = (file.within or "").lower().split("/")[:-1]
        if not _looks_like_a_log(file) and not _ASSET_FOLDERS.isdisjoint(folder_names):
            return True
        if not named:
            return False
        folder = PurePosixPath(file.name).parent
        return file.name in named or folder in with_a_file_an_id or folder.parent in with_a_folder_an_id

    return list(filter(is_asset, inside))


def _looks_like_a_log(file: File) -> bool:
    return bool(file.format or file.faults) or is_named_as_log(file.name)


def needs_files_apart(files: list[File]) -> bool:
    """Tell whether a small file lies in one part with others, and may have to be left out without them."""
    left_out = {file.name for file in _find_assets(files)} | {file.name for file in files if not file.format}
    twins = {file.name for pair in possible_twins(files) for file in pair}
    for part in (part for file in files for part in file.parts if len(part.segments) > 1):
        names = {segment.file for segment in part.segments}
        if names & twins or (names & left_out and names - left_out):
            return True
    return False


def assemble(
    classified: ClassifiedFiles, runner: Runner, merge: bool, next_records: Mapping[str, int] | None = None
) -> list[Tables]:
    """Give the tables of each format.

    An append leaves some stored records unread. `next_records` has the number after those, by main table.
    """
    if not classified.logs:
        raise no_log_error(classified)
    by_format: dict[str, list[File]] = {}
    # Formats that fill the same tables must not use the same record numbers.
    next_record = dict(next_records or {})
    for file in classified.files:
        if file.format:
            by_format.setdefault(file.format.name, []).append(file)
            kept_ends = [part.end_record for part in file.parts if file.keeps_numbers]
            next_record[file.format.main] = max([next_record.get(file.format.main, 1), *kept_ends])
    faults = _faults_by_log(classified.files)
    all_tables = []
    for logs in by_format.values():
        main = logs[0].parts[0].format.main
        tables = numbered(logs, runner, merge, next_record[main])
        next_record[main] = max(next_record[main], tables.parts[-1].end_record)
        tables = Combining.of(tables.format).combine(tables)
        parts: list[Part] = []
        for run in tables.runs():
            parts += with_file_issues(reconciled(run, classified.assets), faults)
        all_tables.append(replace(tables, parts=sorted(parts, key=lambda part: part.first_record)))
    return all_tables


def no_log_error(classified: ClassifiedFiles) -> InputError:
    files, _, skipped = classified
    if not skipped:
        return InputError("no input was given")
    name = next((file.name for file in files if file.faults), next(iter(skipped)))
    more = f" ({len(skipped) - 1} more files were skipped)" if len(skipped) > 1 else ""
    return InputError(f"{name}: {skipped[name]}{more}")


def _faults_by_log(files: list[File]) -> dict[str, list[dict[str, str]]]:
    """Give the faults of files as issues. Those of an unread file go with a log, from its archive if any."""
    logs = sorted((file for file in files if file.format), key=lambda log: log.export is not None)
    first_of_origin = {log.origin: log for log in reversed(logs)}
    by_log: dict[str, list[dict[str, str]]] = {}
    for file in files:
        for fault in file.faults:
            log = file if file.format else first_of_origin.get(file.origin, logs[0])
            by_log.setdefault(log.name, []).append(
                {"file": file.name, "code": fault.code, "message": fault.message}
            )
    return by_log
