"""Splits the change in cost between two sets of calls into five causes that add up to it.

The causes change one after another, in the order of `CAUSES`, for each model and tier.
"""

from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.declarations import FLOAT
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic.cost import (
    AMOUNTS,
    CACHE_RATES,
    MODEL,
    TIER,
    unit_price,
    with_rates,
)
from jsonl_analytics.formats.traffic.tables import RATES
from jsonl_analytics.frames import eager
from jsonl_analytics.stats import sums

CAUSES = {
    "volume": "the number of calls",
    "mix": "the mix of models and tiers",
    "tokens": "the tokens for each call",
    "cache": "the use of the cache",
    "price": "the prices",
}
_MODEL_AND_TIER = ["model", "tier"]
_BAND = [*_MODEL_AND_TIER, "size"]
_ROUNDING = 1e-11


class Bill(NamedTuple):
    calls: Tables
    prices: pl.DataFrame


def by_model(old: Bill, new: Bill) -> pl.DataFrame:
    """Give each `model` and `tier` with a column for each cause. Only priced calls count."""
    thresholds = pl.concat([old.prices["above"], new.prices["above"]]).drop_nulls().unique().sort()
    of_old, of_new = (
        _bands(bill, thresholds).select(*_BAND, pl.exclude(_BAND).name.prefix(f"{side} "))
        for side, bill in (("old", old), ("new", new))
    )
    bands = of_old.join(of_new, on=_BAND, how="full", coalesce=True, nulls_equal=True)
    cells = bands.sort(_BAND).group_by(_MODEL_AND_TIER, maintain_order=True).agg(_sums_at_old_prices())
    causes = cells.select(*_MODEL_AND_TIER, baseline="old cost", candidate="new cost", **_causes())
    least = _ROUNDING * (cells["old cost"] + cells["new cost"])
    return causes.with_columns(
        *(pl.when(pl.col(cause).abs() > least).then(cause).otherwise(0.0) for cause in CAUSES),
        difference=pl.col("candidate") - pl.col("baseline"),
    )


def _bands(bill: Bill, thresholds: pl.Series) -> pl.DataFrame:
    """Give each band's amounts, and its mean of each rate.

    A band has the calls of one model and tier whose prompts lie between the same two thresholds.
    """
    values = {"calls": sums.one(), "cost": pl.col("cost")}
    for rate in RATES:
        is_charged = pl.col("pages").is_not_null() == (rate == "page")
        amount, price = pl.when(is_charged).then(AMOUNTS[rate]).otherwise(0), unit_price(rate)
        values[f"amount:{rate}"] = amount / (1 if rate == "page" else 1e6)
        values[f"cost:{rate}"] = values[f"amount:{rate}"] * price
        values[f"sum of rates:{rate}"], values[f"calls with rate:{rate}"] = price, price.is_not_null()

    def part_sums(requests: pl.LazyFrame) -> pl.DataFrame:
        priced = with_rates(requests, bill.prices).drop_nulls("cost")
        rows = eager(
            priced.select(
                model=MODEL,
                tier=TIER,
                size=pl.lit(thresholds).search_sorted(pl.col("prompt_tokens").fill_null(0), "left"),
                **values,
            )
        )
        return sums.of_part(rows, _BAND, {name: pl.col(name) for name in values})

    # A rate that nothing was charged at is averaged over the calls.
    mean_rates = (
        pl.coalesce(
            sums.ratio(f"cost:{rate}", f"amount:{rate}"),
            sums.ratio(f"sum of rates:{rate}", f"calls with rate:{rate}"),
        ).alias(f"mean rate:{rate}")
        for rate in RATES
    )
    return sums.total(bill.calls.map_rows(part_sums), _BAND).with_columns(mean_rates)


def _sums_at_old_prices() -> list[pl.Expr]:
    """Give three sums of money for each side, all at the baseline's prices.

    `repriced` is its cost, `prompts` what its prompts would cost uncached, and `cache` what caching adds.
    """

    def charge(side: str, amount: str, rate: str) -> pl.Expr:
        price = pl.coalesce(f"old mean rate:{rate}", f"new mean rate:{rate}")
        return (pl.col(f"{side} amount:{amount}") * price).sum()

    columns = []
    for side in ("old", "new"):
        extra_for_cache = (charge(side, rate, rate) - charge(side, rate, "input") for rate in CACHE_RATES)
        columns += [
            pl.col(f"{side} calls", f"{side} cost").cast(FLOAT).sum(),
            pl.sum_horizontal(charge(side, rate, rate) for rate in RATES).alias(f"{side} repriced"),
            pl.sum_horizontal(charge(side, rate, "input") for rate in ("input", *CACHE_RATES)).alias(
                f"{side} prompts"
            ),
            pl.sum_horizontal(extra_for_cache).alias(f"{side} cache"),
        ]
    return columns


def _causes() -> dict[str, pl.Expr]:
    old_calls, new_calls, old_cost, new_cost = map(pl.col, ("old calls", "new calls", "old cost", "new cost"))
    is_shared = (old_calls > 0) & (new_calls > 0)

    def if_shared(value: pl.Expr) -> pl.Expr:
        return pl.when(is_shared).then(value).otherwise(0.0)

    # Calls that only moved to or from another model are no change in volume, nor are a new model's calls.
    more_calls = _nearer_to_zero(if_shared(new_calls - old_calls).sum(), (new_calls - old_calls).sum())
    volume = if_shared(old_cost * more_calls / if_shared(old_calls).sum())
    at_old_cost_of_a_call = pl.when(is_shared).then(old_cost * new_calls / old_calls).otherwise(new_cost)
    # The cache has not changed if it holds as many tokens of each call, or the same share of the prompts.
    growths = new_calls / old_calls, sums.ratio("new prompts", "old prompts").fill_null(0)
    cache = if_shared(
        _nearer_to_zero(*(pl.col("new cache") - pl.col("old cache") * growth for growth in growths))
    )
    return {
        "volume": volume,
        "mix": at_old_cost_of_a_call - old_cost - volume,
        "tokens": if_shared(pl.col("new repriced") - at_old_cost_of_a_call) - cache,
        "cache": cache,
        "price": if_shared(new_cost - pl.col("new repriced")),
    }


def _nearer_to_zero(one: pl.Expr, other: pl.Expr) -> pl.Expr:
    """Two changes that differ in sign give zero."""
    return pl.when(one * other <= 0).then(0.0).when(one.abs() < other.abs()).then(one).otherwise(other)
