"""Is the candidate better than the baseline? Paired differences, and where they arose."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge.analysis.clusters import Clusters
from jsonl_analytics.formats.lmchallenge.analysis.definitions import (
    ALIASES,
    CHALLENGES,
    CLUSTER,
    COMPLETED_MIDWAY,
    RATIOS,
    RESULTS,
    ZERO_PROBABILITY,
)
from jsonl_analytics.formats.lmchallenge.analysis.differences import differences, paired_sums
from jsonl_analytics.formats.lmchallenge.analysis.pairing import Pairing, Pairs
from jsonl_analytics.frames import eager
from jsonl_analytics.ranking.coverage import Coverage
from jsonl_analytics.stats import sums
from jsonl_analytics.stats.grouping import Keys
from jsonl_analytics.tables.format import By

_TOKENS_BEHIND = {
    "scored_characters": "scored_tokens",
    "prediction_characters": "prediction_tokens",
    "keystrokes": "prediction_tokens",
}
_ALL_TOKENS = Keys((pl.lit(True),), ("all",))


class Comparison(NamedTuple):
    metrics: pl.DataFrame
    groups: pl.DataFrame | None
    """The same within each group, if that was asked for."""
    changes: list[pl.DataFrame]
    dropped: Counter[str]
    """By challenge, the tokens that carry it and are selected in the baseline only."""
    new_stand_ins: int
    """Tokens to which only the candidate gives no probability, by a very low logp."""
    completes_midway: bool
    """Both runs complete some word after its first letter."""
    unpaired: int
    coverage: Coverage
    is_other_text: bool
    passages: list[Any]
    """What `find_passages` gave for each bucket."""


class _Plan(NamedTuple):
    tested_by: list[Keys]
    changes_by: list[Keys]
    find_passages: Callable[[Pairs], Any] | None

    @property
    def columns(self) -> set[str]:
        return set().union(*(keys.columns for keys in (*self.tested_by, *self.changes_by)))


class _BucketSums(NamedTuple):
    messages: list[pl.DataFrame]
    changes: list[pl.DataFrame]
    dropped: Counter[str]
    new_stand_ins: int
    completes_midway: list[bool]
    passages: Any


def _paired_values(pairs: Pairs, metrics: Sequence[str], kept: Collection[str]) -> pl.DataFrame:
    """For each metric, both runs' terms on the tokens that count towards it in both."""
    columns = []
    for name in metrics:
        challenge, top, bottom, _, _ = RATIOS[name]
        values = CHALLENGES[challenge].values
        if not all(side.select(CHALLENGES[challenge].carried.any()).item() for side in pairs):
            continue
        old, new = (side.select(top=values[top], bottom=values[bottom].cast(pl.Int64)) for side in pairs)
        counts = values[_TOKENS_BEHIND.get(bottom, bottom)]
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


def _message_sums(rows: pl.DataFrame, keys: Keys, metrics: Sequence[str]) -> pl.DataFrame:
    return _summed(eager(keys.added_to(rows.lazy())), [*keys.names, *CLUSTER], metrics)


def _bucket_sums(plan: _Plan, pairs: Pairs) -> _BucketSums:
    rows = _paired_values(pairs, list(RATIOS), {*CLUSTER, *plan.columns})
    leads = [challenge.lead for challenge in CHALLENGES.values()]
    return _BucketSums(
        [_message_sums(rows, keys, list(RATIOS)) for keys in plan.tested_by],
        [_summed(eager(keys.added_to(rows.lazy())), keys.names, leads) for keys in plan.changes_by],
        _dropped(pairs),
        _new_stand_ins(pairs),
        [side.select(COMPLETED_MIDWAY.any()).item() for side in pairs],
        plan.find_passages(pairs) if plan.find_passages else None,
    )


def _dropped(pairs: Pairs) -> Counter[str]:
    dropped = Counter[str]()
    for name, challenge in CHALLENGES.items():
        old, new = (side.select(challenge.carried & pl.col(":selected_alone")).to_series() for side in pairs)
        dropped[name] = int((old & ~new).sum())
    return dropped


def _new_stand_ins(pairs: Pairs) -> int:
    old, new = ((side["logp"] < ZERO_PROBABILITY).fill_null(False) for side in pairs)
    return int((new & ~old & pairs.baseline["selected"]).sum())


def _keys(by: By, pairing: Pairing) -> Keys:
    keys = Keys.of(by, pairing.baseline, ALIASES)
    if results := keys.columns.intersection(RESULTS):
        raise UsageError(f"cannot group by {min(results)!r}, which is a result and differs between the runs")
    keys.require_row_by_row()
    return keys


def compare(
    pairing: Pairing,
    by: By = None,
    changes_by: Sequence[By] = (),
    find_passages: Callable[[Pairs], Any] | None = None,
) -> Comparison:
    """`find_passages` runs on every bucket of whole messages in the same pass."""
    tested_by = [_ALL_TOKENS] if by is None else [_ALL_TOKENS, _keys(by, pairing)]
    plan = _Plan(tested_by, [_keys(own, pairing) for own in changes_by], find_passages)
    all_clusters = [Clusters(keys.names) for keys in plan.tested_by]
    totals = [sums.Total(keys.names) for keys in plan.changes_by]
    buckets = []
    for bucket in pairing.map(
        partial(_bucket_sums, plan), plan.columns, whole_messages=find_passages is not None
    ):
        for clusters, messages in zip(all_clusters, bucket.messages, strict=True):
            clusters.add(messages)
        for total, frame in zip(totals, bucket.changes, strict=True):
            total.add(frame)
        buckets.append(bucket._replace(messages=[], changes=[]))

    overall, *by_group = (
        differences(own, keys.names) for own, keys in zip(all_clusters, tested_by, strict=True)
    )
    changes = zip(plan.changes_by, totals, strict=True)
    each_run = zip(*(bucket.completes_midway for bucket in buckets), strict=True)
    return Comparison(
        metrics=overall.drop(_ALL_TOKENS.names),
        groups=by_group[0] if by_group else None,
        changes=[keys.labelled(_changes(total.result(), keys.names)) for keys, total in changes],
        dropped=sum((bucket.dropped for bucket in buckets), Counter[str]()),
        new_stand_ins=sum(bucket.new_stand_ins for bucket in buckets),
        completes_midway=all(map(any, each_run)),
        unpaired=pairing.unpaired,
        coverage=pairing.coverage,
        is_other_text=pairing.is_other_text,
        passages=[bucket.passages for bucket in buckets],
    )


def p_value(pairing: Pairing, metric: str) -> float | None:
    """Of one metric alone, which is quicker. None if no token counts towards it in both runs."""
    ratio = "entropy" if metric == "perplexity" else metric
    clusters = Clusters(_ALL_TOKENS.names)
    for messages in pairing.map(
        lambda pairs: _message_sums(_paired_values(pairs, [ratio], CLUSTER), _ALL_TOKENS, [ratio]),
        may_share_nothing=True,
    ):
        clusters.add(messages)
    if f"{ratio}:of" not in clusters.users or not clusters.users[f"{ratio}:of"].sum():
        return None
    found: float | None = differences(clusters, _ALL_TOKENS.names)["p_value"][0]
    return found


def _changes(groups: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Largest gain first. The contributions of a metric's groups add up to its overall difference."""
    frames = []
    for name in (challenge.lead for challenge in CHALLENGES.values() if f"{challenge.lead}:of" in groups):
        old, new, of = paired_sums(name)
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
