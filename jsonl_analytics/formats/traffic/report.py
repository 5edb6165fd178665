"""Declares the report of API traffic, and says where its costs have gaps."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from jsonl_analytics.core.declarations import Glossary
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.commands import PERIODS
from jsonl_analytics.formats.traffic import cost_notes, periods, usage
from jsonl_analytics.formats.traffic.cost import table_currency
from jsonl_analytics.formats.traffic.selection import has_range
from jsonl_analytics.formats.traffic.tables import TERMS
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.charts import count_chart, time_charts
from jsonl_analytics.reporting.model import Entry, ReportTable, Section, UnpricedCalls
from jsonl_analytics.reporting.prose import money, percent
from jsonl_analytics.reporting.tables import example_table, period_table, share_table, tables_by
from jsonl_analytics.stats import sums
from jsonl_analytics.wording import counted, first_few, shortened

_HEADLINE = tuple(
    dict.fromkeys(
        ("requests", "threads", *usage.TOKEN_COUNTS, "cached_tokens", "cache_write_tokens", *usage.METRICS)
    )
)
_KEY_METRICS = ("requests", "cost", "total_tokens", "failed_requests", "unanswered_requests", "threads")
_COST_METRICS = ("cost", "cost_coverage", "unpriced_requests", "partly_priced_requests")
_BY_GROUP = ("requests", "prompt_tokens", "completion_tokens", "failed_requests")
_PERCENTILES = ("measure", "mean", "p50", "p90", "p99", "maximum")
_OF_A_CALL = ("request_date", "model", "total_tokens")
_LARGEST_CALLS = 10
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

    hours = usage.usage_sums(logs, ["hour", "model", "endpoint", *cost_notes.PRICE_KEYS])
    hours = hours.with_columns(day=pl.col("hour").dt.date())
    totals = usage.rolled_up(hours, []).row(0, named=True) | {"threads": usage.thread_count(logs)}
    models, endpoints = _busiest_first(hours, "model"), _busiest_first(hours, "endpoint")
    reasons, failures, tools = (
        usage.breakdown(logs, of=of) for of in ("finish_reason", "error_type", "tool")
    )
    percentiles, largest = usage.percentiles(logs), usage.largest(logs, _LARGEST_CALLS)
    tables = [
        *tables_by(logs, by, has_text, _usage_by_group, (*shown, "is_partial")),
        ReportTable("by_model", "By model", models, columns=("model", *shown), is_main=by is None),
        ReportTable("by_endpoint", "By endpoint", endpoints, columns=("endpoint", *shown)),
        *(period_table(period, usage.rolled_up(hours, [period]), shown, zone) for period in ("day", "hour")),
        ReportTable(
            "token_percentiles", "Tokens in a request", percentiles, "By nearest rank.", _PERCENTILES
        ),
        example_table("largest_calls", "Largest calls", largest, (*_OF_A_CALL, *cost, "file", "line")),
        share_table("finish_reasons", "Finish reasons", reasons),
        share_table("failures", "Failures", failures),
        share_table("tools", "Tool use", tools),
    ]
    if logs.has_table("files"):
        files = logs.gather(lambda part: part["files"].group_by("status").agg(files=pl.len().cast(pl.Int64)))
        tables.append(ReportTable("files", "Files", sums.total([files], ["status"])))

    hidden = [] if cost else list(_COST_METRICS)
    hidden += (name for name in ("unanswered_requests", "cache_write_tokens") if not totals[name])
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
        undated_calls=periods.undated_calls(logs.unfiltered) if logs.unfiltered and has_range(logs) else 0,
        unpriced_calls=UnpricedCalls(
            ("unpriced_requests", "partly_priced_requests"), _cause_of_gaps(hours, prices)
        ),
        charts=[
            *time_charts(
                hours, models["model"], usage.rolled_up, [*cost, "requests", "total_tokens"], terms, zone
            ),
            count_chart("finish_reasons", "Finish reasons", reasons),
            count_chart("tools", "Tools called", tools),
        ],
    )


def _cause_of_gaps(hours: pl.DataFrame, prices: pl.DataFrame | None) -> str:
    if prices is None:
        return "give a price table with --prices"
    is_short = (pl.col("priceable") > pl.col("priced")) | (pl.col("partly_priced_requests") > 0)
    models = hours.filter(is_short)["priced_as"].fill_null("no model").unique().sort().to_list()
    return f"not fully priced: {first_few(models)}" if models else ""


def _busiest_first(hours: pl.DataFrame, key: str) -> pl.DataFrame:
    return usage.rolled_up(hours, [key]).sort("requests", descending=True, maintain_order=True)


def _usage_by_group(logs: Tables, by: By) -> pl.DataFrame:
    groups = usage.usage(logs, by)
    if unit := next((unit for unit in PERIODS if groups.schema.get(unit) == pl.Date), None):
        is_partial = periods.is_partial(unit, pl.col(unit), periods.covered_days(logs))
        if unit != "day" or groups.select(is_partial.any()).item():
            groups = groups.with_columns(is_partial=is_partial)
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
        yield from cost_notes.of_sums(hours, prices)
    if undated := hours.filter(pl.col("hour").is_null())["counted"].sum():
        yield (
            f"No time is known for {counted(int(undated), 'request')}. Such a call is in no day or week, "
            "and has no cost if its model's prices are dated."
        )
    yield from cost_notes.on_repeats(totals["repeated_requests"])
