"""The entry point: turns every ending into an exit code, and never into a traceback."""

import gc
import os
import signal
import sys
from typing import NoReturn

import jsonl_analytics as ja
from jsonl_analytics.cli import printing

_SIGNAL_BASE = 128


def _exit_on_signals() -> None:
    """Leaving by an exception is what removes temporary files."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda received, _: sys.exit(_SIGNAL_BASE + received))


def _tune() -> None:
    """Settings for a process that is ours, before Polars is imported. The library changes none."""
    # Decoded JSON has no cycles, so looking for them is wasted time.
    gc.set_threshold(200_000)
    # With few arenas, and none apart for large blocks, Polars' allocator reuses what a thread has freed.
    arenas = max((os.cpu_count() or 1) // 2, 1)
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"narenas:{arenas},oversize_threshold:0,dirty_decay_ms:3000")
    # Arrow's own allocator holds more memory, and NumPy's threads for linear algebra would only spin.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A streaming join holds this many rows of each side, ten million by default, to see which is smaller.
    os.environ.setdefault("POLARS_JOIN_SAMPLE_LIMIT", "1000000")


def main() -> NoReturn:
    printing.prepare()
    _exit_on_signals()
    _tune()
    try:
        from jsonl_analytics.cli.app import build_app

        build_app()(prog_name="jsonl-analytics")
    except KeyboardInterrupt:
        sys.exit(_SIGNAL_BASE + signal.SIGINT)
    except ja.CheckError as error:
        printing.tell(f"failed: {error.for_command_line}")
        sys.exit(1)
    except ja.Error as error:
        printing.tell(f"error: {error.for_command_line}")
        sys.exit(2)
    except (OSError, MemoryError) as error:
        printing.tell(f"error: {'out of memory' if isinstance(error, MemoryError) else error}")
        sys.exit(2)
    finally:
        printing.finish()
        gc.freeze()  # Spares the interpreter its last search through every module.
    sys.exit(0)
