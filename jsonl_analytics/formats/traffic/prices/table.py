"""Turns the rows of a price table into a frame with a row for each model, tier, threshold and start."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import permutations
from pathlib import Path
from typing import Any

import polars as pl

from jsonl_analytics.core.declarations import STRING
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.formats.traffic.prices import litellm, prose, units, values
from jsonl_analytics.formats.traffic.prices.prose import Mention
from jsonl_analytics.formats.traffic.prices.rows import Cell, PriceRow, RawTable, of_file, of_frame
from jsonl_analytics.formats.traffic.prices.units import USUAL_QUANTITY, Unit
from jsonl_analytics.formats.traffic.tables import PRICES, RATES, STANDARD_TIERS, TOKEN_RATES

_NOUN_OF = dict.fromkeys(TOKEN_RATES, "token") | {"page": "page"}
_SIGN = re.compile(r"[$€£¥]|(?<![a-z])(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|CNY|INR)(?![a-z])", re.IGNORECASE)
_CODES = {"$": "USD", "€": "EUR", "£": "GBP"}

_Periods = dict[datetime | None, dict[str, Any]]
"""The periods of one model, tier and threshold go by their start. Each has its rates and its `end`."""


def read_prices(prices: object) -> pl.DataFrame:
    """Read a frame, or a CSV, TOML or JSON file. Rates come out for a million tokens, and for one page."""
    if isinstance(prices, pl.DataFrame):
        table = of_frame(prices)
    elif isinstance(prices, str | os.PathLike) and Path(prices).suffix.lower() == ".json":
        return litellm.read(Path(prices))
    elif isinstance(prices, str | os.PathLike):
        table = of_file(Path(prices))
    else:
        raise UsageError(
            f"prices= takes the path of a CSV, TOML or JSON file, or a frame, not {type(prices).__name__}"
        )
    if not table.rows:
        raise InputError(f"{table.name}: the price table has no rows")
    _require_one_currency(table)
    rows = [
        {"model": model, "tier": tier, "above": above, "start": start} | period
        for (model, tier, above), periods in _all_periods(table).items()
        for start, period in (periods | _gaps(periods)).items()
    ]
    return pl.DataFrame(rows, schema=PRICES.schema).with_columns(currency=pl.lit(_currency(table), STRING))


def _all_periods(table: RawTable) -> dict[tuple[str, str | None, int | None], _Periods]:
    reader = _RateReader(table)
    all_periods: dict[tuple[str, str | None, int | None], _Periods] = {}
    for row in table.rows:
        if "model" not in row.cells:
            raise InputError(f"{row.where}: the row names no model")
        model, period = row.cells["model"].text, reader.rates(row) | {"end": _date(row, "end")}
        periods = all_periods.setdefault((model, _tier(row), _above(row)), {})
        if periods.setdefault(_date(row, "start"), period) != period:
            raise InputError(f"{row.where}: {model} already has another price from that date")
    return all_periods


def _tier(row: PriceRow) -> str | None:
    text = row.cells["tier"].text if "tier" in row.cells else ""
    tier = unicodedata.normalize("NFKC", text).lower().rstrip(".")
    return None if tier in STANDARD_TIERS else tier


def _above(row: PriceRow) -> int | None:
    if "above" not in row.cells:
        return None
    _, text, value = row.cells["above"]
    tokens = value if type(value) in (int, float) else units.quantity_in(text)
    if tokens is None or not 0 <= tokens < 1e12 or tokens != int(tokens):
        raise InputError(f"{row.where}: above is {text[:80]!r}; write a number of tokens, such as 200000")
    return int(tokens) or None


def _date(row: PriceRow, column: str) -> datetime | None:
    return values.date_of(row.cells[column].text, row.where) if column in row.cells else None


def _gaps(periods: _Periods) -> _Periods:
    """Start a period without prices on the day after each end, unless another has begun by then."""
    gaps: _Periods = {}
    for start, period in periods.items():
        if period["end"] and period["end"].year < 9999:
            day_after = period["end"] + timedelta(days=1)
            later_starts = (other for other in periods if other and (start is None or other > start))
            if not any(other <= day_after for other in later_starts):
                gaps[day_after] = {}
    return gaps


class _RateReader:
    """The reader converts the prices of a table's rows, which it must get from the top down."""

    def __init__(self, table: RawTable) -> None:
        cells = [row.cells[rate] for row in table.rows for rate in row.rates]
        self._marks = values.decimal_marks(cell.text for cell in cells if isinstance(cell.value, str))
        self._table = table
        self._has_unusual_unit_cell = False

    def rates(self, row: PriceRow) -> dict[str, float]:
        rates, token_units = {}, {}
        for rate in row.rates:
            price, unit_text = self._price(row.cells[rate], row.where)
            unit = _unit(self._table, row, rate, unit_text)
            usual = USUAL_QUANTITY[_NOUN_OF[rate]]
            rates[rate] = price * (usual / (unit.quantity or usual))
            if unit.in_cents:
                rates[rate] /= 100
            if rate in TOKEN_RATES:
                token_units[row.cells[rate].heading] = unit
        _refuse_half_stated_units(token_units, row.where)
        self._refuse_a_merged_unit_cell(token_units.values(), row)
        return rates

    def _price(self, cell: Cell, where: str) -> tuple[float, str]:
        if type(cell.value) in (int, float) and 0 <= cell.value < 1e300:
            return float(cell.value), ""
        # A decimal of a frame has a point, whatever the text beside it has.
        marks = self._marks if isinstance(cell.value, str) else {"."}
        # Spreadsheets use semicolons where the comma is the decimal mark.
        presumes_a_point = self._table.delimiter != ";"
        return values.price_of(cell.text, marks, presumes_a_point, f"{where}: {cell.heading}")

    def _refuse_a_merged_unit_cell(self, token_units: Iterable[Unit], row: PriceRow) -> None:
        """Refuse a blank below an unusual unit, as that is how a spreadsheet saves a merged cell."""
        if "unit" in row.cells:
            self._has_unusual_unit_cell |= any(unit.is_unusual_for("token") for unit in token_units)
            return
        lacks_a_quantity = any(unit.quantity is None for unit in token_units)
        if self._table.delimiter and self._has_unusual_unit_cell and lacks_a_quantity:
            raise InputError(f"{row.where}: the unit is empty here and not above; fill it in")


def _refuse_half_stated_units(token_units: dict[str, Unit], where: str) -> None:
    """Refuse a bare `output` beside `input per 1K`, as it may mean the same unit or the usual one."""
    for (bare, unit), (full, other) in permutations(token_units.items(), 2):
        if other.beyond(unit).is_unusual_for("token"):
            raise InputError(f"{where}: {full} has a unit and {bare} has none; give both theirs")


def _unit(table: RawTable, row: PriceRow, rate: str, unit_text: str) -> Unit:
    """Find a price's unit in its cell, row and column. Prose holds where those are silent."""
    heading, noun = row.cells[rate].heading, _NOUN_OF[rate]
    unit = _agreed(_stated_units(table, row, rate, unit_text), heading, row.where)
    if unit.noun not in (None, noun):
        raise InputError(f"{row.where}: {heading} is a price for {noun}s, and its unit is {unit.noun}s")
    for mentions in (row.mentions, table.mentions):
        if statements := list(_units_in_prose(mentions, unit, heading, noun)):
            unit = _agreed([unit, *statements], heading, row.where)
    return unit


def _agreed(stated: Iterable[Unit], heading: str, where: str) -> Unit:
    unit = units.merged(stated)
    if unit is None:
        raise InputError(f"{where}: the table gives {heading} two different units; keep one")
    return unit


def _stated_units(table: RawTable, row: PriceRow, rate: str, unit_text: str) -> Iterator[Unit]:
    yield units.unit_in_cell(unit_text, row.where)
    yield units.unit_in_heading(row.cells[rate].heading_without_lifetime, row.where)
    for holder in (row, *table.rows_of_units):
        cells = holder.cells
        if holder is not row and rate in cells:
            yield units.unit_in_cell(cells[rate].text, holder.where)
        if f"{rate} unit" in cells:
            yield units.unit_in_cell(cells[f"{rate} unit"].text, holder.where)
        if "currency" in cells:
            yield from (mention.unit for mention in prose.mentions(cells["currency"].text, holder.where))
        if "unit" in cells:
            yield _share_of(units.unit_in_cell(cells["unit"].text, holder.where), row, rate)


def _share_of(unit: Unit, row: PriceRow, rate: str) -> Unit:
    """Give what the unit of a whole row says of one of its prices."""
    has_tokens_and_pages = "page" in row.rates and len(row.rates) > 1
    if has_tokens_and_pages and unit.quantity and unit.noun is None:
        raise InputError(f"{row.where}: the unit may be for tokens or for pages; say which")
    if unit.noun not in (None, _NOUN_OF[rate]) and "page" in row.rates:
        return Unit(in_cents=unit.in_cents)
    return unit


def _units_in_prose(mentions: list[Mention], known: Unit, heading: str, noun: str) -> Iterator[Unit]:
    """Give the statements that add to what is known of a unit, and refuse a mere mention that would."""
    for mention in mentions:
        added = mention.unit.beyond(known)
        if mention.unit.noun not in (None, noun) or added == Unit():
            continue
        may_be_for_tokens_only = noun == "page" and added.quantity is not None and mention.unit.noun is None
        if mention.is_statement and not may_be_for_tokens_only:
            yield mention.unit
        elif mention.unit.is_unusual_for(noun):
            raise InputError(
                f"{mention.where}: {mention.text.strip()[:80]!r} may or may not be the unit of "
                f"{heading}; name the unit in the heading or in a unit column"
            )


def _require_one_currency(table: RawTable) -> None:
    first = None
    for row in table.rows:
        for column in (*RATES, "currency"):
            if column in row.cells and (signs := _signs_in(row.cells[column].text)):
                code = _CODES.get(signs[0], signs[0])
                first = first or code
                if code != first:
                    raise InputError(f"{row.where}: the table mixes {first} and {code}; convert it to one")


def _currency(table: RawTable) -> str | None:
    """Look in a column of currencies, then in the prices and their headings, then in any other text."""
    rows = [row.cells for row in (*table.rows, *table.rows_of_units)]
    codes = {cells["currency"].text.upper() for cells in rows if "currency" in cells}
    if len(codes) == 1:
        (code,) = codes
        if re.fullmatch("[A-Z]{3}", code):
            return code
    prices = (cells[name] for cells in rows for name in (*RATES, "currency", "unit") if name in cells)
    signs = _signs_in(" ".join(f"{cell.heading} {cell.text}" for cell in prices)) or _signs_in(table.text)
    if len({_CODES.get(sign, sign) for sign in signs}) != 1:
        return None
    return max(signs, key=len)  # Of `$` and `USD` together, the code says more.


def _signs_in(text: str) -> list[str]:
    return [sign.upper() for sign in _SIGN.findall(text)]
