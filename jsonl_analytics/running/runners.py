"""Where work runs. This module has the interface and the local runner, and `cluster` has the other."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from functools import cache, partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics._process import FIRST_PROCESS
from jsonl_analytics.errors import Error, UsageError
from jsonl_analytics.running.storage import Held, Spill, held_by

T = TypeVar("T")

_PATIENCE_SECONDS = 2
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Each worker holds a decoded chunk, so their number bounds memory.
WORKERS = min(_CORES, limits.MAX_THREADS - 1)
# A thread often waits for the GIL or for Polars' own pool, and a spare one fills those gaps.
THREADS = WORKERS + 1 if WORKERS > 1 else 1


class Task(NamedTuple, Generic[T]):
    function: Callable[[list[Any]], T]
    """The function gets the frames that the handles stand for."""
    handles: Sequence[Any] = ()
    text_bytes: int = 0
    """The task decodes this much input. A task that decodes any may go to the user's executor."""
    holds_gil: bool = False
    """If so, the task is mostly Python and can be pickled, so it may go to a worker process."""


Keeping = Task[tuple[T, list[Mapping[str, Held]]]]
"""Such a task gives a result, and some sets of frames to keep."""


class Runner(Protocol):
    is_remote: bool

    def results(self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        """Run the tasks, and give their results in order."""

    def keep(self, tasks: Iterable[Keeping[T]]) -> Iterator[tuple[T, list[Any]]]:
        """Do as `results` does, but keep the frames with the runner, and give a handle for each set."""

    def scratch(self) -> AbstractContextManager["Runner"]:
        """Give a runner on the same workers, for frames that are needed only inside the block."""

    def require_open(self) -> None: ...

    def close(self) -> None: ...


class LocalRunner:
    """Tasks run in threads, as Polars releases the GIL. Some may go to `executor_for(task)` instead."""

    is_remote = False

    def __init__(
        self,
        executor_for: Callable[[Task[Any]], Executor | None] = lambda _: None,
        hold: Callable[[pl.DataFrame], Held] | None = None,
        threads: int = THREADS,
    ) -> None:
        self._executor_for = executor_for
        self._spill = Spill()
        self._hold = hold or self._spill.hold
        self._threads = min(threads, limits.MAX_THREADS)

    def results(self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        return self._in_threads(partial(_call, task) for task in tasks)

    def keep(self, tasks: Iterable[Keeping[T]]) -> Iterator[tuple[T, list[Any]]]:
        def kept(task: Keeping[T], executor: Executor | None) -> tuple[T, list[Any]]:
            try:
                result, sets = executor.submit(_call, task).result() if executor else _call(task)
            except BrokenExecutor:
                raise Error("a worker process died, perhaps for lack of memory") from None
            taken = ({name: self._spill.take_over(rows) for name, rows in frames.items()} for frames in sets)
            return result, [held_by(self._hold, frames) for frames in taken]

        return self._in_threads(partial(kept, task, self._executor_for(task)) for task in tasks)

    def _in_threads(self, calls: Iterable[Callable[[], T]]) -> Iterator[T]:
        """Give the results in order, and never run far ahead of the consumer."""
        self.require_open()
        pending: deque[Future[T]] = deque()
        pool = ThreadPoolExecutor(self._threads)
        try:
            for call in calls:
                pending.append(pool.submit(call))
                if len(pending) > self._threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def scratch(self) -> AbstractContextManager[Runner]:
        return closing(LocalRunner())

    def require_open(self) -> None:
        _require_live_threads()
        self._spill.require_open()

    def close(self) -> None:
        self._spill.close()


def _call(task: Task[T]) -> T:
    _require_live_threads()
    return task.function(list(task.handles))


def _require_live_threads() -> None:
    """A fork copies Polars' thread pools without their threads. One made before they started is fine."""
    if _is_forked() and not _polars_answers(os.getpid()):
        raise UsageError(
            "this process was forked after Polars had started its threads, so it would hang; "
            'start processes with multiprocessing.get_context("spawn")'
        )


def _is_forked() -> bool:
    # The package may have been imported only after the fork.
    if (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
        return bool(processes.get_start_method() != "spawn")
    return os.getpid() != FIRST_PROCESS


@cache
def _polars_answers(_process: int) -> bool:
    def use_every_pool() -> None:
        for engine in ("in-memory", "streaming"):
            pl.scan_csv(b"a\n1\n2\n").group_by("a").len().collect(engine=engine)

    probe = threading.Thread(target=use_every_pool, daemon=True)
    probe.start()
    probe.join(_PATIENCE_SECONDS)
    return not probe.is_alive()
