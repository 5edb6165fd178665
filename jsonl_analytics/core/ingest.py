"""The unit of work: one chunk in, one part out. Small files are joined into one chunk."""

import base64
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.capabilities import Reconciling
from jsonl_analytics.core.declarations import REJECTS
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.frames import Frames, eager, spans_of
from jsonl_analytics.sources.chunks import Chunk, with_lf
from jsonl_analytics.sources.scanner import Style
from jsonl_analytics.validation.ledger import Ledger

_LINE_ENDS = (b"\n", b"\r")


class Decoded(NamedTuple):
    """This holds a chunk's part, and what its files need to know of the chunk."""

    part: Part
    line_ends: int
    open_arrays: int
    asset_ids: Sequence[frozenset[str]]
    """The records of each segment of the part refer to these assets."""


def ingest(chunk: Chunk, format: Format, wanted: Collection[str]) -> Decoded:
    """Validate a chunk and fill its tables. Records and lines count from 0, so it needs no other chunk."""
    ledger = Ledger(chunk, format.rules, keeps_text="_lines" in wanted)
    frames = format.load(ledger, wanted)
    issues = pl.concat([ledger.issues(), frames.pop("issues", ledger.issues().clear())])
    if issues.height:
        frames["issues"] = issues.sort("record", maintain_order=True).with_columns(format.rules.severity())
    if "rejects" in wanted and ledger.rejected:
        frames["rejects"] = source_table(ledger, ledger.rejected)
    if ledger.keeps_text:
        frames["_lines"] = ledger.accepted_lines()
    asset_table = Reconciling.of(format).asset_table
    asset_ids = frozenset(frames[asset_table]["file_id"]) if asset_table else frozenset()
    frames = trimmed(frames, format)
    optional = {name for name, table in format.public_tables.items() if table.is_optional} | {"_lines"}
    part = Part(
        format,
        frames,
        heights={name: frame.height for name, frame in frames.items()},
        segments=(LogSegment.of().spanning(0, ledger.records, len(ledger.rejected)),),
        issue_counts=count_codes(issues),
        unwanted=frozenset(optional.difference(wanted)),
    )
    return Decoded(part, ledger.line_ends, ledger.finder.open_arrays, [asset_ids])


def source_table(ledger: Ledger, records: Collection[int]) -> pl.DataFrame:
    rows: list[tuple[object, ...]] = []
    for record, line, raw in ledger.source_text(records):
        try:
            rows.append((record, line, raw.decode(), None))
        except UnicodeDecodeError:
            rows.append((record, line, raw.decode(errors="replace"), base64.b64encode(raw).decode()))
    return REJECTS.frame(rows, without=["file"])


def count_codes(issues: pl.DataFrame) -> Counter[str]:
    return Counter(dict(issues["code"].value_counts().iter_rows())) if issues.height else Counter()


def trimmed(frames: Frames, format: Format) -> Frames:
    """Keep only the tables and declared columns that hold something, with integers as narrow as they go."""
    kept = {}
    for name, frame in frames.items():
        declared = format.all_tables[name].columns
        columns = [column for column in frame if column.name in declared and column.count()]
        if columns:
            kept[name] = pl.DataFrame([c.shrink_dtype() if c.dtype.is_integer() else c for c in columns])
    return kept


def ingest_together(files: list[tuple[str, bytes]], format: Format, wanted: Collection[str]) -> Decoded:
    """Make one part of small files, each a name and a text. Each has a segment, and counts lines from 0."""
    texts = [data if data.endswith(_LINE_ENDS) else data + b"\n" for _, data in files]
    ends = accumulate(map(len, texts))
    added = frozenset(
        end for end, (_, data) in zip(ends, files, strict=True) if not data.endswith(_LINE_ENDS)
    )
    decoded = ingest(Chunk(b"".join(texts), Style(), added_line_ends=added), format, wanted)
    if len(files) == 1:
        return decoded

    names = pl.Series([name for name, _ in files])
    first_lines = pl.Series([0, *accumulate(with_lf(text).count(b"\n") for text in texts[:-1])])
    frames: Frames = dict(decoded.part.frames)
    for table, frame in frames.items():
        if "line" in frame and format.all_tables[table].is_provenance("line"):
            file_indexes = spans_of(frame["line"], first_lines)
            frames[table] = frame.with_columns(
                file=names.gather(file_indexes), line=frame["line"] - first_lines.gather(file_indexes)
            )
    part = replace(decoded.part, frames=frames, segments=_segments_by_file(decoded.part, first_lines))
    return decoded._replace(part=part, asset_ids=_asset_ids_by_file(decoded, first_lines))


def _segments_by_file(part: Part, first_lines: pl.Series) -> tuple[LogSegment, ...]:
    def count_by_file(rows: pl.LazyFrame) -> Counter[int]:
        return Counter(dict(spans_of(eager(rows.select("line"))["line"], first_lines).value_counts().rows()))

    accepted = count_by_file(part[part.format.main])
    rejected = count_by_file(part["issues"].filter(severity="error").unique("record"))
    segments, first_record = [], 0
    for at in range(len(first_lines)):
        segments.append(LogSegment.of().spanning(first_record, accepted[at] + rejected[at], rejected[at]))
        first_record = segments[-1].end_record
    return tuple(segments)


def _asset_ids_by_file(decoded: Decoded, first_lines: pl.Series) -> list[frozenset[str]]:
    part, table = decoded.part, Reconciling.of(decoded.part.format).asset_table
    by_file: list[set[str]] = [set() for _ in first_lines]
    if table and any(decoded.asset_ids):
        lines = part[part.format.main].select("record", "line")
        mapped = eager(part[table].select("record", "file_id").join(lines, on="record"))
        for at, file_id in zip(spans_of(mapped["line"], first_lines), mapped["file_id"], strict=True):
            by_file[at].add(file_id)
    return list(map(frozenset, by_file))
