"""A part: the tables of some consecutive records, whether from a chunk or from an export."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.sources.signatures import Signature
from jsonl_analytics.tables.format import Format

Query = Callable[["Part"], pl.LazyFrame]


class Addition(NamedTuple):
    """What one reading took from a log: all of it, or the lines that it had gained."""

    log: str = ""
    """A key, which stays as the log grows."""
    signature: Signature | None = None
    """Of the log from its start. An export of format version 1 has none."""
    first_line: int = 1
    time: datetime | None = None
    """When it went into an export."""
    path_now: str = ""
    """Where an append has met a stored log again, or else its stored path."""


class Share(NamedTuple):
    """One file's records in a part. Only small files share a part."""

    records: int
    rejected: int
    file: str = ""
    origin: str = ""
    """The input that held the file: itself, or its archive."""
    short_name: str = ""
    """The name of its run, or of the file in a pooled format."""
    asset_ids: frozenset[str] = frozenset()
    addition: Addition = Addition()
    gap: int = 0
    """Unused record numbers before the next share, where a cut line has given way to its whole form."""


@dataclass(frozen=True)
class Part:
    """`part[table]` has the declared columns, with records and lines numbered as in the whole dataset."""

    format: Format
    frames: Any
    """By table, with empty tables and columns left out. On a cluster, a handle for them."""
    heights: dict[str, int]
    """The rows of each frame. A table that is not here is empty, or was not wanted."""
    shares: tuple[Share, ...]
    issue_counts: Counter[str]
    unwanted: frozenset[str] = frozenset()
    line_ends: int = 0
    open_arrays: int = 0
    first_record: int = 0
    record_shift: int = 0
    """What to add to the record numbers in the frames."""
    line_shift: int = 0
    export: str | None = None
    """The export that it comes from, whose own rules that span rows have run."""
    stem: str | None = None
    """The name of its files there."""
    revised: frozenset[str] = frozenset()
    """The tables that are known to differ from those files."""
    views: tuple[tuple[str, Query], ...] = ()
    """Each works a table out anew, from the part as the earlier ones leave it."""

    @property
    def records(self) -> int:
        return sum(share.records for share in self.shares)

    @property
    def rejected(self) -> int:
        return sum(share.rejected for share in self.shares)

    @property
    def short_name(self) -> str:
        return self.shares[0].short_name

    @property
    def end_record(self) -> int:
        """The number after its last."""
        return self.first_record + sum(share.records + share.gap for share in self.shares)

    def numbered_shares(self) -> Iterator[tuple[int, Share]]:
        """Each after the number of its first record."""
        record = self.first_record
        for share in self.shares:
            yield record, share
            record += share.records + share.gap

    def with_view(self, table: str, query: Query) -> "Part":
        return replace(self, views=(*self.views, (table, query)))

    def require(self, table: str) -> None:
        if table in self.unwanted:
            raise UsageError(f"this needs the {table} table; pass a dataset, and name it in any tables=")

    def with_lines(self, *columns: str) -> pl.DataFrame:
        """These columns of the first table, beside each record's source `text`."""
        rows = self[self.format.main].select("record", *columns)
        return eager(rows.join(self["_lines"], on="record", maintain_order="left"))

    def __getitem__(self, table: str) -> pl.LazyFrame:
        for at, (name, query) in reversed(list(enumerate(self.views))):
            if name == table:
                return query(replace(self, views=self.views[:at]))
        self.require(table)
        declared = self.format.all_tables[table].schema
        if table not in self.heights:
            return pl.LazyFrame(schema=declared)
        frame: pl.LazyFrame = self.frames[table].lazy()
        stored = frame.collect_schema()
        return frame.with_columns(self._changes(declared, stored)).select(*declared)

    def _changes(self, declared: pl.Schema, stored: pl.Schema) -> Iterator[pl.Expr]:
        shifts = {"record": self.record_shift, "line": self.line_shift}
        for name, dtype in declared.items():
            if name == self.format.name_column:
                yield self._name_column(name, stored).alias(name)
            elif name not in stored:
                yield pl.lit(self.shares[0].file if name == "file" else None, dtype).alias(name)
            elif shifts.get(name):
                yield pl.col(name).cast(dtype) + shifts[name]
            elif stored[name] != dtype:
                yield pl.col(name).cast(dtype)

    def _name_column(self, name: str, stored: pl.Schema) -> pl.Expr:
        if self.format.has_separate_runs:
            return pl.lit(self.short_name)
        of_file = pl.lit(self.short_name)
        if len(self.shares) > 1:
            of_file = pl.col("file").replace({share.file: share.short_name for share in self.shares})
        return pl.col(name).fill_null(of_file) if name in stored else of_file


def joined(parts: Sequence[Part]) -> Part:
    """One part whose tables are those of several, one after the other."""

    def concatenated(table: str, _: Part) -> pl.LazyFrame:
        return pl.concat([part[table] for part in parts], parallel=False)

    if len(parts) == 1:
        return parts[0]
    views = tuple((table, partial(concatenated, table)) for table in parts[0].format.all_tables)
    return replace(parts[0], views=views)


def without_frames(parts: Sequence[Part]) -> tuple[list[Part], list[Any]]:
    """The two travel apart, as frames stay with their runner."""
    return [replace(part, frames=None) for part in parts], [part.frames for part in parts]


def with_frames(parts: Sequence[Part], frames: Sequence[Any]) -> list[Part]:
    return [replace(part, frames=own) for part, own in zip(parts, frames, strict=True)]
