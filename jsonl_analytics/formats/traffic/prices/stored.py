"""Says which prices an export stores: all of a typed table, and of LiteLLM's file only its own models.

The second kind has an empty row for each model that the file lacks, and a last row without a model. That
row shows that the table was narrowed, even if it has no other. A model that an append brought without the
file has an empty row too, with null as `listed_as`.
"""

from collections.abc import Sequence

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic.cost import MODEL
from jsonl_analytics.formats.traffic.tables import PRICES

WITHOUT_PREFIX = pl.col("model").str.splitn("/", 2).struct[1]


def is_from_litellm(prices: pl.DataFrame) -> bool:
    return prices["listed_as"].count() > 0


def needed_by(all_tables: Sequence[Tables], prices: pl.DataFrame) -> pl.DataFrame:
    """Give the rows that an export stores."""
    if not is_from_litellm(prices):
        return prices
    models = (
        tables.gather(lambda part: part["requests"].select(model=MODEL.unique())) for tables in all_tables
    )
    return _for_models(prices, pl.concat(models).to_series())


def _for_models(prices: pl.DataFrame, models: pl.Series) -> pl.DataFrame:
    models = models.drop_nulls().unique().sort()
    unlisted = models.filter(~models.is_in(prices["model"].implode()))
    if _is_narrowed(prices):
        return pl.concat([prices, unlisted.to_frame("model")], how="diagonal")
    rows = prices.filter(pl.col("model").is_in(models.implode()) | WITHOUT_PREFIX.is_in(unlisted.implode()))
    empty = pl.DataFrame({"model": [*unlisted, None], "listed_as": "", "currency": "USD"}, strict=False)
    return pl.concat([rows, empty], how="diagonal_relaxed").cast(PRICES.schema)


def _is_narrowed(prices: pl.DataFrame) -> bool:
    return prices["model"].has_nulls()


def is_as_stored(stored: pl.DataFrame, prices: pl.DataFrame) -> bool:
    if is_from_litellm(stored) and is_from_litellm(prices):
        providers = WITHOUT_PREFIX.is_in(stored.filter(listed_as="")["model"].implode()).fill_null(False)
        prices = _for_models(prices, stored.filter(~providers)["model"])
    return stored.equals(prices)


def merged(all_prices: Sequence[pl.DataFrame]) -> pl.DataFrame | None:
    """Give one table for the tables of several exports, or None if they disagree."""
    if all(prices.equals(all_prices[0]) for prices in all_prices):
        return all_prices[0]
    if not all(map(_is_narrowed, all_prices)):
        return None
    by_model: dict[object, pl.DataFrame] = {}
    for prices in all_prices:
        for model, rows in prices.drop_nulls("listed_as").partition_by("model", as_dict=True).items():
            if not by_model.setdefault(model, rows).equals(rows):
                return None
    return pl.concat(by_model.values())


def never_looked_up(prices: pl.DataFrame, models: list[str]) -> list[str]:
    """Name those of the models that came after an export had stored its part of the file."""
    looked_up = prices.drop_nulls("listed_as")["model"]
    return [model for model in models if model not in looked_up] if _is_narrowed(prices) else []
