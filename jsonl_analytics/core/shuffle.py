"""Brings rows together by key, a bounded bucket at a time.

`Buckets` is the mechanism. `by_key` uses it to pair two runs, and `rebuilt` to move rows between records.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.core.declarations import INT
from jsonl_analytics.core.ingest import count_codes, trimmed
from jsonl_analytics.core.part import Part, Query
from jsonl_analytics.core.tables import Tables, task_on
from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import Frames, detached, eager, spans_of
from jsonl_analytics.running.runners import LocalRunner, Runner, Task
from jsonl_analytics.running.storage import Held

T = TypeVar("T")

BUCKET = ":bucket"

Build = Callable[[Part, pl.DataFrame, pl.DataFrame], Frames]
"""A builder gets a part, the rows that stay in it and those that arrive, and gives their new tables."""


class Buckets:
    """Buckets put rows aside on a runner, which spills them. The column `BUCKET` says where each goes."""

    def __init__(self, runner: Runner | None = None) -> None:
        self._runner = runner or LocalRunner()
        self.handles: dict[int, list[Any]] = defaultdict(list)
        """A task that is given the handles of a bucket gets its rows, which `frames_in` opens."""

    def fill(self, tasks: Iterable[Task[pl.DataFrame]]) -> None:
        """Put aside the rows that each task gives, in the order of the tasks."""
        dealing = (Task(partial(_dealt_out, task.function), task.handles) for task in tasks)
        for buckets, handles in self._runner.keep(dealing):
            for bucket, handle in zip(buckets, handles, strict=True):
                self.handles[bucket].append(handle)

    def add(self, rows: pl.DataFrame) -> None:
        self.fill([Task(lambda _: rows)])

    def __iter__(self) -> Iterator[list[pl.DataFrame]]:
        """Fetch one bucket after the other."""
        for bucket in sorted(self.handles):
            yield from self._runner.results([Task(frames_in, self.handles[bucket])])


def _dealt_out(
    find_rows: Callable[[list[Any]], pl.DataFrame], fetched: list[Any]
) -> tuple[list[int], list[Mapping[str, Held]]]:
    by_bucket = find_rows(fetched).partition_by(BUCKET, as_dict=True, include_key=False)
    return [bucket for (bucket,) in by_bucket], [{"rows": detached(rows)} for rows in by_bucket.values()]


def frames_in(fetched: list[Mapping[str, Held]]) -> list[pl.DataFrame]:
    return [eager(frames["rows"].lazy()) for frames in fetched]


def require_same_executor(left: Tables, right: Tables) -> None:
    if left.runner.is_remote != right.runner.is_remote:
        raise UsageError("read both runs with the same executor")


def by_key(
    left: Tables,
    right: Tables,
    query: Query,
    key: pl.Expr,
    function: Callable[[pl.DataFrame, pl.DataFrame], T],
) -> Iterator[T]:
    """Call `function` on the two sides' rows of each bucket. Rows keep their order within a side."""
    require_same_executor(left, right)
    bucket_of_key = _buckets(left, right, query, key)
    no_rows = left.gather(lambda part: query(part).clear())
    with left.runner.scratch() as runner:
        lefts, rights = Buckets(runner), Buckets(runner)
        for side, buckets in ((left, lefts), (right, rights)):
            side.runner.require_open()
            buckets.fill(
                task_on(parts, partial(_placed, query, key, bucket_of_key)) for parts in side.groups()
            )
        # Runs without any row still meet once, so that there is a result.
        in_use = dict.fromkeys([*lefts.handles, *rights.handles]) or [0]
        yield from runner.results(
            Task(
                partial(_meet, function, no_rows, len(lefts.handles[at])),
                lefts.handles[at] + rights.handles[at],
            )
            for at in in_use
        )


def _buckets(left: Tables, right: Tables, query: Query, key: pl.Expr) -> pl.DataFrame:
    """Give each key a bucket, in order of first appearance, so that a part's rows usually go to one or two.

    Were keys dealt out by hash, every part would feed every bucket, at a cost that grows as the square.
    """

    def sizes(part: Part) -> pl.LazyFrame:
        return query(part).group_by(key=key.hash(), maintain_order=True).agg(rows=pl.len().cast(pl.Int64))

    keys = pl.concat([left.gather(sizes), right.gather(sizes)]).group_by("key", maintain_order=True).sum()
    return keys.select("key", bucket=pl.col("rows").cum_sum() // (2 * limits.BUCKET_ROWS))


def _placed(query: Query, key: pl.Expr, buckets: pl.DataFrame, parts: list[Part]) -> pl.DataFrame:
    rows = pl.concat([eager(query(part)) for part in parts])
    return rows.with_columns(key.hash().replace_strict(buckets["key"], buckets["bucket"]).alias(BUCKET))


def _meet(
    function: Callable[[pl.DataFrame, pl.DataFrame], T],
    no_rows: pl.DataFrame,
    lefts: int,
    fetched: list[Mapping[str, Held]],
) -> T:
    frames = frames_in(fetched)
    left, right = (pl.concat(side or [no_rows], rechunk=True) for side in (frames[:lefts], frames[lefts:]))
    return function(left, right)


def rebuilt(tables: Tables, table: str, moves: pl.DataFrame, build: Build) -> Tables:
    """Move rows of a table to the parts of other records, and build those parts anew.

    `moves` has each moving `record` in order, with its `destination` record and its `size` in bytes.
    No part may be shared by several files. A part that much arrives in is cut into pieces.
    """
    starts = _starts_of_pieces(tables, moves)
    with tables.runner.scratch() as scratch:
        arriving = Buckets(scratch)
        arriving.fill(
            task_on(parts, partial(_outgoing_rows, table, leaving, starts))
            for parts in tables.groups()
            if (leaving := _within(moves, parts)).height
        )

        def builders() -> Iterator[Task[Any]]:
            for part in (part for part in tables.parts if table in part.heights):
                is_in_part = starts.is_between(part.first_record, part.end_record, closed="left")
                leaving = _within(moves, [part])["record"]
                for span in pairwise([*starts.filter(is_in_part), part.end_record]):
                    function = partial(_build_piece, replace(part, frames=None), span, table, leaving, build)
                    handles = [part.frames, *arriving.handles.pop(span[0], ())]
                    yield Task(function, handles, holds_gil=not part.stored)

        new = [replace(piece, frames=handle) for piece, (handle,) in tables.runner.keep(builders())]
    untouched = [part for part in tables.parts if table not in part.heights]
    return replace(tables, parts=sorted(untouched + new, key=lambda part: (part.first_record, part.records)))


def _within(moves: pl.DataFrame, parts: list[Part]) -> pl.DataFrame:
    first = moves["record"].search_sorted(parts[0].first_record)
    end = moves["record"].search_sorted(parts[-1].end_record)
    return moves.slice(first, end - first).select("record", "destination").cast(INT)


def _starts_of_pieces(tables: Tables, moves: pl.DataFrame) -> pl.Series:
    ordered = moves.select("destination", "size").sort("destination")
    arrived = ordered["size"].cast(INT).cum_sum()
    total_bytes = arrived[-1] if moves.height else 0
    marks = pl.Series(range(limits.ARRIVING_BYTES, total_bytes, limits.ARRIVING_BYTES), dtype=INT)
    cuts = ordered["destination"].gather(arrived.search_sorted(marks)).cast(INT)
    starts_of_parts = pl.Series([part.first_record for part in tables.parts])
    return pl.concat([starts_of_parts, cuts]).unique().sort()


def _outgoing_rows(table: str, moves: pl.DataFrame, starts: pl.Series, parts: list[Part]) -> pl.DataFrame:
    """A row's bucket is the first record of the piece that it goes to."""
    rows = eager(pl.concat(part[table] for part in parts).join(moves.lazy(), on="record"))
    return rows.with_columns(starts.gather(spans_of(rows["destination"], starts)).alias(BUCKET))


def _build_piece(
    bare: Part, span: tuple[int, int], table: str, leaving: pl.Series, build: Build, fetched: list[Any]
) -> tuple[Part, list[Mapping[str, Held]]]:
    part, (first, end) = replace(bare, frames=fetched[0]), span
    is_here = pl.col("record").is_between(first, end, closed="left").fill_null(first == part.first_record)
    frames = {name: eager(part[name].filter(is_here)) for name in part.heights}
    rows_before = frames.pop(table)
    arrived = frames_in(fetched[1:])
    staying = rows_before.filter(~pl.col("record").is_in(leaving.implode()))
    for name, built in build(part, staying, pl.concat(arrived) if arrived else rows_before.clear()).items():
        frames[name] = _in_place_of(rows_before, built, frames[name]) if name in frames else built

    frames = {name: detached(frame) for name, frame in trimmed(frames, part.format).items()}
    errors = eager(part["issues"].filter(is_here, severity="error"))["record"]
    pruned = part.pruned if first == part.first_record else 0
    segment = part.segments[0].spanning(first, end - first, errors.drop_nulls().n_unique(), pruned)
    piece = replace(
        bare,
        heights={name: frame.height for name, frame in frames.items()},
        segments=(segment,),
        issue_counts=count_codes(frames.get("issues", pl.DataFrame())),
        record_shift=0,
        line_shift=0,
        views=(),
    )
    return piece.with_revised(*part.format.public_tables), [frames]


def _in_place_of(rows: pl.DataFrame, built: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """In a part from an export, only some records are built anew."""
    others = stored.join(rows.select("record"), on="record", how="anti", maintain_order="left")
    return pl.concat([others, built], how="diagonal_relaxed").sort("record", maintain_order=True)
