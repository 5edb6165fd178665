"""Is the candidate better than the baseline? Paired differences, and where they arose."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge.analysis.clusters import Clusters
from jsonl_analytics.formats.lmchallenge.analysis.definitions import (
    ALIASES,
    CHALLENGES,
    CLUSTER,
    RATIOS,
    RESULTS,
    ZERO_PROBABILITY,
)
from jsonl_analytics.formats.lmchallenge.analysis.pairing import Pairing, Pairs
from jsonl_analytics.frames import eager
from jsonl_analytics.stats import intervals, sums
from jsonl_analytics.stats.grouping import Keys
from jsonl_analytics.tables.declarations import FLOAT, INT, STRING
from jsonl_analytics.tables.format import By

_SCHEMA = pl.Schema(
    {"metric": STRING}
    | dict.fromkeys(("baseline", "candidate", "difference", "low", "high", "p_value"), FLOAT)
    | {"verdict": STRING, "tokens": INT, "clustered_by": STRING, "clusters": INT}
)


class Comparison(NamedTuple):
    metrics: pl.DataFrame
    changes: list[pl.DataFrame]
    dropped: Counter[str]
    """By challenge, the tokens that carry it and are selected in the baseline only."""
    new_stand_ins: int
    """Tokens to which only the candidate gives no probability, by a very low logp."""
    unpaired: int


def _paired_values(pairs: Pairs, metrics: Sequence[str], kept: Collection[str]) -> pl.DataFrame:
    """For each metric, both runs' terms on the tokens that count towards it in both."""
    columns = []
    for name in metrics:
        challenge, top, bottom, _, _ = RATIOS[name]
        values = CHALLENGES[challenge].values
        if not all(side.select(CHALLENGES[challenge].carried.any()).item() for side in pairs):
            continue
        old, new = (side.select(top=values[top], bottom=values[bottom].cast(pl.Int64)) for side in pairs)
        counts = values["scored_tokens" if top == "logp_sum" else bottom.replace("characters", "tokens")]
        both = pairs.baseline["selected"]
        for side in pairs:
            both = both & side.select(counts).to_series()
        terms = {"old": old["top"], "new": new["top"], "of": old["bottom"], "tokens": both}
        columns += pl.select(
            pl.when(both).then(own).alias(f"{name}:{term}") for term, own in terms.items()
        ).get_columns()
    return pairs.baseline.select(*kept).hstack(columns).filter(pairs.baseline["selected"])


def _summed(rows: pl.DataFrame, keys: list[str], metrics: Sequence[str]) -> pl.DataFrame:
    return sums.of_part(
        rows, keys, {name: pl.col(name) for name in rows.columns if name.partition(":")[0] in metrics}
    )


def _columns_behind(groupings: list[Keys]) -> set[str]:
    return set().union(*(keys.columns for keys in groupings))


def _bucket_sums(groupings: list[Keys], pairs: Pairs) -> list[pl.DataFrame]:
    rows = _paired_values(pairs, list(RATIOS), {*CLUSTER, *_columns_behind(groupings)})
    leads = [challenge.lead for challenge in CHALLENGES.values()]
    cells = _summed(rows.with_columns(_pair=True), ["_pair", *CLUSTER], list(RATIOS))
    return [cells, *(_summed(eager(keys.added_to(rows.lazy())), keys.names, leads) for keys in groupings)]


def _dropped(pairs: Pairs) -> Counter[str]:
    dropped = Counter[str]()
    for name, challenge in CHALLENGES.items():
        old, new = (side.select(challenge.carried & pl.col("selected_alone")).to_series() for side in pairs)
        dropped[name] = int((old & ~new).sum())
    return dropped


def _new_stand_ins(pairs: Pairs) -> int:
    old, new = ((side["logp"] < ZERO_PROBABILITY).fill_null(False) for side in pairs)
    return int((new & ~old & pairs.baseline["selected"]).sum())


def compare(
    pairing: Pairing, changes_by: Sequence[By] = (), also: Callable[[Pairs], Any] = lambda _: None
) -> tuple[Comparison, list[Any]]:
    """`also` runs on every bucket of pairs in the same pass, and its results come second."""
    groupings = [Keys.of(by, pairing.baseline, ALIASES) for by in changes_by]
    if results := _columns_behind(groupings).intersection(RESULTS):
        raise UsageError(f"cannot group by {min(results)!r}, which is a result and differs between the runs")
    if not all(expression.meta.is_row_separable() for keys in groupings for expression in keys.expressions):
        raise UsageError("a comparison groups by expressions that look at one row at a time")
    clusters, totals = Clusters(["_pair"]), [sums.Total(keys.names) for keys in groupings]
    others, dropped, stand_ins = [], Counter[str](), 0
    for (messages, *frames), dropped_here, stand_ins_here, other in pairing.map(
        lambda pairs: (_bucket_sums(groupings, pairs), _dropped(pairs), _new_stand_ins(pairs), also(pairs)),
        _columns_behind(groupings),
    ):
        dropped += dropped_here
        stand_ins += stand_ins_here
        others.append(other)
        clusters.add(messages)
        for total, frame in zip(totals, frames, strict=True):
            total.add(frame)
    grouped = (total.result() for total in totals)
    changes = [
        keys.labelled(_changes(frame, keys.names)) for keys, frame in zip(groupings, grouped, strict=True)
    ]
    return Comparison(_differences(clusters), changes, dropped, stand_ins, pairing.unpaired), others


def _parts(metric: str) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    return pl.col(f"{metric}:old"), pl.col(f"{metric}:new"), pl.col(f"{metric}:of")


def _differences(clusters: Clusters) -> pl.DataFrame:
    users = clusters.users
    shared = {name: _parts(name) for name in RATIOS if f"{name}:of" in users and users[f"{name}:of"].sum()}
    if not shared:
        raise UsageError(
            "the runs have no challenge in common on their selected tokens, so nothing can be compared"
        )
    errors = clusters.errors({name: (new - old, of) for name, (old, new, of) in shared.items()})
    rows = []
    for name, (old, new, of) in shared.items():
        scale = RATIOS[name].scale
        row = users.select(
            baseline=sums.ratio(old.sum(), of.sum()) * scale + 0.0,
            candidate=sums.ratio(new.sum(), of.sum()) * scale + 0.0,
            difference=sums.ratio((new - old).sum(), of.sum()) * scale + 0.0,
            tokens=pl.sum(f"{name}:tokens"),
            error=errors[f"{name}:error"] * abs(scale),
            clustered_by=errors["clustered_by"],
            clusters=errors[f"{name}:clusters"],
        ).row(0, named=True)
        row |= intervals.paired_test(row["difference"], row.pop("error"), row["clusters"])._asdict()
        gain = row["difference"] and row["difference"] * math.copysign(1, scale)
        rows.append(
            {"metric": name, "verdict": intervals.verdict(gain, row["p_value"], row["clusters"])} | row
        )
        if name == "entropy":
            rows.append(_perplexity(rows[-1]))
    return pl.DataFrame(rows, schema=_SCHEMA)


def _perplexity(entropy: dict[str, Any]) -> dict[str, Any]:
    """The entropy's interval, carried over by the slope between the two runs. Its test is the same."""
    row = entropy | {"metric": "perplexity"}
    if any(
        entropy[key] is None or abs(entropy[key]) > 690 for key in ("baseline", "candidate", "difference")
    ):
        return row | dict.fromkeys(("baseline", "candidate", "difference", "low", "high"))
    step = abs(entropy["difference"])
    old, new = math.exp(entropy["baseline"]), math.exp(entropy["candidate"])
    slope = max(old, new) * (-math.expm1(-step) / step if step else 1)
    scaled = {
        key: None if entropy[key] is None else entropy[key] * slope for key in ("difference", "low", "high")
    }
    return row | scaled | {"baseline": old, "candidate": new}


def _changes(groups: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Largest gain first. The contributions of a metric's groups add up to its overall difference."""
    frames = []
    for name in (challenge.lead for challenge in CHALLENGES.values() if f"{challenge.lead}:of" in groups):
        old, new, of = _parts(name)
        frame = groups.filter(of > 0).select(
            *keys,
            metric=pl.lit(name),
            tokens=of,
            baseline=sums.ratio(old, of),
            candidate=sums.ratio(new, of),
            difference=sums.ratio(new - old, of),
            contribution=sums.ratio(new - old, of.sum()),
        )
        frames.append(frame.sort("contribution", descending=True, nulls_last=True, maintain_order=True))
    return pl.concat(frames) if frames else groups.clear()
