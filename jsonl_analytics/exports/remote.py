"""Writes to an object store, which has no rename: files are made here, and uploaded when they are whole.

An export's manifest goes last. Until then a mark says that the prefix holds an unfinished export.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jsonl_analytics.exports import manifest
from jsonl_analytics.running.storage import writing_to_temporary_files
from jsonl_analytics.sources.paths import UNFINISHED_NAME
from jsonl_analytics.sources.stores import Address

_ENDINGS = (".parquet", ".csv")


@contextmanager
def uploading(prefix: Address) -> Iterator[Path]:
    """Give a local folder. If the block succeeds, its files go under the prefix, and any manifest last."""
    with writing_to_temporary_files(), tempfile.TemporaryDirectory(prefix="jsonl-analytics-") as name:
        folder = Path(name)
        yield folder
        files = [file for file in folder.rglob("*") if file.is_file()]
        for file in sorted(files, key=lambda file: file.name == manifest.NAME):
            (prefix / file.relative_to(folder).as_posix()).upload(file)


def is_unfinished(paths: list[str]) -> bool:
    """Tell whether these paths under a prefix are only what an export left that broke off."""
    others = (path for path in paths if path != UNFINISHED_NAME)
    are_parts = all(path.count("/") == 1 and path.endswith(_ENDINGS) for path in others)
    return UNFINISHED_NAME in paths and are_parts


def paths_under(prefix: Address) -> list[str]:
    return [address.key.removeprefix(f"{prefix.key}/") for address in prefix.objects()]


@contextmanager
def new_export(prefix: Address) -> Iterator[Path]:
    """Give a local folder for the manifest and the small tables. The caller may replace what is there."""
    with uploading(prefix) as folder:
        (folder / UNFINISHED_NAME).touch()
    earlier = (path for path in paths_under(prefix) if path != UNFINISHED_NAME)
    # Without its manifest, the earlier export is no longer taken for whole.
    prefix.remove([prefix / path for path in sorted(earlier, key=lambda path: path != manifest.NAME)])
    with uploading(prefix) as folder:
        yield folder
    prefix.remove([prefix / UNFINISHED_NAME])
