"""A spreadsheet's rows as JSON Lines, for a format whose records are flat."""

from itertools import islice

import msgspec

from jsonl_analytics import limits
from jsonl_analytics.errors import InputError
from jsonl_analytics.reading.files import ReadOptions
from jsonl_analytics.sources import spreadsheets
from jsonl_analytics.sources.chunks import HEAD_BYTES
from jsonl_analytics.sources.streams import Stream

_HEAD_LINES = 20


def as_records(stream: Stream, name: str, options: ReadOptions) -> Stream:
    """Each row stays on its line. Any other text is left as it is."""
    headings = _headings(stream.peek(HEAD_BYTES), name, options)
    if headings is None:
        return stream
    data = stream.read(limits.MAX_SPREADSHEET_BYTES + 1)
    if len(data) > limits.MAX_SPREADSHEET_BYTES:
        raise InputError(
            f"{name}: a table may have up to {limits.MAX_SPREADSHEET_BYTES >> 20} MiB; save it as JSON Lines"
        )
    if repeated := [cell for cell in headings.cells if cell and headings.cells.count(cell) > 1]:
        raise InputError(f"{name}:{headings.line}: two columns are headed {repeated[0]!r}; rename one")
    text, line = bytearray(), 1
    for number, cells in spreadsheets.rows_below(
        headings, spreadsheets.text_of(data, name), name, _is_only_a_comment
    ):
        row = {heading: cell for heading, cell in zip(headings.cells, cells, strict=True) if heading}
        text += b"\n" * (number - line) + msgspec.json.encode(row)
        line = number
    return Stream(iter([bytes(text + b"\n")]), stream)


def _is_only_a_comment(cells: list[str]) -> bool:
    """A record's first cell may be Markdown that starts with a heading."""
    return spreadsheets.is_comment(cells) and not any(cells[1:])


def _headings(head: bytes, name: str, options: ReadOptions) -> spreadsheets.Headings | None:
    """The first row that has a format's keys, so that a title is passed over."""
    text = head.decode("utf-8-sig", "replace")
    formats = [
        own
        for own in options.formats.values()
        if own.rules.spreadsheet_headings and options.only_format in (None, own.name)
    ]
    if not formats or text.lstrip().startswith(("{", "[")):
        return None
    for delimiter in spreadsheets.DELIMITERS:
        try:
            lines = list(islice(spreadsheets.filled_lines(text, delimiter, name), _HEAD_LINES))
        except InputError:
            continue
        for number, given in lines:
            cells = [cell.strip() for cell in given]
            if any(format.rules.is_record(dict.fromkeys(cells)) for format in formats):
                return spreadsheets.Headings(delimiter, number, cells)
    return None
