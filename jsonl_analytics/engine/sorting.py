"""Tells logs from what only travels with them: assets, second copies and files of no known format."""

from collections.abc import Callable
from pathlib import PurePosixPath

from jsonl_analytics.engine.files import LoadedFile
from jsonl_analytics.loaders.registry import FORMATS
from jsonl_analytics.sources.paths import ids_in_name, is_named_as_log

_ASSET_FOLDERS = {"assets", "attachments", "file", "files", "uploads"}


def find_assets(files: list[LoadedFile]) -> list[LoadedFile]:
    """Files that were uploaded with the logged calls. One of them may well look like a log itself."""
    logs = [file for file in files if file.format_name and FORMATS[file.format_name].asset_ids]
    if not logs:
        return []
    referring = [log for log in logs if _mapped_ids(log)]
    ids = {file_id for log in referring for file_id in _mapped_ids(log) - ids_in_name(log.name)}
    held = [file for file in files if file.within]
    named = {PurePosixPath(file.name) for file in held if not ids.isdisjoint(ids_in_name(file.within or ""))}

    # The spec does not name the file directory, so any folder of mapped files and no referring log is one.
    own_logs = {PurePosixPath(log.name) for log in referring} - named
    above_logs = {folder for log in own_logs for folder in log.parents}
    directories = {path.parent for path in named} - above_logs
    with_a_folder_an_id = {path.parent.parent for path in named if path.parent.name in ids} - above_logs

    def is_asset(file: LoadedFile) -> bool:
        path = PurePosixPath(file.name)
        if path in named or path.parent in directories or path.parent.parent in with_a_folder_an_id:
            return True
        folders = PurePosixPath((file.within or "").lower()).parent.parts
        return not looks_like_a_log(file) and not _ASSET_FOLDERS.isdisjoint(folders)

    return [file for file in held if is_asset(file)]


def _mapped_ids(log: LoadedFile) -> set[str]:
    return {file_id for piece in log.pieces for file_id in piece.summary.asset_ids}


def looks_like_a_log(file: LoadedFile) -> bool:
    return bool(file.format_name or file.faults or file.error) or is_named_as_log(file.name)


def skip_twins(files: list[LoadedFile], digest: Callable[[LoadedFile], object]) -> None:
    """Skip an X.json whose records equal those of the X.jsonl beside it."""
    by_name = {file.name: file for file in files if file.format_name and not file.stored}
    for name, file in by_name.items():
        twin = by_name.get(name + "l") if name.endswith(".json") else None
        if twin and twin.format_name == file.format_name and digest(twin) == digest(file):
            file.format_name, file.pieces = None, []
            file.skipped = f"its records are those of {PurePosixPath(twin.name).name}"
