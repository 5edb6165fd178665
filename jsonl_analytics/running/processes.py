"""A process pool that starts only when a format and an input size gain from it.

The workers are plain subprocesses. Those of `multiprocessing` would each run the caller's script again.
"""

import gc
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from jsonl_analytics import limits
from jsonl_analytics.running.runners import WORKERS, Task
from jsonl_analytics.running.storage import held_by, writing_to_temporary_files, written_if_large

T = TypeVar("T")

# Compression takes time, so it starts only after about half a gigabyte of input.
_UNCOMPRESSED_CALLS = 64
# The parent handles Ctrl-C. A worker imports from where the parent does.
_WORKER_SCRIPT = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from {__name__} import serve
serve()
"""


@contextmanager
def pool_when_it_pays(input_bytes: int) -> Iterator[Callable[[Task[Any]], Executor | None]]:
    pool: _Pool | None = None
    seen = 0
    # A frozen program or a web server that embeds Python gives itself as the executable.
    may_start = WORKERS > 1 and Path(sys.executable or "").name.lower().startswith("python")

    def executor_for(task: Task[Any]) -> Executor | None:
        nonlocal pool, seen
        if not task.holds_gil or not may_start:
            return None
        # A compressed file or a pipe shows its size only as it is read.
        seen += task.text_bytes
        if pool is None and max(input_bytes, 3 * seen) >= limits.MIN_BYTES_FOR_PROCESSES:
            pool = _Pool()
        return pool

    try:
        yield executor_for
    finally:
        may_start = False
        if pool:
            pool.close()


class _Pool(ThreadPoolExecutor):
    """Each thread hands `Keeping` tasks to a process of its own.

    Calls and large frames go in files, as a pipe costs far more.
    """

    def __init__(self) -> None:
        super().__init__(WORKERS)
        with writing_to_temporary_files():
            self._folder = tempfile.TemporaryDirectory(prefix="jsonl-analytics-", ignore_cleanup_errors=True)
        self._calls = itertools.count()
        self._worker_of_thread: dict[int, subprocess.Popen[bytes]] = {}

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        folder = self._folder.name
        with writing_to_temporary_files(), tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            pickle.dump(partial(fn, *args, **kwargs), file, pickle.HIGHEST_PROTOCOL)
        return super().submit(self._in_worker, Path(file.name), next(self._calls) >= _UNCOMPRESSED_CALLS)

    def _in_worker(self, call_file: Path, compresses: bool) -> Any:
        thread = threading.get_ident()
        if thread not in self._worker_of_thread:
            command = [sys.executable, "-P", "-c", _WORKER_SCRIPT, *sys.path]
            self._worker_of_thread[thread] = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        worker = self._worker_of_thread[thread]
        assert worker.stdin and worker.stdout
        try:
            pickle.dump((call_file, compresses), worker.stdin)
            worker.stdin.flush()
            outcome = pickle.load(worker.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise BrokenExecutor from None
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def close(self) -> None:
        for worker in list(self._worker_of_thread.values()):
            worker.kill()
        self.shutdown(cancel_futures=True)
        for worker in self._worker_of_thread.values():
            worker.communicate()  # This closes its pipes, and waits for its end.
        self._folder.cleanup()


def serve() -> None:
    """Answer the parent's calls, until it closes the pipe or dies."""
    gc.set_threshold(200_000)  # Decoded JSON has no cycles, so looking for them is wasted time.
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(EOFError, BrokenPipeError):
        while True:
            call_file, compresses = pickle.load(sys.stdin.buffer)
            try:
                outcome = _call_from(call_file, compresses)
            except Exception as error:
                outcome = error
            pickle.dump(outcome, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
    os._exit(0)


def _call_from(path: Path, compresses: bool) -> Any:
    call = pickle.loads(path.read_bytes())
    path.unlink()
    result, sets = call()
    files = (path.with_suffix(f".{number}.arrow") for number in itertools.count())
    return result, [
        held_by(lambda frame: written_if_large(frame, next(files), compresses), frames) for frames in sets
    ]
