"""Where frames wait: in memory up to a budget, then in a temporary folder."""

import io
import itertools
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.errors import OutputError, UsageError
from jsonl_analytics.frames import detached

_SMALL_FRAME = 1 << 20
_NEVER_SPILLED = 4096


class Held(Protocol):
    def lazy(self) -> pl.LazyFrame: ...


@dataclass(frozen=True)
class Packed:
    """A cluster's workers keep and move a frame in this compressed form."""

    data: bytes

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Packed":
        return cls(frame.write_ipc(None, compression="zstd").getvalue())

    def lazy(self) -> pl.LazyFrame:
        return pl.scan_ipc(io.BytesIO(self.data))


@dataclass(frozen=True)
class OnDisk:
    path: Path
    folder: tempfile.TemporaryDirectory[str] | None = None
    """The folder goes once nothing refers to it, or at exit. A worker process's file has none yet."""

    def lazy(self) -> pl.LazyFrame:
        return pl.scan_ipc(self.path, glob=False)

    def __reduce__(self) -> tuple[type["OnDisk"], tuple[Path]]:
        """Another process reads the file, and leaves its folder to this one."""
        return OnDisk, (self.path,)


def written_if_large(frame: pl.DataFrame, path: Path, is_compressed: bool) -> Held:
    """Leave a large frame of a worker process in a file, for a `Spill` to take over."""
    if _size(frame) < _SMALL_FRAME:
        return frame
    with writing_to_temporary_files():
        frame.write_ipc(path, compression="lz4" if is_compressed else "uncompressed")
    return OnDisk(path)


class Spill:
    """A spill holds frames. All the spills of a process have one memory budget."""

    _lock = threading.RLock()
    _in_memory = 0

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._names = itertools.count()
        self._has_lost_frames = False

    def hold(self, frame: pl.DataFrame) -> Held:
        size = _size(frame)
        if size < _SMALL_FRAME:
            frame = detached(frame)
        with self._lock:
            if Spill._in_memory + size <= limits.MEMORY_BUDGET or size < _NEVER_SPILLED:
                Spill._count(size)
                weakref.finalize(frame, Spill._count, -size)
                return frame
        with writing_to_temporary_files():
            spilled = self._new_file()
            frame.write_ipc(spilled.path, compression="lz4")
        return spilled

    def take_over(self, frame: Held) -> Held:
        """Move a file that a worker process has left into this spill. Any other frame stays as it is."""
        if not isinstance(frame, OnDisk) or frame.folder:
            return frame
        with writing_to_temporary_files():
            spilled = self._new_file()
            frame.path.rename(spilled.path)
        return spilled

    def _new_file(self) -> OnDisk:
        with self._lock:
            folder = self._folder = self._folder or tempfile.TemporaryDirectory(prefix="jsonl-analytics-")
            return OnDisk(Path(folder.name, f"{next(self._names)}.arrow"), folder)

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()
            self._has_lost_frames = True

    def require_open(self) -> None:
        if self._has_lost_frames:
            raise UsageError("the dataset is closed, and its tables were in temporary files; read it again")

    @classmethod
    def _count(cls, size: int) -> None:
        with cls._lock:
            cls._in_memory += size


def held_by(hold: Callable[[pl.DataFrame], Held], frames: Mapping[str, Held]) -> dict[str, Held]:
    return {name: hold(rows) if isinstance(rows, pl.DataFrame) else rows for name, rows in frames.items()}


@contextmanager
def writing_to_temporary_files() -> Iterator[None]:
    """Turn a failure to write into an error with a remedy."""
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:
        raise OutputError(
            f"cannot spill to {tempfile.gettempdir()} ({error}); point TMPDIR at a disk with room"
        ) from None


def _size(frame: pl.DataFrame) -> int:
    # Polars' estimate leaves out the 16 bytes that each string takes beside its text.
    return int(frame.estimated_size()) + 16 * frame.height * frame.dtypes.count(pl.String())
