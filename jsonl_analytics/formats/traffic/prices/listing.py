"""Narrows a table from LiteLLM's file, which lists thousands of models, to those that some calls name."""

from collections.abc import Sequence

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic.cost import MODEL
from jsonl_analytics.formats.traffic.tables import PRICES

WITHOUT_PREFIX = pl.col("model").str.splitn("/", 2).struct[1]


def is_a_listing(prices: pl.DataFrame) -> bool:
    return prices["listed_as"].count() > 0


def needed_by(all_tables: Sequence[Tables], prices: pl.DataFrame) -> pl.DataFrame:
    """Give the rows that an export stores."""
    if not is_a_listing(prices):
        return prices
    models = (
        tables.gather(lambda part: part["requests"].select(model=MODEL.unique())) for tables in all_tables
    )
    return _for_models(prices, pl.concat(models).to_series())


def _for_models(prices: pl.DataFrame, models: pl.Series) -> pl.DataFrame:
    """A model that the file lacks gets an empty row, to show that it was looked up."""
    if _is_narrowed(prices):
        return prices
    models = models.drop_nulls().unique().sort()
    unlisted = models.filter(~models.is_in(prices["model"].implode()))
    rows = prices.filter(pl.col("model").is_in(models.implode()) | WITHOUT_PREFIX.is_in(unlisted.implode()))
    empty = pl.DataFrame({"model": [*unlisted, None], "listed_as": "", "currency": "USD"}, strict=False)
    return pl.concat([rows, empty], how="diagonal_relaxed").cast(PRICES.schema)


def _is_narrowed(prices: pl.DataFrame) -> bool:
    """A last row without a model marks such a table, which is thus never empty."""
    return prices["model"].has_nulls()


def is_as_stored(stored: pl.DataFrame, prices: pl.DataFrame) -> bool:
    if is_a_listing(stored) and is_a_listing(prices):
        sellers = WITHOUT_PREFIX.is_in(stored.filter(listed_as="")["model"].implode()).fill_null(False)
        prices = _for_models(prices, stored.filter(~sellers)["model"])
    return stored.equals(prices)


def never_looked_up(prices: pl.DataFrame, models: list[str]) -> list[str]:
    """Name those of the models that came after an export had stored its part of the file."""
    return [model for model in models if model not in prices["model"]] if _is_narrowed(prices) else []
