"""Accounts for every record of a chunk: its number, its line, its issues and its source text."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from jsonl_analytics.frames import eager
from jsonl_analytics.sources.chunks import Chunk, with_lf
from jsonl_analytics.sources.scanner import after_lines, numbered_lines
from jsonl_analytics.validation.issues import Fault, issue_frame
from jsonl_analytics.validation.rows import Finder, Found, all_sound, judge
from jsonl_analytics.validation.rules import Row, Rules

NumberedLine = tuple[int, bytes]


class Batch(NamedTuple):
    records: Sequence[int]
    lines: Sequence[int]
    rows: list[Row]


def _in_batches(lines: list[NumberedLine], size: int) -> Iterator[list[NumberedLine]]:
    """Each ends before a line that opens an object, as that always starts a record."""
    start = 0
    while start < len(lines):
        end = start + size
        while end < len(lines) and not lines[end][1].startswith(b"{"):
            end += 1
        yield lines[start:end]
        start = end


class Ledger:
    """Records and lines count from 0 at the start of the chunk."""

    def __init__(self, chunk: Chunk, rules: Rules, keeps_text: bool) -> None:
        self.chunk = chunk
        self.rules = rules
        self.checker = rules.checker()
        self.text = with_lf(chunk.data)
        self.finder = Finder(chunk, rules.is_record)
        self.records = 0
        self.is_one_line = False
        self.line_ends = chunk.dropped_line_ends
        self.rejected: list[int] = []
        self.keeps_text = keeps_text
        self._proven = pl.LazyFrame(schema={"record": pl.Int64, "text": pl.String})
        self._issues: list[tuple[int, str, str | None, str, int]] = []
        self._sources: dict[int, tuple[int, bytes]] = {}

    def rows(self) -> Iterator[tuple[int, int, Row]]:
        """Record number, line and value of each accepted record, all by the general path."""
        return self._rows_in(self._lines())

    def batches(self, size: int = 256) -> Iterator[Batch]:
        """As `rows`, for rules that store no floats and change no row. A batch should fit the cache."""
        for lines in _in_batches(self._lines(), size):
            numbers, texts = zip(*lines, strict=True)
            rows = all_sound(texts, self.checker)
            if rows is None or any(map(self.rules.mend, rows)):
                found = list(self._rows_in(lines))
                yield Batch([own[0] for own in found], [own[1] for own in found], [own[2] for own in found])
                continue
            records = range(self.records, self.records + len(rows))
            self.records += len(rows)
            self._sources.update(zip(records, lines, strict=True))
            yield Batch(records, numbers, rows)

    def _lines(self) -> list[NumberedLine]:
        lines = list(numbered_lines(self.text, self.chunk.style))
        last_number, last = lines[-1]
        self.line_ends += last_number + last.count(b"\n")
        return lines

    def _rows_in(self, lines: list[NumberedLine]) -> Iterator[tuple[int, int, Row]]:
        for record, found in enumerate(self.finder.find(lines), self.records):
            self.records += 1
            if (row := self.enter(record, found)) is not None:
                yield record, found.line, row

    def enter(self, record: int, found: Found) -> Row | None:
        row, faults = judge(found, self.rules, self.checker)
        line = 0 if self.is_one_line else found.line
        self._sources[record] = line, found.raw
        if faults:
            self.note(record, line, faults)
        if row is None:
            self.rejected.append(record)
        return row

    def note(self, record: int, line: int, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self._issues.append((line, fault.code, fault.field, fault.message, record))

    def issues(self) -> pl.DataFrame:
        return issue_frame(self._issues)

    def enter_proven(self, lines: pl.LazyFrame) -> None:
        """`record` and `text` of what the fast path accepted. Holding them raises the peak of memory."""
        if self.keeps_text:
            self._proven = lines

    def accepted_lines(self) -> pl.DataFrame:
        """`record` and `text`. No line end can stand inside a string, so each record goes on one line."""
        rejected = set(self.rejected)
        rows = [(record, raw) for record, (_, raw) in self._sources.items() if record not in rejected]
        general = pl.DataFrame(rows, {"record": pl.Int64, "text": pl.Binary}, orient="row")
        on_one_line = pl.col("text").cast(pl.String).str.replace_all(r"[ \t\r]*\n[ \t\r\n]*", " ")
        lines = pl.concat([general.with_columns(on_one_line), eager(self._proven)]).sort("record")
        return lines.with_columns(pl.col("text").str.strip_chars(" \t\r,"))

    def source_text(self, records: Collection[int]) -> Iterator[tuple[int, int, bytes]]:
        """Each record's line and original bytes: whole lines, unless it shares them with another record."""
        start, start_line = 0, 0
        for record in sorted(records):
            line, raw = self._sources[record]
            if self.is_one_line or self._shares_a_line(record):
                yield record, line, raw + b"\n"
                continue
            start, start_line = after_lines(self.text, start, line - start_line), line
            end = after_lines(self.text, start, raw.count(b"\n") + 1)
            yield record, line, self.chunk.data[start : end - 1 if end in self.chunk.added_line_ends else end]

    def _shares_a_line(self, record: int) -> bool:
        def ends_where_the_next_starts(first: int) -> bool:
            if first not in self._sources or first + 1 not in self._sources:
                return False
            line, raw = self._sources[first]
            return line + raw.count(b"\n") == self._sources[first + 1][0]

        return ends_where_the_next_starts(record - 1) or ends_where_the_next_starts(record)
