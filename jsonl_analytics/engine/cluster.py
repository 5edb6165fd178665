"""Runs the same chunk function on Dask. Tables stay on the workers, and only sums come back.

Dask does the scheduling, and recomputes whatever a dead worker held.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

from jsonl_analytics.engine import plans
from jsonl_analytics.engine.content import Content, Summary, load_chunk
from jsonl_analytics.engine.files import LoadedFile, Options, Piece, read_input
from jsonl_analytics.engine.runners import Runner, Task
from jsonl_analytics.engine.storage import Packed
from jsonl_analytics.errors import Error, InputError, UsageError
from jsonl_analytics.loaders.format import Format
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.sources.members import Advance
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.sources.ranges import Range

T = TypeVar("T")

CHUNKS_IN_A_RANGE = 8
TIMEOUT_SECONDS = 10


def connect(address: str) -> "ClusterRunner":
    try:
        from distributed import Client
    except ImportError:
        raise UsageError('a cluster needs Dask: run pip install ".[cluster]" in the checkout') from None
    try:
        client = Client(address, timeout=TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = "is one running there?" if isinstance(error, OSError) else "give tcp://HOST:PORT"
        raise Error(f"cannot reach a Dask scheduler at {address}; {cause}") from None
    try:
        client.wait_for_workers(1, timeout=TIMEOUT_SECONDS)
    except TimeoutError:
        client.close()
        raise Error(f"the Dask scheduler at {address} has no workers; run: dask worker {address}") from None
    return ClusterRunner(client, owned=True)


class ClusterRunner:
    is_remote = True

    def __init__(self, client: Any, owned: bool = False) -> None:
        self._client = client
        self._owned = owned

    def read(self, inputs: Sequence[Input], options: Options, advance: Advance) -> Iterator[list[LoadedFile]]:
        collectors = [self._start(source, options) for source in inputs]
        for source, collect in zip(inputs, collectors, strict=True):
            yield collect()
            advance(source.size)

    def _start(self, source: Input, options: Options) -> Callable[[], list[LoadedFile]]:
        if source.path is None or not (source.within or source.path.is_file()):
            raise UsageError(f"{source.name}: workers cannot read a pipe; give a file on shared storage")
        plan = plans.plan(source, options, CHUNKS_IN_A_RANGE)
        if plan is None:
            whole = self.keep([(partial(_read_whole, source, options), [])])
            return lambda: [
                replace(file, pieces=[piece._replace(handle=handle) for piece in file.pieces])
                for files, handle in whole
                for file in files
            ]
        read_range = partial(_read_range, source, options, plan.format_name)
        ranges = self.keep((partial(read_range, part), []) for part in plan.ranges)
        return lambda: [plan.file([p._replace(handle=handle) for pieces, handle in ranges for p in pieces])]

    def _submit(self, function: Callable[..., Any], argument: Any) -> Any:
        if self._client.status != "running":
            raise Error("the Dask client is closed, and this dataset's tables were on its workers")
        return self._client.submit(function, argument, pure=False)

    def run(self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        return _results([self._submit(function, list(handles)) for function, handles in tasks])

    def keep(self, tasks: Iterable[Task[tuple[T, list[Content]]]]) -> Iterator[tuple[T, Any]]:
        both = [self._submit(partial(_packed, function), list(handles)) for function, handles in tasks]
        handles = [self._submit(itemgetter(1), future) for future in both]
        return zip(_results([self._submit(itemgetter(0), future) for future in both]), handles, strict=True)

    def pick(self, handle: Any, slot: int) -> Any:
        return self._submit(itemgetter(slice(slot, slot + 1)), handle)

    def scratch(self) -> AbstractContextManager[Runner]:
        return nullcontext(self)

    def close(self) -> None:
        if self._owned:
            self._client.close()


def _results(futures: list[Any]) -> Iterator[Any]:
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    while futures:
        try:
            yield futures.pop(0).result()
        except KilledWorker:
            raise Error("workers died again and again on the same task, perhaps for lack of memory") from None
        except FutureCancelledError:
            raise Error("the connection to the Dask scheduler was lost") from None
        except ModuleNotFoundError as error:
            raise Error(f"a worker lacks {error.name}; install the same packages on every machine") from None


def _packed(function: Callable[..., tuple[T, list[Content]]], handles: list[Any]) -> tuple[T, list[Content]]:
    result, contents = function(handles)
    return result, [content.held_by(Packed.of) for content in contents]


def _kept(loaded: Iterable[tuple[Summary, Content]], kept: list[Content]) -> Iterator[Piece]:
    for summary, content in loaded:
        kept.append(content.held_by(Packed.of))
        yield Piece(summary, None, len(kept) - 1)


def _require_shared(source: Input) -> None:
    if source.path and not (source.path.exists() or source.path.is_symlink()):
        raise InputError(f"{source.name}: a worker cannot see {source.path}; put it on shared storage")


def _read_whole(source: Input, options: Options, _: object) -> tuple[list[LoadedFile], list[Content]]:
    _require_shared(source)
    kept: list[Content] = []

    def load(format: Format, chunks: Iterator[Chunk]) -> Iterator[Piece]:
        return _kept((load_chunk(chunk, format.name, options.keep_source) for chunk in chunks), kept)

    return read_input(source, options, load, lambda _: None), kept


def _read_range(
    source: Input, options: Options, format_name: str, part: Range, _: object
) -> tuple[list[Piece], list[Content]]:
    _require_shared(source)
    kept: list[Content] = []
    return list(_kept(plans.load_range(part, format_name, options), kept)), kept
