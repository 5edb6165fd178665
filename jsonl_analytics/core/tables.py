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
from jsonl_analytics.core.part import Part, Query, joined, with_frames, without_frames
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

    @classmethod
    def of(cls, parts: Sequence[Part]) -> "Counts":
        records = sum(part.records - part.pruned for part in parts)
        rejected = sum(part.rejected for part in parts)
        errors, warnings = Counter[str](), Counter[str]()
        for part in parts:
            for code, count in part.issue_counts.items():
                (errors if code in part.format.rules.errors else warnings)[code] += count
        # Codes with equal counts are listed as they are declared, and not as the chunks met them.
        all_rules = dict.fromkeys(part.format.rules for part in parts)
        declared = [code for rules in all_rules for code in (*rules.errors, *rules.warnings)]
        errors, warnings = (
            Counter({code: counts[code] for code in declared if counts[code]})
            for counts in (errors, warnings)
        )
        return cls(records, records - rejected, rejected, errors, warnings)


@dataclass(frozen=True)
class Tables:
    format: Format
    name: str
    parts: Sequence[Part]
    runner: Runner
    context: Mapping[str, Any] = field(default_factory=dict)
    """The format keeps these beside the rows, such as a fit or a price table."""
    stored_context: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """If one export is among the inputs, it stores the tables in `context` with these rows."""
    notes: Sequence[tuple[str, str]] = ()
    """Each pair has a run's name and a remark, such as what a condition left out."""
    unfiltered: "Tables | None" = None
    """If a condition was applied, these are the tables from before it."""
    condition_names: frozenset[str] = frozenset()
    """The conditions looked at these names."""
    is_from_frame: bool = False
    """If so, there is only the main table, and its prepared columns are filled already."""
    is_appending: bool = False
    """The parts from an export are those of the append's target."""

    @cached_property
    def counts(self) -> Counts:
        return Counts.of(self.parts)

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(segment.file for part in self.parts for segment in part.segments))

    @property
    def schema(self) -> pl.Schema:
        """Give the columns of the main table."""
        return self.format.tables[self.format.main].schema

    def has_rows(self, table: str) -> bool:
        """Tell whether a table had rows when it was read, whatever the views leave of it."""
        return any(table in part.heights for part in self.parts)

    def runs(self) -> list["Tables"]:
        """A run is the records that are measured together: one file's, or all of a pooled format."""
        if not self.format.has_separate_runs:
            return [self]
        by_run: dict[str, list[Part]] = {}
        for part in self.parts:
            by_run.setdefault(part.run_name, []).append(part)
        return [replace(self, name=name, parts=parts) for name, parts in by_run.items()]

    @property
    def is_emptied(self) -> bool:
        """Tell whether prunes have taken every row."""
        was_pruned = any(part.pruned for part in self.parts)
        return was_pruned and not (self.has_rows(self.format.main) or self.new_only().counts.accepted)

    def without_emptied_runs(self) -> "Tables":
        emptied = {part.run_name for run in self.runs() if run.is_emptied for part in run.parts}
        return replace(self, parts=[part for part in self.parts if part.run_name not in emptied])

    def must_keep_whole(self, part: Part) -> bool:
        """Tell whether a filter must leave the part whole, as it is stored in the target of an append."""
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
        """Group neighbouring parts that have the same key, so that each group is enough work for a task."""
        for _, same in groupby(self.parts, key):
            parts = list(same)
            yield from (parts[at : at + PARTS_IN_A_TASK] for at in range(0, len(parts), PARTS_IN_A_TASK))

    def map(self, function: Callable[[Part], T]) -> Iterator[T]:
        """Give small results in order. Several parts go as one, since every Polars call has a fixed cost."""
        tasks = (task_on(group, lambda parts: function(joined(parts))) for group in self.groups())
        return self.runner.results(tasks)

    def map_rows(self, function: Callable[[pl.LazyFrame], T]) -> Iterator[T]:
        """Do as `map` does, with a function of the main table's rows."""
        return self.map(lambda part: function(part[part.format.main]))

    def gather(self, query: Query) -> pl.DataFrame:
        """Run a query on each part, and put the rows together in order."""
        return pl.concat(self.map(lambda part: detached(eager(query(part)))))

    def stream(self, function: Callable[[Part], T]) -> Iterator[T]:
        """Give bulky results part by part, and a few at a time, so that they do not pile up."""
        for group in self.groups(key=lambda _: None):
            tasks = (task_on([part], lambda parts: function(parts[0])) for part in group)
            yield from list(self.runner.results(tasks))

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


def in_log_order(tables: Tables) -> Tables:
    """Bring each log's rows of the main table together, as appends may have interleaved the logs."""
    logs = [segment.log for part in tables.parts for segment in part.segments]
    turns = Counter(log for log, _ in groupby(logs))
    if all(count == 1 for count in turns.values()):
        return tables
    places = {log: at for at, log in enumerate(turns)}
    pieces = [
        (places[segment.log], part.filtered(tables.format.main, segment.holds_record()))
        for part in tables.parts
        for segment in part.segments
    ]
    return replace(tables, parts=[part for _, part in sorted(pieces, key=lambda piece: piece[0])])
