"""Cuts a stream or a byte range into chunks that hold whole records, so that each can be read on its own."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import msgspec

from jsonl_analytics import limits
from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.paths import reason
from jsonl_analytics.sources.scanner import IsRecord, Scanner, Style, UndecidedError, record_line
from jsonl_analytics.sources.stores import Location
from jsonl_analytics.sources.streams import Blocks

HEAD_BYTES = 1 << 16
MAX_GAP_BYTES = 1 << 20

_LONE_CR = re.compile(rb"\r(?!\r?\n)")
_PROSE_LINE = re.compile(rb"\n(?!true|false|null|NaN|Infinity)[A-Za-z][^\n]{8}")
_BETWEEN_OBJECTS = re.compile(rb"\}[ \t,]*\{")
_decode_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode


@dataclass(frozen=True)
class Chunk:
    data: bytes
    style: Style
    dropped_line_ends: int = 0
    """A chunk may stand for blank lines, or a record over the limit, and keep only this count of them."""
    is_oversized: bool = False
    added_line_ends: frozenset[int] = frozenset()
    """In a chunk of several files, these offsets follow each line end that a file did not have."""


def cut(blocks: Iterable[bytes], style: Style, is_record: IsRecord, size: int) -> Iterator[Chunk]:
    """Cut blocks into chunks of about `size` bytes, each ending where a record starts."""
    pieces = (block[at : at + size] for block in blocks for at in range(0, len(block), size))
    held: list[bytes] = []
    length, wanted = 0, size
    for piece in pieces:
        held.append(piece)
        length += len(piece)
        if length < wanted:
            continue
        # The usual cut is in the last piece, and then the chunk is copied only once.
        if not (end := _last_record_line(piece, style)):
            held = [piece := b"".join(held)]
            end = (
                _last_record_line(piece, style)
                or _last_line_of_a_gap(piece)
                or _last_line_of_prose(piece)
                or _last_scanned_record(piece, style, is_record)
            )
        if end:
            held[-1], piece = piece[:end], piece[end:]
            yield _chunk(b"".join(held), style)
        elif length > limits.MAX_RECORD_BYTES + HEAD_BYTES:
            lines, piece = _skip_record(held.pop(), pieces, style)
            yield Chunk(b"", style, lines, is_oversized=True)
        else:
            # Doubling keeps the search through one long record linear.
            wanted = min(2 * length, limits.MAX_RECORD_BYTES + HEAD_BYTES + 1)
            continue
        held, length, wanted = [piece], len(piece), size
    if length:
        yield _chunk(b"".join(held), style)


def _chunk(data: bytes, style: Style) -> Chunk:
    if _is_blank(data):
        return Chunk(b"", style, with_lf(data).count(b"\n"))
    return Chunk(data, style)


def _is_blank(data: bytes) -> bool:
    return not data.lstrip(b" \t\r\n")


def _last_record_line(buffer: bytes, style: Style) -> int:
    end = buffer.rfind(b"{") + 1
    for start in (max(end - 4096, 0), 0):
        if starts := [match.start() + 1 for match in record_line(style).finditer(with_lf(buffer[start:end]))]:
            return start + starts[-1]
    return 0


def _last_line_of_a_gap(buffer: bytes) -> int:
    """Find where to cut a buffer that ends in more blank lines than a record may hold."""
    tail = buffer[-MAX_GAP_BYTES:]
    if len(tail) < MAX_GAP_BYTES or not _is_blank(tail):
        return 0
    # What follows the buffer decides whether a CR in its last two bytes ends a line.
    end = with_lf(tail).rfind(b"\n", 0, -2) + 1
    return len(buffer) - len(tail) + end if end else 0


def _last_line_of_prose(buffer: bytes) -> int:
    """Find the last line that starts with a word, since it belongs to no record before it."""
    lines = _PROSE_LINE.finditer(buffer, max(len(buffer) - HEAD_BYTES, 0))
    return max((line.start() + 1 for line in lines), default=0)


def _last_scanned_record(buffer: bytes, style: Style, is_record: IsRecord) -> int:
    """Find where to cut a one-line array, or a long stretch that is not JSON."""
    blank = len(buffer) - len(buffer.lstrip(b" \t\r\n"))
    if end := buffer.rfind(b"\n", 0, blank) + 1:
        return end
    if b"\n" not in buffer and b"\r" not in buffer and not _BETWEEN_OBJECTS.search(buffer):
        return 0
    joints = [
        match.end() - 1 for match in _BETWEEN_OBJECTS.finditer(buffer, max(len(buffer) - HEAD_BYTES, 0))
    ]
    if joints and array_elements(buffer[: joints[-1]]):
        return joints[-1]
    text = with_lf(buffer).decode("utf-8", "surrogateescape")
    end, after_object = 0, False
    with suppress(UndecidedError):
        for span in Scanner(text, style, is_record, partial=True):
            if span.starts_line:
                end = max(end, text.rfind("\n", end, span.start) + 1)
            elif after_object and text[span.start] == "{":
                end = span.start
            after_object = isinstance(span.value, dict)
    return len(text[:end].encode("utf-8", "surrogateescape"))


def _skip_record(start: bytes, pieces: Blocks, style: Style) -> tuple[int, bytes]:
    """Drop a record up to the next line that cannot belong to it. Give its line ends and the rest."""
    next_line = re.compile(rb"(?:\n|\r(?!\r?\n))(?=[ \t]{0,%d}[^ \t\r\n}])" % style.indent)
    kept = style.indent + 3
    lines, data = with_lf(start).count(b"\n", 0, -kept), start[-kept:]
    for piece in pieces:
        data += piece
        if (b"\n" in data or b"\r" in data) and (match := next_line.search(data)):
            return lines + with_lf(data[: match.end()]).count(b"\n"), data[match.end() :]
        lines += with_lf(data).count(b"\n", 0, -kept)
        data = data[-kept:]
    return lines + with_lf(data).count(b"\n"), b""


def array_elements(line: bytes) -> list[msgspec.Raw] | None:
    """Split a sound stretch of a one-line array into its objects. Give None for any other text."""
    if b"\n" in line or b"\r" in line:
        return None
    try:
        elements = _decode_elements(b"[%b]" % line.strip(b" ,").removeprefix(b"[").removesuffix(b"]"))
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None
    return elements if len(elements) > 1 and all(memoryview(e)[0] == ord("{") for e in elements) else None


def with_lf(data: bytes) -> bytes:
    """Turn CR line ends into LF, keeping every offset. The CR of a CRLF stays, as white space."""
    if b"\r" not in data or data.count(b"\r") == data.count(b"\r\n"):
        return data
    if b"\n" not in data:
        return data.replace(b"\r", b"\n")
    return _LONE_CR.sub(b"\n", data)


@dataclass(frozen=True)
class Range:
    """A range holds the records whose first line follows a line end in [start, end).

    Ranges that tile a file give each of its bytes once, without looking at each other.
    """

    path: Location
    name: str
    file_size: int
    """This was the size when reading began. All ranges must agree on where a growing file ends."""
    style: Style
    start: int
    end: int

    def chunks(self, is_record: IsRecord, size: int) -> Iterator[Chunk]:
        # With this slack, a range of one chunk's size is read in one piece and never copied.
        size += size // 8
        return cut(self._blocks(size), self.style, is_record, size)

    def _blocks(self, size: int) -> Blocks:
        try:
            with self.path.open("rb") as file:
                first = self._first_record(file, self.start, self.end) if self.start else 0
                if first is not None:
                    last = self._first_record(file, self.end, self.file_size) or self.file_size
                    file.seek(first)
                    yield from (file.read(min(size, last - at)) for at in range(first, last, size))
                if file.seek(0, os.SEEK_END) < self.file_size:
                    raise InputError(f"{self.name}: the file shrank while it was being read; read it again")
        except OSError as error:
            raise InputError(f"{self.name}: {reason(error)}") from None

    def _first_record(self, file: IO[bytes], start: int, end: int) -> int | None:
        for at in range(start, end, HEAD_BYTES):
            file.seek(at)
            window = file.read(min(HEAD_BYTES + self.style.indent + 1, self.file_size - at))
            match = record_line(self.style).search(with_lf(window)) if b"{" in window else None
            if match and at + match.start() < end:
                return at + match.start() + 1
        return None
