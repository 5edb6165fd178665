"""A paired t test of each number and boolean, between two runs whose rows have the same keys."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.comparing.gate import (
    Coverage,
    Difference,
    tolerance_in,
    unread_sides,
    why_it_is_worse,
    why_it_passes,
)
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.comparing.standings import (
    DIFFERENCE,
    OWN_INTERVALS,
    Lead,
    Standings,
    all_differences,
    leaderboard,
    shared_metrics,
)
from jsonl_analytics.core.declarations import INT, column_name
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.custom.means import (
    caveats_on,
    fields_without_a_mean,
    in_order_of_interest,
    is_identifier,
    label_of,
    main_columns,
    measured,
    sounds_like_a_cost,
)
from jsonl_analytics.formats.custom.pairing import key_columns, paired_buckets, require_partners
from jsonl_analytics.query.grouping import Keys
from jsonl_analytics.stats import intervals
from jsonl_analytics.stats.gates import Gate
from jsonl_analytics.stats.intervals import TOO_FEW
from jsonl_analytics.stats.sums import finite
from jsonl_analytics.wording import counted, suggestion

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


_MOST_RANKED = 30


def standings_of(runs: Runs, found: Mapping[str, Comparison], method: Method, lead: str | None) -> Standings:
    differences, columns = all_differences(found), main_columns(runs.baseline)
    shared = shared_metrics(differences)
    if lead is not None and lead not in shared:
        raise UsageError(f"--rank-by {lead}: it is a key, or some run has no number there")
    telling = [name for name in shared if not is_identifier(name, columns[name])] or shared
    # What is the same in every run, such as the length of the prompt, ranks nothing.
    differing = differences.filter(pl.col("difference") != 0)["metric"]
    telling = [name for name in telling if name in differing] or telling
    lead = lead or in_order_of_interest(telling, method.lower_is_better)[0]
    directions = {
        name: -1 if name in method.lower_is_better else 1 for name in [lead, *telling][:_MOST_RANKED]
    }
    path = label_of(lead, columns[lead])

    def p_value_between(one: str, other: str) -> float | None:
        return p_value(runs.named(one), runs.named(other), method.on, path)

    whole = (
        differences.filter(metric=lead).select((pl.col("pairs") + pl.col("only_in_baseline")).max()).item()
    )
    board = leaderboard(
        runs.baseline.name, differences, Lead(lead, directions[lead], p_value_between, whole), "pairs"
    )
    return Standings(runs, differences, board, directions, "pairs")


class Rules(NamedTuple):
    tolerances: dict[str, float]
    allowed: set[str]


def tolerances_of(fail_if_worse: Sequence[str], baseline: Tables, method: Method) -> dict[str, float]:
    tolerances: dict[str, float] = {}
    for given in fail_if_worse:
        has_tolerance = ":" in given and given not in baseline.format.aliases
        name, number = given.rsplit(":", 1) if has_tolerance else (given, None)
        metric = metric_named(name.strip(), baseline, "--fail-if-worse")
        if method.lacks_direction(metric, baseline):
            raise UsageError(
                f"--fail-if-worse {name}: it reads like a cost, so say which way is good, with "
                f"--lower-is-better {name} or --higher-is-better {name}"
            )
        tolerance = tolerance_in(given, name, number, main_columns(baseline)[metric].dtype == pl.Boolean)
        tolerances[metric] = min(tolerance, tolerances.get(metric, math.inf))
    return tolerances


def judge(
    found: Comparison, tolerances: dict[str, float], baseline: Tables, candidate: Tables
) -> Gate | None:
    """None if no metric is guarded."""
    if not tolerances:
        return None
    rows = {row["metric"]: row for row in found.metrics.to_dicts()}
    reasons, grounds = [], []
    for metric, tolerance in tolerances.items():
        if metric not in rows:
            reasons.append(f"{metric} cannot be compared, as it is a key or is no number in the candidate")
            continue
        reasons += _why_it_fails(rows[metric], tolerance)
        grounds.append(why_it_passes(rows[metric], tolerance))
    reasons += unread_sides(baseline.counts, candidate.counts)
    left_out = (
        f", leaving out {counted(found.unpaired, 'row')} that only one run has" if found.unpaired else ""
    )
    return Gate(reasons, "; ".join(grounds) + left_out)


def coverage_of(comparison: Comparison, guarded: Collection[str]) -> Coverage:
    pairs_by_metric = comparison.metrics.filter(pl.col("metric").is_in(list(guarded)))["pairs"]
    without_a_value = comparison.pairs - min(pairs_by_metric, default=comparison.pairs)
    only_in_candidate = comparison.unpaired - comparison.unpaired_in_baseline
    return Coverage(comparison.pairs, comparison.unpaired_in_baseline, only_in_candidate, without_a_value)


def _why_it_fails(row: Difference, tolerance: float) -> Iterator[str]:
    metric = row["metric"]
    if row["verdict"] == TOO_FEW:
        yield f"{metric} rests on {counted(row['pairs'], 'pair')}, which is {TOO_FEW}"
    elif reason := why_it_is_worse(row, tolerance):
        yield reason
    # Otherwise a run could pass by giving no score where it does badly.
    if lost := row["only_in_baseline"]:
        yield (
            f"the candidate has no {metric} in {counted(lost, 'row')} where the baseline has one "
            f'(--where "{metric} IS NOT NULL" --common accepts that)'
        )
