"""Reads the run, the task and the time from the names that the harness gives its files."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath

from jsonl_analytics.run_names import without_endings

UNKNOWN_TASK = "unknown"

_STAMP = r"\d{4}-\d\d-\d\dT\d\d[-:]\d\d[-:]\d\d(?:\.\d+)?"
_TIME = re.compile(f"_({_STAMP})$")
RESULTS_FILE = re.compile(rf"results_{_STAMP}\.json$")
# Before release 0.4.3, a samples file starts with the model's arguments, in which `=` has become `__`.
_BY_THE_HARNESS = re.compile(r"samples_|results|_|.*__")


def time_of(file: str) -> str:
    """Give the time that ties the files of one evaluation together. It sorts as text, and may be empty."""
    match = _TIME.search(_stem(file))
    return match[1] if match else ""


def path_of_run(file: PurePath) -> PurePath:
    """A run is a model's folder. A file that someone has renamed is a run of its own."""
    if not _is_named_by_the_harness(str(file)):
        return file
    return file.parent if file.parent.name not in ("", "..") else PurePath(Path(file).parent.resolve().name)


def task_of(file: str, reported_tasks: Iterable[str]) -> str:
    """Give the task of a samples file. `reported_tasks` are those of the results file with the same time."""
    stem = _TIME.sub("", _stem(file))
    if stem.startswith("samples_"):
        return stem.removeprefix("samples_")
    if not _is_named_by_the_harness(file):
        return UNKNOWN_TASK
    return max((task for task in reported_tasks if stem.endswith(f"_{task}")), key=len, default=stem)


def _is_named_by_the_harness(file: str) -> bool:
    return bool(time_of(file) or _BY_THE_HARNESS.match(_stem(file)))


def _stem(file: str) -> str:
    return without_endings(PurePath(file).name)
