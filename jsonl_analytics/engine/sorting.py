"""Tells logs from what only travels with them: assets, second copies and files of no known format."""

from collections.abc import Callable
from pathlib import PurePosixPath

from jsonl_analytics.engine.files import LoadedFile
from jsonl_analytics.loaders.registry import FORMATS
from jsonl_analytics.sources.paths import ids_in_name

_ASSET_FOLDERS = {"assets", "attachments", "file", "files", "uploads"}


def find_assets(files: list[LoadedFile]) -> list[LoadedFile]:
    """Files that were uploaded with the logged calls. One of them may well look like a log itself."""
    owners = [file for file in files if file.format_name and FORMATS[file.format_name].asset_ids]
    depth = min((_asset_folder_depth(file) for file in owners), default=0)
    logs = [file for file in owners if _asset_folder_depth(file) == depth]
    if not logs:
        return []
    ids = {file_id for log in logs for piece in log.pieces for file_id in piece.summary.asset_ids}
    held = [file for file in files if file.within]
    named = {file.name for file in held if ids and not ids.isdisjoint(ids_in_name(file.within or ""))}
    # The spec does not name the file directory, so any folder of mapped files and no referring log is one.
    referring = [log for log in logs if any(piece.summary.asset_ids for piece in log.pieces)]
    above_logs = {folder for log in referring for folder in PurePosixPath(log.name).parents}
    folders = {PurePosixPath(name).parent for name in named} - above_logs
    return [
        file
        for file in held
        if file.name in named
        or _asset_folder_depth(file) > depth
        or PurePosixPath(file.name).parent in folders
    ]


def _asset_folder_depth(file: LoadedFile) -> int:
    return sum(part.lower() in _ASSET_FOLDERS for part in PurePosixPath(file.within or "").parent.parts)


def skip_twins(files: list[LoadedFile], digest: Callable[[LoadedFile], object]) -> None:
    """Skip an X.json whose records equal those of the X.jsonl beside it."""
    by_name = {file.name: file for file in files if file.format_name and not file.stored}
    for name, file in by_name.items():
        twin = by_name.get(name + "l") if name.endswith(".json") else None
        if twin and twin.format_name == file.format_name and digest(twin) == digest(file):
            file.format_name, file.pieces = None, []
            file.skipped = f"its records are those of {PurePosixPath(twin.name).name}"
