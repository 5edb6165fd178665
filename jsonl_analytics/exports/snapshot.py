"""An export as it was when it was opened, whatever is appended or overwritten later."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO

import polars as pl

from jsonl_analytics.errors import InputError
from jsonl_analytics.exports import manifest, staging
from jsonl_analytics.exports.locks import ReadersLock
from jsonl_analytics.exports.manifest import Manifest, StoredFile
from jsonl_analytics.sources.paths import real_path, reason


@dataclass(frozen=True)
class PinnedFile:
    folder: Path
    export: str
    stored: StoredFile
    modified: int

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """From the export, or else from the earlier state that a writer has left beside it for us."""
        for folder in chain([self.folder], staging.beside(self.folder)):
            try:
                file = (folder / self.stored.path).open("rb")
            except FileNotFoundError:
                continue
            with file:
                status = os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) == (self.stored.bytes, self.modified):
                    yield file
                    return
        raise InputError(f"{self.export}: the export has changed since it was read; read it again")

    def lazy(self) -> pl.LazyFrame:
        with self.opened() as file:
            return pl.scan_parquet(file)

    def verify(self) -> None:
        with self.opened() as file:
            if manifest.checksum(file) != self.stored.crc32:
                raise _changed(self.export, self.stored)

    def frame(self) -> pl.DataFrame:
        self.verify()
        return self.lazy().collect()


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    name: str
    listing: Manifest
    files: dict[str, PinnedFile]
    """By path."""
    release: Callable[[], object] = lambda: None

    def file(self, table: str, stem: str) -> PinnedFile:
        path = f"{table}/{stem}.parquet"
        if path not in self.files:
            raise InputError(f"{self.name}: the export is incomplete: its manifest does not list {path!r}")
        return self.files[path]

    def rows(self, table: str, query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
        files = self.listing.tables[table].files
        return pl.concat(query(self.files[file.path].lazy()).collect() for file in files)

    def single_table(self, name: str) -> pl.DataFrame | None:
        """One that all formats share, such as the prices."""
        return self.file(name, name).frame() if name in self.listing.tables else None


def open_with_read_lock(folder: Path, name: str, holder: object) -> Snapshot:
    """Writers keep its files until it is released, or the holder is gone."""
    while True:
        try:
            lock = ReadersLock(folder / manifest.NAME, holder)
        except OSError as error:
            raise InputError(f"{name}: cannot open its {manifest.NAME}: {reason(error)}") from None
        try:
            found = open_unlocked(folder, name)
            if not lock.is_outdated():
                return Snapshot(found.folder, name, found.listing, found.files, lock.release)
        except InputError:
            if not lock.is_outdated():
                raise
        lock.release()  # A writer swapped the export just now.


def open_unlocked(folder: Path, name: str) -> Snapshot:
    """For a caller who holds a lock already."""
    listing = manifest.load(folder, name)
    if listing.storage != "parquet":
        raise InputError(
            f"{name}: a CSV export is for spreadsheets and cannot be read back; use a Parquet export"
        )
    if not listing.has_text:
        raise InputError(
            f"{name}: this export was made with --no-text and cannot be read back; use a full export"
        )
    folder = real_path(folder)
    files = {own.path: _pinned(folder, name, own) for table in listing.tables.values() for own in table.files}
    return Snapshot(folder, name, listing, files)


def _pinned(folder: Path, name: str, file: StoredFile) -> PinnedFile:
    path = PurePosixPath(file.path)
    missing = InputError(f"{name}: the export is incomplete: the part {path} is missing")
    if path.is_absolute() or ".." in path.parts:
        raise missing
    try:
        status = (folder / path).stat()
    except OSError:
        raise missing from None
    if status.st_size != file.bytes:
        raise _changed(name, file)
    return PinnedFile(folder, name, file, status.st_mtime_ns)


def _changed(name: str, file: StoredFile) -> InputError:
    return InputError(
        f"{name}: the part {file.path} is corrupt or was changed since the export; copy it again"
    )
