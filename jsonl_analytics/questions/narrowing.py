"""Keeps the records that meet a test, with their rows in the other tables, and says what it left out."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import counted

Judge = Callable[[pl.LazyFrame], pl.Series]
"""Says whether each row of the first table meets the test, or gives null where it cannot tell."""


class Matches(NamedTuple):
    """A bit for each record of a part, so that the condition is worked out only once."""

    first_record: int
    is_met: pl.Series

    @classmethod
    def of(cls, records: pl.Series, met: pl.Series) -> "Matches":
        """`met` are some of the part's `records`."""
        ends = records.to_frame("record").select(first=pl.min("record"), last=pl.max("record"))
        first, last = ends.fill_null(0).row(0)
        return cls(first, pl.repeat(False, last - first + 1, eager=True).scatter(met - first, True))

    def test(self) -> pl.Expr:
        at = (pl.col("record") - self.first_record).clip(0, len(self.is_met) - 1)
        # A row of no record, such as an unreferenced asset, stays.
        return pl.lit(self.is_met).gather(at).fill_null(True)


@dataclass
class _Tally:
    """Of the rows that were still selected."""

    rows: int = 0
    met: int = 0
    null_results: int = 0

    def add(self, other: "_Tally") -> None:
        self.rows += other.rows
        self.met += other.met
        self.null_results += other.null_results


def filtered(tables: Tables, test: pl.Expr, option: str, null_reason: str) -> Tables:
    return narrowed(tables, lambda rows: eager(rows.select(test)).to_series(), option, option, null_reason)


def narrowed(tables: Tables, judge: Judge, name_in_note: str, option: str, null_reason: str) -> Tables:
    """`name_in_note` must not quote a user's text. `option` opens a refusal.

    `null_reason` is what a row has if the test cannot tell, such as "no date".
    """
    format, parts = tables.format, []
    judged, spared = defaultdict[str, _Tally](_Tally), defaultdict[str, _Tally](_Tally)
    for part, (matches, tally) in zip(tables.parts, tables.stream(partial(_matches, judge)), strict=True):
        run = part.short_name if format.has_separate_runs else tables.name
        if tables.spares(part):
            parts.append(part)
            spared[run].add(tally)
        else:
            parts.append(_narrowed(part, matches))
            judged[run].add(tally)

    kept = replace(tables, parts=parts, unfiltered=tables.unfiltered or tables)
    for run, tally in judged.items():
        if tally.rows and not tally.met and run not in spared:
            raise UsageError(f"{option}: no record of {run} meets it")
        kept = kept.with_note(run, f"{name_in_note} {_what_it_left_out(format, tally, null_reason)}")
    for run, tally in spared.items():
        if tally.met < tally.rows:
            stored = counted(tally.rows - tally.met, f"stored {format.row_noun}")
            kept = kept.with_note(
                run, f"{name_in_note} no longer holds for {stored}, but an append takes nothing out"
            )
    return kept


def _what_it_left_out(format: Format, tally: _Tally, null_reason: str) -> str:
    verb = "unselects" if format.selection_column else "leaves out"
    note = f"{verb} {tally.rows - tally.met:,} of {counted(tally.rows, format.row_noun)}"
    if tally.null_results:
        note += (
            f", of which {tally.null_results:,} {'has' if tally.null_results == 1 else 'have'} {null_reason}"
        )
    return note


def _matches(judge: Judge, part: Part) -> tuple[Matches, _Tally]:
    rows, selection = part[part.format.main], part.format.selection_column
    records = eager(rows.select("record", selected=pl.col(selection) if selection else True))
    selected = records.with_columns(is_met=judge(rows)).filter("selected")
    met = selected.filter("is_met")["record"]
    return Matches.of(records["record"], met), _Tally(
        selected.height, len(met), selected["is_met"].null_count()
    )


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
