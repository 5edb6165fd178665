"""Joins a table of facts, which gives each record the columns of the row that has its key."""

from dataclasses import replace
from functools import partial
from pathlib import PurePath

import polars as pl

from jsonl_analytics.core.capabilities import Preparing
from jsonl_analytics.core.declarations import added_column
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.query.facts import Facts, as_text
from jsonl_analytics.query.fields import field
from jsonl_analytics.wording import counted

# A leading zero marks a code, so 007 is not 7.
_NUMBER = r"^-?(?:0|[1-9][0-9]*)?(?:\.[0-9]*)?(?:[eE][-+]?[0-9]{1,3})?$"
# Before three digits, a comma could mark thousands.
_DECIMAL_COMMA = r"^(-?[0-9]+),([0-9]{1,2}|[0-9]{4,})$"


def join(tables: Tables, facts: Facts) -> Tables:
    format = tables.format
    key, facts = _comparable_keys(tables, facts)
    wider = widened(format, facts)

    def unmatched(part: Part) -> pl.LazyFrame:
        return part[format.main].select(
            unmatched=_row_of(key, facts).null_count().cast(pl.Int64), rows=pl.len().cast(pl.Int64)
        )

    replaced = [name for name in facts.columns.columns if name in format.added_columns]
    for run in tables.runs():
        missing, rows = run.gather(unmatched).sum().row(0)
        if missing:
            tables = tables.with_note(run.name, _unmatched_note(facts, missing, rows))
        if replaced and not facts.is_joined_again:
            tables = tables.with_note(run.name, f"{facts} replaces {', '.join(replaced)} of an earlier join")
    return tables.with_format(wider).with_view(format.main, partial(_with_facts, key, facts))


def matched_key(tables: Tables, facts: Facts) -> pl.Expr:
    """Give, for each record, the key of the row that a join would give it, as the facts spell that key."""
    key, facts = _comparable_keys(tables, replace(facts, columns=facts.keys.to_frame()))
    return pl.lit(facts.columns.to_series()).gather(_row_of(key, facts))


def _comparable_keys(tables: Tables, facts: Facts) -> tuple[pl.Expr, Facts]:
    format = tables.format
    refusal = f"{facts}: its first column must name the key, and there is no column or key"
    key = field(facts.key, tables, refusal=refusal)
    if prepared := set(key.meta.root_names()).intersection(Preparing.of(format).prepared_columns):
        raise UsageError(f"{facts}: {min(prepared)} is worked out after any join, so it cannot be the key")
    (dtype,) = format.tables[format.main].frame([]).select(key).dtypes
    return _matching_equal_numbers(as_text(key, dtype), dtype, facts)


def widened(format: Format, facts: Facts) -> Format:
    """Add the facts' columns. They replace those of an earlier join, so an export can take a newer table."""
    taken = {*format.tables[format.main].columns, *format.aliases} - format.added_columns.keys()
    if clashes := taken.intersection(facts.columns.columns):
        raise UsageError(
            f"{facts}: {format.main} already has {min(clashes)}; give that column another heading"
        )
    about = f"From {PurePath(facts.name).name}, by {facts.key}."
    return format.with_columns(
        {name: added_column(dtype, about) for name, dtype in facts.columns.schema.items()}
    )


def _matching_equal_numbers(key: pl.Expr, dtype: pl.DataType, facts: Facts) -> tuple[pl.Expr, Facts]:
    """Respell the keys of the records and of the facts, so that each number has one spelling."""
    respelt = _as_a_number if dtype.is_numeric() else _without_point_zero
    keys = facts.keys.to_frame("typed").with_columns(key=respelt(pl.col("typed")))
    clashes = keys.filter(pl.col("key").is_duplicated()).sort("key", "typed")["typed"]
    if len(clashes) and dtype.is_numeric():
        raise InputError(
            f"{facts}: the keys {clashes[0]} and {clashes[1]} are one number; "
            "a join would count its records twice"
        )
    if len(clashes):
        return key, facts
    if not dtype.is_integer():  # Integers have one spelling already, and this runs on every record.
        key = respelt(key)
    order = keys["key"].arg_sort()
    return key, replace(facts, keys=keys["key"].gather(order), columns=facts.columns[order])


def _without_point_zero(text: pl.Expr) -> pl.Expr:
    """Respell only 7.0 as 7. Where the records have text, 3.1 and 3.10 may well be two versions."""
    return text.str.replace(r"^(0|-?[1-9][0-9]*)\.0*$", "${1}")


def _as_a_number(text: pl.Expr) -> pl.Expr:
    text = text.str.replace(_DECIMAL_COMMA, "${1}.${2}")
    number = pl.when(text.str.contains(_NUMBER)).then(text.cast(pl.Float64, strict=False))
    # From the digits, as a float cannot tell long ids apart.
    whole_as_typed = text.str.extract(r"^(-?[1-9][0-9]*)(?:\.0*)?$")
    whole = pl.when(number == number.floor()).then(number.cast(pl.Int64, strict=False))
    return pl.coalesce(whole_as_typed, whole.cast(pl.String), number.cast(pl.String), text)


def _unmatched_note(facts: Facts, missing: int, rows: int) -> str:
    note = f"{facts} has no row for {missing:,} of {counted(rows, 'record')}, so their facts are null"
    if missing == rows:
        note += " (007 is not 7, Ann is not ann, and a day is written 2026-03-01)"
    return note


def _row_of(key: pl.Expr, facts: Facts) -> pl.Expr:
    """Find each key's row by a search, since a join would hash the whole table again for each part."""
    keys = pl.lit(facts.keys)
    at = keys.search_sorted(key).clip(upper_bound=len(facts.keys) - 1)
    return pl.when(keys.gather(at) == key).then(at)


def _with_facts(key: pl.Expr, facts: Facts, part: Part) -> pl.LazyFrame:
    rows = part[part.format.main].with_columns(_row_of(key, facts).alias(":row"))
    values = (pl.lit(column).gather(pl.col(":row")).alias(column.name) for column in facts.columns)
    return rows.with_columns(values).drop(":row")
