"""A paired t test of each number and boolean, between two runs whose rows have the same keys."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.custom.analysis.columns import label_of, main_columns, measured
from jsonl_analytics.formats.custom.analysis.pairing import key_columns, paired_buckets
from jsonl_analytics.stats import intervals
from jsonl_analytics.tables.declarations import FLOAT, INT, STRING
from jsonl_analytics.tables.naming import column_name
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import suggestion

_SCHEMA = pl.Schema(
    {"metric": STRING}
    | dict.fromkeys(("baseline", "candidate", "difference", "low", "high", "p_value"), FLOAT)
    | {"verdict": STRING, "pairs": INT, "only_in_baseline": INT, "only_in_candidate": INT}
)


class Comparison(NamedTuple):
    metrics: pl.DataFrame
    pairs: int
    unpaired: int
    one_sided: list[str]
    """The paths that hold a number or a boolean in one run only."""
    lower_is_better: set[str]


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
    if not by_path:
        raise UsageError(f"{option} {given}: {baseline.name} has no number or boolean")
    raise UsageError(f"{option} {given}: no such number or boolean; {suggestion(given, by_path)}")


def compare(
    baseline: Tables, candidate: Tables, on: Sequence[str], lower_is_better: Sequence[str], common: bool
) -> Comparison:
    lower = {metric_named(name, baseline, "--lower-is-better") for name in lower_is_better}
    # Two inferred schemas may name one path differently.
    old, new = (_measured_by_path(run, key_columns(run, on)) for run in (baseline, candidate))
    paths = [path for path in old if path in new]
    if not paths:
        raise UsageError("the runs have no number or boolean in common, so nothing can be compared")
    values = [[side[path] for path in paths] for side in (old, new)]
    buckets = paired_buckets((baseline, candidate), on, values, common)

    all_sums = pl.concat(bucket.sums for bucket in buckets)
    rows = []
    for at, path in enumerate(paths):
        row = _tested(all_sums.filter(at=at))
        gain = row["difference"]
        if gain is not None and old[path] in lower:
            gain = -gain
        rows.append(
            row | {"metric": old[path], "verdict": intervals.verdict(gain, row["p_value"], row["pairs"])}
        )
    pairs, unpaired = sum(own.pairs for own in buckets), sum(own.only_old + own.only_new for own in buckets)
    return Comparison(pl.DataFrame(rows, _SCHEMA), pairs, unpaired, sorted(old.keys() ^ new.keys()), lower)


def _tested(buckets: pl.DataFrame) -> dict[str, Any]:
    pairs, differences = pl.col("pairs"), pl.col("differences")
    difference = differences.sum() / pairs.sum()
    # The spread within the buckets, and that between them.
    squares = pl.sum("squares") + (pairs * (differences / pairs - difference) ** 2).filter(pairs > 0).sum()
    row = buckets.select(
        pl.sum("pairs", "only_in_baseline", "only_in_candidate"),
        baseline=pl.sum("old") / pairs.sum(),
        candidate=pl.sum("new") / pairs.sum(),
        difference=difference,
        error=(squares / (pairs.sum() - 1) / pairs.sum()).sqrt(),
    ).row(0, named=True)
    row = {name: value if math.isfinite(value) else None for name, value in row.items()}
    return row | intervals.paired_test(row["difference"], row.pop("error"), row["pairs"])._asdict()
