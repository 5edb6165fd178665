"""A paired t test of each number and boolean, between two runs whose rows have the same keys."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.custom.analysis.columns import (
    label_of,
    main_columns,
    measured,
    sounds_like_a_cost,
)
from jsonl_analytics.formats.custom.analysis.pairing import key_columns, paired_buckets, require_partners
from jsonl_analytics.formats.custom.analysis.unmeasured import caveats_on, fields_without_a_mean
from jsonl_analytics.stats import intervals
from jsonl_analytics.stats.differences import DIFFERENCE, OWN_INTERVALS
from jsonl_analytics.stats.grouping import Keys
from jsonl_analytics.stats.sums import finite
from jsonl_analytics.tables.declarations import INT
from jsonl_analytics.tables.naming import column_name
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import suggestion

_COUNTS = ("pairs", "only_in_baseline", "only_in_candidate")
_SCHEMA = dict(DIFFERENCE) | dict.fromkeys(_COUNTS, INT) | OWN_INTERVALS
_NO_GROUPS = Keys((), ())


class Method(NamedTuple):
    on: Sequence[str]
    lower_is_better: set[str]
    """Columns of the baseline."""
    higher_is_better: set[str]
    """Columns that `--higher-is-better` names. In any other column, higher counts as better too."""
    common: bool

    def lacks_direction(self, metric: str, baseline: Tables) -> bool:
        is_stated = metric in self.lower_is_better or metric in self.higher_is_better
        return not is_stated and sounds_like_a_cost(label_of(metric, main_columns(baseline)[metric]))


class Comparison(NamedTuple):
    metrics: pl.DataFrame
    groups: pl.DataFrame | None
    """The same within each group, if that was asked for."""
    pairs: int
    unpaired: int
    unpaired_in_baseline: int
    one_sided: list[str]
    """The paths that hold a number or a boolean in one run only."""


def _measured_by_path(run: Tables, keys: Collection[str]) -> dict[str, str]:
    columns = main_columns(run)
    names = measured(run.format.tables[run.format.main].schema)
    return {label_of(name, columns[name]): name for name in names if name not in keys}


def metric_named(given: str, baseline: Tables, option: str) -> str:
    """The baseline's column, for its name or its path."""
    by_path = _measured_by_path(baseline, ())
    alias = baseline.format.aliases.get(given)
    spellings = (
        given,
        alias.meta.output_name() if alias is not None else "",
        column_name(given.replace(".", "__")),
    )
    for name in spellings:
        if name in by_path.values():
            return name
    if cause := fields_without_a_mean(baseline).get(given):
        raise UsageError(f"{option} {given}: it has no mean, as it {cause}")
    if not by_path:
        raise UsageError(f"{option} {given}: {baseline.name} has no number or boolean")
    raise UsageError(f"{option} {given}: no such number or boolean; {suggestion(given, by_path)}")


def method_of(
    baseline: Tables, on: Sequence[str], lower: Sequence[str], higher: Sequence[str], common: bool
) -> Method:
    lower_is_better = {metric_named(name, baseline, "--lower-is-better") for name in lower}
    higher_is_better = {metric_named(name, baseline, "--higher-is-better") for name in higher}
    if both := lower_is_better & higher_is_better:
        raise UsageError(f"{min(both)} has both --lower-is-better and --higher-is-better; give one")
    return Method(on, lower_is_better, higher_is_better, common)


def compare(baseline: Tables, candidate: Tables, method: Method, groups: Keys = _NO_GROUPS) -> Comparison:
    groups.require_row_by_row()
    # Two inferred schemas may name one path differently.
    old, new = (_measured_by_path(run, key_columns(run, method.on)) for run in (baseline, candidate))
    paths = [path for path in old if path in new]
    if not paths:
        causes = caveats_on(fields_without_a_mean(baseline) | fields_without_a_mean(candidate))
        raise UsageError(" ".join(["the runs have no number or boolean in common to compare.", *causes]))
    values = [[side[path] for path in paths] for side in (old, new)]
    buckets = paired_buckets((baseline, candidate), method.on, values, groups)
    require_partners((baseline, candidate), buckets, method.common)

    metrics = {name: main_columns(baseline)[name].dtype for name in values[0]}
    tested = partial(_tested, metrics, method.lower_is_better)
    group_sums = [bucket.group_sums for bucket in buckets if bucket.group_sums is not None]
    return Comparison(
        tested(pl.concat(bucket.sums for bucket in buckets), []),
        tested(pl.concat(group_sums), groups.names) if group_sums else None,
        sum(bucket.pairs for bucket in buckets),
        sum(bucket.only_old + bucket.only_new for bucket in buckets),
        sum(bucket.only_old for bucket in buckets),
        sorted(old.keys() ^ new.keys()),
    )


def p_value(one: Tables, other: Tables, on: Sequence[str], path: str) -> float | None:
    """Of one metric alone, on the rows that the two runs share."""
    values = [[_measured_by_path(run, ())[path]] for run in (one, other)]
    buckets = paired_buckets((one, other), on, values, _NO_GROUPS)
    row = _estimates(pl.concat(bucket.sums for bucket in buckets), []).row(0, named=True)
    return intervals.paired_test(row["difference"], row["difference:error"], row["pairs"]).p_value


def _estimates(buckets: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """The mean and the standard error of both runs and of their difference, by group and value."""
    pairs = pl.col("pairs").cast(INT)
    estimates: dict[str, pl.Expr] = {}
    for name in ("baseline", "candidate", "difference"):
        total = pl.col(f"{name}:sum")
        mean = total.sum() / pairs.sum()
        # The spread within the buckets, and that between them.
        squares = pl.sum(f"{name}:squares") + (pairs * (total / pairs - mean) ** 2).filter(pairs > 0).sum()
        error = (squares / (pairs.sum() - 1) / pairs.sum()).sqrt()
        estimates |= {name: finite(mean), f"{name}:error": finite(error)}
    groups = buckets.group_by(*keys, "metric_index").agg(pl.col(_COUNTS).cast(INT).sum(), **estimates)
    return groups.sort(*keys, "metric_index", nulls_last=True)


def _tested(
    metrics: Mapping[str, object], lower_is_better: set[str], buckets: pl.DataFrame, keys: list[str]
) -> pl.DataFrame:
    found = _estimates(buckets, keys)
    names = pl.Series(list(metrics)).gather(found["metric_index"])
    is_share = pl.Series([dtype == pl.Boolean for dtype in metrics.values()]).gather(found["metric_index"])
    for side in ("baseline", "candidate"):
        half = pl.lit(intervals.margin(found[f"{side}:error"], found["pairs"]))
        of_share = intervals.wilson(pl.col(side), pl.col("pairs"))
        of_number = finite(pl.col(side) - half), finite(pl.col(side) + half)
        found = found.with_columns(
            pl.when(is_share).then(share).otherwise(number).alias(f"{side}_{end}")
            for end, share, number in zip(("low", "high"), of_share, of_number, strict=True)
        )
    rows = []
    for row in found.drop(keys).with_columns(metric=names).iter_rows(named=True):
        test = intervals.paired_test(row["difference"], row["difference:error"], row["pairs"])
        direction = -1 if row["metric"] in lower_is_better else 1
        verdict = intervals.verdict(row["difference"], test.p_value, row["pairs"], direction)
        rows.append(row | test._asdict() | {"verdict": verdict})
    return pl.DataFrame(rows, _SCHEMA).select(*found.select(keys), pl.all())
