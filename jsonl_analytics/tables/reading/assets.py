"""Finds the files that were uploaded with the logged calls. One of them may well look like a log itself."""

from pathlib import PurePosixPath

from jsonl_analytics.sources.paths import ids_in_name, is_named_as_log
from jsonl_analytics.tables.reading.files import File

_ASSET_FOLDERS = {"assets", "attachments", "file", "files", "uploads"}


def find_assets(files: list[File]) -> list[File]:
    if not any(file.stored_asset_ids or (file.format and file.format.asset_table) for file in files):
        return []
    mapping = [(share.file, share.asset_ids) for file in files for share in file.shares if share.asset_ids]
    mapping += [(file.name, file.stored_asset_ids) for file in files if file.stored_asset_ids]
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
