"""The report of a Mistral extract."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from jsonl_analytics.analysis import sums
from jsonl_analytics.analysis.mistral import usage
from jsonl_analytics.analysis.mistral.cost import MODEL, TIER
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.loaders.format import gather
from jsonl_analytics.reporting.cells import label_of
from jsonl_analytics.reporting.model import Chart, Entry, Options, Section, Table
from jsonl_analytics.reporting.sections.grouped import grouped_table
from jsonl_analytics.reporting.sections.quality import quality
from jsonl_analytics.wording import counted

_MOST_MODELS, _MOST_BARS = 6, 12
_COST_METRICS = ("cost", "cost_coverage", "unpriced_requests", "partly_priced_requests")


def sections(corpus: Corpus, options: Options) -> list[Section]:
    priced = options.prices is not None
    keys: list[str | pl.Expr] = ["hour", "model", "endpoint", MODEL.alias("priced_as"), TIER.alias("tier")]
    hours = usage.usage_sums(corpus, keys, options.prices).with_columns(day=pl.col("hour").dt.date())
    by = {key: usage.rolled_up(hours, [key]) for key in ("model", "endpoint", "day", "hour")}
    counts = {of: usage.breakdown(corpus, of=of) for of in ("finish_reason", "error_type", "tool")}
    shown = ("requests", "prompt_tokens", "completion_tokens", "failed_requests", *["cost"] * priced)
    most_used = {
        key: by[key].sort("requests", descending=True, maintain_order=True) for key in ("model", "endpoint")
    }
    files = gather(corpus, lambda part: part["files"].group_by("status").agg(files=pl.len().cast(pl.Int64)))

    def breakdown(name: str, title: str, of: str) -> Table:
        note = (
            f"Shares are of the {counts[of]['total'][0]:,} {counts[of]['share_of'][0]}."
            if counts[of].height
            else ""
        )
        return Table(name, title, counts[of], note, [*counts[of].columns[:2], "share"])

    tables = [
        *(Table(f"by_{key}", f"By {key}", frame, columns=(key, *shown)) for key, frame in most_used.items()),
        Table("by_day", "By day", by["day"], "In UTC.", ("day", *shown), rows=31),
        Table("by_hour", "By hour", by["hour"], "In UTC.", ("hour", *shown), rows=24, is_detail=True),
        Table(
            "token_percentiles",
            "Tokens in a request",
            usage.percentiles(corpus),
            "By nearest rank.",
            ("measure", "mean", "p50", "p90", "p99", "maximum"),
        ),
        Table(
            "largest_calls",
            "Largest calls",
            usage.largest(corpus, 10, options.prices),
            columns=("request_date", "model", "total_tokens", *["cost"] * priced, "line"),
            rows=10,
        ),
        breakdown("finish_reasons", "Finish reasons", "finish_reason"),
        breakdown("failures", "Failures", "error_type"),
        breakdown("tools", "Tool use", "tool"),
        Table("files", "Files", sums.total([files], ["status"])),
    ]
    if options.by is not None:
        own = grouped_table(
            corpus, options, usage.ALIASES, usage.usage(corpus, options.by, options.prices), shown
        )
        tables = [own, *(table for table in tables if table.name != own.name)]
    found = quality(corpus, options.has_text)
    entry = Entry(corpus.name, usage.rolled_up(hours, []).row(0, named=True), tables=tables, quality=found)
    charts = [
        *_time_charts(hours, most_used["model"], priced),
        *(
            Chart(name, title, "", "bars", counts[of].head(_MOST_BARS).select(key=of, value=unit), "", unit)
            for name, title, of, unit in (
                ("finish_reasons", "Finish reasons", "finish_reason", "requests"),
                ("tools", "Tools called", "tool", "calls"),
            )
        ),
    ]
    headline = [name for name in usage.METRICS if priced or name not in _COST_METRICS]
    return [
        Section(
            corpus.format.title,
            [entry],
            headline,
            notes=list(_notes(entry, hours, options.prices)),
            quality=[found],
            charts=charts,
        )
    ]


def _cost_notes(entry: Entry, hours: pl.DataFrame, prices: pl.DataFrame) -> Iterator[str]:
    def models_with(rows: pl.DataFrame) -> str:
        return ", ".join(rows["priced_as"].drop_nulls().unique().sort().head(_MOST_BARS))

    if unpriced := entry.metrics["unpriced_requests"]:
        note = f"The cost leaves out {counted(unpriced, 'request')} without a price or a count."
        standard = usage.rolled_up(hours.filter(pl.col("tier").is_null()), ["priced_as"])
        if models := models_with(standard.filter(pl.col("cost_coverage") == 0)):
            note += f" Nothing is priced for {models}."
        yield note
    in_tiers = usage.rolled_up(hours.drop_nulls(["priced_as", "tier"]), ["priced_as", "tier"])
    unlisted = in_tiers.join(prices, left_on=["priced_as", "tier"], right_on=["model", "tier"], how="anti")
    unlisted = unlisted.select("priced_as", "tier", "unpriced_requests").filter(
        pl.col("unpriced_requests") > 0
    )
    for model, tier, requests in unlisted.sort("priced_as", "tier").head(_MOST_BARS).rows():
        yield (
            f"The {tier} tier of {model} has no price ({counted(requests, 'request')}). "
            f"Under the headings model,tier,input,output add the row {model},{tier},PRICE,PRICE"
        )
    if partly := entry.metrics["partly_priced_requests"]:
        requests = counted(partly, "request")
        yield f"The cost leaves out the audio, built-in tools or OCR annotations of {requests}."
    if models := models_with(hours.filter(pl.col("lacks_cached_rate") > 0)):
        yield f"Cached tokens are priced at the full input rate for {models}; give a cached_input price."


def _notes(entry: Entry, hours: pl.DataFrame, prices: pl.DataFrame | None) -> Iterator[str]:
    if prices is None:
        yield "For cost, give a price table with --prices."
    else:
        yield from _cost_notes(entry, hours, prices)
    if repeats := entry.metrics["repeated_requests"]:
        yield f"The totals include {counted(repeats, 'repeat')} of earlier rows; see --drop-repeats."


def _time_charts(hours: pl.DataFrame, models: pl.DataFrame, priced: bool) -> Iterator[Chart]:
    dated = hours.drop_nulls("hour")
    if not dated.height:
        return
    # The unit grows with the span, so that the number of bars stays bounded.
    span = dated.select(pl.max("hour") - pl.min("hour")).item()
    units = (("hour", "1h", 2), ("day", "1d", 92), ("month", "1mo", 1900), ("year", "1y", timedelta.max.days))
    unit, every = next((unit, every) for unit, every, days in units if span.days < days)
    named = models["model"].drop_nulls().head(_MOST_MODELS).to_list()
    series = pl.when(pl.col("model").is_in(named)).then("model").otherwise(pl.lit("other models"))
    totals = usage.rolled_up(
        dated.with_columns(key=pl.col("hour").dt.truncate(every), series=series), ["key", "series"]
    )
    totals = totals.sort(pl.col("series").replace_strict(named, range(len(named)), default=len(named)), "key")
    for name in ("requests", "total_tokens", *["cost"] * priced):
        frame = totals.select("key", "series", value=pl.col(name).fill_null(0))
        yield Chart(
            f"{name}_over_time",
            f"{label_of(name)} over time",
            f"By {unit} and model.",
            "stacks",
            frame,
            unit,
            label_of(name).lower(),
        )
