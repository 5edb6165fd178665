"""A part: the tables of some consecutive records, whether from a chunk or from an export."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import polars as pl
from msgspec import Struct

from jsonl_analytics.core.format import Format
from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.sources.signatures import Signature

Query = Callable[["Part"], pl.LazyFrame]


class PartEntry(Struct):
    """Some consecutive records, and how many rows they take in each table."""

    records: int
    rejected: int
    rows: dict[str, int]


class Group(Struct):
    """Parts whose rows follow each other in `TABLE/STEM.parquet`."""

    stem: str
    parts: list[PartEntry]


@dataclass(frozen=True)
class LogSegment:
    """Some consecutive records of one log. Parts, files that are being read and manifests all use it."""

    file: str
    origin: str
    """The input that held the file: the file itself, or its archive."""
    name: str
    """The name of its run, or of the file in a pooled format. It is empty until the files are named."""
    format: str
    first_record: int
    records: int
    rejected: int
    groups: tuple[Group, ...]
    """In a manifest, the files that hold its rows. A small log has none, and lies in an earlier log's."""
    log: str = ""
    """A key for the log, which stays the same as the log grows."""
    signature: Signature | None = None
    """The signature of the log from its start. An export of format version 1 has none."""
    first_line: int = 1
    """The line at which reading began: 1, unless an export had the start of the log already."""
    added_at: datetime | None = None

    @classmethod
    def of(cls, file: str = "", origin: str = "", name: str = "") -> "LogSegment":
        """Make a segment that has no records yet."""
        return cls(file, origin, name, format="", first_record=0, records=0, rejected=0, groups=())

    def spanning(self, first_record: int, records: int, rejected: int) -> "LogSegment":
        """Give other records of the same log."""
        return replace(self, first_record=first_record, records=records, rejected=rejected, groups=())

    @property
    def end_record(self) -> int:
        """The number after that of its last record."""
        return self.first_record + self.records

    @property
    def reading(self) -> Hashable:
        """The segments that one command took from one log have the same `reading`."""
        return self.log, self.signature, self.first_line, self.added_at


class Stored(NamedTuple):
    """Where in an export a part comes from. The rules that span rows have run on that export."""

    export: str
    stem: str
    """The name of the part's files."""
    revised: frozenset[str] = frozenset()
    """These tables are known to differ from those files by now."""
    path_now: str = ""
    """Where an append has met the part's log again, or else the log's stored path."""


@dataclass(frozen=True)
class Part:
    """`part[table]` has the declared columns, with records and lines numbered as in the whole dataset."""

    format: Format
    frames: Any
    """By table, with empty tables and columns left out. On a cluster, a handle for them."""
    heights: dict[str, int]
    """The rows of each frame. A table that is not here is empty, or was not wanted."""
    segments: tuple[LogSegment, ...]
    """One for each file that the records come from. Only small files share a part."""
    issue_counts: Counter[str]
    unwanted: frozenset[str] = frozenset()
    record_shift: int = 0
    """What to add to the record numbers in the frames."""
    line_shift: int = 0
    stored: Stored | None = None
    views: tuple[tuple[str, Query], ...] = ()
    """Each works a table out anew, from the part as the earlier ones leave it."""

    @property
    def records(self) -> int:
        return sum(segment.records for segment in self.segments)

    @property
    def rejected(self) -> int:
        return sum(segment.rejected for segment in self.segments)

    @property
    def run_name(self) -> str:
        return self.segments[0].name

    @property
    def first_record(self) -> int:
        return self.segments[0].first_record

    @property
    def end_record(self) -> int:
        return self.segments[-1].end_record

    @property
    def export(self) -> str | None:
        return self.stored.export if self.stored else None

    def with_revised(self, *tables: str) -> "Part":
        """Mark tables for an append to write again."""
        if self.stored is None:
            return self
        return replace(self, stored=self.stored._replace(revised=self.stored.revised.union(tables)))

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
                yield pl.lit(self.segments[0].file if name == "file" else None, dtype).alias(name)
            elif shifts.get(name):
                yield pl.col(name).cast(dtype) + shifts[name]
            elif stored[name] != dtype:
                yield pl.col(name).cast(dtype)

    def _name_column(self, name: str, stored: pl.Schema) -> pl.Expr:
        if self.format.has_separate_runs:
            return pl.lit(self.run_name)
        of_file = pl.lit(self.run_name)
        if len(self.segments) > 1:
            of_file = pl.col("file").replace({segment.file: segment.name for segment in self.segments})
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
