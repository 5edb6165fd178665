"""Works out the mean of each number and boolean, and finds the fields with numbers that get none.

Only a column's name tells whether it holds a result, a cost or an identifier.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import partial

import polars as pl

from jsonl_analytics.core.declarations import FLOAT, INT, PROVENANCE, Column
from jsonl_analytics.core.glossary import Glossary, Term
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.custom.layout import MAIN, default_description, place_columns
from jsonl_analytics.frames import eager
from jsonl_analytics.query.fields import Aliases
from jsonl_analytics.query.grouping import By, Keys, each_part
from jsonl_analytics.stats import intervals, sums
from jsonl_analytics.validation.rows import decode_json
from jsonl_analytics.validation.rules import leaves
from jsonl_analytics.wording import some_of, visible

_IDENTIFIER = re.compile(r"(?i:(^|[^a-z])(id|uid|idx|index|seed|hash))$|[a-z](Id|ID|Idx|Index)$")
_COST = re.compile(
    r"(?<![a-z])(?<!per_)(loss|losses|nll|perplexity|ppl|entropy|bpb|mse|rmse|mae|errors?|wer|cer|costs?"
    r"|price|usd|latency|latencies|ttft|duration|elapsed|runtime|time|minutes|seconds|secs?|millis"
    r"|milliseconds|ms|memory|failed|failures?|timeouts?)(?![a-z])"
)
_NAMES_OF_RESULTS = ("score", "accuracy|acc", "correct|pass|passed|success|solved", "reward|f1|match")

_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
# A digit outside any string, or else one boolean or one number in quotes.
_JSON_WITH_A_NUMBER = rf'^(?:[^"]|"(?:[^"\\]|\\.)*")*?[0-9]|^(?:true|false|"{_NUMBER}")$'
_STRING_VALUE = r':"(?:[^"\\]|\\.)*"'
_MOST_SHAPES = 500

_IS_JSON = (
    "has mixed types or no fixed shape; under a schema that gives it one type, validate names the others"
)
_IS_TEXT = "is text; in sql, average CAST(column AS DOUBLE)"
_IS_UNLISTED = "is in extra; list it in the schema, with a type that holds it"


def means(tables: Tables, by: By, aliases: Aliases) -> pl.DataFrame:
    schema, keys = tables.schema, Keys.of(by, tables, aliases)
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

    totals = sums.total(each_part(tables, keys, of_part), keys.names)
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

    return sums.total(each_part(tables, keys, of_part), keys.names)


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
    return column.dtype.is_integer() and _IDENTIFIER.search(label_of(name, column)) is not None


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


def fields_without_a_mean(tables: Tables, has_text: bool = True) -> dict[str, str]:
    """Give the path of each field that holds numbers and has no mean, with the cause. Skip identifiers."""
    in_extra = _numbers_in_extra(tables)
    if in_extra and not has_text:  # Such a key may be data, such as a name.
        in_extra = ["some key"]
    causes = dict.fromkeys(in_extra, _IS_UNLISTED)
    for name, table in tables.format.tables.items():
        if not table.is_optional and tables.has_table(name):
            causes |= _causes_in_table(tables, name)
    return {path: cause for path, cause in causes.items() if not _IDENTIFIER.search(path)}


def _numbers_in_extra(tables: Tables) -> list[str]:
    extra = pl.col("extra")
    with_numbers = extra.filter(extra.str.contains(_JSON_WITH_A_NUMBER))
    shape = with_numbers.str.replace_all(_STRING_VALUE, ':""').str.replace_all(f"([:,\\[]){_NUMBER}", "${1}0")
    examples = with_numbers.filter(shape.is_first_distinct()).head(_MOST_SHAPES)
    texts = tables.gather(partial(selected, [examples])).to_series()
    values = (leaf for text in texts for leaf in leaves(decode_json(text)))
    return list(dict.fromkeys(path for path, value in values if type(value) in (int, float)))


def selected(columns: list[pl.Expr], part: Part) -> pl.LazyFrame:
    return part[part.format.main].select(columns)


def _causes_in_table(tables: Tables, table: str) -> dict[str, str]:
    columns = {
        name: column
        for name, column in tables.format.tables[table].columns.items()
        if name not in (*place_columns(table), "extra") and name not in tables.format.added_columns
    }
    tests = {
        name: test
        for name, column in columns.items()
        if (test := _evidence_of_numbers(table, name, column)) is not None
    }
    if not tests:
        return {}
    evidence = tables.gather(lambda part: part[table].select(**tests)).sum().row(0, named=True)
    causes = {}
    for name in (name for name in tests if evidence[name] > 0):
        path = label_of(name, columns[name]).removesuffix("[]")
        if table == MAIN:
            causes[path] = _IS_JSON if columns[name].is_json else _IS_TEXT
        else:
            causes[path] = f"is in a list; in sql, average it in the table {table}"
    return causes


def _evidence_of_numbers(table: str, name: str, column: Column) -> pl.Expr | None:
    """Give a count that adds up to more than 0 if the column holds numbers and has no mean."""
    values = pl.col(name)
    if column.is_json:
        return values.str.contains(_JSON_WITH_A_NUMBER).sum().cast(pl.Int64)
    if column.dtype == pl.String:  # Most of its strings must be numbers.
        return 2 * values.str.contains(f"^{_NUMBER} ?%?$").sum().cast(pl.Int64) - values.count()
    if table != MAIN and (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return values.count().cast(pl.Int64)
    return None


def caveats_on(causes: Mapping[str, str]) -> Iterator[str]:
    paths_by_cause: dict[str, list[str]] = {}
    for path, cause in causes.items():
        paths_by_cause.setdefault(cause, []).append(path)
    for cause, paths in paths_by_cause.items():
        subject = "it" if len(paths) == 1 else "each"
        yield f"No mean for {some_of(paths, 10)}: {subject} holds numbers, but {cause}."
