"""A process pool for the command line, started only when a format and an input size gain from it.

The library never starts one by itself: spawning runs the caller's script again in each worker.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager

from jsonl_analytics.engine.runners import WORKERS
from jsonl_analytics.loaders.format import Format
from jsonl_analytics.tuning import tune

MIN_BYTES = 48 << 20


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    tune()
    if parent := multiprocessing.parent_process():

        def exit_with_parent() -> None:
            parent.join()
            os._exit(1)

        threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def decoder(input_bytes: int) -> Iterator[Callable[[Format, int], Executor | None]]:
    pools: list[ProcessPoolExecutor] = []
    seen = 0

    def pool_for(format: Format, chunk_bytes: int) -> Executor | None:
        nonlocal seen
        seen += chunk_bytes * format.holds_gil
        # A compressed file or a pipe shows its size only as it is read.
        if not format.holds_gil or max(input_bytes, 3 * seen) < MIN_BYTES or WORKERS == 1:
            return None
        if not pools:
            pools.append(ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"), _start_worker))
        return pools[0]

    try:
        yield pool_for
    finally:
        for pool in pools:
            pool.shutdown(wait=False, cancel_futures=True)
