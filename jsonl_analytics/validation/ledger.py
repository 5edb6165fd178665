"""Accounts for every record of a chunk: its number, its line, its issues and its source text."""

from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate

import polars as pl

from jsonl_analytics.sources.chunks import Chunk, split_lines, with_lf
from jsonl_analytics.validation.issues import Fault, issue_frame
from jsonl_analytics.validation.rows import Finder, Found, Row, Rules, judge


class Ledger:
    """Records and lines count from 0 at the start of the chunk."""

    def __init__(self, chunk: Chunk, rules: Rules) -> None:
        self.chunk = chunk
        self.rules = rules
        self.text = with_lf(chunk.data)
        self.finder = Finder(chunk, rules.is_record)
        self.records = 0
        self.is_one_line = False
        self.line_ends = chunk.oversized_lines or 0
        self.rejected: list[int] = []
        self._issues: list[tuple[int, str, str | None, str, int]] = []
        self._sources: dict[int, tuple[int, bytes]] = {}

    def rows(self) -> Iterator[tuple[int, int, Row]]:
        """Record number, line and value of each accepted record, all by the general path."""
        lines = split_lines(self.text)
        self.line_ends += len(lines) - 1
        for record, found in enumerate(self.finder.find(enumerate(lines))):
            self.records += 1
            if (row := self.enter(record, found)) is not None:
                yield record, found.line, row

    def enter(self, record: int, found: Found) -> Row | None:
        row, faults = judge(found, self.rules)
        line = 0 if self.is_one_line else found.line
        self._sources[record] = line, found.raw
        if faults:
            self.note(record, line, faults)
        if row is None:
            self.rejected.append(record)
        return row

    def note(self, record: int, line: int, faults: Iterable[Fault]) -> None:
        self._issues += [(line, code, field, message, record) for code, field, message in faults]

    def issues(self) -> pl.DataFrame:
        return issue_frame(self._issues)

    def source_text(self, records: Collection[int]) -> Iterator[tuple[int, int, bytes]]:
        """Each record's line and original bytes: whole lines, unless it shares them with another record."""
        starts = [0]
        starts += accumulate(len(text) + 1 for text in split_lines(self.text))
        for record in sorted(records):
            line, raw = self._sources[record]
            last = line + raw.count(b"\n")
            before, after = self._sources.get(record - 1), self._sources.get(record + 1)
            shared = (before and before[0] + before[1].count(b"\n") == line) or (after and after[0] == last)
            yield (
                record,
                line,
                raw + b"\n"
                if shared or self.is_one_line
                else self.chunk.data[starts[line] : starts[last + 1]],
            )
