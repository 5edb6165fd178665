"""The table `columns`: one row for each column of every table."""

import json
from dataclasses import replace
from typing import Any

import polars as pl

from jsonl_analytics.formats.custom.analysis.summaries import SKETCH_HASHES, Summary, summaries
from jsonl_analytics.formats.custom.values import LARGEST_EXACT_FLOAT
from jsonl_analytics.tables.declarations import FLOAT, INT, STRING, TIME, Column, Table, text
from jsonl_analytics.tables.tables import Tables

QUARTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}
EXPORTED = Table(
    "One row a column of the records or of a child table.",
    {
        "table_name": Column(STRING, "Its table."),
        "column_name": Column(STRING, "Its name."),
        "path": Column(STRING, "Where its value stands in a record."),
        "type": Column(STRING, "`integer`, `number`, `boolean`, `string`, `date`, `timestamp` or `json`."),
        "present": Column(INT, "Rows in which it is not null."),
        "share_present": Column(FLOAT, "Those, as a share of the table's rows."),
        "distinct_values": Column(INT, "Not counting null."),
        "minimum": Column(FLOAT, "Of a number."),
        **dict.fromkeys(QUARTILES, Column(FLOAT, "Of a number, interpolated between two values.")),
        "maximum": Column(FLOAT, "Of a number."),
        "earliest": Column(TIME, "Of a date or a time."),
        "latest": Column(TIME, "Of a date or a time."),
        "commonest": text("Up to ten values, as JSON with their counts. Among more, only those that repeat."),
        "approximate": Column(STRING, "The figures of this row that are estimates, if any."),
    },
)


def all_summaries(tables: Tables, has_text: bool = True) -> list[Summary]:
    names = [name for name, table in tables.format.tables.items() if not table.is_optional]
    found = [own for name in names if tables.has_table(name) for own in summaries(tables, name)]
    found = [own for own in found if own.present or own.name != "extra"]
    return [own if has_text or not own.column.is_text else replace(own, commonest=[]) for own in found]


def type_of(column: Column) -> str:
    if column.is_json:
        return "json"
    if column.dtype.is_numeric():
        return "integer" if column.dtype.is_integer() else "number"
    return "timestamp" if column.dtype == pl.Datetime else str(column.dtype).lower()


def approximate_figures(own: Summary) -> list[str]:
    figures = []
    if own.is_sampled and own.distinct >= SKETCH_HASHES:
        figures.append("distinct values")
    if own.present and own.column.dtype.is_integer() and max(-own.least, own.most) > LARGEST_EXACT_FLOAT:
        figures += ["range", "quartiles"]
    elif own.is_sampled and own.present and own.column.dtype.is_numeric():
        figures.append("quartiles")
    if own.is_sampled and own.commonest and len(own.commonest) < own.distinct:
        figures.append("choice of commonest values")
    return figures


def _row(own: Summary) -> dict[str, Any]:
    row = {
        "table_name": own.table,
        "column_name": own.name,
        "path": own.column.path,
        "type": type_of(own.column),
        "present": own.present,
        "share_present": own.present / own.rows if own.rows else None,
        "distinct_values": own.distinct,
        "commonest": [{"value": value, "count": count} for value, count in own.commonest],
        "approximate": ", ".join(approximate_figures(own)) or None,
    }
    if own.present and own.column.dtype.is_numeric():
        row |= {"minimum": float(own.least), "maximum": float(own.most)}
        row |= {name: own.sample.cast(FLOAT).quantile(at, "linear") for name, at in QUARTILES.items()}
    elif own.present and own.column.dtype in (pl.Date, pl.Datetime):
        row["earliest"], row["latest"] = pl.Series([own.least, own.most]).cast(TIME)
    return row


def profile(found: list[Summary]) -> pl.DataFrame:
    schema = dict(EXPORTED.schema) | {"commonest": pl.List(pl.Struct({"value": STRING, "count": INT}))}
    return pl.DataFrame(map(_row, found), schema).rename({"table_name": "table", "column_name": "column"})


def for_export(tables: Tables) -> pl.DataFrame:
    """Flat, and with names that SQL does not reserve."""
    rows = [_row(own) for own in all_summaries(tables)]
    for row in rows:
        row["commonest"] = json.dumps(row["commonest"], ensure_ascii=False)
    return pl.DataFrame(rows, EXPORTED.schema)
