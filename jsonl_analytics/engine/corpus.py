"""The parts of one format, in order, and the ways to compute on them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import polars as pl
from polars.io.plugins import register_io_source

from jsonl_analytics.engine.content import Content, Summary
from jsonl_analytics.engine.placement import PlacedPart, Placement
from jsonl_analytics.engine.runners import Runner, Task
from jsonl_analytics.loaders.format import Format, Part
from jsonl_analytics.validation.issues import ERRORS

T = TypeVar("T")

View = Callable[[Part], Part]
"""Changes what a part's tables show, as a selection does."""

_PARTS_IN_A_GROUP = 4
_PARTS_HELD_AT_ONCE = 4


class Overlay:
    """A part with some of its tables worked out anew. What a view returns."""

    def __init__(self, part: Part, tables: Mapping[str, Callable[[Part], pl.LazyFrame]]) -> None:
        self.name = part.name
        self._part = part
        self._tables = tables

    def __getitem__(self, table: str) -> pl.LazyFrame:
        return self._tables[table](self._part) if table in self._tables else self._part[table]


class Counts(NamedTuple):
    records: int
    accepted: int
    rejected: int
    warnings: int
    codes: Counter[str]


@dataclass(frozen=True)
class Ref:
    handle: Any
    slot: int
    placement: Placement
    summary: Summary
    origin: str


@dataclass(frozen=True)
class Corpus:
    format: Format
    name: str
    runner: Runner
    refs: tuple[Ref, ...]
    views: tuple[View, ...] = ()

    @property
    def counts(self) -> Counts:
        records = sum(ref.summary.records for ref in self.refs)
        rejected = sum(ref.summary.rejected for ref in self.refs)
        codes = sum((ref.summary.codes for ref in self.refs), Counter[str]())
        warnings = sum(count for code, count in codes.items() if code not in ERRORS)
        return Counts(records, records - rejected, rejected, warnings, codes)

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(ref.placement.file for ref in self.refs))

    def runs(self) -> list["Corpus"]:
        """A corpus for each run, or just this one if its format is pooled."""
        if not self.format.separate_runs:
            return [self]
        refs: dict[str, list[Ref]] = {}
        for ref in self.refs:
            refs.setdefault(ref.placement.name, []).append(ref)
        return [replace(self, name=name, refs=tuple(own)) for name, own in refs.items()]

    def with_view(self, view: View) -> "Corpus":
        return replace(self, views=(*self.views, view))

    def groups(self) -> list[list[Ref]]:
        """Runs of parts from one file, each enough work for a task and for a Parquet file."""
        found = []
        for _, same in groupby(self.refs, lambda r: (r.placement.file, r.placement.name, self._home(r))):
            refs = list(same)
            found += [refs[at : at + _PARTS_IN_A_GROUP] for at in range(0, len(refs), _PARTS_IN_A_GROUP)]
        return found

    def _home(self, ref: Ref) -> int:
        return id(ref.handle) if self.runner.is_remote else 0

    def task(self, function: Callable[[Iterator[Part]], T], refs: Sequence[Ref]) -> Task[T]:
        places = [(ref.slot, ref.placement, ref.summary.rejected > 0) for ref in refs]
        return partial(_on_parts, function, places, self.views), [ref.handle for ref in refs]

    def map(self, function: Callable[[Part], T]) -> Iterator[T]:
        """Several parts go as one, since every Polars call has a fixed cost. For small results."""
        return self.runner.run(self.task(partial(_on_joined, function), refs) for refs in self.groups())

    def stream(self, function: Callable[[Part], T]) -> Iterator[T]:
        """For bulk results: part by part, and a few at a time, so that neither side piles them up."""
        for at in range(0, len(self.refs), _PARTS_HELD_AT_ONCE):
            refs = self.refs[at : at + _PARTS_HELD_AT_ONCE]
            yield from list(self.runner.run(self.task(partial(_on_joined, function), [ref]) for ref in refs))

    def scan(self, table: str) -> pl.LazyFrame:
        self.runner.run([])  # A closed dataset says so now, and not from inside a query.
        if len(self.refs) <= _PARTS_HELD_AT_ONCE:
            return pl.concat(self.stream(lambda part: part[table].collect(engine="in-memory"))).lazy()

        def batches(
            columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _size: int | None
        ) -> Iterator[pl.DataFrame]:
            def query(part: Part) -> pl.DataFrame:
                frame = part[table] if predicate is None else part[table].filter(predicate)
                return (frame if columns is None else frame.select(columns)).collect(engine="in-memory")

            for frame in self.stream(query):
                yield frame if limit is None else frame.head(limit)
                if limit is not None and (limit := limit - frame.height) <= 0:
                    return

        return register_io_source(batches, schema=self.format.all_tables[table].schema)


def _on_parts(
    function: Callable[[Iterator[Part]], T],
    places: list[tuple[int, Placement, bool]],
    views: tuple[View, ...],
    handles: list[list[Content]],
) -> T:
    def parts() -> Iterator[Part]:
        for (slot, placement, has_rejects), contents in zip(places, handles, strict=True):
            part: Part = PlacedPart(contents[slot], placement, has_rejects)
            for view in views:
                part = view(part)
            yield part

    return function(parts())


class _Joined:
    def __init__(self, parts: list[Part]) -> None:
        self.name = parts[0].name
        self._parts = parts

    def __getitem__(self, table: str) -> pl.LazyFrame:
        return pl.concat([part[table] for part in self._parts], parallel=False)


def _on_joined(function: Callable[[Part], T], parts: Iterator[Part]) -> T:
    return function(_Joined(list(parts)))
