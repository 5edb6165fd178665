"""From the paired sums of each cluster to differences, with their intervals and tests."""

import math
from typing import Any

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge.analysis.clusters import Clusters
from jsonl_analytics.formats.lmchallenge.analysis.definitions import RATIOS, direction
from jsonl_analytics.stats import intervals, sums
from jsonl_analytics.stats.differences import DIFFERENCE, OWN_INTERVALS
from jsonl_analytics.tables.declarations import INT, STRING

_SCHEMA = dict(DIFFERENCE) | {"tokens": INT, "clustered_by": STRING, "clusters": INT} | OWN_INTERVALS
_LARGEST_EXPONENT = 690


def paired_sums(metric: str) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """The baseline's numerator, the candidate's, and their denominator."""
    return pl.col(f"{metric}:old"), pl.col(f"{metric}:new"), pl.col(f"{metric}:of")


def differences(clusters: Clusters, keys: list[str]) -> pl.DataFrame:
    """A row for each group and metric, after the group's keys."""
    users = clusters.users
    metrics = [name for name in RATIOS if f"{name}:of" in users and users[f"{name}:of"].sum()]
    if not metrics:
        raise UsageError(
            "the runs have no challenge in common on their selected tokens, so nothing can be compared; "
            "give logs of one challenge, such as 'runs/*.we.jsonl'"
        )
    ratios: dict[str, tuple[pl.Expr, pl.Expr]] = {}
    for name in metrics:
        old, new, of = paired_sums(name)
        ratios |= {name: (new - old, of), f"{name}:baseline": (old, of), f"{name}:candidate": (new, of)}
    totals = users.drop("user_id").group_by(keys, maintain_order=True).sum()
    groups = totals.join(clusters.errors(ratios), on=keys, nulls_equal=True, maintain_order="left")

    rows = []
    for name in metrics:
        for row in _estimates(groups.with_row_index("group"), name).iter_rows(named=True):
            rows.append(_tested(row))
            if name == "entropy":
                rows.append(_perplexity(rows[-1]))
    found = pl.DataFrame(rows, {"group": INT} | _SCHEMA).sort("group", maintain_order=True)
    return groups.select(keys)[found["group"]].hstack(found.drop("group"))


def _estimates(groups: pl.DataFrame, metric: str) -> pl.DataFrame:
    old, new, of = paired_sums(metric)
    ratio, groups = RATIOS[metric], groups.filter(of > 0)
    clusters = groups[f"{metric}:clusters"]
    values: dict[str, pl.Expr] = {}
    for side, top in (("baseline", old), ("candidate", new)):
        value = sums.ratio(top, of) * ratio.scale + 0.0
        half = pl.lit(intervals.margin(groups[f"{metric}:{side}:error"], clusters) * abs(ratio.scale))
        low, high = intervals.bounds(value, half, pl.lit(clusters), ratio.is_rate)
        values |= {side: value, f"{side}_low": low, f"{side}_high": high}
    return groups.select(
        "group",
        "clustered_by",
        metric=pl.lit(metric),
        difference=sums.ratio(new - old, of) * ratio.scale + 0.0,
        error=pl.col(f"{metric}:error") * abs(ratio.scale),
        tokens=f"{metric}:tokens",
        clusters=clusters,
        **values,
    )


def _tested(row: dict[str, Any]) -> dict[str, Any]:
    test = intervals.paired_test(row["difference"], row.pop("error"), row["clusters"])
    verdict = intervals.verdict(row["difference"], test.p_value, row["clusters"], direction(row["metric"]))
    return row | test._asdict() | {"verdict": verdict}


def _exponential(value: float | None) -> float | None:
    return None if value is None or abs(value) > _LARGEST_EXPONENT else math.exp(value)


def _perplexity(entropy: dict[str, Any]) -> dict[str, Any]:
    """The entropy's interval, carried over by the slope between the two runs. Its test is the same."""
    row = entropy | {"metric": "perplexity"} | {key: _exponential(entropy[key]) for key in OWN_INTERVALS}
    old, new, factor = (_exponential(entropy[key]) for key in ("baseline", "candidate", "difference"))
    if old is None or new is None or factor is None:
        return row | dict.fromkeys(("baseline", "candidate", "difference", "low", "high"))
    step = abs(entropy["difference"])
    slope = max(old, new) * (-math.expm1(-step) / step if step else 1)
    scaled = {
        key: None if entropy[key] is None else entropy[key] * slope for key in ("difference", "low", "high")
    }
    return row | scaled | {"baseline": old, "candidate": new}
