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
import traceback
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
# A worker writes this line when it is ready, and before each answer.
_MARK = b"jsonl-analytics worker\n"
_WORKER_SCRIPT = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


@contextmanager
def pool_when_it_pays(input_bytes: int) -> Iterator[Callable[[Task[Any]], Executor | None]]:
    pool: _Pool | None = None
    seen = 0
    may_start = WORKERS > 1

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
        self._worker_of_thread: dict[int, subprocess.Popen[bytes] | None] = {}

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        folder = self._folder.name
        with writing_to_temporary_files(), tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            pickle.dump(partial(fn, *args, **kwargs), file, pickle.HIGHEST_PROTOCOL)
        return super().submit(self._in_worker, Path(file.name), next(self._calls) >= _UNCOMPRESSED_CALLS)

    def _in_worker(self, call_file: Path, compresses: bool) -> Any:
        thread = threading.get_ident()
        if thread not in self._worker_of_thread:
            self._worker_of_thread[thread] = _started_worker()
        worker = self._worker_of_thread[thread]
        if worker is None:
            return _call_from(call_file, compresses)
        assert worker.stdin and worker.stdout
        with suppress(OSError):  # A dead worker gives no mark.
            pickle.dump((call_file, compresses), worker.stdin)
            worker.stdin.flush()
        if not _gives_the_mark(worker):
            raise BrokenExecutor
        outcome = pickle.load(worker.stdout)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def close(self) -> None:
        self.shutdown(cancel_futures=True)
        for worker in filter(None, self._worker_of_thread.values()):
            worker.kill()
            worker.communicate()  # This closes its pipes, and waits for its end.
        self._folder.cleanup()


def _started_worker() -> subprocess.Popen[bytes] | None:
    """Give None if no worker starts, as where Python is embedded in another program."""
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return None
    # A worker imports from where the parent did, whose working folder may have changed since.
    import_path = [entry or str(Path(__file__).parents[2]) for entry in sys.path]
    command = [sys.executable, "-P", "-c", _WORKER_SCRIPT, *import_path]
    try:
        # In a session of its own, it leaves Ctrl-C to the parent.
        worker = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
    except OSError:
        return None
    if _gives_the_mark(worker):
        return worker
    worker.communicate()
    return None


def _gives_the_mark(worker: subprocess.Popen[bytes]) -> bool:
    """Wait for the worker's mark, past anything that a library has printed."""
    return any(line == _MARK for line in worker.stdout or ())


def serve() -> None:
    """Answer the parent's calls, until it closes the pipe or dies."""
    gc.set_threshold(200_000)  # Decoded JSON has no cycles, so looking for them is wasted time.
    with suppress(EOFError, BrokenPipeError):
        answer = b""
        while True:
            sys.stdout.buffer.write(b"\n" + _MARK + answer)
            sys.stdout.buffer.flush()
            call_file, compresses = pickle.load(sys.stdin.buffer)
            try:
                outcome = _call_from(call_file, compresses)
            except BaseException as error:  # A panic of Polars is no `Exception`.
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                outcome = error
            answer = pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL)
    os._exit(0)


def _call_from(path: Path, compresses: bool) -> Any:
    call = pickle.loads(path.read_bytes())
    path.unlink()
    result, sets = call()
    files = (path.with_suffix(f".{number}.arrow") for number in itertools.count())
    return result, [
        held_by(lambda frame: written_if_large(frame, next(files), compresses), frames) for frames in sets
    ]
