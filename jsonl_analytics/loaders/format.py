"""What a loader declares, and the tables that all formats share."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import resources
from typing import NamedTuple, Protocol, TypeVar

import polars as pl

from jsonl_analytics.validation.issues import flag
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rows import Row, Rules
from jsonl_analytics.validation.schema import Checker

T = TypeVar("T")
Frames = dict[str, pl.DataFrame]

INT, FLOAT, STRING, BOOL, DATE = pl.Int64(), pl.Float64(), pl.String(), pl.Boolean(), pl.Date()
TIME = pl.Datetime("us", "UTC")


class Column(NamedTuple):
    dtype: pl.DataType
    description: str
    is_text: bool = False
    """Users' own words, which an output for sharing leaves out."""
    is_identity: bool = False
    """Names a person. An output for sharing keeps who is the same as whom, and no more."""
    is_optional: bool = False
    """A user's frame may lack it, as frames of an earlier release do."""


def text(description: str) -> Column:
    return Column(STRING, description, is_text=True)


@dataclass(frozen=True)
class Table:
    description: str
    columns: dict[str, Column]
    on_demand: bool = False
    """Built from the source text when someone asks for it, as a report needs few child tables."""

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: column.dtype for name, column in self.columns.items()})

    def frame(self, rows: list[tuple[object, ...]], without: Collection[str] = ()) -> pl.DataFrame:
        schema = {name: dtype for name, dtype in self.schema.items() if name not in without}
        return pl.DataFrame(list(zip(*rows, strict=True)) or None, schema=schema, orient="col")


RECORD = Column(INT, "Number of the record in the dataset, from 1. Tables join on it.")
PROVENANCE = {
    "record": RECORD,
    "file": Column(STRING, "The file, or the archive and its member."),
    "line": Column(INT, "Physical line on which the record starts, from 1."),
}
EXTRA = text("Keys that the format does not know, as a JSON object.")

ISSUES = Table(
    "Everything that validation found.",
    {
        "file": PROVENANCE["file"],
        "line": Column(INT, "Line on which the record starts. Null for an issue about a whole file."),
        "severity": Column(STRING, "`error` rejected the record; `warning` kept it."),
        "code": Column(STRING, "Stable name of the kind of issue."),
        "field": Column(STRING, "Where in the record, such as `results[2][1]`."),
        "message": Column(STRING, "The cause, in words."),
        "record": Column(INT, "Number of the record, which tells apart records that share a line."),
    },
)
REJECTS = Table(
    "The source text of each rejected record.",
    PROVENANCE
    | {
        "raw_text": text("The record's lines, with U+FFFD for bytes that are not UTF-8."),
        "raw_base64": text("The exact bytes, where `raw_text` cannot hold them."),
    },
    on_demand=True,
)


class Part(Protocol):
    """The tables of some consecutive records."""

    @property
    def name(self) -> str:
        """Of the run, or of the file in a pooled format."""

    def __getitem__(self, table: str) -> pl.LazyFrame: ...


class Parts(Protocol):
    def map(self, function: Callable[[Part], T]) -> Iterator[T]:
        """Apply a function to each part, wherever that lives. The results come in order."""


def eager(rows: pl.LazyFrame) -> pl.DataFrame:
    """For the rows of one part, which fit in memory, and whose order must hold."""
    return rows.collect(engine="in-memory").rechunk()


def detached(frame: pl.DataFrame) -> pl.DataFrame:
    """With its own copy of its strings. A few rows taken from a large frame keep all its text in memory."""
    return frame.with_columns(pl.col(pl.String) + "")


def gather(parts: Parts, query: Callable[[Part], pl.LazyFrame]) -> pl.DataFrame:
    """The rows that a query gives on each part, one after the other."""
    return pl.concat(parts.map(lambda part: detached(query(part).collect(engine="in-memory"))))


@dataclass(frozen=True)
class Findings:
    """What the rules that span rows found."""

    issues: list[pl.DataFrame]
    """Each with `record`, `line`, `code`, `field`, `message` and `earlier`, the other record concerned."""
    updates: Frames = field(default_factory=dict)
    """New values by table, for the rows with this `record` (and `position`, if it is given)."""
    additions: Frames = field(default_factory=dict)
    """Rows that belong to no record, by table."""


@dataclass(frozen=True)
class Format:
    name: str
    title: str
    rules: Rules
    tables: dict[str, Table]
    """The first has a row for each accepted record. A name that starts with `_` is for our own use."""
    load: Callable[[Ledger, bool], Frames]
    """A chunk's tables; the on-demand ones if asked, or if they are known to be empty.

    `issues` holds any that the ledger does not."""
    reconcile: Callable[[Parts, Mapping[str, str]], Findings]
    """Rules that span rows. Also gets the assets that came with the logs: path inside, full name."""
    is_typical: Callable[[Row], bool] = lambda _: True
    """Whether a record with the right keys has values that fit too. Other logs may have the same keys."""
    as_records: Callable[[Part], Iterator[tuple[int, Row]]] | None = None
    """The accepted records again, by number, for a format whose `reconcile` can reject a stored one."""
    restore: Callable[[Part], Frames] = lambda _: {}
    """Works out the tables for our own use from those of an export."""
    asset_ids: Callable[[Frames], Collection[str]] | None = None
    """For a format that comes with assets: the ids that a chunk refers to."""
    name_column: str | None = None
    """The column that takes the file's name where the record gives no value."""
    separate_runs: bool = False
    holds_gil: bool = False
    """Loading is mostly Python, so it gains from processes and not from threads."""

    @property
    def main(self) -> str:
        return next(iter(self.tables))

    @cached_property
    def all_tables(self) -> dict[str, Table]:
        return self.tables | {"issues": ISSUES, "rejects": REJECTS}

    @cached_property
    def public_tables(self) -> dict[str, Table]:
        return {name: table for name, table in self.all_tables.items() if not name.startswith("_")}


def checker(name: str) -> Checker:
    return Checker(json.loads((resources.files(__package__) / "schemas" / f"{name}.json").read_bytes()))


def has_most(row: Row, keys: Collection[str]) -> bool:
    """A record with a key missing is still recognised, so that validation can say what is wrong."""
    return 2 * sum(key in row for key in keys) > len(keys)


def later_repeats(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """The rows whose keys an earlier row has, with its `earlier` record and its `earlier_place`."""
    repeated = rows.filter(pl.struct(keys).is_duplicated())
    return repeated.with_columns(
        earlier=pl.col("record").first().over(keys),
        earlier_place=pl.format("{}:{}", "file", "line").first().over(keys),
    ).filter(pl.col("record") != pl.col("earlier"))


def finding(rows: pl.DataFrame, code: str, field: str | None, message: pl.Expr) -> pl.DataFrame:
    return flag(rows, code, field, message).with_columns(rows["earlier"])
