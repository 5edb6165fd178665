"""Runs the same tasks on Dask. Tables stay on the workers, and only sums come back.

Dask does the scheduling, and recomputes whatever a dead worker held.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.errors import Error, UsageError
from jsonl_analytics.running.runners import Keeping, Runner, Task
from jsonl_analytics.running.storage import Held, Packed, held_by
from jsonl_analytics.version import __version__

T = TypeVar("T")


def connect(address: str) -> "ClusterRunner":
    try:
        from distributed import Client
    except ImportError:
        raise UsageError('a cluster needs Dask: run pip install ".[cluster]" in the checkout') from None
    try:
        client = Client(address, timeout=limits.CLUSTER_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = "is one running there?" if isinstance(error, OSError) else "give tcp://HOST:PORT"
        raise Error(f"cannot reach a Dask scheduler at {address}; {cause}") from None
    try:
        client.wait_for_workers(1, timeout=limits.CLUSTER_TIMEOUT_SECONDS)
    except TimeoutError:
        client.close()
        raise Error(f"the Dask scheduler at {address} has no workers; run: dask worker {address}") from None
    return ClusterRunner(client, closes_client=True)


class ClusterRunner:
    is_remote = True

    def __init__(self, client: Any, closes_client: bool = False) -> None:
        self._client = client
        self._closes_client = closes_client
        self._versions = _versions()
        try:
            self.require_open()
            client.run(_require_versions, self._versions)
        except ModuleNotFoundError as error:
            raise _lacks(error) from None

    def _submit(self, function: Callable[[Any], Any], argument: Any) -> Any:
        self.require_open()
        return self._client.submit(partial(_checked, self._versions, function), argument, pure=False)

    def results(self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        return _results([self._submit(task.function, list(task.handles)) for task in tasks])

    def keep(self, tasks: Iterable[Keeping[T]]) -> Iterator[tuple[T, list[Any]]]:
        whole = [self._submit(partial(_packed, task.function), list(task.handles)) for task in tasks]
        results = _results([self._submit(itemgetter(0), future) for future in whole])

        def with_handles() -> Iterator[tuple[T, list[Any]]]:
            for result, count in results:
                future = whole.pop(0)
                yield result, [self._submit(itemgetter(1 + at), future) for at in range(count)]

        return with_handles()

    def scratch(self) -> AbstractContextManager[Runner]:
        return nullcontext(self)

    def require_open(self) -> None:
        if self._client.status != "running":
            raise Error("the Dask client is closed, and this dataset's tables were on its workers")

    def close(self) -> None:
        if self._closes_client:
            self._client.close()


def _versions() -> str:
    return f"Polars {pl.__version__} and jsonl-analytics {__version__}"


def _require_versions(expected: str) -> None:
    """Rows meet by Polars' hashes, which differ between its versions."""
    if _versions() != expected:
        raise Error(f"a worker has {_versions()}, and this machine {expected}; install the same everywhere")


def _checked(versions: str, function: Callable[[Any], T], argument: Any) -> T:
    _require_versions(versions)  # A worker may have joined since the start.
    return function(argument)


def _lacks(error: ModuleNotFoundError) -> Error:
    return Error(f"a worker lacks {error.name}; install the same packages on every machine")


def _results(futures: list[Any]) -> Iterator[Any]:
    from distributed import CancelledError, KilledWorker

    while futures:
        try:
            yield futures.pop(0).result()
        except KilledWorker:
            raise Error("workers died again and again on the same task, perhaps for lack of memory") from None
        except CancelledError:
            raise Error("the connection to the Dask scheduler was lost") from None
        except ModuleNotFoundError as error:
            raise _lacks(error) from None


def _packed(function: Callable[[Any], tuple[T, list[Mapping[str, Held]]]], fetched: Any) -> list[Any]:
    """Give the result with the number of sets of frames, and then each set, so that each can be a future."""
    result, sets = function(fetched)
    return [(result, len(sets)), *(held_by(Packed.of, frames) for frames in sets)]
