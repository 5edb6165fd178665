"""Which columns are measured, and what people call them."""

import re
from collections.abc import Collection, Mapping

import polars as pl

from jsonl_analytics.formats.custom.layout import default_description
from jsonl_analytics.reporting.glossary import Glossary, Term
from jsonl_analytics.tables.declarations import PROVENANCE, Column
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import visible

_IDENTIFIER = re.compile(r"(?i:(^|[^a-z])(id|uid|idx|index|seed|hash))$|[a-z](Id|ID|Idx|Index)$")
_COST = re.compile(
    r"(?<![a-z])(?<!per_)(loss|losses|nll|perplexity|ppl|entropy|bpb|mse|rmse|mae|errors?|wer|cer|costs?"
    r"|price|usd|latency|latencies|ttft|duration|elapsed|runtime|time|minutes|seconds|secs?|millis"
    r"|milliseconds|ms|memory|failed|failures?|timeouts?)(?![a-z])"
)
_NAMES_OF_RESULTS = ("score", "accuracy|acc", "correct|pass|passed|success|solved", "reward|f1|match")


def measured(schema: pl.Schema) -> list[str]:
    """The numbers and booleans."""
    names = (name for name in schema if name not in PROVENANCE and name != "records")
    return [name for name in names if schema[name].is_numeric() or schema[name] == pl.Boolean]


def main_columns(tables: Tables) -> Mapping[str, Column]:
    return tables.format.tables[tables.format.main].columns


def label_of(name: str, column: Column) -> str:
    return column.path or name


def is_identifier(name: str, column: Column) -> bool:
    return column.dtype.is_integer() and sounds_like_an_identifier(label_of(name, column))


def sounds_like_an_identifier(path: str) -> bool:
    return _IDENTIFIER.search(path) is not None


def sounds_like_a_cost(name: str) -> bool:
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return _COST.search(words) is not None


def in_order_of_interest(names: list[str], lower_is_better: Collection[str] = ()) -> list[str]:
    """Those that are named like a result first, and costs of unknown direction last."""

    def place(name: str) -> int:
        for at, words in enumerate(_NAMES_OF_RESULTS):
            if re.search(f"(^|_)({words})($|_)", name):
                return at
        last = len(_NAMES_OF_RESULTS)
        return last + 1 if sounds_like_a_cost(name) and name not in lower_is_better else last

    return sorted(names, key=place)


def selected(columns: list[pl.Expr], part: Part) -> pl.LazyFrame:
    return part[part.format.main].select(columns)


def terms_of(tables: Tables) -> Glossary:
    terms = Glossary(records=Term("count", "Records", "Accepted records that are counted."))
    columns = main_columns(tables)
    for name in measured(tables.format.tables[tables.format.main].schema):
        column = columns[name]
        kind, meaning = ("rate", "Share that is true.") if column.dtype == pl.Boolean else ("mean", "Mean.")
        if column.description != default_description(column.path):
            meaning = f"{meaning} {column.description}".strip()
        terms[name] = Term(kind, visible(label_of(name, column)), meaning)
    return terms
