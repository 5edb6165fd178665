"""Works out what each call cost, by the price table that `Tables.context` holds."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import polars as pl

from jsonl_analytics.core.declarations import FLOAT, TIME
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic.tables import PRICES, RATES, STANDARD_TIERS

_ALWAYS = datetime(1, 1, 2, tzinfo=UTC)
_WITHOUT_OUTPUT = ("embeddings", "moderation", "classification")
_AS_IN_THE_FRAME = PRICES.frame([])
"""This stands in for the prices of a user's frame that has its costs already."""

_has_usage = pl.any_horizontal(
    pl.col("prompt_tokens", "completion_tokens", "total_tokens", "pages").is_not_null()
)
_has_audio = (pl.col("audio_tokens") > 0) | (pl.col("audio_seconds") > 0)
_named_tier = pl.col("service_tier").str.strip_chars().str.to_lowercase()

MODEL = pl.coalesce("model", "request_model", "response_model")
TIER = pl.when(~_named_tier.is_in(STANDARD_TIERS)).then(_named_tier)
"""The standard tier is null."""
NEEDS_A_PRICE = _has_usage | (~pl.col("failed") & pl.col("answered").fill_null(True))
IS_PARTLY_PRICED = pl.col("cost").is_not_null() & (
    _has_audio | (pl.col("connector_tokens") > 0) | pl.col("uses_extras")
)


def prices_of(tables: Tables) -> pl.DataFrame | None:
    return tables.context.get("prices")


def with_prices(tables: Tables, prices: pl.DataFrame | None) -> Tables:
    return tables.with_context("prices", prices)


def with_costs_of_frame(tables: Tables, requests: pl.LazyFrame) -> Tables:
    return with_prices(tables, _AS_IN_THE_FRAME if requests.collect_schema().get("cost") == FLOAT else None)


def table_currency(prices: pl.DataFrame | None) -> str | None:
    return None if prices is None or "currency" not in prices else next(iter(prices["currency"]), None)


def with_cost(requests: pl.LazyFrame, prices: pl.DataFrame | None) -> pl.LazyFrame:
    """Add `cost`, which is null, and never zero, where a count or a rate that it needs is unknown.

    Also add `lacks_cached_rate`, which is true where cached tokens are charged in full.
    """
    if prices is None:
        return requests.with_columns(cost=pl.lit(None, FLOAT), lacks_cached_rate=False)
    if prices.equals(_AS_IN_THE_FRAME):
        return requests.with_columns(lacks_cached_rate=False)
    is_fixed = pl.col("start").count().over("model", "tier") == 0
    periods = prices.select(
        *RATES, "model", pl.col("tier").fill_null(""), pl.col("start").fill_null(_ALWAYS), is_fixed=is_fixed
    )
    priced = (
        requests.with_row_index(":row")
        .with_columns(
            MODEL.alias(":model"),
            TIER.fill_null("").alias(":tier"),
            # A user's frame may show its dates in another time zone.
            pl.col("request_date").cast(TIME).fill_null(_ALWAYS).alias(":start"),
        )
        .sort(":start")
        .join_asof(
            periods.lazy().sort("start").select(pl.all().name.prefix(":")),
            on=":start",
            by=[":model", ":tier"],
            check_sortedness=False,
        )
        .sort(":row")
    )

    prompt, pages = pl.col("prompt_tokens"), pl.col("pages")
    cached = pl.col("cached_tokens").fill_null(0).clip(upper_bound=prompt)
    output = pl.coalesce("completion_tokens", pl.when(pl.col("endpoint").is_in(_WITHOUT_OUTPUT)).then(0))
    for_tokens = (
        _charge(prompt - cached, pl.col(":input"))
        + _charge(cached, pl.coalesce(":cached_input", ":input"))
        + _charge(output, pl.col(":output"))
    ) / 1e6
    cost = pl.when(pages.is_not_null()).then(_charge(pages, pl.col(":page"))).otherwise(for_tokens)
    # A call without a date has a price only if its model's price never changes.
    has_date = pl.col("request_date").is_not_null()
    has_price = pl.col(":is_fixed").is_not_null() & (has_date | pl.col(":is_fixed"))
    lacks_cached_rate = pl.col("cost").is_not_null() & (cached > 0) & pl.col(":cached_input").is_null()
    return (
        priced.with_columns(cost=pl.when(has_price).then(cost))
        .with_columns(lacks_cached_rate=lacks_cached_rate)
        .drop(":row", *(f":{name}" for name in periods.columns))
    )


def _charge(amount: pl.Expr, rate: pl.Expr) -> pl.Expr:
    """A rate is needed only where there is something to charge for."""
    return pl.when(amount == 0).then(0.0).otherwise(amount * rate)


def with_cost_column(tables: Tables) -> Tables:
    """Fill `cost` in the main table, apart from stored rows that have it by the same prices."""
    are_as_stored = tables.is_as_stored("prices")
    priced = partial(_priced_requests, tables.context["prices"])
    parts = [
        part
        if are_as_stored and part.stored and "requests" not in part.stored.revised
        else part.with_view("requests", priced)
        for part in tables.parts
    ]
    return replace(tables, parts=parts)


def _priced_requests(prices: pl.DataFrame, part: Part) -> pl.LazyFrame:
    return with_cost(part["requests"], prices).drop("lacks_cached_rate")
