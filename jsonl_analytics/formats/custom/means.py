"""Works out the mean of each number and boolean, with a 95% interval, and names them for people."""

import re
from collections.abc import Collection, Mapping

import polars as pl

from jsonl_analytics.core.declarations import FLOAT, INT, PROVENANCE, Column, Glossary, Term
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.custom.layout import default_description
from jsonl_analytics.frames import eager
from jsonl_analytics.query.grouping import By, Keys, map_rows_with_keys
from jsonl_analytics.stats import intervals, sums
from jsonl_analytics.wording import visible

IDENTIFIER = re.compile(r"(?i:(^|[^a-z])(id|uid|idx|index|seed|hash))$|[a-z](Id|ID|Idx|Index)$")
_COST = re.compile(
    r"(?<![a-z])(?<!per_)(loss|losses|nll|perplexity|ppl|entropy|bpb|mse|rmse|mae|errors?|wer|cer|costs?"
    r"|price|usd|latency|latencies|ttft|duration|elapsed|runtime|time|minutes|seconds|secs?|millis"
    r"|milliseconds|ms|memory|failed|failures?|timeouts?)(?![a-z])"
)
_NAMES_OF_RESULTS = ("score", "accuracy|acc", "correct|pass|passed|success|solved", "reward|f1|match")


def means(tables: Tables, by: By) -> pl.DataFrame:
    schema, keys = tables.schema, Keys.of(by, tables)
    # A group's own key has no mean worth giving.
    names = [
        name
        for name in measured(schema)
        if not any(key.meta.undo_aliases().meta.eq(pl.col(name)) for key in keys.expressions)
    ]
    numbers = [name for name in names if schema[name] != pl.Boolean]

    totals = _totals(tables, keys, names)
    squares = _squared_deviations(tables, keys, numbers, totals)

    columns = []
    for name in names:
        mean = pl.col(f"mean:{name}")
        if name in numbers:
            counts = totals[f"count:{name}"]
            error = (squares[f"squares:{name}"] / (counts - 1) / counts).sqrt()
            half = pl.lit(intervals.margin(error, counts))
            low, high = sums.finite(mean - half), sums.finite(mean + half)
        else:
            low, high = intervals.wilson(mean, pl.col(f"count:{name}"))
        low_name, high_name = bound_names(name, schema)
        columns += [mean.alias(name), low.alias(low_name), high.alias(high_name)]
    return keys.labelled(totals.select(*keys.names, "records", *columns))


def measured(schema: pl.Schema) -> list[str]:
    """Name the columns that have a mean: the numbers and booleans."""
    names = (name for name in schema if name not in PROVENANCE and name != "records")
    return [name for name in names if schema[name].is_numeric() or schema[name] == pl.Boolean]


def _value(name: str) -> pl.Expr:
    return pl.col(name).cast(FLOAT).fill_nan(None)


def _totals(tables: Tables, keys: Keys, names: list[str]) -> pl.DataFrame:
    values = {"records": sums.one()}
    for name in names:
        values |= {f"sum:{name}": _value(name), f"count:{name}": _value(name).is_not_null().cast(INT)}

    def of_part(rows: pl.LazyFrame) -> pl.DataFrame:
        terms = eager(rows.select(*keys.names, **values))
        return sums.of_part(terms, keys.names, {name: pl.col(name) for name in values})

    totals = sums.total(map_rows_with_keys(tables, keys, of_part), keys.names)
    averages = {f"mean:{name}": sums.ratio(f"sum:{name}", f"count:{name}") for name in names}
    return totals.with_columns(**averages)


def _squared_deviations(tables: Tables, keys: Keys, names: list[str], totals: pl.DataFrame) -> pl.DataFrame:
    """Take a second pass, as sums of squares would lose the spread of large values such as timestamps."""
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

    return sums.total(map_rows_with_keys(tables, keys, of_part), keys.names)


def bound_names(name: str, columns: Collection[str]) -> tuple[str, str]:
    """Give `NAME_low` and `NAME_high`. They give way to a column of the user's that is called so."""
    low, high = f"{name}_low", f"{name}_high"
    while low in columns or high in columns:
        low, high = f"{low}_", f"{high}_"
    return low, high


def terms_of(tables: Tables) -> Glossary:
    terms = Glossary(records=Term("count", "Records", "Accepted records that are counted."))
    columns = main_columns(tables)
    for name in measured(tables.schema):
        column = columns[name]
        kind, meaning = ("rate", "Share that is true.") if column.dtype == pl.Boolean else ("mean", "Mean.")
        if column.description != default_description(column.path):
            meaning = f"{meaning} {column.description}".strip()
        terms[name] = Term(kind, visible(label_of(name, column)), meaning)
    return terms


def main_columns(tables: Tables) -> Mapping[str, Column]:
    return tables.format.tables[tables.format.main].columns


def label_of(name: str, column: Column) -> str:
    return column.path or name


def is_identifier(name: str, column: Column) -> bool:
    return column.dtype.is_integer() and IDENTIFIER.search(label_of(name, column)) is not None


def sounds_like_a_cost(name: str) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return _COST.search(words) is not None


def in_order_of_interest(names: list[str], lower_is_better: Collection[str] = ()) -> list[str]:
    """Sort names that sound like a result first, and costs of unknown direction last."""

    def place(name: str) -> int:
        for at, words in enumerate(_NAMES_OF_RESULTS):
            if re.search(f"(^|_)({words})($|_)", name):
                return at
        last = len(_NAMES_OF_RESULTS)
        return last + 1 if sounds_like_a_cost(name) and name not in lower_is_better else last

    return sorted(names, key=place)
