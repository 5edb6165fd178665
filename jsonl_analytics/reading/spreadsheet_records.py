"""Turns a spreadsheet's rows into JSON Lines, for a format whose records are flat."""

import msgspec

from jsonl_analytics import limits
from jsonl_analytics.errors import InputError
from jsonl_analytics.reading.files import ReadOptions
from jsonl_analytics.sources.chunks import HEAD_BYTES
from jsonl_analytics.sources.spreadsheets import (
    Cells,
    Line,
    Spreadsheet,
    find_spreadsheet,
    is_comment,
    text_of,
)
from jsonl_analytics.sources.streams import Stream

_HEAD_LINES = 20


def as_records(stream: Stream, name: str, options: ReadOptions) -> Stream:
    """Give a spreadsheet's rows as records, each on the line that it had. Leave any other text as it is."""
    sheet = _spreadsheet_of_records(stream.peek(HEAD_BYTES), name, options)
    if sheet is None:
        return stream
    data = stream.read(limits.MAX_SPREADSHEET_BYTES + 1)
    if len(data) > limits.MAX_SPREADSHEET_BYTES:
        raise InputError(
            f"{name}: a table may have up to {limits.MAX_SPREADSHEET_BYTES >> 20} MiB; save it as JSON Lines"
        )
    headings = sheet.headings.trimmed
    if repeated := [heading for heading in headings if heading and headings.count(heading) > 1]:
        raise InputError(
            f"{name}:{sheet.headings.number}: two columns are headed {repeated[0]!r}; rename one"
        )
    text, line = bytearray(), 1
    for number, cells in sheet.rows(text_of(data, name), _is_only_a_comment):
        record = {heading: cell for heading, cell in zip(headings, cells, strict=True) if heading}
        text += b"\n" * (number - line) + msgspec.json.encode(record)
        line = number
    return Stream(iter([bytes(text + b"\n")]), stream)


def _spreadsheet_of_records(head: bytes, name: str, options: ReadOptions) -> Spreadsheet | None:
    text = head.decode("utf-8-sig", "replace")
    all_rules = [
        format.rules
        for format in options.formats.values()
        if format.rules.spreadsheet_headings and options.only_format in (None, format.name)
    ]
    if not all_rules or text.lstrip().startswith(("{", "[")):
        return None

    def first_with_a_formats_keys(lines: list[Line]) -> Line | None:
        for line in lines:
            if any(rules.is_record(dict.fromkeys(line.trimmed)) for rules in all_rules):
                return line
        return None

    return find_spreadsheet(text, name, first_with_a_formats_keys, max_lines=_HEAD_LINES)


def _is_only_a_comment(cells: Cells) -> bool:
    """Require a comment to stand alone, since a record's first cell may start with a Markdown heading."""
    return is_comment(cells) and not any(cells[1:])
