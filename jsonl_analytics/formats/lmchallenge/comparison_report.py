"""The report of a paired comparison."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.formats.lmchallenge.analysis import passages
from jsonl_analytics.formats.lmchallenge.analysis.comparison import Comparison, compare
from jsonl_analytics.formats.lmchallenge.analysis.definitions import LOGP_METRICS, RESULTS
from jsonl_analytics.formats.lmchallenge.analysis.gate import ComparisonRules, more_logp_warnings
from jsonl_analytics.formats.lmchallenge.analysis.pairing import Pairing
from jsonl_analytics.formats.lmchallenge.passage_layout import laid_out
from jsonl_analytics.formats.lmchallenge.report import MOST_SHOWN_TOKENS, interval_note
from jsonl_analytics.formats.lmchallenge.tables import TERMS
from jsonl_analytics.reporting.model import Chart, Document, Passages, ReportTable, Section
from jsonl_analytics.tables.quality import quality
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import counted

_EACH_WAY = 5
_SHOWN = ("metric", "baseline", "candidate", "difference", "p_value", "verdict")


def comparison(
    baseline: Tables, candidate: Tables, common: bool, has_text: bool, rules: ComparisonRules
) -> Document:
    pairing = Pairing(baseline, candidate, common)
    places = ["word", "user", "length"] if has_text else ["length"]
    examples = partial(passages.changed_in_bucket, pairing.names[1], 3, True)
    found, buckets = compare(pairing, places, examples)
    metrics, changes = found.metrics, found.changes
    counts = baseline.counts, candidate.counts
    extremes = {
        place: _extremes(frame) for place, frame in zip(places, changes, strict=True) if "metric" in frame
    }
    section = Section(
        f"{pairing.names[1]} (candidate) against {pairing.names[0]} (baseline)",
        terms=TERMS,
        lead=ReportTable("metrics", "", metrics, columns=_SHOWN, rows=metrics.height),
        notes=[
            *_notes(metrics, pairing),
            *_doubts(found, more_logp_warnings(*counts)),
            *_biases(baseline, candidate),
        ],
        quality=[quality(side.runs()[0], has_text) for side in (baseline, candidate)],
        charts=[
            *_difference_charts(metrics),
            *(_change_chart(place, frame) for place, frame in extremes.items()),
        ],
        tables=[_change_table(place, frame) for place, frame in extremes.items()],
    )
    if has_text:
        worst = laid_out(passages.changed_passages(buckets, 3, True), "total change", MOST_SHOWN_TOKENS)
        section.passages = Passages("Messages that lost most", lambda: worst)
    return Document("Is the candidate better?", "comparison", [section], gate=rules.judge(found, *counts))


def _notes(metrics: pl.DataFrame, pairing: Pairing) -> Iterator[str]:
    rows = {row["metric"]: row for row in metrics.iter_rows(named=True)}
    first = metrics.row(0, named=True)
    tokens = counted(max(metrics["tokens"]), "paired token")
    yield f"Differences are candidate minus baseline, on {tokens}; pt is percentage points."
    yield interval_note(first["clustered_by"], first["clusters"])
    coverage, scored = rows.get("logp_coverage"), rows.get("entropy", {}).get("tokens", 0)
    if coverage and scored < coverage["tokens"]:
        yield (
            f"Entropy is compared on the {counted(scored, 'token')} that both scored. Coverage is "
            f"{coverage['baseline']:.2%} for the baseline and {coverage['candidate']:.2%} for the candidate."
        )
    if pairing.unpaired:
        yield f"Only the common part is compared: {counted(pairing.unpaired, 'position')} had no partner."


def _doubts(found: Comparison, warnings: dict[str, str]) -> Iterator[str]:
    if "logp_coverage" in found.metrics["metric"]:
        for doubt in warnings.values():
            yield f"Do not trust the verdicts on logp: {doubt}."
    for challenge, tokens in found.dropped.items():
        some = counted(tokens, "token")
        yield f"Not compared: {some} where the candidate is unselected or has no {challenge} result."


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
    return replace(chart, value_title=TERMS[name].label, is_share=TERMS[name].kind == "rate")


def _difference_charts(metrics: pl.DataFrame) -> Iterator[Chart]:
    """Rates and log scores have different units, so they get an axis each."""
    labels = pl.Series([TERMS[name].label for name in metrics["metric"]])
    frame = metrics.select("metric", "low", "high", value="difference", series="verdict", key=labels)
    note = "Candidate minus baseline, with 95% intervals. One that crosses the dashed line may be noise."
    chart = partial(Chart, kind="intervals", note=note, reference=0)
    scores = frame.filter(pl.col("metric").is_in(["mean_logp", "bits_per_character"]))
    yield chart("score_differences", "Differences in log scores", frame=scores, value_title="nats, or bits")
    rates = frame.filter(~pl.col("metric").is_in(LOGP_METRICS))
    if rates["value"].abs().sum():
        yield chart(
            "rate_differences",
            "Differences in rates",
            frame=rates,
            value_title="percentage points",
            is_share=True,
        )
