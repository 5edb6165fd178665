"""The mean of each number and boolean, with a 95% interval for independent rows."""

from collections.abc import Collection

import polars as pl

from jsonl_analytics.formats.custom.analysis.columns import measured
from jsonl_analytics.frames import eager
from jsonl_analytics.stats import intervals, sums
from jsonl_analytics.stats.fields import Aliases
from jsonl_analytics.stats.grouping import Keys, each_part
from jsonl_analytics.stats.source import Source, schema_of
from jsonl_analytics.tables.declarations import FLOAT, INT
from jsonl_analytics.tables.format import By


def bound_names(name: str, columns: Collection[str]) -> tuple[str, str]:
    """`NAME_low` and `NAME_high`. They give way to a column of the user's that is called so."""
    low, high = f"{name}_low", f"{name}_high"
    while low in columns or high in columns:
        low, high = f"{low}_", f"{high}_"
    return low, high


def means(source: Source, by: By, aliases: Aliases) -> pl.DataFrame:
    schema, keys = schema_of(source), Keys.of(by, source, aliases)
    # A group's own key has no mean worth giving.
    names = [
        name
        for name in measured(schema)
        if not any(key.meta.undo_aliases().meta.eq(pl.col(name)) for key in keys.expressions)
    ]
    numbers = [name for name in names if schema[name] != pl.Boolean]

    totals = _totals(source, keys, names)
    totals = totals.with_columns(
        sums.ratio(f"sum:{name}", f"count:{name}").alias(f"mean:{name}") for name in names
    )
    squares = _squared_deviations(source, keys, numbers, totals)

    columns = []
    for name in names:
        mean, count = pl.col(f"mean:{name}"), pl.col(f"count:{name}")
        if name in numbers:
            error = (
                squares[f"squares:{name}"] / (totals[f"count:{name}"] - 1) / totals[f"count:{name}"]
            ).sqrt()
            half = pl.lit(intervals.margin(error, totals[f"count:{name}"]))
            low, high = sums.finite(mean - half), sums.finite(mean + half)
        else:
            low, high = intervals.wilson(mean, count)
        low_name, high_name = bound_names(name, schema)
        columns += [mean.alias(name), low.alias(low_name), high.alias(high_name)]
    return keys.labelled(totals.select(*keys.names, "records", *columns))


def _value(name: str) -> pl.Expr:
    return pl.col(name).cast(FLOAT).fill_nan(None)


def _totals(source: Source, keys: Keys, names: list[str]) -> pl.DataFrame:
    values = {"records": sums.one()}
    for name in names:
        values |= {f"sum:{name}": _value(name), f"count:{name}": _value(name).is_not_null().cast(INT)}

    def of_part(rows: pl.LazyFrame) -> pl.DataFrame:
        terms = eager(rows.select(*keys.names, **values))
        return sums.of_part(terms, keys.names, {name: pl.col(name) for name in values})

    return sums.total(each_part(source, keys, of_part), keys.names)


def _squared_deviations(source: Source, keys: Keys, names: list[str], totals: pl.DataFrame) -> pl.DataFrame:
    """A second pass, as sums of squares would lose the spread of large values, such as times in seconds."""
    if not names:
        return totals
    centres = totals.lazy().select(*keys.names, *(f"mean:{name}" for name in names))
    values = {f"squares:{name}": (_value(name) - pl.col(f"mean:{name}")) ** 2 for name in names}

    def of_part(rows: pl.LazyFrame) -> pl.DataFrame:
        rows = rows.select(*keys.names, *names)
        if keys.names:
            rows = rows.join(centres, on=keys.names, nulls_equal=True, maintain_order="left")
        else:
            rows = rows.join(centres, how="cross")
        return sums.of_part(eager(rows), keys.names, values)

    return sums.total(each_part(source, keys, of_part), keys.names)
