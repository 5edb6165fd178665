"""Decodes small files together, as each chunk has a fixed cost of many milliseconds."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import accumulate

import polars as pl

from jsonl_analytics.frames import Frames, eager
from jsonl_analytics.sources.chunks import Chunk, with_lf
from jsonl_analytics.sources.scanner import Style
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.ingest import ingest
from jsonl_analytics.tables.part import Part, Share
from jsonl_analytics.tables.reading.detection import Log
from jsonl_analytics.tables.reading.options import ReadOptions

_LINE_ENDS = (b"\n", b"\r")


def can_share(log: Log, first_chunks: list[Chunk], options: ReadOptions) -> bool:
    """A line that opens an object always starts a record, so nothing reaches from one file into the next."""
    if not options.shares_chunks or len(first_chunks) != 1 or log.stream.cut or log.style != Style():
        return False
    if log.format.combines_records or (log.format.has_separate_runs and not options.merge):
        return False
    data = first_chunks[0].data
    return data.startswith(b"{") and 2 * len(data) <= options.chunk_bytes


def ingest_together(files: list[tuple[str, bytes]], format: Format, wanted: Collection[str]) -> list[Part]:
    """One part, in which each file has a share and counts its lines from 0."""
    texts = [data if data.endswith(_LINE_ENDS) else data + b"\n" for _, data in files]
    ends = accumulate(map(len, texts))
    added = frozenset(
        end for end, (_, data) in zip(ends, files, strict=True) if not data.endswith(_LINE_ENDS)
    )
    part = ingest(Chunk(b"".join(texts), Style(), added_line_ends=added), format, wanted)
    if len(files) == 1:
        return [part]

    names = pl.Series([name for name, _ in files])
    first_lines = pl.Series([0, *accumulate(with_lf(text).count(b"\n") for text in texts[:-1])])
    frames: Frames = dict(part.frames)
    for table, frame in frames.items():
        if "line" in frame:
            owners = _owners(frame, first_lines)
            frames[table] = frame.with_columns(
                file=names.gather(owners), line=frame["line"] - first_lines.gather(owners)
            )
    return [replace(part, frames=frames, shares=_shares(part, first_lines))]


def _owners(rows: pl.DataFrame, first_lines: pl.Series) -> pl.Series:
    """The index of each row's file."""
    return first_lines.search_sorted(rows["line"].cast(pl.Int64), side="right") - 1


def _shares(part: Part, first_lines: pl.Series) -> tuple[Share, ...]:
    def by_file(rows: pl.DataFrame) -> Counter[int]:
        return Counter(dict(_owners(rows, first_lines).value_counts().rows()))

    accepted = eager(part[part.format.main].select("record", "line"))
    errors = eager(part["issues"].filter(severity="error").unique("record"))
    accepted_in, rejected_in = by_file(accepted), by_file(errors)
    asset_ids: dict[int, set[str]] = defaultdict(set)
    if part.shares[0].asset_ids and part.format.asset_table:
        mapped = eager(part[part.format.asset_table].select("record", "file_id")).join(accepted, on="record")
        for owner, file_id in zip(_owners(mapped, first_lines), mapped["file_id"], strict=True):
            asset_ids[owner].add(file_id)
    return tuple(
        Share(accepted_in[at] + rejected_in[at], rejected_in[at], asset_ids=frozenset(asset_ids[at]))
        for at in range(len(first_lines))
    )
