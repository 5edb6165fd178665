"""The unit of work: one chunk in, one part out."""

import base64
from collections import Counter
from collections.abc import Collection

import polars as pl

from jsonl_analytics.frames import Frames
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.tables.declarations import REJECTS
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.part import Part, Share
from jsonl_analytics.validation.ledger import Ledger


def ingest(chunk: Chunk, format: Format, wanted: Collection[str]) -> Part:
    """Records and lines count from 0, so a chunk needs nothing from its neighbours."""
    ledger = Ledger(chunk, format, keeps_text="_lines" in wanted)
    frames = format.load(ledger, wanted)
    issues = pl.concat([ledger.issues(), frames.pop("issues", ledger.issues().clear())])
    if issues.height:
        frames["issues"] = issues.sort("record", maintain_order=True).with_columns(format.severity())
    if "rejects" in wanted and ledger.rejected:
        frames["rejects"] = source_table(ledger, ledger.rejected)
    if ledger.keeps_text:
        frames["_lines"] = ledger.accepted_lines()
    asset_ids = frozenset(frames[format.asset_table]["file_id"]) if format.asset_table else frozenset()
    frames = trimmed(frames, format)
    optional = {name for name, table in format.public_tables.items() if table.is_optional} | {"_lines"}
    return Part(
        format,
        frames,
        heights={name: frame.height for name, frame in frames.items()},
        shares=(Share(ledger.records, len(ledger.rejected), asset_ids=asset_ids),),
        issue_counts=count_codes(issues),
        unwanted=frozenset(optional.difference(wanted)),
        line_ends=ledger.line_ends,
        open_arrays=ledger.finder.open_arrays,
    )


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
