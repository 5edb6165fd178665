"""Reads a byte range of a plain file, so that workers can each read their share for themselves."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.chunks import HEAD_BYTES, Chunk, cut, with_lf
from jsonl_analytics.sources.paths import reason
from jsonl_analytics.sources.scanner import IsRecord, Style, record_line
from jsonl_analytics.sources.streams import Blocks


@dataclass(frozen=True)
class Range:
    """A range holds the records whose first line follows a line end in [start, end).

    Ranges that tile a file give each of its bytes once, without looking at each other.
    """

    path: Path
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
                if os.fstat(file.fileno()).st_size < self.file_size:
                    raise InputError(f"{self.name}: the file shrank while it was being read; read it again")
        except OSError as error:
            raise InputError(f"{self.name}: {reason(error)}") from None

    def _first_record(self, file: BinaryIO, start: int, end: int) -> int | None:
        for at in range(start, end, HEAD_BYTES):
            file.seek(at)
            window = file.read(min(HEAD_BYTES + self.style.indent + 1, self.file_size - at))
            match = record_line(self.style).search(with_lf(window)) if b"{" in window else None
            if match and at + match.start() < end:
                return at + match.start() + 1
        return None
