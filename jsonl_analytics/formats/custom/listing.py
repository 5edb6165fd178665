"""Records for a person to read: a line for each value."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from jsonl_analytics.reporting.model import MarkedText, MarkedWord
from jsonl_analytics.tables.declarations import PROVENANCE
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
        paths = {column: own.path or column for column, own in table.columns.items()}
        rows = tables.scan(name).filter(pl.col("record").is_in(records["record"].implode()))
        for row in rows.collect().iter_rows(named=True):
            words[row["record"]] += _lines(row, paths, is_child=name != format.main)
    places = records.select("record", "file", "line").iter_rows()
    return MarkedText([], [(visible(f"{file}:{line}"), words[record]) for record, file, line in places])


def _lines(row: dict[str, Any], paths: dict[str, str], is_child: bool) -> Iterator[MarkedWord]:
    ours = ("record", "position") if is_child else PROVENANCE
    for name, value in row.items():
        if name not in ours and value is not None:
            path = paths[name].replace("[]", f"[{row['position']}]") if is_child else paths[name]
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield MarkedWord("\n", visible(f"{path}:"), "label")
            yield MarkedWord(" ", shortened(text, _LONGEST_VALUE), "plain")
