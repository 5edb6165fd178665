"""Operations on Polars frames that several packages need."""

from collections.abc import Sequence

import polars as pl

Frames = dict[str, pl.DataFrame]


def eager(rows: pl.LazyFrame) -> pl.DataFrame:
    """Collect the rows of one part, which fit in memory, and whose order must hold."""
    return rows.collect(engine="in-memory").rechunk()


def detached(frame: pl.DataFrame) -> pl.DataFrame:
    """Copy a frame's strings, as a few rows taken from a large frame keep all its text in memory."""
    return frame.with_columns(pl.col(pl.String) + "")


def by_record(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Give, for each of `rows`, the row of `others` with the same `record`, or nulls.

    Record numbers in a part are dense, so indexing beats a join.
    """
    records = pl.concat([others["record"], rows["record"]])
    first, last = (records.min(), records.max()) if len(records) else (0, 0)
    assert isinstance(first, int) and isinstance(last, int)
    places = pl.repeat(None, last - first + 1, dtype=pl.UInt32, eager=True)
    places.scatter(others["record"] - first, pl.int_range(others.height, dtype=pl.UInt32, eager=True))
    return others.drop("record").select(pl.all().gather(places.gather(rows["record"] - first)))


def positions_in(sorted_keys: pl.Series, keys: pl.Series) -> pl.Series:
    """Give each key's index, or null if it is absent. A join would hash `sorted_keys` again at each call."""
    at = sorted_keys.search_sorted(keys).clip(upper_bound=len(sorted_keys) - 1)
    return at.set(sorted_keys.gather(at) != keys, None)


def spans_of(numbers: pl.Series, starts: Sequence[int] | pl.Series) -> pl.Series:
    """Give the index of the span that each number lies in, such as a line's file or a record's part.

    `starts` is sorted. An empty span has the same start as the next one, and so gets no number.
    """
    return pl.Series(starts, dtype=pl.Int64).search_sorted(numbers.cast(pl.Int64), side="right") - 1


def repeated_values(values: pl.Series) -> pl.Series:
    """Find the values that occur twice or more by sorting, which takes far less memory than a hash table."""
    ordered = values.sort()
    return ordered.filter(ordered == ordered.shift()).unique()


def with_positions(rows: pl.DataFrame, lengths: pl.Series) -> pl.DataFrame:
    """Repeat each row for each item of its list, with the item's `position`. A null length gives no row."""
    ranges = rows.with_columns(position=pl.int_ranges(lengths, eager=True))
    return ranges.explode("position", empty_as_null=False, keep_nulls=False)
