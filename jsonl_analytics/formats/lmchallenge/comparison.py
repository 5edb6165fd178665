"""Compares LM Challenge runs: paired differences, where they arose, their ranking and their gate."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.comparing.gate import (
    Coverage,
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
from jsonl_analytics.core.declarations import INT, STRING
from jsonl_analytics.core.tables import Counts
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge.definitions import (
    ALIASES,
    CHALLENGES,
    CLUSTER,
    COMPLETED_MIDWAY,
    ESTIMATES,
    LOGP_METRICS,
    RATIOS,
    RESULTS,
    ZERO_PROBABILITY,
    direction,
    main_metrics,
)
from jsonl_analytics.formats.lmchallenge.pairing import Pairing, Pairs, Side
from jsonl_analytics.formats.lmchallenge.tally import Clusters
from jsonl_analytics.frames import eager
from jsonl_analytics.query.grouping import By, Keys
from jsonl_analytics.stats import intervals, sums
from jsonl_analytics.stats.gates import Gate, strings_of
from jsonl_analytics.stats.intervals import TOO_FEW
from jsonl_analytics.wording import counted, suggestion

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


_LEADS = ("mean_logp", "mrr", "reranking_heldout_accuracy", "reranking_accuracy")


def check_metric(rank_by: str, known: list[str] = ESTIMATES) -> None:
    if rank_by.lower() not in known:
        raise UsageError(f"--rank-by {rank_by}: the runs have no such metric; {suggestion(rank_by, known)}")


def sides_of(runs: Runs) -> dict[str, Side]:
    """By name."""
    return {runs.baseline.name: Side(runs.baseline, "baseline")} | {
        run.name: Side(run, "candidate") for run in runs.candidates
    }


def standings_of(
    runs: Runs, sides: Mapping[str, Side], found: Mapping[str, Comparison], rank_by: str | None
) -> Standings:
    differences = all_differences(found)
    shared = shared_metrics(differences)
    if rank_by is not None:
        check_metric(rank_by, shared)
    lead = rank_by.lower() if rank_by else next(name for name in (*_LEADS, *shared) if name in shared)

    def p_value_between(one: str, other: str) -> float | None:
        return p_value(Pairing(sides[one], sides[other], common=True), lead)

    board = leaderboard(
        runs.baseline.name, differences, Lead(lead, direction(lead), p_value_between), "tokens"
    )
    main = {name: way for name, way in main_metrics(CHALLENGES).items() if name in board}
    if lead == "entropy":
        del main["mean_logp"]  # Its own negative.
    return Standings(runs, differences, board, {lead: direction(lead)} | main, "tokens")


_LOGP_WARNINGS = ("positive_logp", "non_finite_as_null")
_COVERAGE = "logp_coverage"

Metrics = dict[str, dict[str, Any]]


def _metric_and_tolerance(given: str) -> tuple[str, float]:
    metric, colon, number = (part.strip() for part in given.partition(":"))
    metric = metric.lower()
    if metric not in ESTIMATES:
        raise _no_such_metric(metric, ESTIMATES)
    is_rate = metric in RATIOS and RATIOS[metric].is_rate
    return metric, tolerance_in(given, metric, number if colon else None, is_rate)


def tolerances_of(fail_if_worse: str | Sequence[str]) -> dict[str, float]:
    tolerances: dict[str, float] = {}
    for metric, tolerance in map(_metric_and_tolerance, strings_of("fail_if_worse", fail_if_worse)):
        tolerances[metric] = min(tolerance, tolerances.get(metric, math.inf))
    return tolerances


def _no_such_metric(metric: str, known: Sequence[str]) -> UsageError:
    return UsageError(f"--fail-if-worse {metric}: no such metric here; use one of {', '.join(known)}")


def more_logp_warnings(baseline: Counts, candidate: Counts) -> dict[str, str]:
    """By code, the signs that the candidate's scores are not what they seem."""
    doubts = {}
    for code in _LOGP_WARNINGS:
        if candidate.warnings[code] > baseline.warnings[code]:
            warnings = counted(candidate.warnings[code], f"{code} warning")
            doubts[code] = f"the candidate has {warnings} and the baseline {baseline.warnings[code]:,}"
    return doubts


class ComparisonRules:
    def __init__(self, fail_if_worse: str | Sequence[str], allowed: set[str]) -> None:
        self.allowed = allowed
        self._tolerances = tolerances_of(fail_if_worse)

    def judge(self, comparison: Comparison, baseline: Counts, candidate: Counts) -> Gate | None:
        """None if no metric is guarded."""
        if not self._tolerances:
            return None
        metrics = {row["metric"]: row for row in comparison.metrics.to_dicts()}
        reasons = [reason for metric in self._tolerances if (reason := self._why_it_fails(metric, metrics))]
        reasons += self._dropped_results(comparison.dropped, metrics)
        if not self._tolerances.keys().isdisjoint(LOGP_METRICS):
            reasons += self._doubts_about_logp(metrics, more_logp_warnings(baseline, candidate))
            reasons += self._stand_ins(comparison, metrics)
        if comparison.is_other_text:
            reasons.append("the runs are of different text, and agree on a few tokens by chance")
        reasons += unread_sides(baseline, candidate)
        grounds = "; ".join(
            why_it_passes(metrics[metric], tolerance)
            for metric, tolerance in self._tolerances.items()
            if metric in metrics
        )
        if comparison.unpaired:
            grounds += f", leaving out {counted(comparison.unpaired, 'position')} that only one run has"
        return Gate(reasons, grounds)

    def _why_it_fails(self, metric: str, metrics: Metrics) -> str | None:
        if metric in LOGP_METRICS and metric not in metrics and _COVERAGE in metrics:
            return f"{metric} cannot be compared, as no token is scored by both runs"
        if metric not in metrics:
            raise _no_such_metric(metric, list(metrics))
        row, tolerance = metrics[metric], self._tolerances[metric]
        if row["verdict"] == TOO_FEW:
            return f"{metric} rests on {counted(row['clusters'], row['clustered_by'])}, which is {TOO_FEW}"
        return why_it_is_worse(row, tolerance)

    def _dropped_results(self, dropped: Counter[str], metrics: Metrics) -> Iterator[str]:
        """A token that lacks a challenge is in none of its rates, so leaving out the hard ones would pass."""
        guarded = {
            RATIOS["entropy" if metric in LOGP_METRICS else metric].challenge for metric in self._tolerances
        }
        for challenge in sorted(guarded & dropped.keys()):
            if challenge == "entropy" and _COVERAGE in metrics:
                share = dropped[challenge] / (dropped[challenge] + metrics[_COVERAGE]["tokens"])
                if share <= self._tolerances.get(_COVERAGE, 0):
                    continue
            tokens = counted(dropped[challenge], "token")
            yield f"the candidate's coverage is lower: it unselects or lacks {challenge} results on {tokens}"

    def _doubts_about_logp(self, metrics: Metrics, warnings: dict[str, str]) -> Iterator[str]:
        coverage = metrics[_COVERAGE]
        if coverage["verdict"] == "worse" and _COVERAGE not in self._tolerances:
            yield (
                f"{_COVERAGE} is significantly worse, at {coverage['candidate']:.2%} against "
                f"{coverage['baseline']:.2%} (--fail-if-worse {_COVERAGE}:TOLERANCE accepts some loss)"
            )
        for code, doubt in warnings.items():
            if code not in self.allowed:
                yield f"{doubt} (--allow {code} accepts that)"

    def _stand_ins(self, comparison: Comparison, metrics: Metrics) -> Iterator[str]:
        """One huge loss widens the interval so far that no loss is significant."""
        if comparison.new_stand_ins and "non_finite_as_null" not in self.allowed:
            tokens = counted(comparison.new_stand_ins, "token")
            yield (
                f"the candidate has a logp below {ZERO_PROBABILITY} on {tokens}"
                " where the baseline has not (--allow non_finite_as_null accepts that)"
            )
        if "entropy" in metrics and metrics["entropy"]["candidate"] == 0 != metrics["entropy"]["baseline"]:
            yield "every logp of the candidate is 0"
