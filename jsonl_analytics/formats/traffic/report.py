"""Builds the report of API traffic."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

import polars as pl

from jsonl_analytics.core.glossary import Glossary
from jsonl_analytics.core.quality import quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic import usage
from jsonl_analytics.formats.traffic.cost import MODEL, TIER, table_currency
from jsonl_analytics.formats.traffic.tables import TERMS
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.grouped_table import grouped_table
from jsonl_analytics.reporting.model import Chart, Entry, ReportTable, Section
from jsonl_analytics.reporting.prose import money, percent
from jsonl_analytics.stats import sums
from jsonl_analytics.wording import counted, shortened

_MOST_PRICED = 0.9


def sentences(
    totals: dict[str, Any], models: pl.DataFrame, failures: pl.DataFrame, currency: str | None
) -> list[str]:
    return [_of_usage(totals, models, currency), _of_failures(totals, failures)]


def _of_usage(totals: dict[str, Any], models: pl.DataFrame, currency: str | None) -> str:
    requests = counted(totals["requests"], "request")
    if totals["cost"] is not None and totals["cost_coverage"] < _MOST_PRICED:
        priced = percent(totals["cost_coverage"], 1)
        return (
            f"Only {priced} of {requests} could be priced, and those cost {money(totals['cost'], currency)}."
        )
    if totals["cost"] is not None:
        is_part = totals["unpriced_requests"] or totals["partly_priced_requests"]
        start = f"{requests} cost {'at least ' if is_part else ''}{money(totals['cost'], currency)}"
        measure = "cost"
    elif totals["total_tokens"]:
        start, measure = f"{requests} used {counted(totals['total_tokens'], 'token')}", "total_tokens"
    else:
        return f"No usage is known of {requests}."
    named = models.drop_nulls(["model", measure]).sort(measure, descending=True, maintain_order=True)
    is_tie = named.height > 1 and named[measure][0] == named[measure][1]
    if not named.height or is_tie or not totals[measure]:
        return f"{start}."
    model, most = named.select("model", measure).row(0)
    share = "all" if named.height == 1 and most >= totals[measure] else percent(most, totals[measure])
    return f"{start}; {share} of {'that' if measure == 'cost' else 'them'} went to {shortened(model, 60)}."


def _of_failures(totals: dict[str, Any], failures: pl.DataFrame) -> str:
    failed, unanswered = totals["failed_requests"], totals["unanswered_requests"]
    sentence = "None failed"
    if failed:
        sentence = f"In all, {failed:,} ({percent(failed, totals['requests'])}) failed"
        counts = failures.sort("requests", descending=True)
        if counts.height == 1 or (counts.height and counts["requests"][0] > counts["requests"][1]):
            sentence += (
                f", {'most often ' if counts.height > 1 else ''}with {shortened(counts['error_type'][0], 60)}"
            )
    return f"{sentence}, and {unanswered:,} got no result." if unanswered else f"{sentence}."


_MOST_MODELS, _MOST_BARS = 6, 12
_PERCENTILES = ("measure", "mean", "p50", "p90", "p99", "maximum")
_OF_A_CALL = ("request_date", "model", "total_tokens")
_PRICE_KEYS = [MODEL.alias("priced_as"), TIER.alias("tier")]
_COST_METRICS = ("cost", "cost_coverage", "unpriced_requests", "partly_priced_requests")


def section(logs: Tables, by: By, has_text: bool) -> Section:
    prices, zone = logs.context.get("prices"), logs.context.get("zone", "UTC")
    currency = table_currency(prices)
    terms = Glossary(
        TERMS | {"cost": TERMS["cost"]._replace(label=f"Cost ({currency})")} if currency else TERMS
    )
    cost = [] if prices is None else ["cost"]
    shown = ("requests", "prompt_tokens", "completion_tokens", "failed_requests", *cost)
    hours = usage.usage_sums(logs, ["hour", "model", "endpoint", *_PRICE_KEYS], prices).with_columns(
        day=pl.col("hour").dt.date()
    )
    models, endpoints = (
        usage.rolled_up(hours, [key]).sort("requests", descending=True, maintain_order=True)
        for key in ("model", "endpoint")
    )
    by_day, by_hour = usage.rolled_up(hours, ["day"]), usage.rolled_up(hours, ["hour"])
    reasons, failures, tools = (
        usage.breakdown(logs, of=of) for of in ("finish_reason", "error_type", "tool")
    )
    percentiles, largest = usage.percentiles(logs), usage.largest(logs, 10, prices)
    tables = [
        ReportTable("by_model", "By model", models, columns=("model", *shown), is_main=by is None),
        ReportTable("by_endpoint", "By endpoint", endpoints, columns=("endpoint", *shown)),
        ReportTable("by_day", "By day", by_day, f"In {zone}.", ("day", *shown), rows=31),
        ReportTable("by_hour", "By hour", by_hour, f"In {zone}.", ("hour", *shown), rows=24, is_detail=True),
        ReportTable(
            "token_percentiles", "Tokens in a request", percentiles, "By nearest rank.", _PERCENTILES
        ),
        ReportTable("largest_calls", "Largest calls", largest, columns=(*_OF_A_CALL, *cost, "line"), rows=10),
        _shares("finish_reasons", "Finish reasons", reasons),
        _shares("failures", "Failures", failures),
        _shares("tools", "Tool use", tools),
    ]
    if logs.has_table("files"):
        files = logs.gather(lambda part: part["files"].group_by("status").agg(files=pl.len().cast(pl.Int64)))
        tables.append(ReportTable("files", "Files", sums.total([files], ["status"])))
    if by is not None:
        groups = usage.usage(logs, by, prices)
        if not {"thread", "system_prompt"}.isdisjoint(groups.columns):
            groups = usage.costliest_first(groups)
        own = grouped_table(logs, by, has_text, groups, shown)
        tables = [own, *(table for table in tables if table.name != own.name)]
    charts = [
        *_time_charts(hours, models, [*cost, "requests", "total_tokens"], zone, terms),
        _bars("finish_reasons", "Finish reasons", reasons),
        _bars("tools", "Tools called", tools),
    ]
    found = quality(logs, has_text)
    totals = usage.rolled_up(hours, []).row(0, named=True) | {"threads": usage.thread_count(logs)}
    entry = Entry(logs.name, totals, tables=tables, quality=found)
    hidden = [] if cost else list(_COST_METRICS)
    if not totals["unanswered_requests"]:
        hidden.append("unanswered_requests")
    headline = [name for name in dict.fromkeys(("requests", "threads", *usage.METRICS)) if name not in hidden]
    section = Section(logs.format.title, [entry], headline, terms, quality=[found], charts=charts)
    section.summary = sentences(totals, models, failures, currency)
    key_metrics = ("requests", "cost", "total_tokens", "failed_requests", "unanswered_requests", "threads")
    section.key_metrics = [name for name in key_metrics if name not in hidden]
    section.caveats = list(_caveats(entry, hours, prices))
    if prices is None:
        section.summary.append("For the cost, give a price table with --prices.")
        section.notes = section.summary[-1:]
    return section


def _shares(name: str, title: str, counts: pl.DataFrame) -> ReportTable:
    note = f"Shares are of the {counts['total'][0]:,} {counts['share_of'][0]}." if counts.height else ""
    return ReportTable(name, title, counts, note, [*counts.columns[:2], "share"])


def _bars(name: str, title: str, counts: pl.DataFrame) -> Chart:
    label, unit = counts.columns[:2]
    return Chart(name, title, "bars", counts.head(_MOST_BARS).select(key=label, value=unit), value_title=unit)


def cost_notes(logs: Tables, prices: pl.DataFrame) -> Iterator[str]:
    groups = usage.usage_sums(logs, _PRICE_KEYS, prices)
    return _cost_notes(usage.rolled_up(groups, []).row(0, named=True), groups, prices)


def _cost_notes(totals: Mapping[str, Any], groups: pl.DataFrame, prices: pl.DataFrame) -> Iterator[str]:
    """`groups` has the usage sums by `_PRICE_KEYS`, and perhaps by more."""

    def models_with(rows: pl.DataFrame) -> str:
        return ", ".join(rows["priced_as"].drop_nulls().unique().sort().head(_MOST_BARS))

    if unpriced := totals["unpriced_requests"]:
        note = f"The cost leaves out {counted(unpriced, 'request')} without a price or a count."
        standard = usage.rolled_up(groups.filter(pl.col("tier").is_null()), ["priced_as"])
        if models := models_with(standard.filter(pl.col("cost_coverage") == 0)):
            note += f" Nothing is priced for {models}."
        yield note
    in_tiers = usage.rolled_up(groups.drop_nulls(["priced_as", "tier"]), ["priced_as", "tier"])
    unlisted = in_tiers.join(prices, left_on=["priced_as", "tier"], right_on=["model", "tier"], how="anti")
    unlisted = unlisted.select("priced_as", "tier", "unpriced_requests").filter(
        pl.col("unpriced_requests") > 0
    )
    for model, tier, requests in unlisted.sort("priced_as", "tier").head(_MOST_BARS).rows():
        yield (
            f"The {tier} tier of {model} has no price ({counted(requests, 'request')}). "
            f"Under the headings model,tier,input,output add the row {model},{tier},PRICE,PRICE"
        )
    if partly := totals["partly_priced_requests"]:
        requests = counted(partly, "request")
        yield f"The cost leaves out the audio, built-in tools or OCR annotations of {requests}."
    if models := models_with(groups.filter(pl.col("lacks_cached_rate") > 0)):
        yield f"Cached tokens are priced at the full input rate for {models}; give a cached_input price."


def _caveats(entry: Entry, hours: pl.DataFrame, prices: pl.DataFrame | None) -> Iterator[str]:
    if prices is not None:
        yield from _cost_notes(entry.metrics, hours, prices)
    if repeats := entry.metrics["repeated_requests"]:
        yield f"The totals include {counted(repeats, 'repeat')} of earlier rows; see --drop-repeats."


def _time_charts(
    hours: pl.DataFrame, models: pl.DataFrame, metrics: list[str], zone: str, terms: Glossary
) -> Iterator[Chart]:
    dated = hours.drop_nulls("hour").with_columns(pl.col("hour").dt.replace_time_zone(None))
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
    for name in metrics:
        frame, label = totals.select("key", "series", value=pl.col(name).fill_null(0)), terms[name].label
        chart = Chart(f"{name}_over_time", f"{label} over time", "stacks", frame, f"By {unit} and model.")
        yield replace(chart, key_title=f"{unit} ({zone})", value_title=terms[name].in_a_sentence)
