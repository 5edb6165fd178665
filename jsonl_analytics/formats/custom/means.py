"""Works out the mean of each number and boolean, with a 95% interval, and names them for people."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from jsonl_analytics.core.declarations import FLOAT, INT, PROVENANCE, STRING, Column, Glossary, Term
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.custom.layout import MAIN, default_description
from jsonl_analytics.frames import eager
from jsonl_analytics.query.averaging import (
    TRIES,
    Averaging,
    Metric,
    item_rows,
    key_columns,
    number_in,
    pass_at_metrics,
    results_among,
)
from jsonl_analytics.query.grouping import By, Keys, map_rows_with_keys
from jsonl_analytics.stats import intervals, sums
from jsonl_analytics.wording import visible

IDENTIFIER = re.compile(r"(?i:(^|[^a-z])(id|uid|idx|index|seed|hash))$|[a-z](Id|ID|Idx|Index)$")
_COST = re.compile(
    r"(?<![a-z])(?<!per_)(loss|losses|nll|perplexity|ppl|entropy|bpb|mse|rmse|mae|errors?|wer|cer|costs?"
    r"|price|usd|latency|latencies|ttft|duration|elapsed|runtime|time|minutes|seconds|secs?|millis"
    r"|milliseconds|ms|memory|failed|failures?|timeouts?)(?![a-z])"
)
_COUNTER = re.compile(
    r"_?((global|train|training)_)?(step|epoch|iteration|iter|checkpoint|sample|turn|trial|attempt|try|repeat"
    r"|repetition|rep|round|run|rollout|timestamp|tstamp|ts)(_(n|no|nr|num|number))?"
)
_MOMENT = re.compile(r"time|date|stamp|creat|updat|start|finish|unix|(^|_)(at|ts|end|ended|t)(_|$)")
_QUESTIONS = ("problem", "question", "item", "qid")
_NO_QUESTION = re.compile(
    r"model|run|seed|epoch|step|turn|trial|attempt|try|rep|rollout|job|batch|judge|worker|rank|label|choice"
    r"|answer|target|gold|pred|class|category|(sample|completion|generation)_(idx|index)"
)
_BOOLEANS = ["false", "true"]
_EXACT_NUMBER = r"^-?[0-9]{1,15}(\.[0-9]+)?([eE][-+]?[0-9]+)?$"
_UNITS = ":units"
_MapUnits = Callable[[Callable[[pl.DataFrame], pl.DataFrame]], Iterable[pl.DataFrame]]
"""This applies a function to frames of what counts once in a mean, which is a row or an item."""
_NAMES_OF_RESULTS = ("score", "accuracy|acc", "correct|pass|passed|success|solved", "reward|f1|match")


def means(tables: Tables, by: By, metrics: list[Metric]) -> pl.DataFrame:
    """Give `records`, any `items`, and each metric with its interval, overall or by group."""
    averaging, keys = Averaging.of(tables), Keys.of(by, tables)
    # A group's own key has no mean worth giving.
    metrics = [
        metric
        for metric in metrics
        if not any(key.meta.undo_aliases().meta.eq(pl.col(metric.column)) for key in keys.expressions)
    ]
    strata_keys = averaging.with_stratum(keys, tables)
    names = [metric.name for metric in metrics]
    strata = _estimates(_units_of(tables, strata_keys, averaging.item, metrics), strata_keys.names, names)
    groups = _averaged(strata, keys.names, names) if averaging.macro else strata

    columns = [pl.col(TRIES).alias("records")]
    if averaging.item:
        columns.append(pl.col(_UNITS).alias(name_of_items(tables)))
    for name in names:
        mean, count = pl.col(f"mean:{name}"), pl.col(f"count:{name}")
        half = intervals.margin(groups[f"mean:{name}:error"], groups[f"mean:{name}:freedom"] + 1)
        is_share = (pl.sum(f"fractions:{name}") == 0) & pl.col(f"is_pooled:{name}")
        low, high = intervals.mean_bounds(mean, pl.lit(half), count, is_share, pl.sum(f"other:{name}") == 0)
        low_name, high_name = bound_names(name, tables.schema)
        columns += [mean.alias(name), low.alias(low_name), high.alias(high_name)]
    return keys.labelled(groups.select(*keys.names, *columns))


def measured(schema: pl.Schema) -> list[str]:
    """Name the columns that have a mean: the numbers and booleans."""
    names = (name for name in schema if name not in PROVENANCE and name != "records")
    return [name for name in names if schema[name].is_numeric() or schema[name] == pl.Boolean]


def metrics_of(tables: Tables) -> list[Metric]:
    """Give the mean of each column that has one, and any pass@k."""
    averaging, columns = Averaging.of(tables), main_columns(tables)
    metrics = [Metric(name, name) for name in measured(tables.schema)]
    if averaging.pass_at:
        keys = key_columns(tables, averaging.item, "--item")
        names = [
            name for name, _, _ in metrics if name not in keys and not is_bookkeeping(name, columns[name])
        ]
        metrics += pass_at_metrics(results_among(tables, names), averaging.pass_at, list(columns))
    return metrics


def name_of_items(tables: Tables) -> str:
    return "items_" if "items" in tables.schema else "items"


def _units_of(tables: Tables, keys: Keys, item: Sequence[str], metrics: list[Metric]) -> _MapUnits:
    if item:
        items = item_rows(tables, keys, item, metrics)
        return lambda function: (function(frame) for frames in items for frame in frames)
    columns = {TRIES: sums.one()}
    for name, _, _ in metrics:
        columns |= {name: number_in(name), f"other:{name}": ~intervals.is_binary(number_in(name))}
    return lambda function: map_rows_with_keys(
        tables, keys, lambda rows: function(eager(rows.select(*keys.names, **columns)))
    )


def _estimates(map_units: _MapUnits, keys: list[str], names: list[str]) -> pl.DataFrame:
    """Give each group's `mean:NAME` with its standard error, and the counts that choose its interval."""
    values = {TRIES: pl.col(TRIES), _UNITS: sums.one()}
    for name in names:
        values |= {
            f"sum:{name}": pl.col(name),
            f"count:{name}": pl.col(name).is_not_null(),
            f"other:{name}": pl.col(f"other:{name}"),
            f"fractions:{name}": ~intervals.is_binary(pl.col(name)),
        }
    totals = sums.total(map_units(lambda units: sums.of_part(units, keys, values)), keys)
    totals = totals.with_columns(
        **{f"mean:{name}": sums.ratio(f"sum:{name}", f"count:{name}") for name in names}
    )
    if not names:
        return totals

    # This takes a second pass, as sums of squares would lose the spread of large values such as timestamps.
    centres = totals.select(*keys, *(f"mean:{name}" for name in names))
    deviations = {name: (pl.col(name) - pl.col(f"mean:{name}")) ** 2 for name in names}

    def squares_of(units: pl.DataFrame) -> pl.DataFrame:
        if keys:
            units = units.join(centres, on=keys, nulls_equal=True, maintain_order="left")
        else:
            units = units.join(centres, how="cross")
        return sums.of_part(units, keys, {f"squares:{name}": deviations[name] for name in names})

    squares = sums.total(map_units(squares_of), keys)
    columns: dict[str, pl.Expr] = {}
    for name in names:
        count = pl.col(f"count:{name}")
        columns[f"mean:{name}:error"] = sums.finite(
            (pl.lit(squares[f"squares:{name}"]) / (count - 1) / count).sqrt()
        )
        columns[f"mean:{name}:freedom"], columns[f"is_pooled:{name}"] = count - 1.0, pl.lit(True)
    return totals.with_columns(**columns)


def _averaged(strata: pl.DataFrame, keys: list[str], names: list[str]) -> pl.DataFrame:
    """Average the means of the strata in each group."""
    columns: dict[str, pl.Expr] = {}
    for name in names:
        has_values = pl.col(f"count:{name}") > 0
        columns |= intervals.stratified(f"mean:{name}", has_values.cast(FLOAT))
        columns[f"is_pooled:{name}"] = has_values.sum() == 1
    counts = pl.col(TRIES, _UNITS, "^(count|other|fractions):.*$").sum()
    if not keys:
        return strata.select(counts, **columns)
    return strata.group_by(keys, maintain_order=True).agg(counts, **columns)


def with_mixed_fields_as_numbers(tables: Tables) -> Tables:
    """Turn each column of JSON text that holds only booleans and numbers into numbers, with true as 1."""
    columns = main_columns(tables)
    # A frame does not say which of its strings are JSON.
    texts = [
        name
        for name, column in columns.items()
        if (column.is_json and name != "extra") or (tables.is_from_frame and column.dtype == STRING)
    ]
    if not texts:
        return tables
    counts = {}
    for name in texts:
        counts[f"booleans:{name}"] = pl.col(name).is_in(_BOOLEANS).sum()
        counts[f"numbers:{name}"] = pl.col(name).str.contains(_EXACT_NUMBER).sum()
        counts[name] = pl.col(name).count()
    total = tables.gather(lambda part: part[MAIN].select(**counts).cast(INT)).sum().row(0, named=True)
    mixed = [
        name
        for name in texts
        if 0 < total[name] == total[f"booleans:{name}"] + total[f"numbers:{name}"]
        and (columns[name].is_json or (total[f"booleans:{name}"] and total[f"numbers:{name}"]))
    ]
    as_numbers = pl.col(mixed).replace(_BOOLEANS, ["0", "1"]).cast(FLOAT)
    format = tables.format.with_retyped(
        {name: columns[name]._replace(dtype=FLOAT, is_json=False) for name in mixed}
    )
    return replace(tables.with_view(MAIN, lambda part: part[MAIN].with_columns(as_numbers)), format=format)


def bound_names(name: str, columns: Collection[str]) -> tuple[str, str]:
    """Give `NAME_low` and `NAME_high`. They give way to a column of the user's that is called so."""
    low, high = f"{name}_low", f"{name}_high"
    while low in columns or high in columns:
        low, high = f"{low}_", f"{high}_"
    return low, high


def terms_of(tables: Tables, metrics: Iterable[Metric]) -> Glossary:
    terms = Glossary(records=Term("count", "Records", "Accepted records that are counted."))
    if Averaging.of(tables).item:
        terms[name_of_items(tables)] = Term("count", "Items", "Questions, each with one or more tries.")
    columns = main_columns(tables)
    for metric in metrics:
        column = columns[metric.column]
        kind, meaning = ("rate", "Share that is true.") if column.dtype == pl.Boolean else ("mean", "Mean.")
        if column.description != default_description(column.path):
            meaning = f"{meaning} {column.description}".strip()
        terms[metric.name] = metric.term(Term(kind, visible(label_of(metric.column, column)), meaning))
    return terms


def main_columns(tables: Tables) -> Mapping[str, Column]:
    return tables.format.tables[tables.format.main].columns


def label_of(name: str, column: Column) -> str:
    return column.path or name


def is_identifier(name: str, column: Column) -> bool:
    return column.dtype.is_integer() and IDENTIFIER.search(label_of(name, column)) is not None


def is_bookkeeping(name: str, column: Column, mean: float | None = None) -> bool:
    """Tell whether a number is an identifier, a counter or a timestamp, and so no result."""
    label = label_of(name, column)
    if column.dtype == pl.Boolean:
        return False
    if is_identifier(name, column):
        return True
    key = _in_snake_case(label.rpartition(".")[2])
    is_a_unix_time = mean is not None and any(1e9 <= mean / unit < 5e9 for unit in (1, 1e3, 1e6, 1e9))
    return bool(_COUNTER.fullmatch(key) or (is_a_unix_time and _MOMENT.search(key)))


def may_name_a_question(label: str) -> bool:
    key = _in_snake_case(label.rpartition(".")[2])
    return bool(IDENTIFIER.search(label) or key in _QUESTIONS) and not _NO_QUESTION.search(key)


def sounds_like_a_cost(name: str) -> bool:
    return _COST.search(_in_snake_case(name)) is not None


def _in_snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def in_order_of_interest(names: list[str], lower_is_better: Collection[str] = ()) -> list[str]:
    """Sort names that sound like a result first, and costs of unknown direction last."""

    def place(name: str) -> int:
        if re.search(r"_pass_at_[0-9]+$", name):
            return -1
        for at, words in enumerate(_NAMES_OF_RESULTS):
            if re.search(f"(^|_)({words})($|_)", name):
                return at
        last = len(_NAMES_OF_RESULTS)
        return last + 1 if sounds_like_a_cost(name) and name not in lower_is_better else last

    return sorted(names, key=place)
