"""Names the runs of one format, and numbers their records."""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain, count
from pathlib import PurePath

from jsonl_analytics.core.declarations import Column
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError
from jsonl_analytics.reading.files import File
from jsonl_analytics.run_names import distinct_endings
from jsonl_analytics.running.runners import Runner

MERGED = "merged"


def numbered(files: list[File], runner: Runner, merge: bool, first_record: int = 1) -> Tables:
    """Number the records through, from `first_record`, apart from those that keep an export's numbers."""
    format = _format_of_all(files)
    is_one_run = merge and format.has_separate_runs
    names = [MERGED] * len(files) if is_one_run else _short_names(files)
    parts, record = [], first_record
    for at, file in enumerate(files):
        for part in file.parts:
            start = part.first_record if file.keeps_numbers else record
            shift = start - part.first_record
            # A part's second segment is that of the next file, and so on.
            segments = []
            for index, counted in enumerate(part.segments, at):
                named = files[index].segment.changed(name=names[index], format=format.name)
                segments.append(
                    named.spanning(
                        counted.first_record + shift, counted.records, counted.rejected, counted.pruned
                    )
                )
            parts.append(replace(part, format=format, segments=tuple(segments), record_shift=shift))
            record = max(record, parts[-1].end_record)
    origins = list(dict.fromkeys(file.origin for file in files))
    name = PurePath(origins[0]).name
    return Tables(format, name if len(origins) == 1 else f"{name} and {len(origins) - 1} more", parts, runner)


def _format_of_all(files: list[File]) -> Format:
    """Give the files' format, with the joined columns of every export among them."""
    format = files[0].parts[0].format
    for file in files:
        if not file.format:
            continue
        if file.format is not files[0].format and _declared_columns(file.format) != _declared_columns(format):
            raise InputError(
                f"{file.label} has other columns than {files[0].label}, as its "
                "schema differs; read the logs of both under one schema"
            )
        for name, column in file.format.added_columns.items():
            if name not in format.added_columns:
                format = format.with_columns({name: column})
            elif format.added_columns[name].dtype != column.dtype:
                raise InputError(
                    f"{file.label}: the joined column {name} has another type in an earlier export"
                )
    return format


def _declared_columns(format: Format) -> dict[tuple[str, str], Column]:
    return {
        (table_name, name): column._replace(description="")
        for table_name, table in format.tables.items()
        for name, column in table.columns.items()
        if table_name != format.main or name not in format.added_columns
    }


def _short_names(files: list[File]) -> list[str]:
    """Runs keep the names that an export has for them, unless another input needs those too."""
    runs = [file.segment.name for file in files if file.segment.name]
    if len(runs) == len(files) and len({file.export for file in files} - {None}) <= 1:
        return runs
    return distinct_endings([file.label.parts for file in files])


def name_new_runs(files: list[File], stored_names: Collection[str]) -> None:
    """Name the logs of an append. Where a name is taken, a log gets more of its path, or else a number."""
    taken, name_by_path = set(stored_names), {}
    paths = list(dict.fromkeys(file.label.parts for file in files))
    for path, shortest in zip(paths, distinct_endings(paths), strict=True):
        lengths = range(len(PurePath(shortest).parts), len(path) + 1)
        longer = (PurePath(*path[-length:]).as_posix() for length in lengths)
        with_a_number = (f"{shortest} ({number})" for number in count(2))
        name_by_path[path] = next(name for name in chain(longer, with_a_number) if name not in taken)
        taken.add(name_by_path[path])
    for file in files:
        file.name_run(name_by_path[file.label.parts])
