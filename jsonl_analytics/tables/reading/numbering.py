"""Names the runs of one format, and numbers their records."""

from collections import Counter
from dataclasses import replace
from pathlib import PurePath

from jsonl_analytics.errors import InputError
from jsonl_analytics.tables.declarations import Column
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.running.runners import Runner
from jsonl_analytics.tables.tables import Tables

MERGED = "merged"


def numbered(files: list[File], runner: Runner, merge: bool, first_record: int = 1) -> Tables:
    format = _format_of_all(files)
    is_one_run = merge and format.has_separate_runs
    names = [MERGED] * len(files) if is_one_run else _short_names(files)
    parts, record = [], first_record
    for at, file in enumerate(files):
        for part in file.parts:
            # A part's second share is that of the next file, and so on.
            shares = tuple(share._replace(short_name=names[at + n]) for n, share in enumerate(part.shares))
            shift = part.record_shift + record
            parts.append(replace(part, format=format, shares=shares, first_record=record, record_shift=shift))
            record += part.records
    origins = list(dict.fromkeys(file.origin for file in files))
    name = PurePath(origins[0]).name
    return Tables(format, name if len(origins) == 1 else f"{name} and {len(origins) - 1} more", parts, runner)


def _format_of_all(files: list[File]) -> Format:
    """With the joined columns of every export among them."""
    format = files[0].parts[0].format
    for file in files:
        if (
            file.format
            and file.format is not files[0].format
            and _own_columns(file.format) != _own_columns(format)
        ):
            raise InputError(
                f"{file.label or file.name} has other columns than {files[0].label or files[0].name}, as its "
                "schema differs; read the logs of both under one schema"
            )
        for name, column in file.format.added_columns.items() if file.format else ():
            if name not in format.added_columns:
                format = format.with_columns({name: column})
            elif format.added_columns[name].dtype != column.dtype:
                raise InputError(
                    f"{file.label}: the joined column {name} has another type in an earlier export"
                )
    return format


def _own_columns(format: Format) -> dict[tuple[str, str], Column]:
    return {
        (table_name, name): column._replace(description="")
        for table_name, table in format.tables.items()
        for name, column in table.columns.items()
        if table_name != format.main or name not in format.added_columns
    }


def _short_names(files: list[File]) -> list[str]:
    """Each file's name, with as many folders before it as it takes to tell it from the others."""
    paths = [(file.label or PurePath(file.name)).parts for file in files]
    names: dict[tuple[str, ...], str] = {}
    for length in range(1, max(map(len, paths)) + 1):
        endings = {path: PurePath(*path[-length:]).as_posix() for path in set(paths) - names.keys()}
        uses = Counter(endings.values())
        names |= {path: ending for path, ending in endings.items() if uses[ending] == 1}
    return [names[path] for path in paths]
