"""Turns a sheet into rates: for a million tokens, and for one page."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.errors import InputError
from jsonl_analytics.loaders.format import FLOAT, STRING, TIME
from jsonl_analytics.loaders.prices import units, values
from jsonl_analytics.loaders.prices.headings import RATES, TOKEN_RATES, column_of
from jsonl_analytics.loaders.prices.sheets import Row, Sheet
from jsonl_analytics.loaders.prices.units import Unit

SCHEMA = pl.Schema({"model": STRING, "tier": STRING, "start": TIME} | dict.fromkeys(RATES, FLOAT))
STANDARD_TIERS = ("", "standard", "default")

_NO_VALUE = {"", "-", "–", "—", "n/a", "na", "null", "none"}
_NAMES_A_ROW_OF_UNITS = ("unit", "units", "per")
_USUAL_UNITS = {"token": Unit(1e6, "token", False), "page": Unit(1.0, "page", False)}


class _Cell(NamedTuple):
    heading: str
    text: str
    value: Any


class _Entry(NamedTuple):
    """A row's filled cells, by what their columns hold."""

    where: str
    cells: dict[str, _Cell]
    remarks: list[str]

    @property
    def rates(self) -> list[str]:
        return [rate for rate in RATES if rate in self.cells]

    @property
    def holds_units(self) -> bool:
        if "model" in self.cells:
            return self.cells["model"].text.lower().strip(":()") in _NAMES_A_ROW_OF_UNITS
        return not any(values.split_price(self.cells[rate].text) for rate in self.rates)


def table_of(sheet: Sheet) -> pl.DataFrame:
    entries = [_entry(row) for row in sheet.rows]
    priced = [entry for entry in entries if not entry.holds_units]
    if not priced:
        raise InputError(f"{sheet.name}: the price table has no rows")
    reader = _RateReader(sheet, priced, [entry for entry in entries if entry.holds_units])
    rows: dict[tuple[str, str | None, datetime | None], dict[str, Any]] = {}
    for entry in priced:
        if "model" not in entry.cells:
            raise InputError(f"{entry.where}: the row names no model")
        model, tier, start = entry.cells["model"].text, _tier(entry), _start(entry)
        row = {"model": model, "tier": tier, "start": start} | reader.rates(entry)
        if rows.setdefault((model, tier, start), row) != row:
            raise InputError(f"{entry.where}: {model} already has another price from that date")
    return pl.DataFrame(list(rows.values()), schema=SCHEMA)


def _entry(row: Row) -> _Entry:
    entry = _Entry(row.where, {}, [])
    for heading, value in row.cells:
        column, text = column_of(heading), "" if value is None else str(value).strip()
        if column == "no price" or text.lower() in _NO_VALUE:
            continue
        if column is None:
            entry.remarks.append(text)
        elif column in entry.cells:
            both = f"{entry.cells[column].heading!r} and {heading!r}"
            raise InputError(f"{row.where}: two columns give the {column}, {both}; keep one")
        else:
            entry.cells[column] = _Cell(heading, text, value)
    return entry


def _tier(entry: _Entry) -> str | None:
    tier = entry.cells["tier"].text.lower() if "tier" in entry.cells else ""
    return None if tier in STANDARD_TIERS else tier


def _start(entry: _Entry) -> datetime | None:
    return values.date_of(entry.cells["start"].text, entry.where) if "start" in entry.cells else None


def _thing_of(rate: str) -> str:
    return "token" if rate in TOKEN_RATES else "page"


class _RateReader:
    """Reads a row's prices by what the whole sheet says of decimal marks and units."""

    def __init__(self, sheet: Sheet, priced: list[_Entry], rows_of_units: list[_Entry]) -> None:
        cells = [entry.cells[rate] for entry in priced for rate in entry.rates]
        self._marks = values.decimal_marks(cell.text for cell in cells if isinstance(cell.value, str))
        # Spreadsheets use semicolons where the comma is the decimal mark.
        self._presumes_a_point = sheet.delimiter != ";"
        self._rows_of_units = rows_of_units
        self._titled = {unit for where, text in sheet.prose for unit in units.units_in_prose(text, where)}

    def rates(self, entry: _Entry) -> dict[str, float]:
        rates, stated = {}, {}
        for rate in entry.rates:
            price, own_unit = self._price(entry.cells[rate], entry.where)
            stated[rate] = self._unit(entry, rate, own_unit)
            usual = _USUAL_UNITS[_thing_of(rate)]
            assert usual.amount
            rates[rate] = price * (usual.amount / (stated[rate].amount or usual.amount))
            if stated[rate].in_cents:
                rates[rate] /= 100
        _refuse_half_stated_units(entry, stated)
        return rates

    def _price(self, cell: _Cell, where: str) -> tuple[float, str]:
        if type(cell.value) in (int, float) and 0 <= cell.value < 1e300:
            return float(cell.value), ""
        # A decimal of a frame has a point, whatever the text beside it has.
        marks = self._marks if isinstance(cell.value, str) else {"."}
        return values.price_of(cell.text, marks, self._presumes_a_point, f"{where}: {cell.heading}")

    def _unit(self, entry: _Entry, rate: str, own_unit: str) -> Unit:
        """What the cell, its row and its column say must agree. A title holds where they are silent."""
        thing, heading = _thing_of(rate), entry.cells[rate].heading
        near = [units.unit_alone(own_unit, entry.where), units.unit_in_heading(heading, entry.where)]
        near += _units_of_the_row(entry, rate, entry)
        for row in self._rows_of_units:
            near += _units_of_the_row(row, rate, entry)
            if rate in row.cells:
                near.append(units.unit_alone(row.cells[rate].text, row.where))
        if other := next((unit.thing for unit in near if unit.thing not in (None, thing)), None):
            raise InputError(f"{entry.where}: {heading} is a price for {thing}s, and its unit is {other}s")
        titled = [unit for unit in self._titled if unit.thing in (None, thing)]

        amounts = {unit.amount for unit in near} - {None}
        if not amounts:
            amounts = {unit.amount for unit in titled} - {None}
            if thing == "page" and amounts and not any(unit.thing for unit in titled):
                raise InputError(f"{entry.where}: the title's unit may or may not be for pages; name theirs")
        cents = {unit.in_cents for unit in near} - {None} or {unit.in_cents for unit in titled} - {None}
        if len(amounts) > 1 or len(cents) > 1:
            raise InputError(f"{entry.where}: the table gives {heading} two different units; keep one")
        return Unit(next(iter(amounts), None), thing, next(iter(cents), None))


def _units_of_the_row(row: _Entry, rate: str, priced: _Entry) -> Iterator[Unit]:
    if f"{rate} unit" in row.cells:
        yield units.unit_alone(row.cells[f"{rate} unit"].text, row.where)
    if "currency" in row.cells:
        yield from units.units_in_prose(row.cells["currency"].text, row.where)
    shared = [units.unit_alone(row.cells["unit"].text, row.where)] if "unit" in row.cells else []
    for remark in filter(units.is_a_rate, row.remarks):
        shared += units.units_in_prose(remark, row.where)
    has_both_kinds = "page" in priced.rates and len(priced.rates) > 1
    for unit in shared:
        if has_both_kinds and unit.amount and unit.thing is None:
            raise InputError(f"{row.where}: the unit may be for tokens or for pages; say which")
        is_for_another_price = unit.thing not in (None, _thing_of(rate)) and (
            has_both_kinds or rate == "page"
        )
        yield Unit(in_cents=unit.in_cents) if is_for_another_price else unit


def _refuse_half_stated_units(entry: _Entry, stated: dict[str, Unit]) -> None:
    """Beside `input per 1K`, a bare `output` may mean the same unit or the usual one."""
    of_tokens = {rate: unit for rate, unit in stated.items() if rate in TOKEN_RATES}
    for rate, unit in of_tokens.items():
        for other, its_unit in of_tokens.items():
            lacks_amount = unit.amount is None and its_unit.amount not in (None, 1e6)
            lacks_cents = unit.in_cents is None and its_unit.in_cents
            if lacks_amount or lacks_cents:
                bare, full = entry.cells[rate].heading, entry.cells[other].heading
                raise InputError(f"{entry.where}: {full} has a unit and {bare} has none; give both theirs")
