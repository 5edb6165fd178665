"""Refuses to work in a forked process in which Polars would wait for ever."""

import os
import sys
import threading
from functools import cache

import polars as pl

from jsonl_analytics._process import FIRST_PROCESS
from jsonl_analytics.errors import UsageError

_PATIENCE_SECONDS = 2


def require_live_threads() -> None:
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
