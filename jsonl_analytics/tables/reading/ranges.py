"""Shares a large plain file out among workers, so that its text passes through nobody else."""

from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.chunks import HEAD_BYTES, record_line, with_lf
from jsonl_analytics.sources.members import is_plain, members
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.sources.ranges import Range
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.ingest import ingest
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.reading.detection import open_log
from jsonl_analytics.tables.reading.options import ReadOptions
from jsonl_analytics.tables.running.runners import WORKERS

_SHORT_ROW_BYTES = 1000


class Plan(NamedTuple):
    format: Format
    options: ReadOptions
    ranges: list[Range]


def plan(source: Input, options: ReadOptions) -> Plan | None:
    """None for a file that is small, or that can be read only from its start. Only its start is read."""
    size = source.size or 0
    if source.path is None or size <= options.chunk_bytes or not options.is_read_whole(source.name):
        return None
    try:
        with source.path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if not is_plain(head[:512]):
            return None
        with closing(members(source, lambda _: None)) as only_member:
            log = open_log(next(only_member), replace(options, chunk_bytes=HEAD_BYTES))
    except (InputError, OSError):
        return None  # Reading it whole tells what is wrong.
    if log.is_sheet or not record_line(log.style).search(with_lf(head)):
        return None
    # Each chunk has a fixed cost, but long rows, child tables and more workers leave no memory for more.
    if WORKERS <= 2 and not options.wanted_tables and len(head) < _SHORT_ROW_BYTES * head.count(b"\n"):
        options = replace(options, chunk_bytes=options.chunk_bytes * 3 // 2)
    starts = range(0, size, options.chunk_bytes)
    ends = [*starts[1:], size]
    ranges = [
        Range(source.path, source.name, size, log.style, *span) for span in zip(starts, ends, strict=True)
    ]
    return Plan(log.format, options, ranges)


def ingest_range(own: Range, format: Format, options: ReadOptions) -> list[Part]:
    chunks = own.chunks(options.is_record, options.chunk_bytes)
    return [ingest(chunk, format, options.wanted_tables) for chunk in chunks]
