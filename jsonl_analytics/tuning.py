"""Settings for the processes that are ours: the command line and its workers. The library changes none."""

import gc
import os

FIRST_PROCESS = os.getpid()
"""The one that imported the package. Any other has it from a fork."""


def tune() -> None:
    """Call it before Polars is imported."""
    # Decoded JSON has no cycles, so looking for them is wasted time.
    gc.set_threshold(200_000)
    # With few arenas, Polars' allocator reuses what another thread has freed instead of asking for more.
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"narenas:{max((os.cpu_count() or 1) // 2, 1)}")
