"""Sums up one bucket of pairs for the default method, by row or by item."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.comparing.keys import first_keys, key_names
from jsonl_analytics.comparing.pairing import Pairs
from jsonl_analytics.query.averaging import TRIES, Metric, means_of_items
from jsonl_analytics.stats import paired

METRIC = ":metric"
"""This column has a metric's index."""


class BucketSums(NamedTuple):
    by_grouping: list[pl.DataFrame]
    gaps: pl.DataFrame
    """For each metric, this counts what was paired and `has_both` values, and what `lost` or `gained` one."""
    tries: pl.DataFrame = pl.DataFrame(schema=dict.fromkeys((*paired.RUNS, "items"), pl.Int64))
    """So many paired `items` have that many tries in the `baseline` and in the `candidate`."""


def value_column(column: str) -> str:
    return f"value:{column}"


def sums_of_rows(metrics: Sequence[Metric], groupings: list[list[str]], pairs: Pairs) -> BucketSums:
    values = [_side_by_side(pairs, value_column(metric.column)) for metric in metrics]
    return BucketSums([_sums(pairs.baseline, keys, values) for keys in groupings], _gaps(values))


def sums_of_paired_tries(
    item: Sequence[str], metrics: Sequence[Metric], groupings: list[list[str]], pairs: Pairs
) -> BucketSums:
    """Average each item's pairs of rows, where both runs have a value."""
    columns = list(dict.fromkeys(value_column(metric.column) for metric in metrics))
    old, new = (
        pairs.baseline.with_columns(side[column].set(other[column].is_null(), None) for column in columns)
        for side, other in (pairs, reversed(pairs))
    )
    by_grouping = sums_of_items(item, metrics, groupings, Pairs(old, new)).by_grouping
    return BucketSums(
        by_grouping, _gaps([_side_by_side(pairs, value_column(metric.column)) for metric in metrics])
    )


def sums_of_items(
    item: Sequence[str], metrics: Sequence[Metric], groupings: list[list[str]], pairs: Pairs
) -> BucketSums:
    """Average each run's tries at an item, and pair those means. The first grouping is the overall one."""
    all_cells = [_paired_item_means(item, metrics, keys, pairs) for keys in groupings]
    all_values = [
        [cells.select(baseline=f"mean {at}", candidate=f"mean {at}:new") for at in range(len(metrics))]
        for cells in all_cells
    ]
    items = all_cells[0]
    # Otherwise a run could pass a gate by giving no score in the tries where it does badly.
    lost = [(items[f"missing {at}:new"] > items[f"missing {at}"]).sum() for at in range(len(metrics))]
    return BucketSums(
        list(map(_sums, all_cells, groupings, all_values)),
        _gaps(all_values[0]).with_columns(lost=pl.Series(lost)),
        items.group_by(baseline=TRIES, candidate=f"{TRIES}:new").len("items").cast(pl.Int64),
    )


def _paired_item_means(
    item: Sequence[str], metrics: Sequence[Metric], keys: list[str], pairs: Pairs
) -> pl.DataFrame:
    cell_keys = [*key_names(len(item)), *keys]
    old, new = (_item_means(side, cell_keys, item, metrics) for side in pairs)
    return old.join(
        new,
        on=cell_keys,
        how="full",
        coalesce=True,
        nulls_equal=True,
        suffix=":new",
        maintain_order="left_right",
    )


def _item_means(
    rows: pl.DataFrame, keys: list[str], item: Sequence[str], metrics: Sequence[Metric]
) -> pl.DataFrame:
    sums = {TRIES: pl.len()}
    for at, metric in enumerate(metrics):
        value = pl.col(value_column(metric.column))
        sums[f"sum:{metric.column}"], sums[f"count:{metric.column}"] = value.sum(), value.count()
        sums[f"missing {at}"] = value.is_null().mean()
    items = rows.group_by(keys, maintain_order=True).agg(**sums)
    means = means_of_items(items, metrics, partial(first_keys, item))
    return items.select(
        *keys, TRIES, "^missing .*$", *(mean.alias(f"mean {at}") for at, mean in enumerate(means))
    )


def _side_by_side(pairs: Pairs, column: str) -> pl.DataFrame:
    return pl.DataFrame({"baseline": pairs.baseline[column], "candidate": pairs.candidate[column]})


def _sums(rows: pl.DataFrame, keys: list[str], values: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(
        paired.sums_of(of_metric.hstack([rows[key] for key in keys]), keys).with_columns(
            pl.lit(at).alias(METRIC)
        )
        for at, of_metric in enumerate(values)
    )


def _gaps(values: list[pl.DataFrame]) -> pl.DataFrame:
    has_old, has_new = (pl.col(run).is_not_null() for run in paired.RUNS)
    counts = {"has_both": has_old & has_new, "lost": has_old & ~has_new, "gained": has_new & ~has_old}
    return pl.concat(
        of_metric.select(**counts).sum().cast(pl.Int64).with_columns(pl.lit(at).alias(METRIC))
        for at, of_metric in enumerate(values)
    )
