"""The parts of one format, in order. This is all that an analysis sees."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import polars as pl
from polars.io.plugins import register_io_source

from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import LogSegment, Part, Query, joined, with_frames, without_frames
from jsonl_analytics.frames import detached, eager
from jsonl_analytics.running.runners import Runner, Task

T = TypeVar("T")

PARTS_IN_A_TASK = 4


class Counts(NamedTuple):
    records: int
    accepted: int
    rejected: int
    errors: Counter[str]
    warnings: Counter[str]


@dataclass(frozen=True)
class Tables:
    format: Format
    name: str
    parts: Sequence[Part]
    runner: Runner
    context: Mapping[str, Any] = field(default_factory=dict)
    """What the format keeps beside the rows, such as a fit or a price table."""
    stored_context: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """The tables in `context` as the one export among the inputs stores them."""
    notes: Sequence[tuple[str, str]] = ()
    """Each with the name of its run: what a condition left out, or what a join did not match."""
    unfiltered: "Tables | None" = None
    """These tables before any condition, if there was one."""
    condition_names: frozenset[str] = frozenset()
    """What the conditions looked at."""
    is_from_frame: bool = False
    """If so, there is only the main table, and its prepared columns are filled already."""
    is_appending: bool = False
    """The parts from an export are those of the append's target."""

    @cached_property
    def counts(self) -> Counts:
        records, rejected = (
            sum(part.records for part in self.parts),
            sum(part.rejected for part in self.parts),
        )
        errors, warnings = Counter[str](), Counter[str]()
        for part in self.parts:
            for code, count in part.issue_counts.items():
                (errors if code in self.format.rules.errors else warnings)[code] += count
        return Counts(records, records - rejected, rejected, errors, warnings)

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(segment.file for part in self.parts for segment in part.segments))

    @property
    def schema(self) -> pl.Schema:
        """The columns of the main table."""
        return self.format.tables[self.format.main].schema

    def has_rows(self, table: str) -> bool:
        """As it was read, whatever the views leave of it."""
        return any(table in part.heights for part in self.parts)

    def runs(self) -> list["Tables"]:
        """A run is the records that are measured together: one file's, or all of a pooled format."""
        if not self.format.has_separate_runs:
            return [self]
        by_run: dict[str, list[Part]] = {}
        for part in self.parts:
            by_run.setdefault(part.run_name, []).append(part)
        return [replace(self, name=name, parts=parts) for name, parts in by_run.items()]

    def spares(self, part: Part) -> bool:
        """Whether a filter must leave the part whole, as it is stored in the target of an append."""
        return self.is_appending and part.export is not None

    def new_only(self) -> "Tables":
        return replace(self, parts=[part for part in self.parts if not part.export])

    def stored_only(self) -> "Tables":
        return replace(self, parts=[part for part in self.parts if part.export])

    def with_view(self, table: str, query: Query) -> "Tables":
        return replace(self, parts=[part.with_view(table, query) for part in self.parts])

    def with_context(self, name: str, value: Any) -> "Tables":
        return replace(self, context={**self.context, name: value})

    def is_as_stored(self, name: str) -> bool:
        return name in self.stored_context and self.stored_context[name].equals(self.context[name])

    def with_note(self, run: str, note: str) -> "Tables":
        return replace(self, notes=[*self.notes, (run, note)])

    def with_format(self, format: Format) -> "Tables":
        return replace(self, format=format, parts=[replace(part, format=format) for part in self.parts])

    def has_table(self, table: str) -> bool:
        return not any(table in part.unwanted for part in self.parts)

    def groups(self, key: Callable[[Part], object] = lambda part: part.run_name) -> Iterator[list[Part]]:
        """Neighbouring parts with the same key, each group enough work for a task."""
        for _, same in groupby(self.parts, key):
            parts = list(same)
            yield from (parts[at : at + PARTS_IN_A_TASK] for at in range(0, len(parts), PARTS_IN_A_TASK))

    def map(self, function: Callable[[Part], T]) -> Iterator[T]:
        """For small results, in order. Several parts go as one, since every Polars call has a fixed cost."""
        return self.runner.results(task_on(parts, partial(_on_joined, function)) for parts in self.groups())

    def map_rows(self, function: Callable[[pl.LazyFrame], T]) -> Iterator[T]:
        """As `map`, for a function of the main table's rows."""
        return self.map(lambda part: function(part[part.format.main]))

    def gather(self, query: Query) -> pl.DataFrame:
        """The rows that a query gives on each part, one after the other."""
        return pl.concat(self.map(lambda part: detached(eager(query(part)))))

    def stream(self, function: Callable[[Part], T]) -> Iterator[T]:
        """For bulk results: part by part, and a few at a time, so that neither side piles them up."""
        for some in self.groups(key=lambda _: None):
            yield from list(self.runner.results(task_on([p], partial(_on_joined, function)) for p in some))

    def scan(self, table: str) -> pl.LazyFrame:
        # Said now, this is our error, and not one that Polars wraps when the query runs.
        for part in self.parts:
            part.require(table)
        return self.scan_query(lambda part: part[table], self.format.all_tables[table].schema)

    def scan_query(self, query: Query, schema: pl.Schema) -> pl.LazyFrame:
        self.runner.require_open()
        if len(self.parts) <= PARTS_IN_A_TASK:
            return pl.concat(self.stream(lambda part: eager(query(part)))).lazy()
        return register_io_source(partial(self._batches, query), schema=schema)

    def _batches(
        self, query: Query, columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: object
    ) -> Iterator[pl.DataFrame]:
        def wanted_rows(part: Part) -> pl.DataFrame:
            frame = query(part) if predicate is None else query(part).filter(predicate)
            return eager(frame if columns is None else frame.select(columns))

        for frame in self.stream(wanted_rows):
            yield frame if limit is None else frame.head(limit)
            if limit is not None and (limit := limit - frame.height) <= 0:
                return


def task_on(parts: Sequence[Part], function: Callable[[list[Part]], T]) -> Task[T]:
    bare, frames = without_frames(parts)
    return Task(lambda fetched: function(with_frames(bare, fetched)), frames)


def _on_joined(function: Callable[[Part], T], parts: list[Part]) -> T:
    return function(joined(parts))


def in_log_order(tables: Tables) -> Tables:
    """For a pass over the first table that depends on which rows are neighbours."""
    logs = [segment.log for part in tables.parts for segment in part.segments]
    turns = Counter(log for log, _ in groupby(logs))
    if all(count == 1 for count in turns.values()):
        return tables
    places = {log: at for at, log in enumerate(turns)}
    pieces = [
        (places[segment.log], part.with_view(tables.format.main, partial(_rows_of, segment)))
        for part in tables.parts
        for segment in part.segments
    ]
    return replace(tables, parts=[part for _, part in sorted(pieces, key=lambda piece: piece[0])])


def _rows_of(segment: LogSegment, part: Part) -> pl.LazyFrame:
    is_in_segment = pl.col("record").is_between(segment.first_record, segment.end_record, closed="left")
    return part[part.format.main].filter(is_in_segment)
