"""Works out what each call cost, by the price table that `Tables.context` holds."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial, reduce
from operator import add
from typing import TypeGuard

import polars as pl

from jsonl_analytics.core.declarations import FLOAT, INT, TIME
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic.tables import PRICES, RATES, STANDARD_TIERS, TOKEN_RATES

_ALWAYS = datetime(1, 1, 2, tzinfo=UTC)
_WITHOUT_OUTPUT = ("embeddings", "moderation", "classification")
_AS_IN_THE_FRAME = PRICES.frame([])
"""This stands in for the prices of a user's frame that has its costs already."""

_has_usage = pl.any_horizontal(
    pl.col("prompt_tokens", "completion_tokens", "total_tokens", "pages").is_not_null()
)
_has_audio = (pl.col("audio_tokens") > 0) | (pl.col("audio_seconds") > 0)
_is_ocr = pl.col("pages").is_not_null()
_prompt, _total = pl.col("prompt_tokens"), pl.col("total_tokens")
_has_an_odd_total = (_total > 0) & (_total != _prompt + pl.col("completion_tokens").fill_null(0))
_has_odd_counts = _has_an_odd_total | (pl.sum_horizontal("cached_tokens", "cache_write_tokens") > _prompt)
_cached = pl.col("cached_tokens").fill_null(0).clip(upper_bound=_prompt)
_written = pl.col("cache_write_tokens").fill_null(0).clip(upper_bound=_prompt - _cached)
_written_for_an_hour = pl.col("cache_write_1h_tokens").fill_null(0).clip(upper_bound=_written)
_named_tier = pl.col("service_tier").str.strip_chars().str.to_lowercase()

MODEL = pl.coalesce("model", "request_model", "response_model")
TIER = pl.when(~_named_tier.is_in(STANDARD_TIERS)).then(_named_tier)
"""The standard tier is null."""
NEEDS_A_PRICE = _has_usage | (~pl.col("failed") & pl.col("answered").fill_null(True))
HAS_EXTRAS = pl.col("cost").is_not_null() & (
    _has_audio | (pl.col("connector_tokens") > 0) | pl.col("uses_extras") | _has_odd_counts
)

AMOUNTS = {
    "input": _prompt - _cached - _written,
    "output": pl.coalesce("completion_tokens", pl.when(pl.col("endpoint").is_in(_WITHOUT_OUTPUT)).then(0)),
    "cached_input": _cached,
    "cache_write": _written - _written_for_an_hour,
    "cache_write_1h": _written_for_an_hour,
    "page": pl.col("pages"),
}
"""Each rate is charged on this."""
CACHE_RATES = ("cached_input", "cache_write", "cache_write_1h")
LACKING_RATES = [f"lacks_{rate}" for rate in CACHE_RATES]
_ROW, _MODEL, _TIER, _START, _ABOVE = (
    f":priced {name}" for name in ("row", "model", "tier", "start", "above")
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

    Also add `is_partly_priced`, and `LACKING_RATES`, each of which says that tokens are charged as input.
    """
    lacks_none = dict.fromkeys(LACKING_RATES, False)
    if prices is None:
        return requests.with_columns(cost=pl.lit(None, FLOAT), is_partly_priced=False, **lacks_none)
    if has_rates(prices):
        priced = with_rates(requests, prices).drop("^:priced .*$")
    else:
        priced = requests.with_columns(**lacks_none)
        if "is_partly_priced" in requests.collect_schema():
            return priced
    lacks_a_write_rate = pl.col("lacks_cache_write") | pl.col("lacks_cache_write_1h")
    return priced.with_columns(is_partly_priced=(HAS_EXTRAS | lacks_a_write_rate).fill_null(False))


def has_rates(prices: pl.DataFrame | None) -> TypeGuard[pl.DataFrame]:
    return prices is not None and not prices.equals(_AS_IN_THE_FRAME)


def with_rates(requests: pl.LazyFrame, prices: pl.DataFrame) -> pl.LazyFrame:
    """Add `cost` and `LACKING_RATES`, and the columns that `unit_price` needs."""
    rows = prices.drop_nulls("model").with_columns(
        pl.col("tier").fill_null(""),
        pl.col("start").fill_null(_ALWAYS),
        pl.col("above").fill_null(0),
        is_fixed=pl.col("start").count().over("model", "tier") == 0,
    )
    periods = rows.sort("start").select(pl.all().name.prefix(":priced ")).lazy()
    calls = requests.with_row_index(_ROW).with_columns(
        MODEL.alias(_MODEL),
        TIER.fill_null("").alias(_TIER),
        # A user's frame may show its dates in another time zone.
        pl.col("request_date").cast(TIME).fill_null(_ALWAYS).alias(_START),
    )
    calls = (
        _with_threshold(calls, periods)
        if prices["above"].count()
        else calls.with_columns(pl.lit(0, INT).alias(_ABOVE))
    )
    priced = calls.sort(_START).join_asof(
        periods, on=_START, by=[_MODEL, _TIER, _ABOVE], check_sortedness=False
    )

    for_tokens = reduce(add, (_charge(AMOUNTS[rate], unit_price(rate)) for rate in TOKEN_RATES)) / 1e6
    for_pages = _charge(AMOUNTS["page"], unit_price("page"))
    cost = pl.when(_is_ocr).then(for_pages).otherwise(for_tokens)
    # A call without a date has a price only if its model's price never changes.
    is_fixed, has_date = pl.col(":priced is_fixed"), pl.col("request_date").is_not_null()
    priced = priced.sort(_ROW).with_columns(
        cost=pl.when(is_fixed.is_not_null() & (has_date | is_fixed)).then(cost)
    )
    return priced.with_columns(
        (pl.col("cost").is_not_null() & (AMOUNTS[rate] > 0) & pl.col(f":priced {rate}").is_null()).alias(name)
        for name, rate in zip(LACKING_RATES, CACHE_RATES, strict=True)
    )


def _with_threshold(calls: pl.LazyFrame, periods: pl.LazyFrame) -> pl.LazyFrame:
    """Add the highest `above` that a call's prompt exceeds, of the rows that hold at its time, or else 0."""
    end = pl.col(_START).shift(-1).over(_MODEL, _TIER, _ABOVE)
    # An `end` in a typed table leaves a period without prices. After it, a long prompt costs the usual.
    is_a_gap = pl.all_horizontal(pl.col(f":priced {name}").is_null() for name in (*RATES, "listed_as"))
    spans = periods.with_columns(end=end).filter(pl.col(_ABOVE) > 0, ~is_a_gap)
    spans = spans.select(_MODEL, _TIER, _ABOVE, "end", start=_START)
    is_in_force = (pl.col(_START) >= pl.col("start")) & (pl.col(_START) < pl.col("end")).fill_null(True)
    highest = (
        calls.select(_ROW, _MODEL, _TIER, _START, "prompt_tokens")
        .join(spans, on=[_MODEL, _TIER])
        .filter(pl.col("prompt_tokens") > pl.col(_ABOVE), is_in_force)
        .group_by(_ROW)
        .agg(pl.max(_ABOVE))
    )
    return calls.join(highest, on=_ROW, how="left").with_columns(pl.col(_ABOVE).fill_null(0))


def unit_price(rate: str) -> pl.Expr:
    """Give the price of a million tokens, or of a page."""
    return (
        pl.coalesce(f":priced {rate}", ":priced input") if rate in CACHE_RATES else pl.col(f":priced {rate}")
    )


def _charge(amount: pl.Expr, rate: pl.Expr) -> pl.Expr:
    """A rate is needed only where there is something to charge for."""
    return pl.when(amount == 0).then(0.0).otherwise(amount * rate)


def with_cost_column(tables: Tables, has_the_columns: bool) -> Tables:
    """Fill `cost` in the main table, apart from stored rows that have it by the same prices."""
    are_as_stored = tables.is_as_stored("prices")
    priced = partial(_priced_requests, tables.context["prices"])
    parts = [
        part
        if are_as_stored and has_the_columns and part.stored and "requests" not in part.stored.revised
        else part.with_view("requests", priced)
        for part in tables.parts
    ]
    return replace(tables, parts=parts)


def _priced_requests(prices: pl.DataFrame, part: Part) -> pl.LazyFrame:
    return with_cost(part["requests"], prices).drop(LACKING_RATES)
