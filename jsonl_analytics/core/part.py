"""A part: the tables of some consecutive records, whether from a chunk or from an export."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import polars as pl
from msgspec import Struct, structs

from jsonl_analytics.core.declarations import Table
from jsonl_analytics.core.format import Format
from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.sources.signatures import Signature

Query = Callable[["Part"], pl.LazyFrame]


class PartEntry(Struct, omit_defaults=True):
    """A manifest lists a part by its counts of records, and of rows in each table."""

    records: int
    rejected: int
    rows: dict[str, int]
    pruned: int = 0


class Group(Struct):
    """In an export, the rows of these parts follow each other in `TABLE/STEM.parquet`."""

    stem: str
    parts: list[PartEntry]


class RecordDigest(Struct, frozen=True):
    record: int
    digest: str


class LogSegment(Struct, frozen=True):
    """A segment is some consecutive records of one log. Parts, files being read and manifests all use it."""

    file: str
    origin: str
    """This input held the file. It is the file itself, or its archive."""
    name: str
    """This names the run, or the file in a pooled format. It is empty until the files are named."""
    format: str
    first_record: int
    records: int
    rejected: int
    groups: tuple[Group, ...]
    """In a manifest, these hold the rows. A small log has none, and lies in an earlier log's group."""
    log: str = ""
    """This key stays the same as the log grows."""
    signature: Signature | None = None
    """The signature covers the log from its start. An export of format version 1 has none."""
    first_line: int = 1
    """Reading began at this line. It is 1, unless an export had the start of the log already."""
    added_at: datetime | None = None
    pruned: int = 0
    """This many of the records were pruned. They keep their numbers, so `records` still counts them."""
    last_pruned: RecordDigest | None = None
    """A log without a signature is recognised by this when too few of its rows are left to compare."""
    last_reject_bytes: int = 0
    """If the last record was rejected, and its stored text was then changed, it had this size."""

    @classmethod
    def of(cls, file: str = "", origin: str = "", name: str = "") -> "LogSegment":
        """Make a segment that has no records yet."""
        return cls(file, origin, name, format="", first_record=0, records=0, rejected=0, groups=())

    def changed(self, **fields: Any) -> "LogSegment":
        return structs.replace(self, **fields)

    def spanning(self, first_record: int, records: int, rejected: int, pruned: int = 0) -> "LogSegment":
        """Give other records of the same log."""
        return self.changed(
            first_record=first_record, records=records, rejected=rejected, pruned=pruned, groups=()
        )

    @property
    def end_record(self) -> int:
        """Give the number after that of the last record."""
        return self.first_record + self.records

    def holds_record(self) -> pl.Expr:
        return pl.col("record").is_between(self.first_record, self.end_record, closed="left")

    @property
    def reading_key(self) -> Hashable:
        """The segments that one command took from one log have the same key."""
        return self.log, self.signature, self.first_line, self.added_at


class Stored(NamedTuple):
    """This tells where in an export a part comes from. The rules that span rows have run on that export."""

    export: str
    stem: str
    """The part's files are `TABLE/STEM.parquet`."""
    revised: frozenset[str] = frozenset()
    """These tables are known to differ from those files by now."""
    path_now: str = ""
    """An append has met the part's log again at this path. Failing that, it is the log's stored path."""


@dataclass(frozen=True)
class Part:
    """`part[table]` has the declared columns, with records and lines numbered as in the whole dataset."""

    format: Format
    frames: Any
    """Each table with rows has a frame here, without its empty columns. On a cluster, this is a handle."""
    heights: dict[str, int]
    """Each frame has this many rows. A table that is not here is empty, or was not wanted."""
    segments: tuple[LogSegment, ...]
    """Each file that the records come from has a segment. Only small files share a part."""
    issue_counts: Counter[str]
    unwanted: frozenset[str] = frozenset()
    record_shift: int = 0
    """The frames count records from 0 or as an export does, and this makes up the difference."""
    line_shift: int = 0
    stored: Stored | None = None
    views: tuple[tuple[str, Query], ...] = ()
    """Each view works a table out anew, from the part as the earlier ones leave it."""

    @property
    def records(self) -> int:
        return sum(segment.records for segment in self.segments)

    @property
    def rejected(self) -> int:
        return sum(segment.rejected for segment in self.segments)

    @property
    def pruned(self) -> int:
        return sum(segment.pruned for segment in self.segments)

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

    def filtered(self, table: str, keep: pl.Expr) -> "Part":
        return self.with_view(table, partial(_filtered, table, keep))

    def require(self, table: str) -> None:
        if table in self.unwanted:
            raise UsageError(f"this needs the {table} table; pass a dataset, and name it in any tables=")

    def with_lines(self, *columns: str) -> pl.DataFrame:
        """Give these columns of the main table beside each record's source `text`."""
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
        return frame.with_columns(self._changes(self.format.all_tables[table], stored)).select(*declared)

    def _changes(self, table: Table, stored: pl.Schema) -> Iterator[pl.Expr]:
        shifts = {"record": self.record_shift, "line": self.line_shift}
        for name, dtype in table.schema.items():
            if name == self.format.name_column:
                yield self._name_column(name, stored).alias(name)
            elif name not in stored:
                yield pl.lit(
                    self.segments[0].file if name == "file" and table.is_provenance(name) else None, dtype
                ).alias(name)
            elif shifts.get(name) and table.is_provenance(name):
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


def _filtered(table: str, keep: pl.Expr, part: Part) -> pl.LazyFrame:
    return part[table].filter(keep)


def joined(parts: Sequence[Part]) -> Part:
    """Make one part whose tables are those of several, one after the other."""

    def concatenated(table: str, _: Part) -> pl.LazyFrame:
        return pl.concat([part[table] for part in parts], parallel=False)

    if len(parts) == 1:
        return parts[0]
    views = tuple((table, partial(concatenated, table)) for table in parts[0].format.all_tables)
    return replace(parts[0], views=views)


def without_frames(parts: Sequence[Part]) -> tuple[list[Part], list[Any]]:
    """Take the frames out of the parts. The two travel apart, as frames stay with their runner."""
    return [replace(part, frames=None) for part in parts], [part.frames for part in parts]


def with_frames(parts: Sequence[Part], frames: Sequence[Any]) -> list[Part]:
    return [replace(part, frames=handle) for part, handle in zip(parts, frames, strict=True)]
