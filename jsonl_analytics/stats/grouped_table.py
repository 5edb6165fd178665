"""The table that `by=` adds to a report."""

from collections.abc import Sequence

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.reporting.model import ReportTable
from jsonl_analytics.stats.grouping import Keys, listed
from jsonl_analytics.tables.format import By
from jsonl_analytics.tables.tables import Tables


def grouped_table(
    tables: Tables, by: By, has_text: bool, frame: pl.DataFrame, shown: Sequence[str]
) -> ReportTable:
    """`frame` starts with its keys."""
    keys = Keys.of(by, tables, tables.format.aliases)
    if not has_text and not keys.columns.isdisjoint(tables.format.private_columns):
        raise UsageError("grouping by users or their text would show them; leave out --by or --no-text")
    names = [key if isinstance(key, str) else key.meta.output_name() for key in listed(by)]
    # A key that is also a metric has another name in the frame.
    key_columns = frame.columns[: len(keys.labels)]
    columns = [name for name in dict.fromkeys([*key_columns, *shown]) if name in frame]
    title = f"By {' and '.join(names)}"
    return ReportTable(f"by_{'_'.join(names)}", title, frame, columns=columns, rows=50, keys=key_columns)
