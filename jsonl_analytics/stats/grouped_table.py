"""The table that `by=` adds to a report."""

from collections.abc import Mapping, Sequence

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.reporting.model import ReportTable
from jsonl_analytics.stats.grouping import Keys, listed
from jsonl_analytics.tables.format import By
from jsonl_analytics.tables.tables import Tables


def grouped_table(
    tables: Tables,
    by: By,
    has_text: bool,
    aliases: Mapping[str, pl.Expr],
    frame: pl.DataFrame,
    shown: Sequence[str],
) -> ReportTable:
    main = tables.format.tables[tables.format.main]
    keys = Keys.of(by, main.schema, aliases)
    used = (main.columns.get(name) for key in keys.expressions for name in key.meta.root_names())
    if not has_text and any(column and (column.is_text or column.is_identity) for column in used):
        raise UsageError("grouping by users or their text would show them; leave out --by or --no-text")
    names = [key if isinstance(key, str) else key.meta.output_name() for key in listed(by)]
    columns = [name for name in dict.fromkeys([*keys.labels, *shown]) if name in frame]
    return ReportTable(f"by_{'_'.join(names)}", f"By {' and '.join(names)}", frame, columns=columns, rows=50)
