"""`where`: keeps the records that meet a condition in SQL."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.questions import sql_text
from jsonl_analytics.questions.narrowing import narrowed
from jsonl_analytics.questions.sql_casts import MisleadingSqlError, with_casts
from jsonl_analytics.stats.fields import UnknownKeyError, declared_field, field, is_hidden
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.tables import Tables

_ONE_ROW_AT_A_TIME = "a condition looks at one row at a time; the sql command has aggregates and subqueries"


class _Condition(NamedTuple):
    text: str
    sql: str
    """As Polars gets it."""
    fields: dict[str, pl.Expr]
    """What its names stand for, where they are no columns."""

    def applied_to(self, rows: pl.LazyFrame) -> pl.Series:
        """Null where the condition cannot tell."""
        # On a line of its own, a comment at its end swallows nothing of ours.
        # Beside a column, a constant has a value for each row, and an aggregate is refused.
        query = f'SELECT ({self.sql}\n) AS ":is_met", record FROM records'
        return eager(pl.SQLContext(records=self.named(rows), eager=False).execute(query)).to_series()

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


def _parsed(text: str, format: Format, look_up: Callable[[str], pl.Expr]) -> _Condition:
    hiding = (name for name in sql_text.names_in(text) if is_hidden(name, format.aliases))
    sql = sql_text.with_names_quoted(text, format.aliases)
    condition = _Condition(text, sql, {name: format.aliases[name] for name in hiding})
    if not text.strip():
        raise UsageError('--where needs a condition, such as "line > 10"')
    if sql_text.closes_an_unopened_bracket(text):
        raise condition.refusal("a closing bracket has no opening one")
    if sql_text.looks_across_rows(text):
        raise condition.refusal(_ONE_ROW_AT_A_TIME)

    no_rows = format.tables[format.main].frame([]).lazy()
    if _trial_with_names_looked_up(condition, no_rows, look_up).dtype != pl.Boolean:
        raise condition.refusal("it is neither true nor false; compare it with something")
    if prepared := condition.names().intersection(format.prepared_columns):
        raise condition.refusal(
            f"{min(prepared)} is worked out from the rows that are left, so it cannot choose them; "
            "use the sql command, or filter the frame"
        )
    try:
        exact = with_casts(sql, lambda variant: condition._replace(sql=variant).applied_to(no_rows))
    except MisleadingSqlError as error:
        raise condition.refusal(str(error)) from None
    return condition._replace(sql=exact)


def _trial_with_names_looked_up(
    condition: _Condition, no_rows: pl.LazyFrame, look_up: Callable[[str], pl.Expr]
) -> pl.Series:
    """Adds each name that Polars misses to the condition's fields."""
    while True:
        try:
            return condition.applied_to(no_rows)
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
    judge = partial(_judged, condition)
    kept = narrowed(tables, judge, "the condition", f"--where {text}", "a null where it needs a value")
    return replace(kept, condition_names=tables.condition_names | condition.names())


def _judged(condition: _Condition, rows: pl.LazyFrame) -> pl.Series:
    try:
        return condition.applied_to(rows)
    except sql_text.SQL_FAULTS as error:
        raise condition.fault(error) from None
