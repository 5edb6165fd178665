"""A user's frame of a format's first table, as the `Tables` that a report needs."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.tables.declarations import added_column
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.part import Part, Share
from jsonl_analytics.tables.running.runners import LocalRunner
from jsonl_analytics.tables.running.storage import Spill
from jsonl_analytics.tables.tables import Tables

NAME = "frame"

_NOTE = "these are the rows of a frame, which knows nothing of its log's bad rows or other tables"


def tables_of_frame(rows: pl.LazyFrame, format: Format) -> Tables:
    main, schema = format.main, rows.collect_schema()
    own_columns = {
        name: added_column(schema[name], "") for name in schema if name not in format.tables[main].columns
    }
    format = format.with_columns(own_columns)
    others = frozenset(format.all_tables.keys() - {main, "issues"})
    spill, parts = Spill(), []
    for name, frame in chain.from_iterable(_by_run(batch, format) for batch in rows.collect_batches()):
        share = Share(frame.height, 0, NAME, NAME, name)
        parts.append(
            Part(format, {main: spill.hold(frame)}, {main: frame.height}, (share,), Counter(), others)
        )
    if not parts:
        raise UsageError("the frame has no rows")
    tables = Tables(format, NAME, parts, LocalRunner(), is_prepared=True)
    for run in tables.runs():
        tables = tables.with_note(run.name, _NOTE)
    return format.with_facts_of_frame(tables, rows)


def _by_run(rows: pl.DataFrame, format: Format) -> Iterator[tuple[str, pl.DataFrame]]:
    if format.has_separate_runs and format.name_column:
        for (name,), own in rows.partition_by(format.name_column, as_dict=True).items():
            yield str(name), own
    elif rows.height:
        yield NAME, rows
