"""Makes outputs appear whole or not at all, one writer at a time, and never in the place of an input."""

import ctypes
import glob
import os
import secrets
import shutil
import socket
import sys
import weakref
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from jsonl_analytics.errors import OutputError, UsageError
from jsonl_analytics.exports import manifest, remote
from jsonl_analytics.sources.paths import real_path, reason
from jsonl_analytics.sources.stores import Address, Location

if sys.platform != "win32":
    import fcntl

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def require_local(target: Location, action: str) -> Path:
    if isinstance(target, Address):
        raise UsageError(
            f"{target}: {action} needs a rename, which an object store lacks; keep the export on a disk, "
            "and export it to the store with --overwrite after each change"
        )
    return target


def check_file(target: Location, overwrite: bool) -> None:
    if isinstance(target, Address):
        is_folder, exists = "/" not in target.key, not overwrite and target.as_object() is not None
    else:
        is_folder, exists = target.is_dir(), target.is_file()
    if is_folder:
        raise OutputError(f"{target}: is a folder; name a file")
    if exists and not overwrite:
        raise OutputError(f"{target}: already exists; pass --overwrite to replace it")


@contextmanager
def new_file(target: Location, inputs: Collection[Location], overwrite: bool = True) -> Iterator[IO[bytes]]:
    _refuse_inputs(target, inputs)
    check_file(target, overwrite)
    if isinstance(target, Address):
        with remote.uploading(target.parent) as folder, (folder / target.name).open("wb") as upload:
            yield upload
        return
    if target.exists() and not target.is_file():
        with target.open("wb") as device:  # A pipe or a device must not be replaced.
            yield device
        return
    with _staged(real_path(target), target) as staging:
        with staging.open("wb") as file:
            yield file
            flush(file)
        staging.replace(real_path(target))


@contextmanager
def sole_writer(target: Location) -> Iterator[None]:
    """Wait for any other writer of this folder, and then clear up after killed ones."""
    if isinstance(target, Address):  # A store has no lock. Checksums tell if two writers have met.
        yield
        return
    real = real_path(target)
    with ExitStack() as stack:
        try:
            real.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_writers_lock(real.with_name(_hidden_name(real, "lock"))))
            for stale in list(beside(real)):
                _remove(stale)
            _finish_swap(real)
        except OSError as error:
            raise OutputError(f"cannot write {target}: {reason(error)}") from None
        yield


def _finish_swap(real: Path) -> None:
    """After a kill between two renames, the only copy of the export has another name."""
    for earlier in real.parent.glob(f"{glob.escape(real.name)}.swapped-{'[0-9a-f]' * 8}"):
        if real.exists():
            _remove(earlier)
        else:
            earlier.rename(real)


@contextmanager
def new_folder(target: Location, inputs: Collection[Location]) -> Iterator[Path]:
    """Give a folder that replaces the target at the end. The caller is its `sole_writer`, and may do that."""
    _refuse_inputs(target, inputs)
    if isinstance(target, Address):
        with remote.new_export(target) as folder:
            yield folder
        return
    real = real_path(target)
    with _staged(real, target) as staging:
        staging.mkdir()
        yield staging
        if not real.exists():
            staging.rename(real)
        elif not _exchange(staging, real):
            # Not a hidden name: after a kill it holds the only copy, until the next writer comes.
            earlier = real.rename(real.with_name(f"{real.name}.swapped-{secrets.token_hex(4)}"))
            try:
                staging.rename(real)
            finally:
                if real.exists():
                    earlier.rename(staging)  # To be removed.
                else:
                    earlier.rename(real)  # The swap failed, so it goes back.


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    system = ctypes.CDLL(None) if sys.platform != "win32" else None
    one, other = os.fsencode(first), os.fsencode(second)
    if system and hasattr(system, "renameat2"):
        return bool(system.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _RENAME_EXCHANGE) == 0)
    return bool(
        system and hasattr(system, "renamex_np") and system.renamex_np(one, other, _RENAME_EXCHANGE) == 0
    )


def _refuse_inputs(target: Location, inputs: Collection[Location]) -> None:
    if isinstance(target, Path) and real_path(target).is_symlink():
        raise OutputError(f"{target}: the symbolic link leads back to itself")
    if isinstance(target, Path) and not target.exists():
        return
    for source in inputs:
        if _would_replace(target, source):
            raise OutputError(
                f"{target}: writing here would replace the input {source}; choose another target"
            )


def _would_replace(target: Location, source: Location) -> bool:
    if isinstance(target, Path) and isinstance(source, Path):
        is_same = source.exists() and target.samefile(source)
        return is_same or real_path(source).is_relative_to(real_path(target))
    return isinstance(target, Address) and isinstance(source, Address) and source.is_relative_to(target)


@contextmanager
def _staged(target: Path, shown: Path) -> Iterator[Path]:
    """Give a hidden path beside the target, and remove it at the end. What killed writers left goes first."""
    prefix = _hidden_name(target, f"partial-{socket.gethostname()}-")
    staging = target.with_name(f"{prefix}{os.getpid()}-{secrets.token_hex(4)}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        for stale in target.parent.glob(f"{glob.escape(prefix)}*"):
            if _has_ended(stale.name.removeprefix(prefix).partition("-")[0]):
                _remove(stale)
        yield staging
    except OSError as error:
        raise OutputError(f"cannot write {shown}: {reason(error)}") from None
    finally:
        _remove(staging)


def beside(target: Path) -> Iterator[Path]:
    """List what writers keep beside a target: their work in hand, and earlier states that are still read."""
    yield from target.parent.glob(f"{glob.escape(_hidden_name(target, 'partial-'))}*")


def remove_earlier_states(target: Path) -> None:
    """Remove them even from under their readers, who are then told that the export has changed."""
    for earlier in list(beside(real_path(target))):
        try:
            shutil.rmtree(earlier)
        except OSError as error:
            raise OutputError(
                f"cannot remove {earlier}, which has the pruned rows: {reason(error)}"
            ) from None


def _hidden_name(target: Path, ending: str) -> str:
    return f".{target.name[:80]}.{ending}"


def _has_ended(process: str) -> bool:
    if os.name != "posix" or not process.isdigit():
        return False
    try:
        os.kill(int(process), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _remove(path: Path) -> None:
    if _has_readers(path / manifest.NAME):
        return
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def flush(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def _writers_lock(path: Path) -> Iterator[None]:
    """Wait for this writer's turn. The lock's file is there only while a writer is, or after a kill."""
    import filelock  # Slow to import.

    while True:
        with path.open("ab") as file:
            with suppress(OSError):  # Where the file system has no locks, the commit notices a second writer.
                filelock.lock_descriptor(file.fileno())
            if not _is_still_at(file.fileno(), path):
                continue  # The writer before has removed it.
            try:
                yield
            finally:
                with suppress(OSError):
                    path.unlink()
            return


class ReadersLock:
    """The lock is held until `release`, or for as long as its holder lives."""

    def __init__(self, path: Path, holder: object) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        self.release = weakref.finalize(holder, os.close, self._descriptor)
        _flock(self._descriptor, is_shared=True)

    def is_outdated(self) -> bool:
        return not _is_still_at(self._descriptor, self._path)


def _has_readers(path: Path) -> bool:
    try:
        with path.open("rb+") as file:
            return not _flock(file.fileno(), waits=False)
    except OSError:
        return False


def _flock(descriptor: int, is_shared: bool = False, waits: bool = True) -> bool:
    """Take or test a readers' lock. Give False only if someone else holds it.

    Windows needs none, as it does not rename a folder while a file in it is open.
    """
    if sys.platform != "win32":
        kind = fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, kind if waits else kind | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True


def _is_still_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
