"""Small steps on frames."""

import polars as pl

Frames = dict[str, pl.DataFrame]


def eager(rows: pl.LazyFrame) -> pl.DataFrame:
    """For the rows of one part, which fit in memory, and whose order must hold."""
    return rows.collect(engine="in-memory").rechunk()


def detached(frame: pl.DataFrame) -> pl.DataFrame:
    """With its own copy of its strings. A few rows taken from a large frame keep all its text in memory."""
    return frame.with_columns(pl.col(pl.String) + "")


def by_record(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """For each row, the one of `others` with its `record`, or nulls.

    Record numbers in a part are dense, so indexing beats a join.
    """
    records = pl.concat([others["record"], rows["record"]])
    first, last = (records.min(), records.max()) if len(records) else (0, 0)
    assert isinstance(first, int) and isinstance(last, int)
    places = pl.repeat(None, last - first + 1, dtype=pl.UInt32, eager=True)
    places.scatter(others["record"] - first, pl.int_range(others.height, dtype=pl.UInt32, eager=True))
    return others.drop("record").select(pl.all().gather(places.gather(rows["record"] - first)))


def positions_in(sorted_keys: pl.Series, keys: pl.Series) -> pl.Series:
    """Null for a key that is not there. A join would hash all the sorted keys again at each call."""
    at = sorted_keys.search_sorted(keys).clip(upper_bound=len(sorted_keys) - 1)
    return at.set(sorted_keys.gather(at) != keys, None)


def repeated_values(values: pl.Series) -> pl.Series:
    """By sorting, which takes far less memory than a hash table."""
    ordered = values.sort()
    return ordered.filter(ordered == ordered.shift()).unique()
