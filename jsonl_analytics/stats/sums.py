"""Sums by key that come out the same however the rows were split into parts.

A column whose name starts with `min_` or `max_` keeps its extreme. Every other is added up.
"""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.frames import detached

# A column of the user's has only letters, digits and `_` in its name, so it can never have these.
_FINE, _ALL = " (fine)", ":all"
_GRID = 2.0**16


def coarsened(
    rows: pl.DataFrame | pl.LazyFrame, keys: Sequence[str], any_order: bool = False
) -> pl.DataFrame:
    """Add partial sums up by fewer keys."""
    ways = {"min_": pl.Expr.min, "max_": pl.Expr.max}
    names = (name for name in rows.collect_schema() if name not in keys)
    groups = rows.lazy().group_by(keys).agg(ways.get(name[:4], pl.Expr.sum)(pl.col(name)) for name in names)
    return detached(groups.collect(engine="streaming" if any_order else "in-memory"))


def of_part(
    rows: pl.DataFrame, keys: Sequence[str], values: Mapping[str, pl.Expr], any_order: bool = False
) -> pl.DataFrame:
    """Sum the values of one part by key, for a `Total` to add up.

    `any_order` is faster on many rows. It is not for values near the grid's step, such as costs, whose
    last digit would then change from one call to the next.
    """
    if not keys:
        rows, keys = rows.with_columns(pl.lit(True).alias(_ALL)), [_ALL]
    frame = rows.select(*keys, **values).lazy()
    schema = frame.collect_schema()
    # Floats on a coarse grid add exactly, and what is left of each is too small for its rounding to show.
    split = []
    for name in values:
        if schema[name] == pl.Float64 and name[:4] not in ("min_", "max_"):
            value = pl.col(name)
            coarse = pl.when(value.abs() < 2.0**36).then((value * _GRID).floor() / _GRID).otherwise(value)
            split += [coarse.alias(name), (value - coarse).alias(name + _FINE)]
    groups = coarsened(frame.with_columns(split), keys, any_order)
    return groups.cast({name: pl.Int64 for name in values if groups.schema[name].is_integer()})


class Total:
    """A total adds partial sums up as they come, in memory that grows only with the number of keys."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys or [_ALL]
        self._frames: list[pl.DataFrame] = []

    def add(self, *frames: pl.DataFrame) -> None:
        self._frames += frames
        unmerged_rows = sum(frame.height for frame in self._frames[1:])
        if unmerged_rows > max(limits.UNMERGED_SUM_ROWS, self._frames[0].height):
            self._frames = [self._merged()]

    def _merged(self) -> pl.DataFrame:
        return coarsened(pl.concat(self._frames, how="diagonal"), self._keys)

    def result(self) -> pl.DataFrame:
        """Give the sums, sorted by key."""
        frame = self._merged().sort(self._keys, nulls_last=True)
        fine = [name for name in frame.columns if name.endswith(_FINE)]
        whole = (pl.col(name.removesuffix(_FINE)) + pl.col(name) for name in fine)
        return frame.with_columns(whole).drop(*fine, _ALL, strict=False)


def total(frames: Iterable[pl.DataFrame], keys: Sequence[str]) -> pl.DataFrame:
    running = Total(keys)
    for frame in frames:
        running.add(frame)
    return running.result()


def one() -> pl.Expr:
    """Give a value whose sum counts rows."""
    return pl.repeat(1, pl.len(), dtype=pl.Int64)


def ratio(numerator: str | pl.Expr, denominator: str | pl.Expr) -> pl.Expr:
    """Divide, and give null, never NaN or infinity, where the ratio is undefined."""
    top, bottom = (pl.col(x) if isinstance(x, str) else x for x in (numerator, denominator))
    return finite(top / bottom)


def finite(value: pl.Expr) -> pl.Expr:
    return pl.when(value.is_finite()).then(value)
