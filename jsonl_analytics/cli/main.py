"""The entry point: turns every ending into an exit code, and never into a traceback."""

import gc
import io
import signal
import sys
from typing import NoReturn

from jsonl_analytics.errors import Error
from jsonl_analytics.tuning import tune

INTERRUPTED, TERMINATED = 130, 143


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Leaving by an exception is what removes temporary files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    tune()
    try:
        from jsonl_analytics.cli.commands import app

        app(prog_name="jsonl-analytics")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (Error, OSError, MemoryError) as error:
        from jsonl_analytics.reporting.cells import visible

        cause = "out of memory" if isinstance(error, MemoryError) else str(error)
        print(f"error: {visible(cause)}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # Spares the interpreter its last search through every module.
    sys.exit(0)
