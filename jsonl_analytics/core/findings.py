"""The result of a format's rules that span rows. `reading/reconciling.py` applies it to the parts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.part import Part
from jsonl_analytics.frames import Frames
from jsonl_analytics.validation.issues import flag


class Rework(NamedTuple):
    """`view` replaces a table in every part. It gets those of `rows` whose `record` lies in that part."""

    table: str
    rows: pl.DataFrame
    view: Callable[[pl.DataFrame, Part], pl.LazyFrame]


@dataclass(frozen=True)
class Findings:
    issues: list[pl.DataFrame] = field(default_factory=list)
    """Each frame comes from `finding`. Its column `earlier` has the other record concerned."""
    updates: Frames = field(default_factory=dict)
    """Each table gets these new values in the rows with the same `record`, and `position` if there is one."""
    additions: Frames = field(default_factory=dict)
    """Each table gains these rows, which belong to no record."""
    reworks: list[Rework] = field(default_factory=list)


def finding(rows: pl.DataFrame, code: str, field: str | None, message: pl.Expr) -> pl.DataFrame:
    return flag(rows, code, field, message).with_columns(rows["earlier"])


def later_repeats(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Give the rows whose keys an earlier row has, with its `earlier` record and its `earlier_place`."""
    repeated = rows.filter(pl.struct(keys).is_duplicated())
    return repeated.with_columns(
        earlier=pl.col("record").first().over(keys),
        earlier_place=pl.format("{}:{}", "file", "line").first().over(keys),
    ).filter(pl.col("record") != pl.col("earlier"))
