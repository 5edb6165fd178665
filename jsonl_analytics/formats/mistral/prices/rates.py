"""Reads a row's prices by what the whole sheet says of decimal marks and units."""

from collections.abc import Iterator

from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.mistral.prices import prose, units, values
from jsonl_analytics.formats.mistral.prices.prose import Mention
from jsonl_analytics.formats.mistral.prices.sheets import Cell, PriceRow, Sheet
from jsonl_analytics.formats.mistral.prices.units import USUAL_QUANTITY, Unit
from jsonl_analytics.formats.mistral.tables import TOKEN_RATES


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
                yield from (mention.unit for mention in prose.mentions(cells["currency"].text, holder.where))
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
