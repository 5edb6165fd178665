"""A process pool that starts only when a format and an input size gain from it.

It is used only on request: spawning runs the caller's script again in each worker.
"""

import gc
import itertools
import multiprocessing
import os
import pickle
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from jsonl_analytics import limits
from jsonl_analytics.running.runners import WORKERS, Task
from jsonl_analytics.running.storage import held_by, writing_to_temporary_files, written_if_large

T = TypeVar("T")

# Compression takes time, so it starts only after about half a gigabyte of input.
_UNCOMPRESSED_CALLS = 64


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    gc.set_threshold(200_000)  # Decoded JSON has no cycles, so looking for them is wasted time.
    if parent := multiprocessing.parent_process():

        def exit_with_parent() -> None:
            parent.join()
            os._exit(1)

        threading.Thread(target=exit_with_parent, daemon=True).start()


class _Pool(ProcessPoolExecutor):
    """The pool runs `Keeping` tasks. Calls and large frames go in files, as a pipe costs far more."""

    def __init__(self) -> None:
        super().__init__(WORKERS, multiprocessing.get_context("spawn"), _start_worker)
        self._folder = tempfile.TemporaryDirectory(prefix="jsonl-analytics-", ignore_cleanup_errors=True)
        self._calls = itertools.count()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        folder = self._folder.name
        with writing_to_temporary_files(), tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            pickle.dump(partial(fn, *args, **kwargs), file, pickle.HIGHEST_PROTOCOL)
        return super().submit(_call_from, Path(file.name), next(self._calls) >= _UNCOMPRESSED_CALLS)

    def close(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        self._folder.cleanup()


def _call_from(path: Path, compresses: bool) -> Any:
    call = pickle.loads(path.read_bytes())
    path.unlink()
    result, sets = call()
    files = (path.with_suffix(f".{number}.arrow") for number in itertools.count())
    return result, [
        held_by(lambda frame: written_if_large(frame, next(files), compresses), frames) for frames in sets
    ]


@contextmanager
def pool_when_it_pays(input_bytes: int) -> Iterator[Callable[[Task[Any]], Executor | None]]:
    pool: _Pool | None = None
    seen, is_closed = 0, False

    def executor_for(task: Task[Any]) -> Executor | None:
        nonlocal pool, seen
        if not task.holds_gil or WORKERS == 1 or is_closed:
            return None
        # A compressed file or a pipe shows its size only as it is read.
        seen += task.text_bytes
        if pool is None and max(input_bytes, 3 * seen) >= limits.MIN_BYTES_FOR_PROCESSES:
            pool = _Pool()
        return pool

    try:
        yield executor_for
    finally:
        is_closed = True
        if pool:
            pool.close()
