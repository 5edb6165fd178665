"""Records for a person to read: a line for each value."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from jsonl_analytics.formats.custom.layout import MAIN, place_columns
from jsonl_analytics.reporting.model import MarkedText, MarkedWord
from jsonl_analytics.tables.declarations import Table
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import shortened, visible

_LONGEST_VALUE = 2000


def listing(tables: Tables, limit: int | None) -> MarkedText:
    format = tables.format
    records = tables.scan(format.main).slice(0, limit).collect()
    words: dict[int, list[MarkedWord]] = {record: [] for record in records["record"]}
    for name, table in format.tables.items():
        if table.is_optional or not tables.has_table(name):
            continue
        rows = tables.scan(name).filter(pl.col("record").is_in(records["record"].implode()))
        for row in rows.collect().iter_rows(named=True):
            words[row["record"]] += _lines(row, name, table)
    places = records.select("record", "file", "line").iter_rows()
    return MarkedText([], [(visible(f"{file}:{line}"), words[record]) for record, file, line in places])


def _lines(row: dict[str, Any], table_name: str, table: Table) -> Iterator[MarkedWord]:
    for name, value in row.items():
        if name not in place_columns(table_name) and value is not None:
            path = table.columns[name].path or name
            if table_name != MAIN:
                position = f"[{row['position']}]"
                path = f"extra in {table_name}{position}" if name == "extra" else path.replace("[]", position)
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield MarkedWord("\n", visible(f"{path}:"), "label")
            yield MarkedWord(" ", shortened(text, _LONGEST_VALUE), "plain")
