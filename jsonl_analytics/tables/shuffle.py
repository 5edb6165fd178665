"""Brings together the rows of two runs that have the same key, a bounded bucket at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.part import Part, Query
from jsonl_analytics.tables.running.runners import Task
from jsonl_analytics.tables.running.storage import Held, Spill
from jsonl_analytics.tables.tables import Tables, task_on

T = TypeVar("T")

BUCKET_ROWS = 200_000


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
    split = partial(_split, query, key, _buckets(left, right, query, key))
    with left.runner.scratch() as runner:
        found: dict[int, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
        for at, side in enumerate((left, right)):
            side.runner.require_open()
            for buckets, handles in runner.keep(task_on(parts, split) for parts in side.groups()):
                for bucket, handle in zip(buckets, handles, strict=True):
                    found[bucket][at].append(handle)
        yield from runner.results(
            Task(partial(_meet, function, len(lefts)), lefts + rights) for lefts, rights in found.values()
        )


def _buckets(left: Tables, right: Tables, query: Query, key: pl.Expr) -> pl.DataFrame:
    """Each key's bucket. They fill in order of first appearance, so a part's rows usually go to one or two.

    Were keys dealt out by hash, every part would feed every bucket, at a cost that grows as the square.
    """

    def sizes(part: Part) -> pl.LazyFrame:
        return query(part).group_by(key=key.hash(), maintain_order=True).agg(rows=pl.len().cast(pl.Int64))

    keys = pl.concat([left.gather(sizes), right.gather(sizes)]).group_by("key", maintain_order=True).sum()
    return keys.select("key", bucket=pl.col("rows").cum_sum() // (2 * BUCKET_ROWS))


def _split(
    query: Query, key: pl.Expr, buckets: pl.DataFrame, parts: list[Part]
) -> tuple[list[int], list[Mapping[str, Held]]]:
    rows = pl.concat([eager(query(part)) for part in parts])
    if not rows.height:
        return [0], [{"rows": rows}]
    placed = rows.with_columns(key.hash().replace_strict(buckets["key"], buckets["bucket"]).alias(":bucket"))
    found = placed.partition_by(":bucket", as_dict=True, include_key=False)
    return [bucket for (bucket,) in found], [{"rows": frame} for frame in found.values()]


def _meet(
    function: Callable[[pl.DataFrame, pl.DataFrame], T], lefts: int, fetched: list[Mapping[str, Held]]
) -> T:
    frames = [eager(own["rows"].lazy()) for own in fetched]
    left, right = (
        pl.concat([frames[0].clear(), *side], rechunk=True) for side in (frames[:lefts], frames[lefts:])
    )
    return function(left, right)


class Buckets:
    """Rows put aside by the hash of some columns, to come back a bounded bucket at a time."""

    def __init__(self, columns: list[str], count: int) -> None:
        self._columns, self._count = columns, count
        self._held: dict[tuple[int, ...], list[Held]] = defaultdict(list)
        self._spill = Spill()

    def __bool__(self) -> bool:
        return bool(self._held)

    def add(self, rows: pl.DataFrame) -> None:
        rows = rows.with_columns((rows.select(self._columns).hash_rows() % self._count).alias(":bucket"))
        for bucket, frame in rows.partition_by(":bucket", as_dict=True, include_key=False).items():
            self._held[bucket].append(self._spill.hold(frame))

    def __iter__(self) -> Iterator[list[pl.DataFrame]]:
        for bucket in sorted(self._held):
            yield [eager(held.lazy()) for held in self._held[bucket]]
