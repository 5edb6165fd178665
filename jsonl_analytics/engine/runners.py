"""Where work runs. This module has the interface and the local runner; `cluster` has the other."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from functools import partial
from itertools import chain
from typing import Any, Protocol, TypeVar

from jsonl_analytics.engine import plans
from jsonl_analytics.engine.content import Content, Summary, load_chunk
from jsonl_analytics.engine.files import LoadedFile, Options, Piece, read_input
from jsonl_analytics.engine.forks import require_live_threads
from jsonl_analytics.engine.storage import Spill
from jsonl_analytics.errors import Error
from jsonl_analytics.loaders.format import Format
from jsonl_analytics.loaders.registry import FORMATS
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.sources.members import Advance
from jsonl_analytics.sources.paths import Input

T = TypeVar("T")

Task = tuple[Callable[..., T], Sequence[Any]]
"""A function and a list of handles. The function is called with a list of what they stand for."""
_Job = Callable[[], Iterator[tuple[Summary, Content]]]

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Each worker holds a decoded chunk, so their number bounds memory.
WORKERS = min(_CORES, 6)
# A thread often waits for the GIL or for Polars' own pool, and a spare one fills those gaps.
THREADS = WORKERS + (WORKERS > 1)


class Runner(Protocol):
    is_remote: bool

    def read(self, inputs: Sequence[Input], options: Options, advance: Advance) -> Iterator[list[LoadedFile]]:
        """The loaded files of each input."""

    def run(self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        """The results, in order."""

    def keep(self, tasks: Iterable[Task[tuple[T, list[Content]]]]) -> Iterator[tuple[T, Any]]:
        """Like `run`, but the contents stay with the runner, and a handle comes back in their place."""

    def pick(self, handle: Any, slot: int) -> Any:
        """A handle for one of a handle's contents."""

    def scratch(self) -> AbstractContextManager["Runner"]:
        """A runner on the same workers, for contents that are needed only inside the block."""

    def close(self) -> None: ...


def in_threads(calls: Iterable[Callable[[], T]], threads: int = THREADS) -> Iterator[T]:
    """In order, and never far ahead of the consumer."""
    require_live_threads()
    pending: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for call in calls:
            pending.append(pool.submit(call))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _load_chunk(chunk: Chunk, format_name: str, options: Options) -> Iterator[tuple[Summary, Content]]:
    yield load_chunk(chunk, format_name, options.keep_source)


def _finished(job: _Job) -> list[tuple[Summary, Content]]:
    require_live_threads()
    return list(job())


class LocalRunner:
    """Threads, as Polars releases the GIL. `decoder` may name an executor for a format and a chunk size."""

    is_remote = False

    def __init__(self, decoder: Callable[[Format, int], Executor | None] = lambda *_: None) -> None:
        self._decoder = decoder
        self._spill = Spill()

    def read(self, inputs: Sequence[Input], options: Options, advance: Advance) -> Iterator[list[LoadedFile]]:
        def load_chunks(format: Format, chunks: Iterator[Chunk]) -> Iterator[Piece]:
            jobs = ((partial(_load_chunk, c, format.name, options), len(c.data)) for c in chunks)
            return self._load(format, jobs, lambda _: None)

        for source in inputs:
            if plan := plans.plan(source, options, 1, has_room=WORKERS <= 2):
                load = partial(plans.load_range, format_name=plan.format_name, options=plan.options)
                jobs = ((partial(load, part), part.end - part.start) for part in plan.ranges)
                yield [plan.file(list(self._load(FORMATS[plan.format_name], jobs, advance)))]
            else:
                yield read_input(source, options, load_chunks, advance)

    def _load(self, format: Format, jobs: Iterator[tuple[_Job, int]], advance: Advance) -> Iterator[Piece]:
        """Each job comes with the bytes that it covers."""

        def pieces(executor: Executor | None, job: _Job, size: int) -> list[Piece]:
            try:
                loaded = executor.submit(_finished, job).result() if executor else job()
            except BrokenExecutor:
                raise Error("a worker process died, perhaps for lack of memory") from None
            found = [Piece(summary, [content.held_by(self._spill.hold)]) for summary, content in loaded]
            advance(size)
            return found

        calls = (partial(pieces, self._decoder(format, size), job, size) for job, size in jobs)
        # Where processes decode, the threads only wait, and a second job each keeps them busy.
        return chain.from_iterable(in_threads(calls, 2 * WORKERS if format.holds_gil else THREADS))

    def run(self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        self._spill.require_open()
        return in_threads(partial(function, handles) for function, handles in tasks)

    def keep(self, tasks: Iterable[Task[tuple[T, list[Content]]]]) -> Iterator[tuple[T, Any]]:
        def kept(function: Callable[..., tuple[T, list[Content]]], handles: Sequence[Any]) -> tuple[T, Any]:
            result, contents = function(handles)
            return result, [content.held_by(self._spill.hold) for content in contents]

        self._spill.require_open()
        return in_threads(partial(kept, *task) for task in tasks)

    def pick(self, handle: Any, slot: int) -> Any:
        return [handle[slot]]

    def scratch(self) -> AbstractContextManager[Runner]:
        return closing(LocalRunner())

    def close(self) -> None:
        self._spill.close()
