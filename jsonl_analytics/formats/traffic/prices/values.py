"""Reads numbers and dates as people type them. One that could be read two ways is settled or refused."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.traffic.dates import to_utc

_CURRENCY = re.compile(r"[$€£]|USD|EUR|GBP|US", re.IGNORECASE)
_PRICE = re.compile(r"\+?([\d.,]*\d[\d.,]*+(?:e[-+]?0?\d\d?)?)(.*)", re.IGNORECASE | re.ASCII | re.DOTALL)
_GROUP_SPACE = re.compile(r"(?<=\d)[\s'’_](?=\d{3}(?!\d))")
_STARTS_A_UNIT = re.compile(r"\s*+\(?(?:per|/|¢|c|ct|cents?|pence)(?![a-z])", re.IGNORECASE)
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_SPELLINGS = {
    ".": re.compile(r"(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:e[-+]?0?\d\d?)?", re.IGNORECASE),
    ",": re.compile(r"(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:e[-+]?0?\d\d?)?", re.IGNORECASE),
}
_LONGEST_VALUE = 80
_FIRST_LIKELY_YEAR = 2020
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


def split_price(text: str) -> tuple[str, str] | None:
    """Split `$2 / 1M tokens` into its number and the text of its unit. Give None if it is no price."""
    if text.lower() == "free":
        return "0", ""
    match = _PRICE.fullmatch(_GROUP_SPACE.sub("", _CURRENCY.sub("", text[:_LONGEST_VALUE])).strip())
    if not match or len(text) > _LONGEST_VALUE or (match[2] and not _STARTS_A_UNIT.match(match[2])):
        return None
    currency = _CURRENCY.search(text)
    return match[1], f"{currency[0]} {match[2]}" if currency else match[2]


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """Collect the decimal marks that these prices show beyond doubt."""
    fits = (_marks_that_fit(price[0]) for price in map(split_price, texts) if price)
    return {marks[0] for marks in fits if len(marks) == 1}


def price_of(text: str, marks: set[str], presumes_a_point: bool, where: str) -> tuple[float, str]:
    """Give a price's number and the text of its unit. `marks` are the table's `decimal_marks`."""
    price = split_price(text)
    if price is None or not _marks_that_fit(price[0]):
        raise InputError(f"{where}: {text[:80]!r} is not a price; write a number from 0 up, such as 0.5")
    number, unit = price
    mark = _decimal_mark(number, marks, presumes_a_point)
    if mark is None:
        either = f"{re.sub('[.,]', '', number)} or {number.replace(',', '.')}0"
        raise InputError(f"{where}: {text!r} is ambiguous; write it as {either}")
    group_mark = "," if mark == "." else "."
    return float(number.replace(group_mark, "").replace(",", ".")), unit


def _marks_that_fit(number: str) -> list[str]:
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(number)]


def _decimal_mark(number: str, table_marks: set[str], presumes_a_point: bool) -> str | None:
    if not _EITHER_WAY.fullmatch(number):
        return _marks_that_fit(number)[0]
    if len(table_marks) == 1:
        return next(iter(table_marks))
    if not table_marks and presumes_a_point and "." in number:
        return "."
    return None


def date_of(text: str, where: str) -> datetime:
    if re.fullmatch(r"[45]\d{4}", text):
        return _SPREADSHEET_EPOCH + timedelta(days=int(text))
    if moment := to_utc(text):
        return moment
    try:
        readings = _readings(text)
    except (ValueError, OverflowError):
        readings = set()
    # An early year shows that the day was taken for it, as in 26-Mar-01.
    if len(readings) != 1 or min(readings).year < _FIRST_LIKELY_YEAR:
        raise InputError(
            f"{where}: the date {text[:80]!r} is ambiguous or unreadable; write it as 2026-03-01"
        )
    return readings.pop()


def _readings(text: str) -> set[datetime]:
    """Give every date that the text could mean."""
    from dateutil import parser

    # Without a whole year or a month's name, any of the numbers could be the year.
    if len(text) > _LONGEST_VALUE or not re.search(r"\d{4}|[A-Za-z]{3}", text):
        return set()
    if re.match(r"\d{4}", text):
        day_orders = [False]
    elif re.match(r"\d\d?\.", text):
        day_orders = [True]
    else:
        day_orders = [True, False]
    # With two defaults, a date that lacks its year or month has two readings.
    defaults = (datetime(2000, 1, 1), datetime(2004, 3, 1))
    return {
        parser.parse(text, default=default, dayfirst=day_first, tzinfos=_offset).astimezone(UTC)
        for default in defaults
        for day_first in day_orders
    }


def _offset(zone: str | None, seconds: int | None) -> int:
    if zone and seconds is None:
        raise ValueError(zone)
    return seconds or 0
