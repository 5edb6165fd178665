"""The table that `by=` adds to a report."""

from collections.abc import Sequence

import polars as pl

from jsonl_analytics.core.capabilities import UserDefined
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query.grouping import By, Keys, listed
from jsonl_analytics.reporting.model import ReportTable


def grouped_table(
    tables: Tables, by: By, has_text: bool, frame: pl.DataFrame, shown: Sequence[str]
) -> ReportTable:
    """`frame` starts with its keys."""
    keys = Keys.of(by, tables, tables.format.aliases)
    if not has_text and not keys.columns.isdisjoint(_private_columns(tables.format)):
        raise UsageError("grouping by users or their text would show them; leave out --by or --no-text")
    names = [key if isinstance(key, str) else key.meta.output_name() for key in listed(by)]
    # A key that is also a metric has another name in the frame.
    key_columns = frame.columns[: len(keys.labels)]
    columns = [name for name in dict.fromkeys([*key_columns, *shown]) if name in frame]
    title = f"By {' and '.join(names)}"
    return ReportTable(f"by_{'_'.join(names)}", title, frame, columns=columns, rows=50, keys=key_columns)


def _private_columns(format: Format) -> set[str]:
    """A report for sharing cannot be grouped by these columns of the main table."""
    if isinstance(format, UserDefined):
        return set()  # Only the user knows which are private, so a key that they group by is shown.
    columns = format.tables[format.main].columns.items()
    private = {name for name, column in columns if column.is_text or column.is_identity or column.is_digest}
    return private - format.added_columns.keys()
