"""The currency of a price table."""

import re

from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.mistral.prices.sheets import Sheet
from jsonl_analytics.formats.mistral.tables import RATES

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
