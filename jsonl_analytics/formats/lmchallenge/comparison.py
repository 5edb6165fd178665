"""Compares LM Challenge runs: the method that the driver follows, and what it adds to the report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.comparing.gate import strictest, tolerance_in, why_a_metric_fails
from jsonl_analytics.comparing.method import Difference, Method, Request, Wording, unpaired_caveat
from jsonl_analytics.comparing.report import INTERVAL_CHART_NOTE
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.comparing.standings import Standings
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge import differences
from jsonl_analytics.formats.lmchallenge.definitions import (
    CHALLENGES,
    ESTIMATES,
    LOGP_METRICS,
    RATIOS,
    RESULTS,
    ZERO_PROBABILITY,
    direction,
    main_metrics,
)
from jsonl_analytics.formats.lmchallenge.differences import TokenComparison, more_logp_warnings
from jsonl_analytics.formats.lmchallenge.pairing import Run, is_other_text
from jsonl_analytics.formats.lmchallenge.passages import changed_in_bucket, changed_passages, laid_out
from jsonl_analytics.formats.lmchallenge.report import MOST_SHOWN_TOKENS, NEXT_WORDS_ONLY, interval_note
from jsonl_analytics.formats.lmchallenge.tables import TERMS
from jsonl_analytics.query.grouping import Keys
from jsonl_analytics.reporting.model import Chart, Passages, ReportTable, Section
from jsonl_analytics.settings import strings_of
from jsonl_analytics.wording import counted, first_few, once_each, suggestion

SHOWN_MESSAGES = 3
_CHANGES_EACH_WAY = 5
_SHOWN = ("metric", "baseline", "candidate", "difference", "p_value", "verdict")


def describe(
    section: Section, standings: Standings, comparisons: Mapping[str, TokenComparison], has_text: bool
) -> None:
    runs = standings.runs
    if mismatched := [name for name, comparison in comparisons.items() if is_other_text(comparison.tally)]:
        section.alerts = [
            f"{first_few(mismatched)}: the text is not the baseline's, and agrees on a few tokens by chance."
        ]
        section.summary = ["No verdict can be trusted."]
    section.alerts += once_each(
        {run.name: _doubts_about_logp(comparisons[run.name], runs.baseline, run) for run in runs.candidates}
    )
    section.notes[:0] = _notes(standings.differences)
    section.caveats += once_each({name: _caveats(comparison) for name, comparison in comparisons.items()})
    section.caveats += _biases(runs.baseline, *runs.candidates)
    if standings.has_one_candidate:
        _add_details(section, comparisons[runs.candidates[0].name], has_text)
    elif standings.differences.filter(metric=standings.lead_metric)["tokens"].n_unique() > 1:
        section.caveats.append(
            "The candidates were compared on different tokens, so their own values are not comparable. "
            "They are ranked by their paired difference from the baseline."
        )


def _add_details(section: Section, comparison: TokenComparison, has_text: bool) -> None:
    """Show every metric of a single candidate, and where its difference arose."""
    metrics = comparison.metrics
    section.main_table = ReportTable("metrics", "", metrics, columns=_SHOWN, rows=metrics.height)
    section.charts += _difference_charts(metrics)
    for place, changes in comparison.changes.items():
        if "metric" in changes:
            section.charts.append(_change_chart(place, _extremes(changes)))
            section.tables.append(_change_table(place, _extremes(changes)))
    if has_text:
        tokens = changed_passages(comparison.passages, limit=SHOWN_MESSAGES, worst=True)
        worst = laid_out(tokens, "total change", MOST_SHOWN_TOKENS)
        section.passages = Passages("Messages that lost most", lambda: worst)


def _notes(differences: pl.DataFrame) -> Iterator[str]:
    first = differences.row(0, named=True)
    counts = differences["tokens"]
    tokens = ("up to " if counts.n_unique() > 1 else "") + counted(max(counts), "paired token")
    yield f"Differences are candidate minus baseline, on {tokens}; pt is percentage points."
    yield interval_note(first["clustered_by"], first["clusters"])


def _caveats(comparison: TokenComparison) -> Iterator[str]:
    rows = comparison.by_metric()
    coverage, scored = rows.get("logp_coverage"), rows.get("entropy", {}).get("tokens", 0)
    # Where both leave out the same tokens, the comparison is a fair one.
    if coverage and scored < round(max(coverage["baseline"], coverage["candidate"]) * coverage["tokens"]):
        yield (
            f"Entropy is compared on the {counted(scored, 'token')} that both scored. Coverage is "
            f"{coverage['baseline']:.2%} for the baseline and {coverage['candidate']:.2%} for the candidate."
        )
    if comparison.tally.unpaired:
        yield unpaired_caveat(comparison.tally, "position")
    for challenge, count in comparison.dropped.items():
        tokens = counted(count, "token")
        yield f"Not compared: {tokens} where the candidate is unselected or has no {challenge} result."
    if "mrr" in rows and not comparison.completes_midway:
        yield f"At least one of the two runs completes {NEXT_WORDS_ONLY}"


def _doubts_about_logp(comparison: TokenComparison, baseline: Tables, candidate: Tables) -> Iterator[str]:
    if "logp_coverage" in comparison.metrics["metric"]:
        for doubt in more_logp_warnings(baseline, candidate).values():
            yield f"Do not trust the verdicts on logp: {doubt}."


def _biases(*runs: Tables) -> Iterator[str]:
    named = {name for run in runs for name in run.condition_names}
    if results := named.intersection(RESULTS):
        yield (
            f"The condition looks at {min(results)}, which is a result. Only tokens that meet it in both "
            "runs are compared, which biases the difference."
        )


def _extremes(changes: pl.DataFrame) -> pl.DataFrame:
    """Keep the largest gains and losses of changes that come sorted, gains first."""
    place, contribution = pl.int_range(pl.len()).over("metric"), pl.col("contribution")
    gains = (place < _CHANGES_EACH_WAY) & (contribution > 0)
    losses = (place + _CHANGES_EACH_WAY >= pl.len().over("metric")) & (contribution < 0)
    return changes.filter(gains | losses)


def _change_table(place: str, frame: pl.DataFrame) -> ReportTable:
    names = frame["metric"].unique(maintain_order=True).to_list()
    columns = [name for name in frame.columns if name != "metric" or len(names) > 1]
    title = f"Largest gains and losses by {place}: {', '.join(TERMS[name].label for name in names)}"
    note = ""
    if place == "length":  # It is the last table, and the only one in a report without text.
        note = "Contribution is the part of the overall difference that a row accounts for."
    return ReportTable(f"changes_by_{place}", title, frame, note, columns, rows=frame.height)


def _change_chart(place: str, frame: pl.DataFrame) -> Chart:
    name = frame["metric"][0] if frame.height else ""
    direction = pl.when(pl.col("contribution") > 0).then(pl.lit("better")).otherwise(pl.lit("worse"))
    bars = frame.filter(metric=name).select(
        key=pl.first().cast(pl.String), value="contribution", series=direction
    )
    note = "Each bar is its part of the overall difference. These are not tested for noise."
    chart = Chart(f"changes_by_{place}", f"Where it changed, by {place}", "bars", bars, note)
    return replace(chart, value_title=TERMS[name].with_unit, is_share=TERMS[name].kind == "rate")


def _difference_charts(metrics: pl.DataFrame) -> Iterator[Chart]:
    """Rates and log scores have different units, so they get an axis each."""
    labels = pl.Series([TERMS[name].label for name in metrics["metric"]])
    frame = metrics.select("metric", "low", "high", value="difference", series="verdict", key=labels)
    chart = partial(Chart, kind="intervals", note=INTERVAL_CHART_NOTE, reference=0)
    scores = frame.filter(pl.col("metric").is_in(["entropy", "bits_per_character"]))
    yield chart(
        "score_differences",
        "Differences in entropy: left is better",
        frame=scores,
        value_title="nats a token, or bits a character",
    )
    rates = frame.filter(~pl.col("metric").is_in(LOGP_METRICS))
    if rates["value"].abs().sum():
        yield chart(
            "rate_differences",
            "Differences in rates: right is better",
            frame=rates,
            value_title="percentage points",
            is_share=True,
        )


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
            limit = SHOWN_MESSAGES
            find_worst = partial(changed_in_bucket, run=candidate.name, limit=limit, worst=True)
            plan = differences.Plan(groups, changes_by, find_worst)
        return differences.compare(
            self._baseline, self._candidates[candidate.name], plan, self.request.common
        )

    def p_value_between(self, one: str, other: str, metric: str) -> float | None:
        return differences.p_value(self._candidates[one], self._candidates[other], metric)

    def test_in_words(self, metric: str) -> str:
        return "paired t test, with a jackknife over users or messages"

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
        describe(section, standings, comparisons, self.request.has_text)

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
