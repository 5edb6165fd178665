"""Keeps the records that meet a condition, and says what it left out."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.capabilities import Combining, Preparing
from jsonl_analytics.core.declarations import column_name
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.query import sql_text
from jsonl_analytics.query.fields import UnknownKeyError, declared_field, field, is_hidden
from jsonl_analytics.query.lists import with_list_tests
from jsonl_analytics.query.sql_casts import MisleadingSqlError, with_casts
from jsonl_analytics.validation.issues import UNREAD_FILE_CODES
from jsonl_analytics.wording import counted, first_few, suggestion

RowTest = Callable[[pl.LazyFrame], pl.Series]
"""A test says whether each row of the main table meets it, or gives null where it cannot tell."""

_EXPRESSION = "the expression"
_NOT_A_TEST = "it is neither true nor false; compare it with something"
_ONE_ROW_AT_A_TIME = "a condition looks at one row at a time; the sql command has aggregates and subqueries"


class Matches(NamedTuple):
    """Matches hold a bit for each record of a part, so that a condition is worked out only once."""

    first_record: int
    is_met: pl.Series

    @classmethod
    def of(cls, records: pl.Series, met: pl.Series) -> "Matches":
        """Mark the record numbers in `met`, out of all the part's `records`."""
        ends = records.to_frame("record").select(first=pl.min("record"), last=pl.max("record"))
        first, last = ends.fill_null(0).row(0)
        return cls(first, pl.repeat(False, last - first + 1, eager=True).scatter(met - first, True))

    def test(self) -> pl.Expr:
        at = (pl.col("record") - self.first_record).clip(0, len(self.is_met) - 1)
        # A row of no record, such as an unreferenced asset, stays.
        return pl.lit(self.is_met).gather(at).fill_null(True)


@dataclass
class _Tally:
    """A tally counts only the rows that no earlier condition has unselected."""

    rows: int = 0
    met: int = 0
    null_results: int = 0

    def add(self, other: "_Tally") -> None:
        self.rows += other.rows
        self.met += other.met
        self.null_results += other.null_results


class _Condition(NamedTuple):
    text: str
    sql: str
    """Polars gets this text, which has the quotes and casts that it needs."""
    fields: dict[str, pl.Expr]
    """These expressions stand for the names in the text that are no columns."""
    option: str = "--where"

    def run(self, rows: pl.LazyFrame) -> pl.Series:
        rows = rows.with_columns(value.alias(name) for name, value in self.fields.items())
        # On a line of its own, a comment at its end swallows nothing of ours.
        # Beside a column, a constant has a value for each row, and an aggregate is refused.
        query = f'SELECT ({self.sql}\n) AS ":is_met", record FROM records'
        return eager(pl.SQLContext(records=rows, eager=False).execute(query)).to_series()

    def test(self, rows: pl.LazyFrame) -> pl.Series:
        """Run the condition, and turn an error of Polars into a refusal."""
        try:
            return self.run(rows)
        except sql_text.SQL_FAULTS as error:
            raise self.fault(error) from None

    def names(self) -> set[str]:
        """List the names in the condition, and the columns that they stand for."""
        columns = (value.meta.root_names() for value in self.fields.values())
        return sql_text.names_in(self.text).union(*columns)

    def refusal(self, cause: str) -> UsageError:
        return UsageError(f"{self.option} {self.text}: {cause}")

    def fault(self, error: BaseException) -> UsageError:
        if "GROUP BY" in str(error):
            return self.refusal(_ONE_ROW_AT_A_TIME)
        # Polars' place is in our query, and the bracket that it may name is ours.
        cause = re.sub(r" at Line: \d+, Column: \d+", "", sql_text.cause_of(error))
        return self.refusal(
            cause.replace("Expected: ), ", "Expected: AND or OR, ").replace("found: )", "found: its end")
        )


def where(tables: Tables, condition: str | pl.Expr) -> Tables:
    """Keep the records that meet a condition in SQL, or a Polars expression."""
    test: RowTest
    if isinstance(condition, str):
        parsed = _condition_on(tables, condition)
        test, names, option = parsed.test, parsed.names(), f"--where {condition}"
        columns = names.intersection([*tables.schema, *parsed.fields])
    else:
        test, names = _test_of_expression(tables, condition)
        columns, option = names, f"{_EXPRESSION} {condition}"
    # An append must store every log that it reads, or it would read it again each night.
    if tables.format.has_separate_runs and columns == {tables.format.name_column} and not tables.is_appending:
        kept = _picked_runs(tables, test, option)
    else:
        kept = _narrowed(tables, test, "the condition", option, "a null where it needs a value")
    return replace(kept, condition_names=tables.condition_names | names)


def _picked_runs(tables: Tables, test: RowTest, option: str) -> Tables:
    runs = tables.runs()
    names = pl.Series(tables.format.name_column, [run.name for run in runs])
    rows = names.to_frame().lazy().with_columns(record=pl.int_range(pl.len()))
    picked = set(names.filter(test(rows)))
    if not picked:
        raise UsageError(f"{option}: no run meets it; the runs are {first_few(names.to_list())}")
    for run in (run for run in runs if run.name not in picked):
        # The issue of a file without records is kept with some run, and a gate must see it.
        if any(run.counts.errors[code] or run.counts.warnings[code] for code in UNREAD_FILE_CODES):
            raise UsageError(f"{option}: a file could not be read; see validate, or name the runs' own files")

    def only_picked(every_run: Tables) -> Tables:
        return replace(every_run, parts=[part for part in every_run.parts if part.run_name in picked])

    return replace(only_picked(tables), unfiltered=only_picked(tables.unfiltered or tables))


def _test_of_expression(tables: Tables, expression: pl.Expr) -> tuple[RowTest, set[str]]:
    """Also name the keys and the columns that the expression looks at."""
    condition = _Condition(str(expression), "", {}, _EXPRESSION)
    if expression.meta.has_multiple_outputs():
        raise condition.refusal("it stands for several columns; name each column")
    if not expression.meta.is_row_separable():
        raise condition.refusal("a condition looks at one row at a time; filter the frame instead")
    refusal = f"{_EXPRESSION} {expression}: no column or key"
    fields = {name: field(name, tables, refusal) for name in expression.meta.root_names()}
    names = set(fields).union(*(value.meta.root_names() for value in fields.values()))
    _refuse_prepared_columns(condition, names, tables.format)

    def test(rows: pl.LazyFrame) -> pl.Series:
        try:
            return eager(rows.with_columns(**fields).select("record", expression.alias(":is_met")))[":is_met"]
        except sql_text.SQL_FAULTS as error:
            raise condition.fault(error) from None

    if test(pl.LazyFrame(schema=tables.schema)).dtype != pl.Boolean:
        raise condition.refusal(_NOT_A_TEST)
    return test, names


def _refuse_prepared_columns(condition: _Condition, names: set[str], format: Format) -> None:
    if prepared := names.intersection(Preparing.of(format).prepared_columns):
        raise condition.refusal(
            f"{min(prepared)} is worked out from the rows that are left, so it cannot choose them; "
            "use the sql command, or filter the frame"
        )


def row_test(tables: Tables, text: str) -> RowTest:
    return _condition_on(tables, text).test


def as_row_test(test: pl.Expr) -> RowTest:
    return lambda rows: eager(rows.select(test)).to_series()


def _condition_on(tables: Tables, text: str) -> _Condition:
    def test_of_values(sql: str, no_rows: pl.LazyFrame) -> RowTest:
        return _checked(_Condition(text, sql, {}), no_rows, pl.col).test

    sql, list_tests = with_list_tests(text, tables, test_of_values)

    def look_up(name: str) -> pl.Expr:
        if name in list_tests:
            return list_tests[name]
        refusal = f"--where {text}: no column or key"
        if f'"{name}"' in text:
            refusal = f"--where {text}: text goes in single quotes, and there is no column or key"
        return field(name, tables, refusal=refusal)

    return _parsed(text, sql, tables.format, look_up)


def check_condition(text: str, format: Format) -> None:
    """Refuse what is wrong whatever the rows. An unknown name may yet be a key in `extra`."""

    def declared(name: str) -> pl.Expr:
        value = declared_field(name, format.tables[format.main].schema, format.aliases)
        if value is None:
            raise UnknownKeyError(name)
        return value

    with suppress(UnknownKeyError):
        _parsed(text, text, format, declared)


def _parsed(text: str, sql: str, format: Format, look_up: Callable[[str], pl.Expr]) -> _Condition:
    hiding = (name for name in sql_text.names_in(text) if is_hidden(name, format.aliases))
    sql = sql_text.with_names_quoted(sql, format.aliases)
    condition = _Condition(text, sql, {name: format.aliases[name] for name in hiding})
    if not text.strip():
        raise UsageError('--where needs a condition, such as "line > 10"')
    no_rows = format.tables[format.main].frame([]).lazy()
    condition = _checked(condition, no_rows, look_up)
    _refuse_prepared_columns(condition, condition.names(), format)
    return condition


def run_on_frame(text: str, rows: pl.DataFrame, option: str) -> tuple[pl.Series, list[str]]:
    """Run a condition on a frame of metrics. Also name the columns that it uses."""

    def look_up(name: str) -> pl.Expr:
        if (column := column_name(name.replace(".", "__"))) in rows:
            return pl.col(column)
        raise UnknownKeyError(f"{option} {text}: there is no metric {name}; {suggestion(name, rows.columns)}")

    if not text.strip():
        raise UsageError(f'{option} needs a condition, such as "cost > 50"')
    numbered = rows.lazy().with_columns(record=pl.int_range(pl.len()))
    condition = _Condition(text, sql_text.with_names_quoted(text, ()), {}, option)
    condition = _checked(condition, numbered.clear(), look_up)
    return condition.test(numbered), [name for name in rows.columns if name in condition.names()]


def _checked(condition: _Condition, no_rows: pl.LazyFrame, look_up: Callable[[str], pl.Expr]) -> _Condition:
    """Give the condition with the fields and the casts that it needs, or refuse it."""
    text = condition.text
    if sql_text.closes_an_unopened_bracket(text):
        raise condition.refusal("a closing bracket has no opening one")
    if sql_text.looks_across_rows(text):
        raise condition.refusal(_ONE_ROW_AT_A_TIME)
    if _trial(condition, no_rows, look_up).dtype != pl.Boolean:
        raise condition.refusal(_NOT_A_TEST)
    try:
        exact = with_casts(condition.sql, lambda variant: condition._replace(sql=variant).run(no_rows))
    except MisleadingSqlError as error:
        raise condition.refusal(str(error)) from None
    return condition._replace(sql=exact)


def _trial(condition: _Condition, no_rows: pl.LazyFrame, look_up: Callable[[str], pl.Expr]) -> pl.Series:
    """Run the condition, adding each name that Polars misses to its fields."""
    while True:
        try:
            return condition.run(no_rows)
        except sql_text.SQL_FAULTS as error:
            name = sql_text.unknown_column(error)
            if name is None or name in condition.fields:
                raise condition.fault(error) from None
            condition.fields[name] = look_up(name)


def filtered(tables: Tables, test: pl.Expr, option: str, null_reason: str) -> Tables:
    """Keep the records that meet the test of an option such as `--since`."""
    return _narrowed(tables, as_row_test(test), option, option, null_reason)


def _narrowed(tables: Tables, test: RowTest, name_in_note: str, option: str, null_reason: str) -> Tables:
    """Keep the records that meet the test, and note for each run how many did not.

    `name_in_note` must not quote a user's text. `option` opens a refusal. `null_reason` is what a row has
    if the test cannot tell, such as "no date".
    """
    format, parts = tables.format, []
    tested, spared = defaultdict[str, _Tally](_Tally), defaultdict[str, _Tally](_Tally)
    for part, (matches, tally) in zip(tables.parts, tables.stream(partial(_matches, test)), strict=True):
        run = part.run_name if format.has_separate_runs else tables.name
        if tables.must_keep_whole(part):
            parts.append(part)
            spared[run].add(tally)
            continue
        if column := part.format.selection_column:
            parts.append(part.with_view(format.main, partial(_unselected, column, matches)))
        else:
            parts.append(with_only(part, matches.test()))
        tested[run].add(tally)

    kept = replace(tables, parts=parts, unfiltered=tables.unfiltered or tables)
    for run, tally in tested.items():
        if tally.rows and not tally.met and run not in spared:
            hint = "; to pick runs, give a condition on run by itself" if len(tested) > 1 else ""
            raise UsageError(f"{option}: no record of {run} meets it{hint}")
        kept = kept.with_note(run, f"{name_in_note} {_what_it_left_out(format, tally, null_reason)}")
    for run, tally in spared.items():
        if tally.met < tally.rows:
            stored = counted(tally.rows - tally.met, f"stored {Combining.of(format).row_noun}")
            kept = kept.with_note(
                run, f"{name_in_note} no longer holds for {stored}, but an append takes nothing out"
            )
    return kept


def _matches(test: RowTest, part: Part) -> tuple[Matches, _Tally]:
    rows, selection = part[part.format.main], part.format.selection_column
    records = eager(rows.select("record", selected=pl.col(selection) if selection else True))
    selected = records.with_columns(is_met=test(rows)).filter("selected")
    met = selected.filter("is_met")["record"]
    tally = _Tally(selected.height, len(met), selected["is_met"].null_count())
    return Matches.of(records["record"], met), tally


def _what_it_left_out(format: Format, tally: _Tally, null_reason: str) -> str:
    verb = "unselects" if format.selection_column else "leaves out"
    note = f"{verb} {tally.rows - tally.met:,} of {counted(tally.rows, Combining.of(format).row_noun)}"
    if tally.null_results:
        have = "has" if tally.null_results == 1 else "have"
        note += f", of which {tally.null_results:,} {have} {null_reason}"
    return note


def with_only(part: Part, test: pl.Expr) -> Part:
    """Keep, in every table, the rows whose `record` meets the test."""
    for table in part.format.tables:
        part = part.filtered(table, test)
    return part


def _unselected(column: str, matches: Matches, part: Part) -> pl.LazyFrame:
    return part[part.format.main].with_columns(matches.test().alias(column))
