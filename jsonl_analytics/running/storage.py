"""Where frames wait: in memory up to a budget, then in a temporary folder."""

import io
import itertools
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.errors import OutputError, UsageError
from jsonl_analytics.frames import detached

_SMALL_FRAME = 1 << 20


class Held(Protocol):
    def lazy(self) -> pl.LazyFrame: ...


@dataclass(frozen=True)
class Packed:
    """A compressed frame, for a worker to keep and to move."""

    data: bytes

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Packed":
        return cls(frame.write_ipc(None, compression="zstd").getvalue())

    def lazy(self) -> pl.LazyFrame:
        return pl.scan_ipc(io.BytesIO(self.data))


@dataclass(frozen=True)
class _Spilled:
    path: Path
    folder: tempfile.TemporaryDirectory[str]
    """Removed once nothing refers to it, or at exit."""

    def lazy(self) -> pl.LazyFrame:
        return pl.scan_ipc(self.path, glob=False)


@dataclass(frozen=True)
class Written:
    """A frame that a worker process has left in a temporary file, for a `Spill` to take over."""

    path: Path

    def lazy(self) -> pl.LazyFrame:
        return pl.scan_ipc(self.path, glob=False)


def written_if_large(frame: pl.DataFrame, path: Path, is_compressed: bool) -> Held:
    if _size(frame) < _SMALL_FRAME:
        return frame
    try:
        frame.write_ipc(path, compression="lz4" if is_compressed else "uncompressed")
    except (OSError, pl.exceptions.ComputeError) as error:
        raise no_room(error) from None
    return Written(path)


class Spill:
    """Holds frames. The memory budget is shared by every Spill of the process."""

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
        try:
            with self._lock:
                if Spill._in_memory + size <= limits.MEMORY_BUDGET or size < 4096:
                    Spill._count(size)
                    weakref.finalize(frame, Spill._count, -size)
                    return frame
            spilled = self._new_file()
            frame.write_ipc(spilled.path, compression="lz4")
        except (OSError, pl.exceptions.ComputeError) as error:
            raise no_room(error) from None
        return spilled

    def take_over(self, written: Written) -> Held:
        try:
            spilled = self._new_file()
            written.path.rename(spilled.path)
        except OSError as error:
            raise no_room(error) from None
        return spilled

    def _new_file(self) -> _Spilled:
        with self._lock:
            folder = self._folder = self._folder or tempfile.TemporaryDirectory(prefix="jsonl-analytics-")
            return _Spilled(Path(folder.name, f"{next(self._names)}.arrow"), folder)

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
    return {name: hold(own) if isinstance(own, pl.DataFrame) else own for name, own in frames.items()}


def no_room(error: Exception) -> OutputError:
    return OutputError(f"cannot spill to {tempfile.gettempdir()} ({error}); point TMPDIR at a disk with room")


def _size(frame: pl.DataFrame) -> int:
    # Polars' estimate leaves out the 16 bytes that each string takes beside its text.
    return int(frame.estimated_size()) + 16 * frame.height * frame.dtypes.count(pl.String())
