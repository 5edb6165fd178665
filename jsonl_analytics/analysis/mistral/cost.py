"""What each call cost, by a price table that the user supplies."""

from datetime import UTC, datetime

import polars as pl

from jsonl_analytics.loaders.format import FLOAT
from jsonl_analytics.loaders.prices import RATES

_ALWAYS = datetime(1, 1, 2, tzinfo=UTC)
_WITHOUT_OUTPUT = ("embeddings", "moderation", "classification")


def _charge(amount: pl.Expr, rate: pl.Expr) -> pl.Expr:
    """A rate is needed only where there is something to charge for."""
    return pl.when(amount == 0).then(0.0).otherwise(amount * rate)


def with_cost(requests: pl.LazyFrame, prices: pl.DataFrame | None) -> pl.LazyFrame:
    """Adds `cost`: null, and never zero, where a count or a rate that it needs is unknown."""
    if prices is None:
        return requests.with_columns(cost=pl.lit(None, FLOAT))
    periods = prices.sort("start", nulls_last=False).select(
        pl.col(RATES).name.prefix("_"),
        _model="model",
        _start=pl.col("start").fill_null(_ALWAYS),
        _is_only=pl.col("start").count().over("model") == 0,
    )
    priced = (
        requests.with_row_index("_row")
        .with_columns(
            _model=pl.coalesce("model", "request_model", "response_model"),
            _start=pl.col("request_date").fill_null(_ALWAYS),
        )
        .sort("_start")
        .join_asof(periods.lazy().sort("_start"), on="_start", by="_model", check_sortedness=False)
        .sort("_row")
    )
    prompt, pages = pl.col("prompt_tokens"), pl.col("pages")
    cached = pl.col("cached_tokens").fill_null(0).clip(upper_bound=prompt)
    output = pl.coalesce("completion_tokens", pl.when(pl.col("endpoint").is_in(_WITHOUT_OUTPUT)).then(0))
    for_tokens = (
        _charge(prompt - cached, pl.col("_input"))
        + _charge(cached, pl.coalesce("_cached_input", "_input"))
        + _charge(output, pl.col("_output"))
    ) / 1e6
    cost = pl.when(pages.is_not_null()).then(_charge(pages, pl.col("_page"))).otherwise(for_tokens)
    # A call without a date has a price only if its model's price never changes.
    known = pl.col("_is_only").is_not_null() & (pl.col("request_date").is_not_null() | pl.col("_is_only"))
    helpers = ("_row", "_model", "_start", "_is_only", *(f"_{rate}" for rate in RATES))
    return priced.with_columns(cost=pl.when(known).then(cost)).drop(helpers)
