"""Works out the mean of each number and boolean, with a 95% interval, and names them for people."""

import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import polars as pl

from jsonl_analytics.core.declarations import FLOAT, INT, PROVENANCE, STRING, Column, Glossary, Term
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.custom.layout import MAIN, default_description
from jsonl_analytics.formats.custom.name_hints import is_bookkeeping, label_of, may_name_a_question
from jsonl_analytics.frames import eager
from jsonl_analytics.query.averaging import (
    ITEM,
    TRIES,
    Averaging,
    Metric,
    item_rows,
    key_as_text,
    key_columns,
    number_in,
    pass_at_metrics,
    results_among,
)
from jsonl_analytics.query.grouping import By, Keys, map_rows_with_keys
from jsonl_analytics.query.lists import with_a_row_for_each_value
from jsonl_analytics.stats import intervals, sums
from jsonl_analytics.wording import visible

_UNITS = ":units"
_SAMPLED_KEYS = 100_000
_MapUnits = Callable[[Callable[[pl.DataFrame], pl.DataFrame]], Iterable[pl.DataFrame]]
"""This applies a function to frames of what counts once in a mean, which is a row or an item."""


def means(tables: Tables, by: By, metrics: list[Metric]) -> pl.DataFrame:
    """Give `records`, any `items`, and each metric with its interval, overall or by group."""
    tables = with_a_row_for_each_value(tables, by)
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
        half = intervals.margin(groups[f"mean:{name}:error"], groups[f"mean:{name}:freedom"])
        is_share = (pl.sum(f"non_binary_units:{name}") == 0) & pl.col(f"is_pooled:{name}")
        low, high = intervals.mean_bounds(
            mean, pl.lit(half), count, is_share, pl.sum(f"non_binary_rows:{name}") == 0
        )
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
        columns |= {name: number_in(name), f"non_binary_rows:{name}": ~intervals.is_binary(number_in(name))}
    return lambda function: map_rows_with_keys(
        tables, keys, lambda rows: function(eager(rows.select(*keys.names, **columns)))
    )


def _estimates(map_units: _MapUnits, keys: list[str], names: list[str]) -> pl.DataFrame:
    """Give each group's `mean:NAME` with its standard error, and the counts that choose its interval.

    Unlike `stats.paired`, this sums exactly, so that no digit depends on where the chunks were cut.
    """
    values = {TRIES: pl.col(TRIES), _UNITS: sums.one()}
    for name in names:
        values |= {
            f"sum:{name}": pl.col(name),
            f"count:{name}": pl.col(name).is_not_null(),
            f"non_binary_rows:{name}": pl.col(f"non_binary_rows:{name}"),
            f"non_binary_units:{name}": ~intervals.is_binary(pl.col(name)),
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
    counts = pl.col(TRIES, _UNITS, "^(count|non_binary_rows|non_binary_units):.*$").sum()
    if not keys:
        return strata.select(counts, **columns)
    return strata.group_by(keys, maintain_order=True).agg(counts, **columns)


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


def caveats_on_repeats(tables: Tables) -> list[str]:
    """Suggest `--item` if a key that may name a question repeats. Hashes choose a sample of its values."""
    columns = main_columns(tables)
    keys = [
        name
        for name, column in columns.items()
        if column.dtype in (STRING, INT)
        and not column.is_json
        and may_name_a_question(label_of(name, column))
    ]
    averaging, step = Averaging.of(tables), tables.counts.accepted // _SAMPLED_KEYS + 1
    if averaging.item:
        return _caveats_on_items_in_several_groups(tables, averaging, step)
    if not keys:
        return []

    def sample(key: str) -> pl.Expr:
        hashes = pl.col(key).drop_nulls().hash()
        return hashes.filter(hashes % step == 0).implode()

    samples = tables.gather(lambda part: part[MAIN].select(map(sample, keys)))
    sizes = {key: (len(values := samples[key].explode().drop_nulls()), values.n_unique()) for key in keys}
    repeating = [(distinct, rows, key) for key, (rows, distinct) in sizes.items() if 1 < distinct < rows]
    if not repeating:
        return []
    distinct, rows, key = max(repeating)
    label = label_of(key, columns[key])
    return [
        f"{label} repeats, about {rows / distinct:.3g} times each. If those rows are tries at one question, "
        f"the intervals are too narrow; give --item {shlex.quote(label)}"
    ]


def _caveats_on_items_in_several_groups(tables: Tables, averaging: Averaging, step: int) -> list[str]:
    item, macro, _ = averaging
    if not macro or macro in item:
        return []
    hashed = pl.struct(key_as_text("--item", name, tables).alias(name) for name in item).hash().alias(ITEM)
    cell = hashed, key_as_text("--macro", macro, tables).alias(":group")
    cells = tables.gather(lambda part: part[MAIN].select(cell).filter(pl.col(ITEM) % step == 0).unique())
    if cells.unique()[ITEM].is_unique().all():
        return []
    return [
        f"One {' and '.join(item)} stands under more than one {macro}, and counts as another question in "
        "each. If it is the same question, the intervals are too narrow; if not, add "
        f"--item {shlex.quote(macro)}"
    ]
