"""Keeps the records that meet a test, with their rows in the other tables, and says what it left out."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import counted

Judge = Callable[[pl.LazyFrame], pl.DataFrame]
"""Gives `is_met` for the first table's rows, beside their `:record` and `:selected`."""


class Matches(NamedTuple):
    """A bit for each record of a part, so that the condition is worked out only once."""

    first_record: int
    is_met: pl.Series
    before: int
    after: int

    @classmethod
    def of(cls, records: pl.Series, met: pl.Series, before: int) -> "Matches":
        """`met` are some of the part's `records`."""
        ends = records.to_frame("record").select(first=pl.min("record"), last=pl.max("record"))
        first, last = ends.fill_null(0).row(0)
        is_met = pl.repeat(False, last - first + 1, eager=True).scatter(met - first, True)
        return cls(first, is_met, before, len(met))

    def test(self) -> pl.Expr:
        at = (pl.col("record") - self.first_record).clip(0, len(self.is_met) - 1)
        # A row of no record, such as an unreferenced asset, stays.
        return pl.lit(self.is_met).gather(at).fill_null(True)


def filtered(tables: Tables, test: pl.Expr, option: str, lack: str) -> Tables:
    """`lack` is what a row has if the test cannot tell, such as "no date". The format must have one run."""
    found = narrowed(
        tables, lambda rows: eager(rows.select(":record", ":selected", is_met=test)), option, option
    )
    untested = (
        tables.gather(lambda part: part[tables.format.main].select(test.null_count())).to_series().sum()
    )
    if not untested:
        return found
    *earlier, (run, note) = found.notes
    return replace(found, notes=[*earlier, (run, f"{note}, of which {untested:,} have {lack}")])


def narrowed(tables: Tables, judge: Judge, name_in_note: str, option: str) -> Tables:
    """`name_in_note` must not quote a user's text. `option` opens a refusal."""
    format = tables.format
    before, after, parts = Counter[str](), Counter[str](), []
    for part, matches in zip(tables.parts, tables.stream(partial(_matches, judge)), strict=True):
        run = part.short_name if format.has_separate_runs else tables.name
        before[run] += matches.before
        after[run] += matches.after
        parts.append(_narrowed(part, matches))
    found = replace(tables, parts=parts, unfiltered=tables.unfiltered or tables)
    verb = "unselects" if format.selection_column else "leaves out"
    for run in before:
        if before[run] and not after[run]:
            raise UsageError(f"{option}: no record of {run} meets it")
        rows = counted(before[run], format.row_noun)
        found = found.with_note(run, f"{name_in_note} {verb} {before[run] - after[run]:,} of {rows}")
    return found


def _matches(judge: Judge, part: Part) -> Matches:
    format = part.format
    selected = pl.col(format.selection_column) if format.selection_column else pl.lit(True)
    # Under other names, as a condition may give `record` to a key of the user's.
    rows = judge(
        part[format.main].with_columns(pl.col("record").alias(":record"), selected.alias(":selected"))
    )
    met = rows.filter("is_met", ":selected")[":record"]
    return Matches.of(rows[":record"], met, int(rows[":selected"].sum()))


def _narrowed(part: Part, matches: Matches) -> Part:
    format = part.format
    if format.selection_column:
        return part.with_view(format.main, partial(_unselected, format.selection_column, matches))
    return with_only(part, matches.test())


def with_only(part: Part, test: pl.Expr) -> Part:
    """The rows of every table whose `record` meets the test."""
    for table in part.format.tables:
        part = part.with_view(table, partial(_filtered, table, test))
    return part


def _unselected(column: str, matches: Matches, part: Part) -> pl.LazyFrame:
    return part[part.format.main].with_columns(matches.test().alias(column))


def _filtered(table: str, test: pl.Expr, part: Part) -> pl.LazyFrame:
    return part[table].filter(test)
