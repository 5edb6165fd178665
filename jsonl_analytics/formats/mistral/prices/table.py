"""Turns a sheet into a frame with a row for each model, tier and start date."""

import os
import unicodedata
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.formats.mistral.prices import sheets, values
from jsonl_analytics.formats.mistral.prices.currency import currency_of, require_one_currency
from jsonl_analytics.formats.mistral.prices.rates import RateReader
from jsonl_analytics.formats.mistral.prices.sheets import PriceRow, Sheet
from jsonl_analytics.formats.mistral.tables import PRICES, STANDARD_TIERS
from jsonl_analytics.tables.declarations import STRING


def table_of(sheet: Sheet) -> pl.DataFrame:
    if not sheet.rows:
        raise InputError(f"{sheet.name}: the price table has no rows")
    require_one_currency(sheet)
    reader = RateReader(sheet)
    periods: dict[tuple[str, str | None], dict[datetime | None, dict[str, Any]]] = {}
    for row in sheet.rows:
        if "model" not in row.cells:
            raise InputError(f"{row.where}: the row names no model")
        model, period = row.cells["model"].text, reader.rates(row) | {"end": _date(row, "end")}
        if periods.setdefault((model, _tier(row)), {}).setdefault(_date(row, "start"), period) != period:
            raise InputError(f"{row.where}: {model} already has another price from that date")
    rows = []
    for (model, tier), by_start in periods.items():
        for start, rates in (by_start | _gaps(by_start)).items():
            rows.append({"model": model, "tier": tier, "start": start} | rates)
    return pl.DataFrame(rows, schema=PRICES.schema).with_columns(currency=pl.lit(currency_of(sheet), STRING))


def _tier(row: PriceRow) -> str | None:
    given = row.cells["tier"].text if "tier" in row.cells else ""
    tier = unicodedata.normalize("NFKC", given).lower().rstrip(".")
    return None if tier in STANDARD_TIERS else tier


def _date(row: PriceRow, column: str) -> datetime | None:
    return values.date_of(row.cells[column].text, row.where) if column in row.cells else None


def _gaps(by_start: dict[datetime | None, dict[str, Any]]) -> dict[datetime | None, dict[str, Any]]:
    """A period without prices from the day after each end, unless another has begun by then."""
    gaps: dict[datetime | None, dict[str, Any]] = {}
    for start, period in by_start.items():
        if period["end"] and period["end"].year < 9999:
            day_after = period["end"] + timedelta(days=1)
            later_starts = (other for other in by_start if other and (start is None or other > start))
            if not any(other <= day_after for other in later_starts):
                gaps[day_after] = {}
    return gaps


def price_table(prices: object) -> pl.DataFrame | None:
    if prices is None:
        return None
    if isinstance(prices, pl.DataFrame):
        return table_of(sheets.of_frame(prices))
    if not isinstance(prices, str | os.PathLike):
        raise UsageError(
            f"prices= takes the path of a CSV or TOML file, or a frame, and got {type(prices).__name__}"
        )
    return table_of(sheets.of_file(Path(prices)))
