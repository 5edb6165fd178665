"""A table of facts from CSV, as a spreadsheet saves it or a person types it."""

from collections import Counter
from collections.abc import Collection
from itertools import islice

import polars as pl

from jsonl_analytics.errors import InputError
from jsonl_analytics.questions.sheet_cells import typed
from jsonl_analytics.sources.sheets import DELIMITERS, Headings, Line, filled_lines, is_comment, rows_below
from jsonl_analytics.tables.naming import snake_case

_HEAD_CHARACTERS, _HEAD_LINES, _BATCH_LINES = 1 << 20, 100, 50_000


def read_sheet(
    text: str, name: str, likely_keys: Collection[str]
) -> tuple[list[str], pl.DataFrame, pl.Series]:
    """The headings, a column for each, and each row's line. The first column stays text."""
    headings = _headings(text[:_HEAD_CHARACTERS], name, likely_keys)
    rows = ([number, *cells] for number, cells in rows_below(headings, text, name, is_comment))
    schema = {"line": pl.Int64, **{str(at): pl.String for at in range(len(headings.cells))}}
    batches = [pl.DataFrame(schema=schema)]
    while some := list(islice(rows, _BATCH_LINES)):
        batches.append(pl.DataFrame(some, schema=schema, orient="row"))
    lines, *columns = pl.concat(batches, rechunk=True)
    # A spreadsheet saves the empty columns around a table too.
    kept = [at for at, heading in enumerate(headings.cells) if heading or columns[at].count()]
    facts = [typed(columns[at], headings.delimiter, f"{name}: {headings.cells[at]}") for at in kept[1:]]
    return [headings.cells[at] for at in kept], pl.DataFrame([columns[kept[0]], *facts]), lines


def _headings(head: str, name: str, likely_keys: Collection[str]) -> Headings:
    """A title may look like headings under the wrong delimiter, so one that starts with a likely key wins."""
    found = []
    for delimiter in DELIMITERS:
        lines = list(islice(filled_lines(head, delimiter, name), _HEAD_LINES))
        if line := _first_line_of_table(lines, likely_keys):
            found.append(Headings(delimiter, line.number, [cell.strip() for cell in line.cells]))
    if not found:
        raise InputError(
            f"{name}: no row of headings; a table of facts has a key and facts, as in user,locale"
        )
    return min(found, key=lambda own: (not _has_key(own.cells, likely_keys), own.line, -len(own.cells)))


def _first_line_of_table(lines: list[Line], likely_keys: Collection[str]) -> Line | None:
    """Titles and comments are passed over."""
    wide = [line for line in lines if len(_filled(line.cells)) > 1 and not is_comment(line.cells)]
    for line in wide[:2]:
        if _has_key(line.cells, likely_keys):
            return line
    widths = Counter(len(_filled(line.cells)) for line in wide)
    return next((line for line in wide if len(_filled(line.cells)) >= widths.most_common(1)[0][0]), None)


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _has_key(cells: list[str], likely_keys: Collection[str]) -> bool:
    return snake_case(_filled(cells)[0]) in likely_keys
