"""Brings together the rows of two corpora that have the same key, a bounded bucket at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import polars as pl

from jsonl_analytics.engine.content import Content
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.errors import UsageError
from jsonl_analytics.loaders.format import Part, eager, gather

T = TypeVar("T")

BUCKET_ROWS = 200_000


def by_key(
    left: Corpus,
    right: Corpus,
    query: Callable[[Part], pl.LazyFrame],
    key: pl.Expr,
    function: Callable[[pl.DataFrame, pl.DataFrame], T],
) -> Iterator[T]:
    """Call `function` on the two sides' rows of each bucket. Rows keep their order within a side."""
    if left.runner.is_remote != right.runner.is_remote:
        raise UsageError("read both runs with the same executor")
    split = partial(_split, query, key, _buckets(left, right, query, key))
    with left.runner.scratch() as runner:
        found: dict[int, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
        for at, side in enumerate((left, right)):
            for buckets, handle in runner.keep(side.task(split, refs) for refs in side.groups()):
                for slot, bucket in enumerate(buckets):
                    found[bucket][at].append(runner.pick(handle, slot))
        yield from runner.run(
            (partial(_meet, function, len(lefts)), lefts + rights) for lefts, rights in found.values()
        )


def _buckets(
    left: Corpus, right: Corpus, query: Callable[[Part], pl.LazyFrame], key: pl.Expr
) -> pl.DataFrame:
    """Each key's bucket. They fill in order of first appearance, so a part's rows usually go to one or two.

    Were keys dealt out by hash, every part would feed every bucket, at a cost that grows as the square.
    """

    def sizes(part: Part) -> pl.LazyFrame:
        return query(part).group_by(key=key.hash(), maintain_order=True).agg(rows=pl.len().cast(pl.Int64))

    keys = pl.concat([gather(left, sizes), gather(right, sizes)]).group_by("key", maintain_order=True).sum()
    return keys.select("key", bucket=pl.col("rows").cum_sum() // (2 * BUCKET_ROWS))


def _split(
    query: Callable[[Part], pl.LazyFrame], key: pl.Expr, buckets: pl.DataFrame, parts: Iterator[Part]
) -> tuple[list[int], list[Content]]:
    rows = pl.concat([eager(query(part)) for part in parts])
    if not rows.height:
        return [0], [Content({"rows": rows})]
    placed = rows.with_columns(_bucket=key.hash().replace_strict(buckets["key"], buckets["bucket"]))
    found = placed.partition_by("_bucket", as_dict=True, include_key=False)
    return [bucket for (bucket,) in found], [Content({"rows": frame}) for frame in found.values()]


def _meet(function: Callable[[pl.DataFrame, pl.DataFrame], T], lefts: int, handles: list[list[Content]]) -> T:
    frames = [eager(handle[0].tables["rows"].lazy()) for handle in handles]
    left, right = (
        pl.concat([frames[0].clear(), *side], rechunk=True) for side in (frames[:lefts], frames[lefts:])
    )
    return function(left, right)
