"""The type of a spreadsheet's column, from the text of its cells."""

import polars as pl

from jsonl_analytics.errors import InputError

# A leading zero or a plus sign marks a code, such as a postcode or a phone number.
_WHOLE = r"-?(?:0|[1-9][0-9]{0,14})"
_DECIMAL_OR_THOUSANDS = r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_DATE = r"^(?:[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.](?:19|20)[0-9]{2})$"
_DATE_SPELLINGS = ("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%m-%d-%Y", "%d-%m-%Y", "%d.%m.%Y")


def typed(cells: pl.Series, delimiter: str, place: str) -> pl.Series:
    """Numbers, dates or booleans if every filled cell is one beyond doubt, and otherwise text."""
    filled = cells.drop_nulls()
    if filled.is_empty():
        return cells
    if filled.str.contains("(?i)^(true|false)$").all():
        return cells.str.to_lowercase() == "true"
    if filled.str.contains(_DATE).all():
        return _dates(cells, place)
    digits = _without_thousands_marks(cells)
    if digits.str.contains(f"^{_WHOLE}$").all():
        return digits.cast(pl.Int64)
    if not _are_decimals(digits.drop_nulls(), delimiter):
        return cells
    numbers = digits.str.replace(",", ".").cast(pl.Float64)
    # Versions such as 1.1 and 1.10 would become one.
    return numbers if numbers.n_unique() == cells.n_unique() else cells


def _dates(cells: pl.Series, place: str) -> pl.Series:
    readings = [cells.str.to_date(spelling, strict=False) for spelling in _DATE_SPELLINGS]
    whole = [dates for dates in readings if dates.count() == cells.count()]
    if not whole:
        return cells
    if not whole[0].equals(whole[-1]):
        example = cells.filter(whole[0] != whole[-1])[0]
        raise InputError(f"{place}: {example} may have the day or the month first; write it as 2026-03-01")
    return whole[0]


def _without_thousands_marks(cells: pl.Series) -> pl.Series:
    """Only a number with two marks, as in 1,234.50, shows which is which. Dots alone may be an address."""
    for thousands, decimal in (",.", ".,"):
        grouped = f"^-?(?:0|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})*)(?:[{decimal}][0-9]+)?$"
        if cells.str.contains(grouped).all() and cells.str.contains(r",.*[.,]|\..*,").any():
            return cells.str.replace_all(thousands, "", literal=True)
    return cells


def _are_decimals(filled: pl.Series, delimiter: str) -> bool:
    shows_its_mark = (filled.str.contains("[.,]") & ~filled.str.contains(_DECIMAL_OR_THOUSANDS)).any()
    if shows_its_mark:
        marks = ".,"
    elif delimiter == ",":
        marks = "."  # Spreadsheets use another delimiter where the comma is the decimal mark.
    else:
        return False
    spellings = (f"^{_WHOLE}([{mark}][0-9]+)?([eE][-+]?[0-9]{{1,2}})?$" for mark in marks)
    return any(filled.str.contains(spelling).all() for spelling in spellings)
