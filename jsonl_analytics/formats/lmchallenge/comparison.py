"""LM Challenge's method of comparing runs: what ranks them, and what fails the gate."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import polars as pl

from jsonl_analytics.comparing.gate import strictest, tolerance_in, why_a_metric_fails
from jsonl_analytics.comparing.method import Difference, Method, Request, Wording
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.comparing.standings import Standings
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge import comparison_report, differences
from jsonl_analytics.formats.lmchallenge.definitions import (
    CHALLENGES,
    ESTIMATES,
    LOGP_METRICS,
    RATIOS,
    ZERO_PROBABILITY,
    direction,
    main_metrics,
)
from jsonl_analytics.formats.lmchallenge.differences import TokenComparison, more_logp_warnings
from jsonl_analytics.formats.lmchallenge.pairing import Run, is_other_text
from jsonl_analytics.formats.lmchallenge.passages import changed_in_bucket
from jsonl_analytics.formats.lmchallenge.tables import TERMS
from jsonl_analytics.query.grouping import Keys
from jsonl_analytics.reporting.model import Section
from jsonl_analytics.stats.gates import strings_of
from jsonl_analytics.wording import counted, suggestion

_LEADS = ("mean_logp", "mrr", "reranking_heldout_accuracy", "reranking_accuracy")
_COVERAGE = "logp_coverage"


class PairedTokens(Method[TokenComparison]):
    """Tokens pair by their position, and each metric is tested over clusters of users or messages."""

    count_column, row_noun, unpaired_noun = "tokens", "token", "position"

    def __init__(self, runs: Runs, request: Request) -> None:
        super().__init__(runs, request)
        self.tolerances = tolerances_of(request.fail_if_worse)
        self._baseline = Run(runs.baseline, "baseline")
        self._candidates = {run.name: Run(run, "candidate") for run in runs.candidates}

    def compare(self, candidate: Tables, groups: Keys, with_details: bool) -> TokenComparison:
        plan = differences.Plan(groups)
        if with_details:
            places = ["word", "user", "length"] if self.request.has_text else ["length"]
            changes_by = {place: Keys.of(place, self.runs.baseline) for place in places}
            limit = comparison_report.SHOWN_MESSAGES
            find_worst = partial(changed_in_bucket, run=candidate.name, limit=limit, worst=True)
            plan = differences.Plan(groups, changes_by, find_worst)
        return differences.compare(
            self._baseline, self._candidates[candidate.name], plan, self.request.common
        )

    def p_value_between(self, one: str, other: str, metric: str) -> float | None:
        return differences.p_value(self._candidates[one], self._candidates[other], metric)

    def main_metrics(self, differences: pl.DataFrame, shared: list[str]) -> dict[str, int]:
        if self.request.rank_by is None:
            lead = next(name for name in (*_LEADS, *shared) if name in shared)
        else:
            lead = lead_named(self.request.rank_by, shared)
        main = {name: way for name, way in main_metrics(CHALLENGES).items() if name in differences["metric"]}
        if lead == "entropy":
            del main["mean_logp"]  # It is the same number with the other sign.
        return {lead: direction(lead)} | main

    def wording(self, standings: Standings, comparisons: Mapping[str, TokenComparison]) -> Wording:
        if standings.has_one_candidate and standings.lead_metric == "mean_logp":
            return Wording(TERMS, "entropy")
        return Wording(TERMS, standings.lead_metric)

    def describe(
        self, section: Section, standings: Standings, comparisons: Mapping[str, TokenComparison]
    ) -> None:
        comparison_report.describe(section, standings, comparisons, self.request.has_text)

    def why_it_fails(self, comparison: TokenComparison, candidate: Tables) -> Iterator[str]:
        rows = comparison.by_metric()
        for metric, tolerance in self.tolerances.items():
            if row := rows.get(metric):
                yield from why_a_metric_fails(row, tolerance, counted(row["clusters"], row["clustered_by"]))
            elif metric in LOGP_METRICS and _COVERAGE in rows:
                yield f"{metric} cannot be compared, as no token is scored by both runs"
            else:
                raise _no_such_metric(metric, list(rows))
        yield from self._dropped_results(comparison, rows)
        if not self.tolerances.keys().isdisjoint(LOGP_METRICS):
            yield from self._doubts_about_logp(comparison, rows, candidate)
        if is_other_text(comparison.tally):
            yield "the runs are of different text, and agree on a few tokens by chance"

    def _dropped_results(self, comparison: TokenComparison, rows: Mapping[str, Difference]) -> Iterator[str]:
        # A token that lacks a challenge is in none of its rates, so leaving out the hard ones would pass.
        guarded = {
            RATIOS["entropy" if metric in LOGP_METRICS else metric].challenge for metric in self.tolerances
        }
        for challenge in sorted(guarded & comparison.dropped.keys()):
            dropped = comparison.dropped[challenge]
            if challenge == "entropy" and _COVERAGE in rows:
                share = dropped / (dropped + rows[_COVERAGE]["tokens"])
                if share <= self.tolerances.get(_COVERAGE, 0):
                    continue
            tokens = counted(dropped, "token")
            yield f"the candidate's coverage is lower: it unselects or lacks {challenge} results on {tokens}"

    def _doubts_about_logp(
        self, comparison: TokenComparison, rows: Mapping[str, Difference], candidate: Tables
    ) -> Iterator[str]:
        coverage = rows[_COVERAGE]
        if coverage["verdict"] == "worse" and _COVERAGE not in self.tolerances:
            yield (
                f"{_COVERAGE} is significantly worse, at {coverage['candidate']:.2%} against "
                f"{coverage['baseline']:.2%} (--fail-if-worse {_COVERAGE}:TOLERANCE accepts some loss)"
            )
        for code, doubt in more_logp_warnings(self.runs.baseline, candidate).items():
            if code not in self.request.allow:
                yield f"{doubt} (--allow {code} accepts that)"
        # One huge loss widens the interval so far that no loss is significant.
        if comparison.new_stand_ins and "non_finite_as_null" not in self.request.allow:
            tokens = counted(comparison.new_stand_ins, "token")
            yield (
                f"the candidate has a logp below {ZERO_PROBABILITY} on {tokens}"
                " where the baseline has not (--allow non_finite_as_null accepts that)"
            )
        if "entropy" in rows and rows["entropy"]["candidate"] == 0 != rows["entropy"]["baseline"]:
            yield "every logp of the candidate is 0"


def lead_named(rank_by: str, known: Sequence[str] = ESTIMATES) -> str:
    if rank_by.lower() not in known:
        raise UsageError(f"--rank-by {rank_by}: the runs have no such metric; {suggestion(rank_by, known)}")
    return rank_by.lower()


def tolerances_of(fail_if_worse: str | Sequence[str]) -> dict[str, float]:
    return strictest(map(_metric_and_tolerance, strings_of("fail_if_worse", fail_if_worse)))


def _metric_and_tolerance(argument: str) -> tuple[str, float]:
    metric, colon, number = (piece.strip() for piece in argument.partition(":"))
    metric = metric.lower()
    if metric not in ESTIMATES:
        raise _no_such_metric(metric, ESTIMATES)
    is_rate = metric in RATIOS and RATIOS[metric].is_rate
    return metric, tolerance_in(argument, metric, number if colon else None, is_rate)


def _no_such_metric(metric: str, known: Sequence[str]) -> UsageError:
    return UsageError(f"--fail-if-worse {metric}: no such metric here; use one of {', '.join(known)}")
