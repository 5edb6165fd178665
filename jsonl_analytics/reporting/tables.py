"""Builds the kinds of table that reports have, each with its columns, its note and its number of rows."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from jsonl_analytics.reporting.model import CrossTable, ReportTable

EXAMPLE_ROWS, MANY_ROWS = 10, 50
_ROWS_BY_PERIOD = {"day": 31, "hour": 24}


def share_table(name: str, title: str, counts: pl.DataFrame, *remarks: str) -> ReportTable:
    """Show counts with their `share`. The note gives the `total`, which counts what `share_of` names."""
    note = ""
    if counts.height:
        whole = f"{counts['total'][0]:,} {counts['share_of'][0].removeprefix('all ')}"
        note = " ".join([f"Shares are of the {whole}.", *remarks])
    columns = counts.drop("total", "share_of", "share_low", "share_high", strict=False).columns
    return ReportTable(name, title, counts, note, columns)


def period_table(period: str, frame: pl.DataFrame, metrics: Sequence[str], zone: str) -> ReportTable:
    """Show the metrics of each `day` or each `hour`."""
    table = ReportTable(f"by_{period}", f"By {period}", frame, f"In {zone}.", (period, *metrics))
    return replace(table, rows=_ROWS_BY_PERIOD[period], is_detail=period == "hour")


def example_table(
    name: str, title: str, frame: pl.DataFrame, columns: Sequence[str] = (), note: str = ""
) -> ReportTable:
    """Show the first few rows of a list, in those of the columns that the frame has."""
    shown = [column for column in columns if column in frame]
    return ReportTable(name, title, frame, note, shown, rows=EXAMPLE_ROWS)


def shown_as(table: ReportTable, frame: pl.DataFrame) -> ReportTable:
    """Show people another frame, while JSON keeps the table's."""
    return replace(table, pieces=[replace(table, frame=frame)])


def crossed(table: ReportTable, cells: pl.DataFrame) -> ReportTable:
    """Show a table as a cross table. The three columns of `cells` go down, across and inside."""
    down, across, inside = cells.columns
    # A heading across must differ from the one in the corner.
    frame = cells.with_columns(pl.col(across).replace(down, f"{down} "))
    frame = frame.pivot(across, index=down, values=inside)
    return replace(table, pieces=[CrossTable("", table.title, frame, table.note, is_main=table.is_main)])
