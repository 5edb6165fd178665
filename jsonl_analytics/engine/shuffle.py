"""Brings together the rows of two corpora that have the same key, a bounded bucket at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import polars as pl

from jsonl_analytics.engine.content import Content
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.errors import UsageError
from jsonl_analytics.loaders.format import Part

T = TypeVar("T")

BUCKET_ROWS = 200_000


def by_key(
    left: Corpus,
    right: Corpus,
    query: Callable[[Part], pl.LazyFrame],
    key: list[str],
    function: Callable[[pl.DataFrame, pl.DataFrame], T],
) -> Iterator[T]:
    """Call `function` on the two sides' rows of each bucket. Rows keep their order within a side."""
    if left.runner.is_remote != right.runner.is_remote:
        raise UsageError("read both runs with the same executor")
    buckets = max(left.counts.accepted, right.counts.accepted) // BUCKET_ROWS + 1
    split = partial(_split, query, key, buckets)
    with left.runner.scratch() as runner:
        sides = [
            [handle for _, handle in runner.keep(side.task(split, refs) for refs in side.groups())]
            for side in (left, right)
        ]
        meet = partial(_meet, function, len(sides[0]))
        yield from runner.run(
            (meet, [runner.pick(handle, bucket) for side in sides for handle in side])
            for bucket in range(buckets)
        )


def _split(
    query: Callable[[Part], pl.LazyFrame], key: list[str], buckets: int, parts: Iterator[Part]
) -> tuple[None, list[Content]]:
    rows = pl.concat([query(part).collect(engine="in-memory") for part in parts])
    found = rows.with_columns(_bucket=rows.select(key).hash_rows() % buckets).partition_by(
        "_bucket", as_dict=True, include_key=False
    )
    return None, [Content({"rows": found.get((bucket,), rows.clear())}) for bucket in range(buckets)]


def _meet(function: Callable[[pl.DataFrame, pl.DataFrame], T], lefts: int, handles: list[list[Content]]) -> T:
    frames = [handle[0].tables["rows"].lazy().collect(engine="in-memory") for handle in handles]
    return function(pl.concat(frames[:lefts], rechunk=True), pl.concat(frames[lefts:], rechunk=True))
