"""Pairs two runs row by row, which needs no shuffle, where they have the same keys in the same order."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import NamedTuple, TypeVar

import polars as pl

from jsonl_analytics.core.part import Part, Query
from jsonl_analytics.core.tables import PARTS_IN_A_TASK, Tables, task_on
from jsonl_analytics.frames import eager

T = TypeVar("T")


class Outline(NamedTuple):
    starts: list[int]
    """The row at which each part starts, and then the number of rows."""
    digest: int
    """The sum of each key's hash times its row's number, which is the same however the rows are split."""

    def matches(self, other: "Outline") -> bool:
        return self.starts[-1] == other.starts[-1] and self.digest == other.digest


def outline_of(tables: Tables, key: pl.Expr) -> Outline:
    sums = list(tables.stream(partial(_key_sums, key)))
    starts = list(accumulate((rows for rows, _, _ in sums), initial=0))
    digest = sum(start * plain + weighted for start, (_, plain, weighted) in zip(starts, sums, strict=False))
    return Outline(starts, digest)


def _key_sums(key: pl.Expr, part: Part) -> tuple[int, int, int]:
    hashes = eager(part[part.format.main].select(key.hash())).to_series().cast(pl.Int128)
    numbers = pl.int_range(1, len(hashes) + 1, eager=True)
    return len(hashes), int(hashes.sum()), int((hashes * numbers).sum())


def row_by_row(
    sides: tuple[Tables, Tables],
    outlines: tuple[Outline, Outline],
    query: Query,
    function: Callable[[pl.DataFrame, pl.DataFrame], T],
) -> Iterator[T]:
    """Call `function` on the same stretch of both sides' rows. Their outlines must match."""
    (left, right), (left_starts, right_starts) = sides, (outline.starts for outline in outlines)
    right.runner.require_open()
    tasks = []
    for at in range(0, len(left.parts), PARTS_IN_A_TASK):
        lefts = left.parts[at : at + PARTS_IN_A_TASK]
        start, end = left_starts[at], left_starts[at + len(lefts)]
        if start < end:
            first, last = bisect_right(right_starts, start) - 1, bisect_left(right_starts, end)
            meet = partial(_meet, query, function, len(lefts), start - right_starts[first])
            tasks.append(task_on([*lefts, *right.parts[first:last]], meet))
    return left.runner.results(tasks)


def _meet(
    query: Query,
    function: Callable[[pl.DataFrame, pl.DataFrame], T],
    lefts: int,
    skip: int,
    parts: list[Part],
) -> T:
    frames = [eager(query(part)) for part in parts]
    left = pl.concat(frames[:lefts])
    return function(left, pl.concat(frames[lefts:]).slice(skip, left.height))
