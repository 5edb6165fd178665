"""Remembers the size of a log's last rejected line, so an append can replace it once its text is changed."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.exports.single_files import raw_bytes
from jsonl_analytics.frames import eager
from jsonl_analytics.sources.signatures import plain_text

_Query = Callable[[pl.LazyFrame], pl.LazyFrame]


def last_rejected_text(segment: LogSegment, query_rejects: Callable[[_Query], pl.DataFrame]) -> bytes:
    """Give the text of the segment's last record if that was rejected, and otherwise no text."""
    is_last = (pl.col("file") == segment.file) & (pl.col("record") == segment.end_record - 1)
    rows = query_rejects(lambda rows: rows.filter(is_last).select("raw_text", "raw_base64"))
    return plain_text(raw_bytes(*rows.row(0))).strip() if rows.height else b""


def with_sizes_of_last_rejects(part: Part) -> Part:
    """Note in the segments what an append needs of their rejected lines, before that text is changed."""

    def noted(segment: LogSegment) -> LogSegment:
        if segment.last_reject_bytes or not segment.rejected:
            return segment
        text = last_rejected_text(segment, lambda query: eager(query(part["rejects"])))
        return segment.changed(last_reject_bytes=len(text))

    return replace(part, segments=tuple(map(noted, part.segments)))
