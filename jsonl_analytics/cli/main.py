"""The entry point: turns every ending into an exit code, and never into a traceback."""

import gc
import signal
import sys
from typing import NoReturn

from jsonl_analytics.cli import streams
from jsonl_analytics.errors import Error
from jsonl_analytics.tuning import tune

_SIGNAL_BASE = 128


def _exit_on_signals() -> None:
    """Leaving by an exception is what removes temporary files."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda received, _: sys.exit(_SIGNAL_BASE + received))


def main() -> NoReturn:
    streams.prepare()
    _exit_on_signals()
    tune()
    try:
        from jsonl_analytics.cli.commands import app

        app(prog_name="jsonl-analytics")
    except KeyboardInterrupt:
        sys.exit(_SIGNAL_BASE + signal.SIGINT)
    except (Error, OSError, MemoryError) as error:
        streams.tell(f"error: {'out of memory' if isinstance(error, MemoryError) else error}")
        sys.exit(2)
    finally:
        streams.finish()
        gc.freeze()  # Spares the interpreter its last search through every module.
    sys.exit(0)
