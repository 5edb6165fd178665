"""Locks that end with their process, however it ends. Where the system has none, they do nothing."""

import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl


def _lock(descriptor: int, is_shared: bool = False, waits: bool = True) -> bool:
    """False if another holds it."""
    if sys.platform != "win32":
        try:
            fcntl.flock(
                descriptor, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | (0 if waits else fcntl.LOCK_NB)
            )
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True


def _is_still_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Waits for its turn. The file is there only while a writer is, or after a kill."""
    while True:
        with path.open("ab") as file:
            _lock(file.fileno())
            if not _is_still_at(file.fileno(), path):
                continue  # The writer before has removed it.
            try:
                yield
            finally:
                with suppress(OSError):
                    path.unlink()
            return


class ReadersLock:
    """Held until `release`, or for as long as its holder lives."""

    def __init__(self, path: Path, holder: object) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        self.release = weakref.finalize(holder, os.close, self._descriptor)
        _lock(self._descriptor, is_shared=True)

    def is_outdated(self) -> bool:
        return not _is_still_at(self._descriptor, self._path)


def has_readers(path: Path) -> bool:
    try:
        with path.open("rb+") as file:
            return not _lock(file.fileno(), waits=False)
    except OSError:
        return False
