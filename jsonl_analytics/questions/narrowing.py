"""Keeps the records that meet a test, with their rows in the other tables, and says what it left out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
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


def filtered(tables: Tables, test: pl.Expr, option: str, lack: str) -> Tables:
    return narrowed(tables, lambda rows: eager(rows.select(test)).to_series(), option, option, lack)


def narrowed(tables: Tables, judge: Judge, name_in_note: str, option: str, lack: str) -> Tables:
    """`name_in_note` must not quote a user's text. `option` opens a refusal.

    `lack` is what a row has if the test cannot tell, such as "no date".
    """
    format, parts = tables.format, []
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for part, (matches, tally) in zip(tables.parts, tables.stream(partial(_matches, judge)), strict=True):
        if tables.is_appending and part.export:
            parts.append(part)
            tally = Counter(stored=tally["rows"], stored_unmet=tally["rows"] - tally["met"])
        else:
            parts.append(_narrowed(part, matches))
        tallies[part.short_name if format.has_separate_runs else tables.name].update(tally)
    kept = replace(tables, parts=parts, unfiltered=tables.unfiltered or tables)
    for run, tally in tallies.items():
        if tally["rows"] and not tally["met"] and not tally["stored"]:
            raise UsageError(f"{option}: no record of {run} meets it")
        for note in _notes(format, tally, name_in_note, lack):
            kept = kept.with_note(run, note)
    return kept


def _notes(format: Format, tally: Counter[str], test: str, lack: str) -> Iterator[str]:
    if tally["rows"] or not tally["stored"]:
        verb = "unselects" if format.selection_column else "leaves out"
        note = f"{test} {verb} {tally['rows'] - tally['met']:,} of {counted(tally['rows'], format.row_noun)}"
        yield f"{note}, of which {tally['untold']:,} have {lack}" if tally["untold"] else note
    if tally["stored_unmet"]:
        stored = counted(tally["stored_unmet"], f"stored {format.row_noun}")
        yield f"{test} no longer holds for {stored}, but an append takes nothing out"


def _matches(judge: Judge, part: Part) -> tuple[Matches, Counter[str]]:
    """With counts of the `rows` that were still selected, those that `met` the test and those `untold`."""
    rows, selection = part[part.format.main], part.format.selection_column
    judged = eager(rows.select("record", selected=pl.col(selection) if selection else True))
    selected = judged.with_columns(is_met=judge(rows)).filter("selected")
    met = selected.filter("is_met")["record"]
    tally = Counter(rows=selected.height, met=len(met), untold=selected["is_met"].null_count())
    return Matches.of(judged["record"], met), tally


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
