"""Turns a user's frame of a format's main table into `Tables`, so that no analysis need know of frames."""

from collections import Counter
from collections.abc import Iterator
from typing import TypeGuard

import polars as pl

from jsonl_analytics.core.capabilities import Configurable
from jsonl_analytics.core.declarations import added_column
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.running.runners import LocalRunner
from jsonl_analytics.running.storage import Spill

Frame = pl.DataFrame | pl.LazyFrame

_NAME = "frame"
_NOTE = "these are the rows of a frame, which knows nothing of its log's bad rows or other tables"


def tables_of_frame(frame: Frame, format: Format, keeps_types: bool) -> Tables:
    """Without `keeps_types`, each column gets its declared type back, as a report's layout needs."""
    rows, main = _completed(frame, format), format.main
    format = _with_columns_of(rows.collect_schema(), format, keeps_types)
    unwanted = frozenset(format.all_tables.keys() - {main, "issues"})
    spill = Spill()

    def part_of(run: str, rows_of_run: pl.DataFrame) -> Part:
        segment = LogSegment.of(_NAME, _NAME, run).spanning(0, rows_of_run.height, rejected=0)
        return Part(
            format,
            {main: spill.hold(rows_of_run)},
            {main: rows_of_run.height},
            (segment,),
            Counter(),
            unwanted,
        )

    parts = [part_of(*run) for batch in rows.collect_batches() for run in _by_run(batch, format)]
    parts = parts or [part_of(_NAME, rows.clear().collect())]
    tables = Tables(format, _NAME, parts, LocalRunner(), is_from_frame=True)
    for run in tables.runs():
        tables = tables.with_note(run.name, _NOTE)
    return Configurable.of(format).with_options_of_frame(tables, rows)


def _completed(frame: Frame, format: Format) -> pl.LazyFrame:
    if needed := _needed_columns(frame, format):
        raise UsageError(
            f"the frame lacks {', '.join(needed)}; filter the {format.main} table, but keep its columns"
        )
    declared, present = format.tables[format.main].schema, frame.collect_schema()
    return frame.lazy().with_columns(
        pl.lit(None, declared[name]).alias(name) for name in declared if name not in present
    )


def _needed_columns(frame: Frame, format: Format) -> list[str]:
    """Analyses can do without text that they only pass on, but never without a column that they count."""
    present = frame.collect_schema()
    return [
        name
        for name, column in format.tables[format.main].columns.items()
        if name not in present and (column.is_counted or not (column.is_text or column.is_recent))
    ]


def _with_columns_of(schema: pl.Schema, format: Format, keeps_types: bool) -> Format:
    declared = format.tables[format.main].columns
    format = format.with_columns(
        {name: added_column(schema[name], "") for name in schema if name not in declared}
    )
    if keeps_types:
        columns = format.tables[format.main].columns
        return format.with_retyped({name: columns[name]._replace(dtype=schema[name]) for name in columns})
    return format


def _by_run(rows: pl.DataFrame, format: Format) -> Iterator[tuple[str, pl.DataFrame]]:
    if format.has_separate_runs and format.name_column:
        for (name,), rows_of_run in rows.partition_by(format.name_column, as_dict=True).items():
            yield str(name), rows_of_run
    elif rows.height:
        yield _NAME, rows


def is_a_built_in_table(frame: object) -> TypeGuard[Frame]:
    """A user's own records may have some of its columns, such as `record`, `file` and `line`."""
    if not isinstance(frame, Frame):
        return False
    return any(format.rules.is_detected and not _needed_columns(frame, format) for format in FORMATS.values())


def format_of_frame(frame: Frame) -> str | None:
    """Name the first format of whose main table the frame has most columns."""
    names = frame.collect_schema().names()
    for format in FORMATS.values():
        columns = format.tables[format.main].columns
        if "record" in names and 2 * len(columns.keys() & names) > len(columns):
            return format.name
    return None
