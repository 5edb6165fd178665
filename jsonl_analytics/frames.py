"""Small steps on frames."""

import polars as pl

Frames = dict[str, pl.DataFrame]


def eager(rows: pl.LazyFrame) -> pl.DataFrame:
    """For the rows of one part, which fit in memory, and whose order must hold."""
    return rows.collect(engine="in-memory").rechunk()


def detached(frame: pl.DataFrame) -> pl.DataFrame:
    """With its own copy of its strings. A few rows taken from a large frame keep all its text in memory."""
    return frame.with_columns(pl.col(pl.String) + "")


def parents_of(children: pl.DataFrame, parents: pl.DataFrame) -> pl.DataFrame:
    """Each child's parent, or nulls. Record numbers in a part are dense, so indexing beats a join."""
    records = pl.concat([parents["record"], children["record"]])
    first, last = (records.min(), records.max()) if len(records) else (0, 0)
    assert isinstance(first, int) and isinstance(last, int)
    rows = pl.repeat(None, last - first + 1, dtype=pl.UInt32, eager=True)
    rows.scatter(parents["record"] - first, pl.int_range(parents.height, dtype=pl.UInt32, eager=True))
    return parents.drop("record").select(pl.all().gather(rows.gather(children["record"] - first)))
