"""The unit of work: one chunk in, one part out."""

import base64
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.capabilities import Reconciling
from jsonl_analytics.core.declarations import REJECTS
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.frames import Frames
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.validation.ledger import Ledger


class Decoded(NamedTuple):
    """A chunk's part, and what its files need to know of the chunk."""

    part: Part
    line_ends: int
    open_arrays: int
    asset_ids: Sequence[frozenset[str]]
    """The assets that the records refer to, for each segment of the part."""


def ingest(chunk: Chunk, format: Format, wanted: Collection[str]) -> Decoded:
    """Records and lines count from 0, so a chunk needs nothing from its neighbours."""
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
    """Only the tables and declared columns that hold something, with integers as narrow as they go."""
    kept = {}
    for name, frame in frames.items():
        declared = format.all_tables[name].columns
        columns = [column for column in frame if column.name in declared and column.count()]
        if columns:
            kept[name] = pl.DataFrame([c.shrink_dtype() if c.dtype.is_integer() else c for c in columns])
    return kept
