"""Cuts a stream into chunks that hold whole records, so that each can be read on its own."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from jsonl_analytics.sources.scanner import IsRecord, Scanner, Style, UndecidedError
from jsonl_analytics.sources.streams import Blocks

CHUNK_BYTES = 8 << 20
HEAD_BYTES = 1 << 16
MAX_RECORD_BYTES = 256 << 20

_LONE_CR = re.compile(rb"\r(?!\r?\n)")
_BETWEEN_OBJECTS = re.compile(rb"\}[ \t,]*\{")
_decode_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode


@dataclass(frozen=True)
class Chunk:
    data: bytes
    style: Style
    oversized_lines: int | None = None
    """Set where the chunk stands in for one record over the limit: the line ends that it held."""


def with_lf(data: bytes) -> bytes:
    """Turn CR line ends into LF, keeping every offset. The CR of a CRLF stays, as white space."""
    return _LONE_CR.sub(b"\n", data) if b"\r" in data else data


def split_lines(text: bytes) -> list[bytes]:
    """As `text.split(b"\\n")`, which is several times slower on long lines."""
    lines = [line.removesuffix(b"\n") for line in io.BytesIO(text)]
    return lines if text and not text.endswith(b"\n") else [*lines, b""]


def cut(blocks: Iterable[bytes], style: Style, is_record: IsRecord, size: int) -> Iterator[Chunk]:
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
            end = _last_record_line(piece, style) or _last_scanned_record(piece, style, is_record)
        if end:
            held[-1], piece = piece[:end], piece[end:]
            yield Chunk(b"".join(held), style)
        elif length > MAX_RECORD_BYTES + HEAD_BYTES:
            lines, piece = _skip_record(held.pop(), pieces, style)
            yield Chunk(b"", style, lines)
        else:
            # Doubling keeps the search through one long record linear.
            wanted = min(2 * length, MAX_RECORD_BYTES + HEAD_BYTES + 1)
            continue
        held, length, wanted = [piece], len(piece), size
    if length:
        yield Chunk(b"".join(held), style)


def record_line(style: Style) -> re.Pattern[bytes]:
    """For text with LF line ends."""
    return re.compile(rb"\n[ \t]{0,%d}\{" % style.indent)


def _last_record_line(buffer: bytes, style: Style) -> int:
    for start in (max(len(buffer) - 4096, 0), 0):
        if ends := [match.start() + 1 for match in record_line(style).finditer(with_lf(buffer[start:]))]:
            return start + ends[-1]
    return 0


def array_elements(line: bytes) -> list[msgspec.Raw] | None:
    """The objects of a sound stretch of a one-line array. None for any other text."""
    if b"\n" in line or b"\r" in line:
        return None
    try:
        elements = _decode_elements(b"[%b]" % line.strip(b" ,").removeprefix(b"[").removesuffix(b"]"))
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None
    return elements if len(elements) > 1 and all(memoryview(e)[0] == ord("{") for e in elements) else None


def _last_scanned_record(buffer: bytes, style: Style, is_record: IsRecord) -> int:
    """For a one-line array, or a long stretch that is not JSON."""
    if blank := re.match(rb"[ \t\r\n]*\n", buffer):
        return blank.end()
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
    """Drop a record up to the next line that cannot belong to it. Gives its line ends and the rest."""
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
