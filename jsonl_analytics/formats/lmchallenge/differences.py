"""Works out the paired differences between two LM Challenge runs, and where they arose, in one pass."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.comparing.method import Comparison, Difference
from jsonl_analytics.comparing.pairing import Pairs
from jsonl_analytics.comparing.standings import DIFFERENCE, RUN_INTERVALS
from jsonl_analytics.core.declarations import INT, STRING
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge.definitions import (
    CHALLENGES,
    CLUSTER,
    COMPLETED_MIDWAY,
    RATIOS,
    RESULTS,
    ZERO_PROBABILITY,
    direction,
)
from jsonl_analytics.formats.lmchallenge.pairing import Run, TokenPairing
from jsonl_analytics.formats.lmchallenge.passages import ChangedMessages
from jsonl_analytics.formats.lmchallenge.tally import Clusters
from jsonl_analytics.frames import eager
from jsonl_analytics.query.grouping import Keys
from jsonl_analytics.stats import intervals, sums
from jsonl_analytics.wording import counted

_SCHEMA = dict(DIFFERENCE) | {"tokens": INT, "clustered_by": STRING, "clusters": INT} | RUN_INTERVALS
_LARGEST_EXPONENT = 690
_LOGP_WARNINGS = ("positive_logp", "non_finite_as_null")
_ALL_TOKENS = Keys((pl.lit(True),), ("all",))
_TOKENS_BEHIND = {
    "scored_characters": "scored_tokens",
    "prediction_characters": "prediction_tokens",
    "keystrokes": "prediction_tokens",
}


class Plan(NamedTuple):
    """A plan says what the pass must find, beside the overall differences."""

    groups: Keys = Keys((), ())
    changes_by: Mapping[str, Keys] = {}
    """The difference is broken down by each of these, without a test."""
    find_passages: Callable[[Pairs], ChangedMessages] | None = None
    """This runs on every bucket, which then holds whole messages."""

    @property
    def tested_by(self) -> list[Keys]:
        return [_ALL_TOKENS, self.groups] if self.groups.names else [_ALL_TOKENS]

    @property
    def columns(self) -> set[str]:
        return self.groups.columns.union(*(keys.columns for keys in self.changes_by.values()))


@dataclass(frozen=True)
class TokenComparison(Comparison):
    changes: dict[str, pl.DataFrame]
    """These follow the plan's `changes_by`."""
    passages: list[ChangedMessages]
    dropped: Counter[str]
    """For each challenge, this many tokens carry it and are selected in the baseline only."""
    new_stand_ins: int
    """Only the candidate gives this many tokens no probability, by a very low logp."""
    completes_midway: bool
    """Both runs complete some word after its first letter."""


class _BucketSums(NamedTuple):
    messages: list[pl.DataFrame]
    changes: list[pl.DataFrame]
    passages: ChangedMessages | None
    dropped: Counter[str]
    new_stand_ins: int
    completes_midway: list[bool]


def compare(baseline: Run, candidate: Run, plan: Plan, common: bool) -> TokenComparison:
    for keys in (plan.groups, *plan.changes_by.values()):
        _require_same_in_both(keys)
    pairing = TokenPairing(baseline, candidate, plan.columns, whole_messages=plan.find_passages is not None)
    all_clusters = [Clusters(keys.names) for keys in plan.tested_by]
    totals = [sums.Total(keys.names) for keys in plan.changes_by.values()]
    buckets = []
    for bucket in pairing.map(partial(_bucket_sums, plan)):
        for clusters, messages in zip(all_clusters, bucket.messages, strict=True):
            clusters.add(messages)
        for total, frame in zip(totals, bucket.changes, strict=True):
            total.add(frame)
        buckets.append(bucket._replace(messages=[], changes=[]))
    pairing.require_partners(common)

    overall, *by_group = map(_differences, all_clusters, (keys.names for keys in plan.tested_by))
    each_run = zip(*(bucket.completes_midway for bucket in buckets), strict=True)
    return TokenComparison(
        metrics=overall.drop(_ALL_TOKENS.names),
        groups=by_group[0] if by_group else None,
        tally=pairing.tally,
        changes={
            name: keys.labelled(_changes(total.result(), keys.names))
            for (name, keys), total in zip(plan.changes_by.items(), totals, strict=True)
        },
        passages=[bucket.passages for bucket in buckets if bucket.passages],
        dropped=sum((bucket.dropped for bucket in buckets), Counter[str]()),
        new_stand_ins=sum(bucket.new_stand_ins for bucket in buckets),
        completes_midway=all(map(any, each_run)),
    )


def p_value(one: Run, other: Run, metric: str) -> float | None:
    """Test one metric alone, which is quicker. Give None if no token counts towards it in both runs."""
    ratio = "entropy" if metric == "perplexity" else metric
    clusters = Clusters(_ALL_TOKENS.names)
    for messages in TokenPairing(one, other).map(
        lambda pairs: _summed(_paired_values(pairs, [ratio], CLUSTER), _ALL_TOKENS, CLUSTER, [ratio])
    ):
        clusters.add(messages)
    if not _compared_ratios(clusters):
        return None
    result: float | None = _differences(clusters, _ALL_TOKENS.names)["p_value"][0]
    return result


def more_logp_warnings(baseline: Tables, candidate: Tables) -> dict[str, str]:
    """Describe, by code, the warnings which suggest that the candidate's scores are not what they seem."""
    doubts = {}
    for code in _LOGP_WARNINGS:
        old, new = baseline.counts.warnings[code], candidate.counts.warnings[code]
        if new > old:
            doubts[code] = f"the candidate has {counted(new, f'{code} warning')} and the baseline {old:,}"
    return doubts


def _require_same_in_both(keys: Keys) -> None:
    if results := keys.columns.intersection(RESULTS):
        raise UsageError(f"cannot group by {min(results)!r}, which is a result and differs between the runs")
    keys.require_row_by_row()


def _bucket_sums(plan: Plan, pairs: Pairs) -> _BucketSums:
    rows = _paired_values(pairs, list(RATIOS), {*CLUSTER, *plan.columns})
    leads = [challenge.lead for challenge in CHALLENGES.values()]
    return _BucketSums(
        [_summed(rows, keys, CLUSTER, RATIOS) for keys in plan.tested_by],
        [_summed(rows, keys, [], leads) for keys in plan.changes_by.values()],
        plan.find_passages(pairs) if plan.find_passages else None,
        _dropped(pairs),
        _new_stand_ins(pairs),
        [side.select(COMPLETED_MIDWAY.any()).item() for side in pairs],
    )


def _paired_values(pairs: Pairs, metrics: Sequence[str], kept: Collection[str]) -> pl.DataFrame:
    """Give both runs' terms of each metric, on the tokens that count towards it in both."""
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
            pl.when(both).then(value).alias(f"{name}:{term}") for term, value in terms.items()
        ).get_columns()
    return pairs.baseline.select(*kept).hstack(columns).filter(pairs.baseline["selected"])


def _summed(rows: pl.DataFrame, keys: Keys, within: list[str], metrics: Collection[str]) -> pl.DataFrame:
    terms = {name: pl.col(name) for name in rows.columns if name.partition(":")[0] in metrics}
    return sums.of_part(eager(keys.added_to(rows.lazy())), [*keys.names, *within], terms)


def _dropped(pairs: Pairs) -> Counter[str]:
    dropped = Counter[str]()
    for name, challenge in CHALLENGES.items():
        old, new = (side.select(challenge.carried & pl.col(":selected_alone")).to_series() for side in pairs)
        dropped[name] = int((old & ~new).sum())
    return dropped


def _new_stand_ins(pairs: Pairs) -> int:
    old, new = ((side["logp"] < ZERO_PROBABILITY).fill_null(False) for side in pairs)
    return int((new & ~old & pairs.baseline["selected"]).sum())


def _paired_sums(metric: str) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """Give the baseline's numerator, the candidate's, and their denominator."""
    return pl.col(f"{metric}:old"), pl.col(f"{metric}:new"), pl.col(f"{metric}:of")


def _compared_ratios(clusters: Clusters) -> list[str]:
    return [name for name in RATIOS if f"{name}:of" in clusters.users and clusters.users[f"{name}:of"].sum()]


def _differences(clusters: Clusters, keys: list[str]) -> pl.DataFrame:
    """Give a row for each group and metric, after the group's keys."""
    metrics = _compared_ratios(clusters)
    if not metrics:
        raise UsageError(
            "the runs have no challenge in common on their selected tokens, so nothing can be compared; "
            "give logs of one challenge, such as 'runs/*.we.jsonl'"
        )
    ratios: dict[str, tuple[pl.Expr, pl.Expr]] = {}
    for name in metrics:
        old, new, of = _paired_sums(name)
        ratios |= {name: (new - old, of), f"{name}:baseline": (old, of), f"{name}:candidate": (new, of)}
    totals = clusters.users.drop("user_id").group_by(keys, maintain_order=True).sum()
    groups = totals.join(clusters.errors(ratios), on=keys, nulls_equal=True, maintain_order="left")

    rows = []
    for name in metrics:
        for row in _estimates(groups.with_row_index("group"), name).iter_rows(named=True):
            rows.append(_tested(row))
            if name == "entropy":
                rows.append(_perplexity(rows[-1]))
    tests = pl.DataFrame(rows, {"group": INT} | _SCHEMA).sort("group", maintain_order=True)
    return groups.select(keys)[tests["group"]].hstack(tests.drop("group"))


def _estimates(groups: pl.DataFrame, metric: str) -> pl.DataFrame:
    old, new, of = _paired_sums(metric)
    ratio, groups = RATIOS[metric], groups.filter(of > 0)
    clusters = groups[f"{metric}:clusters"]
    values: dict[str, pl.Expr] = {}
    for side, top in (("baseline", old), ("candidate", new)):
        value = sums.ratio(top, of) * ratio.scale + 0.0
        half = pl.lit(intervals.margin(groups[f"{metric}:{side}:error"], clusters - 1) * abs(ratio.scale))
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


def _tested(row: Difference) -> Difference:
    test = intervals.paired_test(row["difference"], row.pop("error"), row["clusters"] - 1)
    verdict = intervals.verdict(row["difference"], test.p_value, row["clusters"], direction(row["metric"]))
    return row | test._asdict() | {"verdict": verdict}


def _perplexity(entropy: Difference) -> Difference:
    """Carry the entropy's interval over by the slope between the two runs. The test is the same."""
    row = entropy | {"metric": "perplexity"} | {key: _exponential(entropy[key]) for key in RUN_INTERVALS}
    old, new, factor = (_exponential(entropy[key]) for key in ("baseline", "candidate", "difference"))
    if old is None or new is None or factor is None:
        return row | dict.fromkeys(("baseline", "candidate", "difference", "low", "high"))
    step = abs(entropy["difference"])
    slope = max(old, new) * (-math.expm1(-step) / step if step else 1)
    scaled = {
        key: None if entropy[key] is None else entropy[key] * slope for key in ("difference", "low", "high")
    }
    return row | scaled | {"baseline": old, "candidate": new}


def _exponential(value: float | None) -> float | None:
    return None if value is None or abs(value) > _LARGEST_EXPONENT else math.exp(value)


def _changes(groups: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Put the largest gain first. The contributions of a metric's groups add up to its overall difference."""
    frames = []
    for name in (challenge.lead for challenge in CHALLENGES.values() if f"{challenge.lead}:of" in groups):
        old, new, of = _paired_sums(name)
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
