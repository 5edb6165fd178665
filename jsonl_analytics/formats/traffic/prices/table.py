"""Turns the rows of a price table into a frame with a row for each model, tier and start date."""

import os
import re
import unicodedata
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from jsonl_analytics.core.declarations import STRING
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.formats.traffic.prices import units, values
from jsonl_analytics.formats.traffic.prices.rows import Cell, PriceRow, Sheet, of_file, of_frame
from jsonl_analytics.formats.traffic.prices.units import USUAL_QUANTITY, Mention, Unit
from jsonl_analytics.formats.traffic.tables import PRICES, RATES, STANDARD_TIERS, TOKEN_RATES

_SIGN = re.compile(r"[$€£¥]|(?<![a-z])(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|CNY|INR)(?![a-z])", re.IGNORECASE)
_CODES = {"$": "USD", "€": "EUR", "£": "GBP"}


def _signs_in(text: str) -> list[str]:
    return [sign.upper() for sign in _SIGN.findall(text)]


def require_one_currency(sheet: Sheet) -> None:
    first = None
    for row in sheet.rows:
        for column in (name for name in (*RATES, "currency") if name in row.cells):
            for sign in _signs_in(row.cells[column].text)[:1]:
                code = _CODES.get(sign, sign)
                first = first or code
                if code != first:
                    raise InputError(f"{row.where}: the table mixes {first} and {code}; convert it to one")


def currency_of(sheet: Sheet) -> str | None:
    """A column of currencies comes first, then the prices and their headings, then any title or comment."""
    rows = [row.cells for row in (*sheet.rows, *sheet.rows_of_units)]
    codes = {cells["currency"].text.upper() for cells in rows if "currency" in cells}
    if len(codes) == 1:
        (code,) = codes
        if re.fullmatch("[A-Z]{3}", code):
            return code
    prices = (cells[name] for cells in rows for name in (*RATES, "currency", "unit") if name in cells)
    signs = _signs_in(" ".join(f"{cell.heading} {cell.text}" for cell in prices)) or _signs_in(sheet.text)
    if len({_CODES.get(sign, sign) for sign in signs}) != 1:
        return None
    return max(signs, key=len)  # Of `$` and `USD` together, the code says more.


class RateReader:
    def __init__(self, sheet: Sheet) -> None:
        cells = [row.cells[rate] for row in sheet.rows for rate in row.rates]
        self._marks = values.decimal_marks(cell.text for cell in cells if isinstance(cell.value, str))
        # Spreadsheets use semicolons where the comma is the decimal mark.
        self._presumes_a_point = sheet.delimiter != ";"
        self._sheet = sheet
        self._has_unusual_unit_cell = False

    def rates(self, row: PriceRow) -> dict[str, float]:
        """For a million tokens, and for one page."""
        rates, found = {}, {}
        for rate in row.rates:
            price, unit_text = self._price(row.cells[rate], row.where)
            unit = found[rate] = self._unit(row, rate, unit_text)
            usual = USUAL_QUANTITY[_noun_of(rate)]
            rates[rate] = price * (usual / (unit.quantity or usual))
            if unit.in_cents:
                rates[rate] /= 100
        _refuse_half_stated_units(row, found)
        self._refuse_a_merged_unit_cell(row, found)
        return rates

    def _price(self, cell: Cell, where: str) -> tuple[float, str]:
        if type(cell.value) in (int, float) and 0 <= cell.value < 1e300:
            return float(cell.value), ""
        # A decimal of a frame has a point, whatever the text beside it has.
        marks = self._marks if isinstance(cell.value, str) else {"."}
        return values.price_of(cell.text, marks, self._presumes_a_point, f"{where}: {cell.heading}")

    def _unit(self, row: PriceRow, rate: str, unit_text: str) -> Unit:
        """What the cell, its row and its column say comes first. Prose holds where they are silent."""
        heading = row.cells[rate].heading
        unit = _agreed(list(self._own_units(row, rate, unit_text)), heading, row.where)
        if unit.noun not in (None, _noun_of(rate)):
            raise InputError(
                f"{row.where}: {heading} is a price for {_noun_of(rate)}s, and its unit is {unit.noun}s"
            )
        for mentions in (row.mentions, self._sheet.mentions):
            unit = _completed_by_prose(unit, mentions, row, rate)
        return unit

    def _own_units(self, row: PriceRow, rate: str, unit_text: str) -> Iterator[Unit]:
        yield units.unit_in_cell(unit_text, row.where)
        yield units.unit_in_heading(row.cells[rate].heading, row.where)
        for holder in (row, *self._sheet.rows_of_units):
            cells = holder.cells
            if holder is not row and rate in cells:
                yield units.unit_in_cell(cells[rate].text, holder.where)
            if f"{rate} unit" in cells:
                yield units.unit_in_cell(cells[f"{rate} unit"].text, holder.where)
            if "currency" in cells:
                yield from (mention.unit for mention in units.mentions(cells["currency"].text, holder.where))
            if "unit" in cells:
                yield _share_of(units.unit_in_cell(cells["unit"].text, holder.where), row, rate)

    def _refuse_a_merged_unit_cell(self, row: PriceRow, found: dict[str, Unit]) -> None:
        """A spreadsheet saves a merged cell as one value with blanks under it."""
        of_tokens = [unit for rate, unit in found.items() if rate in TOKEN_RATES]
        if "unit" in row.cells:
            self._has_unusual_unit_cell |= any(_is_unusual(unit, "token") for unit in of_tokens)
        elif (
            self._sheet.delimiter
            and self._has_unusual_unit_cell
            and any(u.quantity is None for u in of_tokens)
        ):
            raise InputError(f"{row.where}: the unit is empty here and not above; fill it in")


def _noun_of(rate: str) -> str:
    return "token" if rate in TOKEN_RATES else "page"


def _is_unusual(unit: Unit, noun: str) -> bool:
    return unit.quantity not in (None, USUAL_QUANTITY[noun]) or bool(unit.in_cents)


def _share_of(unit: Unit, row: PriceRow, rate: str) -> Unit:
    """What the unit of a whole row says of one of its prices."""
    has_tokens_and_pages = "page" in row.rates and len(row.rates) > 1
    if has_tokens_and_pages and unit.quantity and unit.noun is None:
        raise InputError(f"{row.where}: the unit may be for tokens or for pages; say which")
    if unit.noun not in (None, _noun_of(rate)) and "page" in row.rates:
        return Unit(in_cents=unit.in_cents)
    return unit


def _agreed(stated: list[Unit], heading: str, where: str) -> Unit:
    agreed = Unit()
    for unit in stated:
        for field, value in unit._asdict().items():
            if value is None:
                continue
            if getattr(agreed, field) not in (None, value):
                raise InputError(f"{where}: the table gives {heading} two different units; keep one")
            agreed = agreed._replace(**{field: value})
    return agreed


def _completed_by_prose(unit: Unit, mentions: list[Mention], row: PriceRow, rate: str) -> Unit:
    noun, stated = _noun_of(rate), [unit]
    for mention in mentions:
        adds_a_quantity = unit.quantity is None and mention.unit.quantity is not None
        adds_cents = unit.in_cents is None and mention.unit.in_cents
        if mention.unit.noun not in (None, noun) or not (adds_a_quantity or adds_cents):
            continue
        may_be_for_tokens_only = noun == "page" and adds_a_quantity and mention.unit.noun is None
        if mention.is_statement and not may_be_for_tokens_only:
            stated.append(mention.unit)
        elif _is_unusual(mention.unit, noun):
            raise InputError(
                f"{mention.where}: {mention.text.strip()[:80]!r} may or may not be the unit of "
                f"{row.cells[rate].heading}; name the unit in the heading or in a unit column"
            )
    return _agreed(stated, row.cells[rate].heading, row.where)


def _refuse_half_stated_units(row: PriceRow, found: dict[str, Unit]) -> None:
    """Beside `input per 1K`, a bare `output` may mean the same unit or the usual one."""
    of_tokens = {rate: unit for rate, unit in found.items() if rate in TOKEN_RATES}
    for rate, unit in of_tokens.items():
        for other, its_unit in of_tokens.items():
            lacks_a_quantity = unit.quantity is None and its_unit.quantity not in (
                None,
                USUAL_QUANTITY["token"],
            )
            lacks_cents = unit.in_cents is None and its_unit.in_cents
            if lacks_a_quantity or lacks_cents:
                bare, full = row.cells[rate].heading, row.cells[other].heading
                raise InputError(f"{row.where}: {full} has a unit and {bare} has none; give both theirs")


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


def read_prices(prices: object) -> pl.DataFrame:
    if isinstance(prices, pl.DataFrame):
        return table_of(of_frame(prices))
    if not isinstance(prices, str | os.PathLike):
        raise UsageError(
            f"prices= takes the path of a CSV or TOML file, or a frame, and got {type(prices).__name__}"
        )
    return table_of(of_file(Path(prices)))
