"""`where`: keeps the records that meet a condition in SQL."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.questions import sql_text
from jsonl_analytics.stats.fields import UnknownKeyError, declared_field, field, is_hidden
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import counted

_ONE_ROW_AT_A_TIME = "a condition looks at one row at a time; the sql command has aggregates and subqueries"


class _Condition(NamedTuple):
    text: str
    fields: dict[str, pl.Expr]
    """What its names stand for, where they are no columns."""

    def applied_to(self, rows: pl.LazyFrame, *others: str) -> pl.LazyFrame:
        """`is_met`, which is null where the condition cannot tell, after these other columns."""
        # On a line of its own, a comment at its end swallows nothing of ours.
        columns = [*others, f"({sql_text.with_paths_quoted(self.text)}\n) AS is_met"]
        context = pl.SQLContext(records=self.named(rows), eager=False)
        return context.execute(f"SELECT {', '.join(columns)} FROM records")

    def named(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.with_columns(value.alias(name) for name, value in self.fields.items())

    def names(self) -> set[str]:
        """Its words, and the columns behind them."""
        return sql_text.names_in(self.text).union(*(own.meta.root_names() for own in self.fields.values()))

    def refusal(self, cause: str) -> UsageError:
        return UsageError(f"--where {self.text}: {cause}")

    def fault(self, error: BaseException) -> UsageError:
        if "GROUP BY" in str(error):
            return self.refusal(_ONE_ROW_AT_A_TIME)
        # Polars' place is in our query, and the bracket that it may name is ours.
        cause = re.sub(r" at Line: \d+, Column: \d+", "", sql_text.cause_of(error))
        return self.refusal(
            cause.replace("Expected: ), ", "Expected: AND or OR, ").replace("found: )", "found: its end")
        )


class _Matches(NamedTuple):
    """A bit for each record of a part, so that the condition is worked out only once."""

    first_record: int
    is_met: pl.Series
    before: int
    after: int

    def test(self) -> pl.Expr:
        at = (pl.col("record") - self.first_record).clip(0, len(self.is_met) - 1)
        # A row of no record, such as an unreferenced asset, stays.
        return pl.lit(self.is_met).gather(at).fill_null(True)


def _parsed(text: str, format: Format, look_up: Callable[[str], pl.Expr]) -> _Condition:
    hiding = (name for name in sql_text.names_in(text) if is_hidden(name, format.aliases))
    condition = _Condition(text, {name: format.aliases[name] for name in hiding})
    if not text.strip():
        raise UsageError('--where needs a condition, such as "line > 10"')
    if sql_text.closes_an_unopened_bracket(text):
        raise condition.refusal("a closing bracket has no opening one")
    if sql_text.bare_words(text) & {"select", "over"}:
        raise condition.refusal(_ONE_ROW_AT_A_TIME)
    trial = _with_names_looked_up(condition, format, look_up)
    columns = condition.named(format.tables[format.main].frame([]).lazy()).collect_schema()
    if slip := sql_text.slip_in(text, [name for name in columns if columns[name].is_temporal()]):
        raise condition.refusal(slip)
    if trial.height:
        raise condition.refusal(_ONE_ROW_AT_A_TIME)
    if trial["is_met"].dtype != pl.Boolean:
        raise condition.refusal("it is neither true nor false; compare it with something")
    if prepared := condition.names().intersection(format.prepared_columns):
        raise condition.refusal(
            f"{min(prepared)} is worked out from the rows that are left, so it cannot choose them; "
            "use the sql command, or filter the frame"
        )
    return condition


def _with_names_looked_up(
    condition: _Condition, format: Format, look_up: Callable[[str], pl.Expr]
) -> pl.DataFrame:
    """Tries it on no rows, and adds each name that Polars misses to its fields. Gives the last trial."""
    no_rows = format.tables[format.main].frame([]).lazy()
    while True:
        try:
            return eager(condition.applied_to(no_rows))
        except sql_text.SQL_FAULTS as error:
            name = sql_text.unknown_column(error)
            if name is None or name in condition.fields:
                raise condition.fault(error) from None
            condition.fields[name] = look_up(name)


def check_ahead(text: str, format: Format) -> None:
    """Refuse what is wrong whatever the rows. An unknown name may yet be a key in `extra`."""

    def declared(name: str) -> pl.Expr:
        found = declared_field(name, format.tables[format.main].schema, format.aliases)
        if found is None:
            raise UnknownKeyError(name)
        return found

    with suppress(UnknownKeyError):
        _parsed(text, format, declared)


def where(tables: Tables, text: str) -> Tables:
    format = tables.format

    def look_up(name: str) -> pl.Expr:
        refusal = f"--where {text}: no column or key"
        if f'"{name}"' in text:
            refusal = f"--where {text}: text goes in single quotes, and there is no column or key"
        return field(name, tables, format.aliases, refusal)

    condition = _parsed(text, format, look_up)
    before, after, parts = Counter[str](), Counter[str](), []
    for part, matches in zip(tables.parts, tables.stream(partial(_matches, condition)), strict=True):
        run = part.short_name if format.has_separate_runs else tables.name
        before[run] += matches.before
        after[run] += matches.after
        parts.append(_narrowed(part, matches))
    narrowed = replace(tables, parts=parts)
    for run in before:
        if before[run] and not after[run]:
            raise condition.refusal(f"no record of {run} meets it")
        narrowed = narrowed.with_note(run, _note(format, before[run], after[run]))
    names = tables.condition_names | condition.names()
    return replace(narrowed, unfiltered=tables.unfiltered or tables, condition_names=names)


def _note(format: Format, before: int, after: int) -> str:
    verb = "unselects" if format.selection_column else "leaves out"
    return f"the condition {verb} {before - after:,} of {counted(before, 'record')}"


def _matches(condition: _Condition, part: Part) -> _Matches:
    selected = part.format.selection_column
    try:
        # The condition may give the name `record` to a key of the user's.
        numbered = part[part.format.main].with_columns(pl.col("record").alias(":record"))
        others = '":record" AS record', f"{selected or 'true'} AS was_selected"
        rows = eager(condition.applied_to(numbered, *others))
    except sql_text.SQL_FAULTS as error:
        raise condition.fault(error) from None
    first, last = rows.select(first=pl.min("record"), last=pl.max("record")).fill_null(0).row(0)
    met = rows.filter("is_met", "was_selected")["record"]
    is_met = pl.repeat(False, last - first + 1, eager=True).scatter(met - first, True)
    return _Matches(first, is_met, int(rows["was_selected"].sum()), len(met))


def _narrowed(part: Part, matches: _Matches) -> Part:
    format = part.format
    if format.selection_column:
        return part.with_view(format.main, partial(_unselected, format.selection_column, matches))
    for table in format.tables:
        part = part.with_view(table, partial(_filtered, table, matches))
    return part


def _unselected(column: str, matches: _Matches, part: Part) -> pl.LazyFrame:
    return part[part.format.main].with_columns(matches.test().alias(column))


def _filtered(table: str, matches: _Matches, part: Part) -> pl.LazyFrame:
    return part[table].filter(matches.test())
