"""The lines of a chunk, at a cost that follows its records and not its blank lines. Line ends are LF."""

import io
from collections.abc import Iterator
from itertools import chain

from jsonl_analytics.sources.chunks import record_line
from jsonl_analytics.sources.scanner import Style

_SHORTEST_RECORD_BYTES = 32
_SAMPLING_STEP = 251


def has_mostly_short_lines(text: bytes) -> bool:
    """Too short to be records: they are blank, or those of pretty-printed records."""
    sample = text[::_SAMPLING_STEP]
    return len(sample) > 64 and sample.count(b"\n") * _SHORTEST_RECORD_BYTES > len(sample)


def numbered_lines(text: bytes, style: Style) -> Iterator[tuple[int, bytes]]:
    """Counted from 0. Where lines are mostly short, those between two that open a record come as one."""
    if has_mostly_short_lines(text):
        return _grouped_lines(text, style)
    # On long lines this is several times faster than `split`.
    lines = (line.removesuffix(b"\n") for line in io.BytesIO(text))
    return enumerate(chain(lines, [b""]) if text.endswith(b"\n") or not text else lines)


def _grouped_lines(text: bytes, style: Style) -> Iterator[tuple[int, bytes]]:
    ends = [match.start() for match in record_line(style).finditer(text, 0, text.rfind(b"{") + 1)]
    number, start = 0, 0
    for end in [*ends, len(text)]:
        first, line_end, rest = text[start:end].partition(b"\n")
        yield number, first
        if line_end:
            yield number + 1, rest
            number += 1 + rest.count(b"\n")
        number, start = number + 1, end + 1


def after_lines(text: bytes, start: int, count: int) -> int:
    """The offset that lies this many line ends after `start`, or the end of the text."""
    block = 4096
    while count > block and start < len(text):
        count -= text.count(b"\n", start, start + block)
        start += block
    for _ in range(count):
        start = text.find(b"\n", start) + 1 or len(text)
    return start
