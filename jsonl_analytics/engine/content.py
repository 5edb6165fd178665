"""The unit of work: one chunk in, its tables and a summary out."""

import base64
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import polars as pl

from jsonl_analytics.engine.storage import Held
from jsonl_analytics.loaders.format import REJECTS, Format, Frames
from jsonl_analytics.loaders.registry import FORMATS
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.sources.streams import zstd
from jsonl_analytics.validation.issues import severity
from jsonl_analytics.validation.ledger import Ledger

_SOURCE = "_source"


@dataclass(frozen=True)
class Summary:
    """The little about a chunk that goes back to the caller."""

    records: int
    rejected: int
    codes: Counter[str]
    line_ends: int = 0
    open_arrays: int = 0
    asset_ids: Collection[str] = ()


@dataclass(frozen=True)
class Content:
    """A chunk's tables, with records and lines counted from 0. Empty tables and columns may be absent."""

    tables: dict[str, Held]
    chunk: Chunk | None = None
    """Without its data, which waits among the tables."""

    def held_by(self, hold: Callable[[pl.DataFrame], Held]) -> "Content":
        held = {name: hold(t) if isinstance(t, pl.DataFrame) else t for name, t in self.tables.items()}
        return replace(self, tables=held)

    def on_demand_tables(self, format: Format, also_rejected: Collection[int]) -> Frames:
        if self.chunk is None:
            raise RuntimeError("the source text was not kept")
        data = zstd.decompress(self.tables[_SOURCE].lazy().collect(engine="in-memory").item())
        ledger = Ledger(replace(self.chunk, data=data), format.rules)
        frames = format.load(ledger, True)
        rejected = {*ledger.rejected, *also_rejected}
        rows = [(record, line, *_as_text(raw)) for record, line, raw in ledger.source_text(rejected)]
        return frames | {"rejects": REJECTS.frame(list(rows), without=["file"])}


def _as_text(raw: bytes) -> tuple[str, str | None]:
    try:
        return raw.decode(), None
    except UnicodeDecodeError:
        return raw.decode(errors="replace"), base64.b64encode(raw).decode()


def load_chunk(chunk: Chunk, format_name: str, keep_source: bool) -> tuple[Summary, Content]:
    format = FORMATS[format_name]
    ledger = Ledger(chunk, format.rules)
    frames = format.load(ledger, False)
    issues = pl.concat([ledger.issues(), frames.pop("issues", ledger.issues().clear())])
    if issues.height:
        frames["issues"] = issues.sort("record", maintain_order=True).with_columns(severity=severity())
    summary = Summary(
        records=ledger.records,
        rejected=len(ledger.rejected),
        codes=count_codes(issues),
        line_ends=ledger.line_ends,
        open_arrays=ledger.finder.open_arrays,
        asset_ids=format.asset_ids(frames) if format.asset_ids else (),
    )
    tables = trimmed(frames, format)
    if not keep_source:
        return summary, Content(tables)
    tables[_SOURCE] = pl.DataFrame({_SOURCE: [zstd.compress(chunk.data, 1)]})
    return summary, Content(tables, replace(chunk, data=b""))


def count_codes(issues: pl.DataFrame) -> Counter[str]:
    return Counter(dict(issues["code"].value_counts().iter_rows())) if issues.height else Counter()


def trimmed(frames: Frames, format: Format) -> dict[str, Held]:
    """Only the declared columns that hold something, with integers as narrow as they go."""
    return {
        name: pl.DataFrame(
            [
                column.shrink_dtype() if column.dtype.is_integer() else column
                for column in frame
                if column.name in format.all_tables[name].columns and column.count()
            ]
        )
        for name, frame in frames.items()
    }
