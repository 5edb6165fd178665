"""The report of a paired comparison, of one candidate or of many."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.comparing import report as shared
from jsonl_analytics.comparing.gate import with_coverage_judged
from jsonl_analytics.comparing.runs import Runs
from jsonl_analytics.comparing.standings import all_groups, each_candidate
from jsonl_analytics.comparing.summary import Wording
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lmchallenge import passages
from jsonl_analytics.formats.lmchallenge.comparison import (
    Comparison,
    ComparisonRules,
    compare,
    more_logp_warnings,
    sides_of,
    standings_of,
)
from jsonl_analytics.formats.lmchallenge.definitions import ALIASES, LOGP_METRICS, RESULTS
from jsonl_analytics.formats.lmchallenge.pairing import Pairing
from jsonl_analytics.formats.lmchallenge.passages import laid_out
from jsonl_analytics.formats.lmchallenge.report import MOST_SHOWN_TOKENS, NEXT_WORDS_ONLY, interval_note
from jsonl_analytics.formats.lmchallenge.tables import TERMS
from jsonl_analytics.query.grouping import By, Keys, resolved
from jsonl_analytics.reporting.model import Chart, Document, Passages, ReportTable, Section
from jsonl_analytics.wording import counted, once_each, some_of

_EACH_WAY, _SHOWN_MESSAGES = 5, 3
_RANKED_BY_DIFFERENCE = (
    "The candidates were compared on different tokens, so their own values are not comparable. "
    "They are ranked by their paired difference from the baseline."
)
_SHOWN = ("metric", "baseline", "candidate", "difference", "p_value", "verdict")


def comparison(
    runs: Runs, common: bool, has_text: bool, rules: ComparisonRules, by: By, rank_by: str | None
) -> Document:
    is_single = len(runs.candidates) == 1
    places = ["word", "user", "length"] if has_text else ["length"]
    by, sides = resolved(by, runs.baseline), sides_of(runs)

    def pair(candidate: Tables) -> Comparison:
        pairing = Pairing(sides[runs.baseline.name], sides[candidate.name], common)
        if not is_single:
            return compare(pairing, by)
        worst = partial(passages.changed_in_bucket, run=candidate.name, limit=_SHOWN_MESSAGES, worst=True)
        return compare(pairing, by, places, find_passages=worst)

    found = each_candidate(runs, pair)
    standings = standings_of(runs, sides, found, rank_by)
    # From here on, the verdicts are those that stand after Holm's correction.
    found = {name: own._replace(metrics=standings.differences_of(name)) for name, own in found.items()}

    told = "entropy" if is_single and standings.lead_metric == "mean_logp" else standings.lead_metric
    section = shared.section(standings, Wording(TERMS, told), has_text)
    if mismatched := [name for name, own in found.items() if own.is_other_text]:
        section.alerts = [
            f"{some_of(mismatched)}: the text is not the baseline's, and agrees on a few tokens by chance."
        ]
        section.summary = ["No verdict can be trusted."]
    section.alerts += once_each(
        {run.name: _doubts_about_logp(found[run.name], runs.baseline, run) for run in runs.candidates}
    )
    section.notes[:0] = _notes(standings.differences)
    caveats = {run.name: _caveats(found[run.name]) for run in runs.candidates}
    section.caveats += [*once_each(caveats), *_biases(runs.baseline, *runs.candidates)]
    if is_single:
        _add_details(section, found[runs.candidates[0].name], places, has_text)
    elif standings.differences.filter(metric=standings.lead_metric)["tokens"].n_unique() > 1:
        section.caveats.append(_RANKED_BY_DIFFERENCE)

    gates = {
        run.name: rules.judge(found[run.name], runs.baseline.counts, run.counts) for run in runs.candidates
    }
    gates = with_coverage_judged(gates, {name: one.coverage for name, one in found.items()}, runs, "token")
    report = shared.document(standings, section, gates, rules.allowed)
    if by is None:
        return report
    groups = all_groups(found, Keys.of(by, runs.baseline, ALIASES))
    return shared.with_groups(report, standings, by, groups, has_text)


def _add_details(section: Section, found: Comparison, places: list[str], has_text: bool) -> None:
    """Every metric of a single candidate, and where its difference arose."""
    metrics = found.metrics
    section.main_table = ReportTable("metrics", "", metrics, columns=_SHOWN, rows=metrics.height)
    section.charts += _difference_charts(metrics)
    for place, changes in zip(places, found.changes, strict=True):
        if "metric" in changes:
            section.charts.append(_change_chart(place, _extremes(changes)))
            section.tables.append(_change_table(place, _extremes(changes)))
    if has_text:
        tokens = passages.changed_passages(found.passages, limit=_SHOWN_MESSAGES, worst=True)
        worst = laid_out(tokens, "total change", MOST_SHOWN_TOKENS)
        section.passages = Passages("Messages that lost most", lambda: worst)


def _notes(differences: pl.DataFrame) -> Iterator[str]:
    first = differences.row(0, named=True)
    counts = differences["tokens"]
    tokens = ("up to " if counts.n_unique() > 1 else "") + counted(max(counts), "paired token")
    yield f"Differences are candidate minus baseline, on {tokens}; pt is percentage points."
    yield interval_note(first["clustered_by"], first["clusters"])


def _caveats(found: Comparison) -> Iterator[str]:
    rows = {row["metric"]: row for row in found.metrics.iter_rows(named=True)}
    coverage, scored = rows.get("logp_coverage"), rows.get("entropy", {}).get("tokens", 0)
    # Where both leave out the same tokens, the comparison is a fair one.
    if coverage and scored < round(max(coverage["baseline"], coverage["candidate"]) * coverage["tokens"]):
        yield (
            f"Entropy is compared on the {counted(scored, 'token')} that both scored. Coverage is "
            f"{coverage['baseline']:.2%} for the baseline and {coverage['candidate']:.2%} for the candidate."
        )
    if found.unpaired:
        yield f"Only the common part is compared: {counted(found.unpaired, 'position')} had no partner."
    for challenge, tokens in found.dropped.items():
        some = counted(tokens, "token")
        yield f"Not compared: {some} where the candidate is unselected or has no {challenge} result."
    if "mrr" in rows and not found.completes_midway:
        yield f"At least one of the two runs completes {NEXT_WORDS_ONLY}"


def _doubts_about_logp(found: Comparison, baseline: Tables, candidate: Tables) -> Iterator[str]:
    if "logp_coverage" in found.metrics["metric"]:
        for doubt in more_logp_warnings(baseline.counts, candidate.counts).values():
            yield f"Do not trust the verdicts on logp: {doubt}."


def _biases(*runs: Tables) -> Iterator[str]:
    named = {name for run in runs for name in run.condition_names}
    if results := named.intersection(RESULTS):
        yield (
            f"The condition looks at {min(results)}, which is a result. Only tokens that meet it in both "
            "runs are compared, which biases the difference."
        )


def _extremes(changes: pl.DataFrame) -> pl.DataFrame:
    """The largest gains and losses. They come sorted, gains first."""
    place, contribution = pl.int_range(pl.len()).over("metric"), pl.col("contribution")
    gains = (place < _EACH_WAY) & (contribution > 0)
    return changes.filter(gains | ((place + _EACH_WAY >= pl.len().over("metric")) & (contribution < 0)))


def _change_table(place: str, frame: pl.DataFrame) -> ReportTable:
    names = frame["metric"].unique(maintain_order=True).to_list()
    columns = [name for name in frame.columns if name != "metric" or len(names) > 1]
    title = f"Largest gains and losses by {place}: {', '.join(TERMS[name].label for name in names)}"
    note = (
        "Contribution is the part of the overall difference that a row accounts for."
        if place == "length"
        else ""
    )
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
    note = "Candidate minus baseline, with 95% intervals. One that crosses the dashed line may be noise."
    chart = partial(Chart, kind="intervals", note=note, reference=0)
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
