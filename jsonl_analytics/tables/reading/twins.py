"""Finds an X.json whose records equal those of the X.jsonl beside it."""

from pathlib import PurePosixPath

from jsonl_analytics.frames import eager
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.numbering import numbered
from jsonl_analytics.tables.running.runners import Runner


def jsonl_twin_of(json_name: str) -> str:
    return json_name + "l"


def possible_twins(files: list[File]) -> list[tuple[File, File]]:
    """Each X.json, with its X.jsonl."""
    logs = {file.name: file for file in files if file.format and not file.export}
    return [
        (file, logs[jsonl_twin_of(name)])
        for name, file in logs.items()
        if name.endswith(".json") and jsonl_twin_of(name) in logs
    ]


def skip_twins(pairs: list[tuple[File, File]], runner: Runner) -> None:
    for copy, original in pairs:
        if _digest(copy, runner) == _digest(original, runner):
            copy.format, copy.parts = None, []
            copy.skipped = f"its records are those of {PurePosixPath(original.name).name}"


def _digest(file: File, runner: Runner) -> object:
    """Equal for files with equal records, however they are laid out."""
    tables = numbered([file], runner, merge=True)
    format = tables.format
    names = [name for name, table in format.tables.items() if not table.is_optional]
    if not format.combines_records:  # Otherwise the records are still in tables of our own.
        names = [name for name in names if not name.startswith("_")]
    places = ["file", "line", format.name_column or "file"]

    def sum_of_hashes(part: Part) -> int:
        return sum(sum(eager(part[name].drop(places, strict=False)).hash_rows()) for name in names)

    return format.name, tables.counts, sum(tables.map(sum_of_hashes))
