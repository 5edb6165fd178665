"""Loads a chunk of nested records: by column where `columnar` can prove them, and row by row elsewhere."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.frames import Frames
from jsonl_analytics.sources.chunks import HEAD_BYTES, Chunk, with_lf
from jsonl_analytics.sources.scanner import Style, has_mostly_short_lines
from jsonl_analytics.validation.columnar import DecodedLines, Slot, decode_lines
from jsonl_analytics.validation.columns import in_record_order
from jsonl_analytics.validation.ledger import Batch, ChunkLines, Ledger

# Below this share, it is faster to walk all the records in batches than the others one by one.
_LEAST_PROVEN_SHARE = 0.3
# Below this share, so many records are walked in Python that processes pay.
_SHARE_FOR_THREADS = 0.75


class Loader(ABC):
    """A format says how it makes the same tables from columns and from rows."""

    wants_blanks = False

    @abstractmethod
    def root_slot(self) -> Slot:
        """Say what is sure to be valid. Only a chunk that is large enough asks for it."""

    @abstractmethod
    def tables_from_columns(self, decoded: DecodedLines, ledger: Ledger) -> Frames:
        """Give the tables of proven lines. In them, `record` is still the number of the line."""

    @abstractmethod
    def tables_from_rows(self, batches: Iterable[Batch], ledger: Ledger) -> Frames:
        """Give the same tables for records that were walked."""

    def load(self, ledger: Ledger) -> Frames:
        if not _suits_columns(ledger.chunk, len(ledger.chunk.data)):
            return self.tables_from_rows(ledger.batches(), ledger)
        lines = ChunkLines(ledger.text)
        all_decoded = decode_lines(lines.frame, ledger.text, self.root_slot(), self.wants_blanks)
        proven_lines = _lines_of(all_decoded)
        if len(proven_lines) <= _LEAST_PROVEN_SHARE * lines.frame.height:
            return self.tables_from_rows(ledger.batches(), ledger)

        others, record_of_line = lines.enter_all(proven_lines, ledger)
        pieces = defaultdict(list)
        if others.rows:
            for name, frame in self.tables_from_rows([others], ledger).items():
                pieces[name].append(frame)
        for decoded in all_decoded:
            for name, frame in self.tables_from_columns(decoded, ledger).items():
                pieces[name].append(frame.with_columns(record=record_of_line(pl.col("record"))))
        return {name: in_record_order(pl.concat(pieces[name], how="diagonal")) for name in pieces}

    def is_mostly_proven(self, start: Chunk, chunk_bytes: int) -> bool:
        """Tell from its first lines whether a log will be decoded by column, which needs no processes."""
        if not _suits_columns(start, chunk_bytes):
            return False
        lines = ChunkLines(with_lf(start.data[:HEAD_BYTES])).frame
        proven_lines = _lines_of(decode_lines(lines, None, self.root_slot(), self.wants_blanks))
        return len(proven_lines) > _SHARE_FOR_THREADS * lines.height


def _suits_columns(chunk: Chunk, chunk_bytes: int) -> bool:
    has_a_record_a_line = (
        chunk.style == Style() and not chunk.is_oversized and not has_mostly_short_lines(chunk.data)
    )
    return has_a_record_a_line and chunk_bytes >= limits.MIN_COLUMNAR_BYTES


def _lines_of(all_decoded: list[DecodedLines]) -> pl.Series:
    return pl.concat([pl.Series(dtype=pl.Int64), *(decoded.main["record"] for decoded in all_decoded)])
