"""Accounts for every record of a chunk: its number, its line, its issues and its source text."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from jsonl_analytics.sources.chunks import Chunk, with_lf
from jsonl_analytics.sources.scanner import after_lines, numbered_lines
from jsonl_analytics.validation.issues import NO_ISSUES, SCHEMA, Fault
from jsonl_analytics.validation.rows import RecordFinder, ScannedRecord, judge, rows_if_all_valid
from jsonl_analytics.validation.rules import Row, Rules

NumberedLine = tuple[int, bytes]


class Batch(NamedTuple):
    records: Sequence[int]
    lines: Sequence[int]
    rows: list[Row]

    @classmethod
    def of(cls, accepted: Iterable[tuple[int, int, Row]]) -> "Batch":
        records, lines, rows = [], [], []
        for record, line, row in accepted:
            records.append(record)
            lines.append(line)
            rows.append(row)
        return cls(records, lines, rows)


class Ledger:
    """Records and lines count from 0 at the start of the chunk."""

    def __init__(self, chunk: Chunk, rules: Rules, keeps_text: bool) -> None:
        self.chunk = chunk
        self.rules = rules
        self.checker = rules.checker()
        self.text = with_lf(chunk.data)
        self.finder = RecordFinder(chunk, rules.is_record)
        self.records = 0
        self.is_one_line = False
        self.line_ends = chunk.dropped_line_ends
        self.rejected: list[int] = []
        self.keeps_text = keeps_text
        self._proven = pl.DataFrame(schema={"record": pl.Int64, "line": pl.Int64})
        self._text_of_lines = pl.Series(dtype=pl.String)
        self._issues: list[tuple[int, str, str | None, str, int]] = []
        self._sources: dict[int, tuple[int, bytes]] = {}

    def rows(self) -> Iterator[tuple[int, int, Row]]:
        """Give the number, line and value of each accepted record, all by the general path."""
        return self._rows_in(self._lines())

    def batches(self, size: int = 256) -> Iterator[Batch]:
        """Give `rows` faster, under rules that accept no float in a known key and warn of each change.

        A batch should be small enough to stay in the processor's cache.
        """
        for lines in _in_batches(self._lines(), size):
            numbers, texts = zip(*lines, strict=True)
            rows = rows_if_all_valid(texts, self.checker)
            if rows is None or any(map(self.rules.mend, rows)):
                yield Batch.of(self._rows_in(lines))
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
        for record, scanned in enumerate(self.finder.find(lines), self.records):
            self.records += 1
            if (row := self.enter(record, scanned)) is not None:
                yield record, scanned.line, row

    def enter(self, record: int, scanned: ScannedRecord) -> Row | None:
        """Judge a record and note its issues. Give its row, or None if it is rejected."""
        row, faults = judge(scanned, self.rules, self.checker)
        line = 0 if self.is_one_line else scanned.line
        self._sources[record] = line, scanned.raw
        if faults:
            self.note(record, line, faults)
        if row is None:
            self.rejected.append(record)
        return row

    def note(self, record: int, line: int, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self._issues.append((line, fault.code, fault.field, fault.message, record))

    def issues(self) -> pl.DataFrame:
        columns = list(zip(*self._issues, strict=True))
        return pl.DataFrame(columns, schema=SCHEMA, orient="col") if columns else NO_ISSUES

    def enter_proven(self, records: pl.Series, lines: pl.Series, text_of_lines: pl.Series) -> None:
        """Take the records of a fast path, each one whole line. Holding text raises the peak of memory."""
        self._proven = pl.DataFrame({"record": records, "line": lines})
        if self.keeps_text:
            self._text_of_lines = text_of_lines

    def accepted_lines(self) -> pl.DataFrame:
        """Give `record` and `text`, with each record on one line. No string can hold a line end."""
        rejected = set(self.rejected)
        rows = [(record, raw) for record, (_, raw) in self._sources.items() if record not in rejected]
        general = pl.DataFrame(rows, {"record": pl.Int64, "text": pl.Binary}, orient="row")
        on_one_line = pl.col("text").cast(pl.String).str.replace_all(r"[ \t\r]*\n[ \t\r\n]*", " ")
        proven = self._proven.select("record", text=self._text_of_lines.gather(self._proven["line"]))
        lines = pl.concat([general.with_columns(on_one_line), proven]).sort("record")
        return lines.with_columns(pl.col("text").str.strip_chars(" \t\r,"))

    def source_text(self, records: Collection[int]) -> Iterator[tuple[int, int, bytes]]:
        """Give each record's line and original bytes: whole lines, unless another record shares them."""
        start, start_line = 0, 0
        line_of_proven = {} if self._sources.keys() >= set(records) else dict(self._proven.iter_rows())
        for record in sorted(records):
            line, raw = self._sources.get(record) or (line_of_proven[record], b"")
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


def _in_batches(lines: list[NumberedLine], size: int) -> Iterator[list[NumberedLine]]:
    """End each batch before a line that opens an object, as such a line always starts a record."""
    start = 0
    while start < len(lines):
        end = start + size
        while end < len(lines) and not lines[end][1].startswith(b"{"):
            end += 1
        yield lines[start:end]
        start = end


class ChunkLines:
    """A fast path takes the lines that it can prove from this frame, and leaves the others to `enter_all`."""

    def __init__(self, text: bytes) -> None:
        self._ends_in_a_line = bool(text) and not text.endswith(b"\n")
        self._raw_lines = None
        try:
            # Polars would take some first bytes for the mark of a compressed file.
            lines = pl.read_lines(text) if text.startswith(b"{") else pl.read_lines(b"\n" + text).slice(1)
        except pl.exceptions.ComputeError:
            self._raw_lines = text.removesuffix(b"\n").split(b"\n")
            lines = pl.DataFrame([pl.Series(list(map(_text_or_blank, self._raw_lines)), dtype=pl.String)])
        self.frame = lines.select(line=pl.int_range(pl.len()), text=pl.first())
        """A line that is not UTF-8 is blank here."""

    def enter_all(
        self, proven_lines: pl.Series, ledger: Ledger
    ) -> tuple[Batch, Callable[[pl.Expr], pl.Expr]]:
        """Enter every line in the ledger. Each proven line is one record.

        Give the other records that are accepted, and a function from a proven line to its record's number.
        """
        lines = self.frame
        if not ledger.is_one_line:
            ledger.line_ends += lines.height - self._ends_in_a_line
        if 0 < len(proven_lines) == lines.height:  # A record over the limit leaves a chunk without lines.
            ledger.records = lines.height
            ledger.enter_proven(lines["line"], lines["line"], lines["text"])
            return Batch([], [], []), lambda line: line
        proven_lines = proven_lines.sort()
        rest = lines.filter(pl.repeat(True, lines.height, eager=True).scatter(proven_lines, False))
        accepted, other_lines = self._judge(rest, proven_lines, ledger)
        ledger.records = len(proven_lines) + len(other_lines)
        # A record's number is the count of proven and other records before it.
        records = pl.int_range(len(proven_lines), eager=True) + other_lines.search_sorted(proven_lines)
        ledger.enter_proven(records, proven_lines, lines["text"])
        return accepted, pl.lit(lines["line"].clone().scatter(proven_lines, records)).gather

    def _judge(self, lines: pl.DataFrame, proven_lines: pl.Series, ledger: Ledger) -> tuple[Batch, pl.Series]:
        """Give the accepted records, and the line of every record, accepted or not."""
        numbers = lines["line"].to_list()
        if self._raw_lines:
            raw = [self._raw_lines[number] for number in numbers]
        else:
            raw = lines["text"].cast(pl.Binary).to_list()
        proven_before = dict(zip(numbers, proven_lines.search_sorted(lines["line"]).to_list(), strict=True))
        record_lines, accepted = [], []
        for others_before, scanned in enumerate(ledger.finder.find(zip(numbers, raw, strict=True))):
            record = others_before + proven_before.get(scanned.line, 0)
            record_lines.append(scanned.line)
            if (row := ledger.enter(record, scanned)) is not None:
                accepted.append((record, scanned.line, row))
        return Batch.of(accepted), pl.Series(record_lines, dtype=pl.Int64)


def _text_or_blank(line: bytes) -> str:
    try:
        return line.removesuffix(b"\r").decode()
    except UnicodeDecodeError:
        return ""
