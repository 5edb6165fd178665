"""The rows that an analysis works on: a dataset's parts, or a frame of the user's own."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import polars as pl

from jsonl_analytics.tables.tables import Tables

T = TypeVar("T")

Source = Tables | pl.LazyFrame


def schema_of(source: Source) -> pl.Schema:
    if isinstance(source, Tables):
        return source.format.tables[source.format.main].schema
    return source.collect_schema()


def each_batch(source: Source, function: Callable[[pl.LazyFrame], T]) -> Iterator[T]:
    """Apply a function to the main table's rows, some at a time. There is at least one batch."""
    if isinstance(source, Tables):
        main = source.format.main
        yield from source.map(lambda part: function(part[main]))
        return
    yield function(pl.LazyFrame(schema=source.collect_schema()))
    for batch in source.collect_batches(chunk_size=100_000):
        yield function(batch.lazy())
