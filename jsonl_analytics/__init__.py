"""Validated dataframes, metrics and reports from the JSON Lines that language-model work leaves behind.

The public API is the names in `__all__`, and those in the `__all__` of the analysis modules.
The subpackages are internal.
"""

import importlib as _importlib
import typing as _typing

from jsonl_analytics import _process  # noqa: F401
from jsonl_analytics.errors import CheckError, Error, InputError, OutputError, UsageError
from jsonl_analytics.version import __version__

if _typing.TYPE_CHECKING:
    from jsonl_analytics import custom, lean, lm_eval, lmchallenge, mistral
    from jsonl_analytics.api.appending import Appended, append
    from jsonl_analytics.api.checks import check_options
    from jsonl_analytics.api.comparing import compare
    from jsonl_analytics.api.dataset import Dataset, export, sql
    from jsonl_analytics.api.pruning import Pruned, prune
    from jsonl_analytics.api.reading import infer_schema, read, read_all
    from jsonl_analytics.api.reports import Report, TokenView, report, validate
else:
    # Imported on first use, so that `--help` does not wait for Polars.
    _HOMES = {
        "Appended": "appending",
        "append": "appending",
        "Dataset": "dataset",
        "export": "dataset",
        "sql": "dataset",
        "check_options": "checks",
        "compare": "comparing",
        "Pruned": "pruning",
        "prune": "pruning",
        "infer_schema": "reading",
        "read": "reading",
        "read_all": "reading",
        "Report": "reports",
        "TokenView": "reports",
        "report": "reports",
        "validate": "reports",
    }

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(_importlib.import_module(f"{__name__}.api.{_HOMES[name]}"), name)
        if name in __all__:
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Appended",
    "CheckError",
    "Dataset",
    "Error",
    "InputError",
    "OutputError",
    "Pruned",
    "Report",
    "TokenView",
    "UsageError",
    "__version__",
    "append",
    "check_options",
    "compare",
    "custom",
    "export",
    "infer_schema",
    "lean",
    "lm_eval",
    "lmchallenge",
    "mistral",
    "prune",
    "read",
    "read_all",
    "report",
    "sql",
    "validate",
]


def __dir__() -> list[str]:
    return __all__
