"""Declares the report of API traffic, and says where its costs have gaps."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from jsonl_analytics.core.declarations import Glossary
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic import usage
from jsonl_analytics.formats.traffic.cost import MODEL, TIER, table_currency
from jsonl_analytics.formats.traffic.tables import TERMS
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.charts import count_chart, time_charts
from jsonl_analytics.reporting.model import Entry, ReportTable, Section
from jsonl_analytics.reporting.prose import money, percent
from jsonl_analytics.reporting.tables import example_table, period_table, share_table, tables_by
from jsonl_analytics.stats import sums
from jsonl_analytics.wording import counted, shortened

_HEADLINE = tuple(dict.fromkeys(("requests", "threads", *usage.METRICS)))
_KEY_METRICS = ("requests", "cost", "total_tokens", "failed_requests", "unanswered_requests", "threads")
_COST_METRICS = ("cost", "cost_coverage", "unpriced_requests", "partly_priced_requests")
_BY_GROUP = ("requests", "prompt_tokens", "completion_tokens", "failed_requests")
_PERCENTILES = ("measure", "mean", "p50", "p90", "p99", "maximum")
_OF_A_CALL = ("request_date", "model", "total_tokens")
_PRICE_KEYS = [MODEL.alias("priced_as"), TIER.alias("tier")]
_LARGEST_CALLS, _MOST_NAMED_MODELS = 10, 12
# If less than this share of the requests has a price, the summary says so first.
_LEAST_PRICED = 0.9
_NO_PRICES = "For the cost, give a price table with --prices."


def section(logs: Tables, by: By, has_text: bool) -> Section:
    prices, zone = logs.context.get("prices"), logs.context.get("zone", "UTC")
    terms, currency = Glossary(TERMS), table_currency(prices)
    if currency:
        terms["cost"] = TERMS["cost"]._replace(label=f"Cost ({currency})")
    cost = [] if prices is None else ["cost"]
    shown = (*_BY_GROUP, *cost)

    hours = usage.usage_sums(logs, ["hour", "model", "endpoint", *_PRICE_KEYS])
    hours = hours.with_columns(day=pl.col("hour").dt.date())
    totals = usage.rolled_up(hours, []).row(0, named=True) | {"threads": usage.thread_count(logs)}
    models, endpoints = _busiest_first(hours, "model"), _busiest_first(hours, "endpoint")
    reasons, failures, tools = (
        usage.breakdown(logs, of=of) for of in ("finish_reason", "error_type", "tool")
    )
    percentiles, largest = usage.percentiles(logs), usage.largest(logs, _LARGEST_CALLS)
    tables = [
        *tables_by(logs, by, has_text, _usage_by_group, shown),
        ReportTable("by_model", "By model", models, columns=("model", *shown), is_main=by is None),
        ReportTable("by_endpoint", "By endpoint", endpoints, columns=("endpoint", *shown)),
        *(period_table(period, usage.rolled_up(hours, [period]), shown, zone) for period in ("day", "hour")),
        ReportTable(
            "token_percentiles", "Tokens in a request", percentiles, "By nearest rank.", _PERCENTILES
        ),
        example_table("largest_calls", "Largest calls", largest, (*_OF_A_CALL, *cost, "line")),
        share_table("finish_reasons", "Finish reasons", reasons),
        share_table("failures", "Failures", failures),
        share_table("tools", "Tool use", tools),
    ]
    if logs.has_table("files"):
        files = logs.gather(lambda part: part["files"].group_by("status").agg(files=pl.len().cast(pl.Int64)))
        tables.append(ReportTable("files", "Files", sums.total([files], ["status"])))

    hidden = [] if cost else list(_COST_METRICS)
    if not totals["unanswered_requests"]:
        hidden.append("unanswered_requests")
    advice = [] if cost else [_NO_PRICES]
    return Section(
        logs.format.title,
        [Entry.of_run(logs, has_text, totals, tables)],
        [name for name in _HEADLINE if name not in hidden],
        terms,
        key_metrics=[name for name in _KEY_METRICS if name not in hidden],
        summary=[_of_usage(totals, models, currency), _of_failures(totals, failures), *advice],
        caveats=list(_caveats(totals, hours, prices)),
        notes=advice,
        charts=[
            *time_charts(
                hours, models["model"], usage.rolled_up, [*cost, "requests", "total_tokens"], terms, zone
            ),
            count_chart("finish_reasons", "Finish reasons", reasons),
            count_chart("tools", "Tools called", tools),
        ],
    )


def _busiest_first(hours: pl.DataFrame, key: str) -> pl.DataFrame:
    return usage.rolled_up(hours, [key]).sort("requests", descending=True, maintain_order=True)


def _usage_by_group(logs: Tables, by: By) -> pl.DataFrame:
    groups = usage.usage(logs, by)
    return usage.costliest_first(groups) if "thread" in groups or "system_prompt" in groups else groups


def _of_usage(totals: dict[str, Any], models: pl.DataFrame, currency: str | None) -> str:
    requests = counted(totals["requests"], "request")
    if totals["cost"] is not None:
        cost, coverage = money(totals["cost"], currency), totals["cost_coverage"]
        if coverage < _LEAST_PRICED:
            return f"Only {percent(coverage, 1)} of {requests} could be priced, and those cost {cost}."
        is_part = totals["unpriced_requests"] or totals["partly_priced_requests"]
        start, measure = f"{requests} cost {'at least ' if is_part else ''}{cost}", "cost"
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
        sentence = f"In all, {spelt(failed)} ({percent(failed, totals['requests'])}) failed"
        counts = failures.sort("requests", descending=True)
        if counts.height == 1 or (counts.height and counts["requests"][0] > counts["requests"][1]):
            how_often = "most often " if counts.height > 1 else ""
            sentence += f", {how_often}with {shortened(counts['error_type'][0], 60)}"
    return f"{sentence}, and {spelt(unanswered)} got no result." if unanswered else f"{sentence}."


def _caveats(totals: dict[str, Any], hours: pl.DataFrame, prices: pl.DataFrame | None) -> Iterator[str]:
    if prices is not None:
        yield from _cost_notes(totals, hours, prices)
    if repeats := totals["repeated_requests"]:
        yield f"The totals include {counted(repeats, 'repeat')} of earlier rows; see --drop-repeats."


def cost_notes(logs: Tables, prices: pl.DataFrame) -> Iterator[str]:
    groups = usage.usage_sums(logs, _PRICE_KEYS)
    return _cost_notes(usage.rolled_up(groups, []).row(0, named=True), groups, prices)


def _cost_notes(totals: dict[str, Any], groups: pl.DataFrame, prices: pl.DataFrame) -> Iterator[str]:
    """Say what the cost leaves out. `groups` has the usage sums by `_PRICE_KEYS`, and perhaps by more."""

    def models_with(rows: pl.DataFrame) -> str:
        return ", ".join(rows["priced_as"].drop_nulls().unique().sort().head(_MOST_NAMED_MODELS))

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
    for model, tier, requests in unlisted.sort("priced_as", "tier").head(_MOST_NAMED_MODELS).rows():
        yield (
            f"The {tier} tier of {model} has no price ({counted(requests, 'request')}). "
            f"Under the headings model,tier,input,output add the row {model},{tier},PRICE,PRICE"
        )
    if partly := totals["partly_priced_requests"]:
        requests = counted(partly, "request")
        yield f"The cost leaves out the audio, built-in tools or OCR annotations of {requests}."
    if models := models_with(groups.filter(pl.col("lacks_cached_rate") > 0)):
        yield f"Cached tokens are priced at the full input rate for {models}; give a cached_input price."
