"""Pairs the rows of two runs by their keys, a bounded bucket at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.custom.analysis.columns import main_columns
from jsonl_analytics.questions.facts import as_text
from jsonl_analytics.stats.fields import field
from jsonl_analytics.tables import shuffle
from jsonl_analytics.tables.declarations import FLOAT
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.issues import quote
from jsonl_analytics.wording import counted

T = TypeVar("T")
_KEY = pl.col("^key .*$")
# The shuffle holds a row for each value of its key, so rows go by a short hash of theirs.
_SHORT_HASHES = 4096


class Paired(NamedTuple):
    rows: pl.DataFrame

    def value(self, at: int) -> tuple[pl.Series, pl.Series]:
        """The baseline's and the candidate's."""
        return self.rows[f"value {at}"], self.rows[f"value {at} new"]


class Bucket(NamedTuple, Generic[T]):
    result: T
    pairs: int
    lone: tuple[int, int]
    """The rows of each run that have no partner."""
    example: str | None

    @property
    def unpaired(self) -> int:
        return sum(self.lone)


def _key(run: Tables, name: str) -> pl.Expr:
    """A key of the user's that is called `file` or `line` comes before our column."""
    if name in run.format.aliases:
        return run.format.aliases[name]
    return field(name, run, run.format.aliases, f"--on {name}: {run.name} has no column or key")


def key_columns(run: Tables, on: Sequence[str]) -> set[str]:
    return {column for name in on for column in _key(run, name).meta.root_names()} & main_columns(run).keys()


def _with_keys_and_values(run: Tables, on: Sequence[str], values: Sequence[str]) -> Tables:
    """Keys are text, as one run's schema may have numbers where the other's has strings."""
    main = run.format.main
    columns = [pl.format("{}:{}", "file", "line").alias("place")]
    for at, key in enumerate(_key(run, name) for name in on):
        (dtype,) = run.format.tables[main].frame([]).select(key).dtypes
        columns.append(as_text(key, dtype).alias(f"key {at}"))
    columns += (
        pl.col(name).cast(FLOAT).fill_nan(None).alias(f"value {at}") for at, name in enumerate(values)
    )
    return run.with_view(main, partial(_selected, columns))


def _selected(columns: list[pl.Expr], part: Part) -> pl.LazyFrame:
    return part[part.format.main].select(columns)


def paired_buckets(
    runs: tuple[Tables, Tables],
    on: Sequence[str],
    values: Sequence[Sequence[str]],
    common: bool,
    function: Callable[[Paired], T],
) -> list[Bucket[T]]:
    """`values` names the columns to pair in each run."""
    if not on:
        raise UsageError("name the key that pairs the rows, such as --on id")
    old, new = (_with_keys_and_values(run, on, own) for run, own in zip(runs, values, strict=True))
    short_hash = pl.struct(_KEY).hash() % _SHORT_HASHES
    pair = partial(_paired, list(on), function)
    buckets = list(shuffle.by_key(old, new, lambda part: part[part.format.main], short_hash, pair))

    example = next((bucket.example for bucket in buckets if bucket.example), None)
    if not any(bucket.pairs for bucket in buckets):
        raise UsageError(f"no row of one run has a partner in the other, such as {example}")
    if example and not common:
        old_rows, new_rows = (counted(sum(own.lone[at] for own in buckets), "row") for at in (0, 1))
        rejected = sum(run.counts.rejected for run in runs)
        cause = f", perhaps as validation rejected {counted(rejected, 'record')}" if rejected else ""
        raise UsageError(
            f"{old_rows} of the baseline and {new_rows} of the candidate have no partner{cause}, such as "
            f"{example}; --common compares the rest"
        )
    return buckets


def _paired(
    on: list[str], function: Callable[[Paired], T], old: pl.DataFrame, new: pl.DataFrame
) -> Bucket[T]:
    keys = old.select(_KEY).columns
    for side in (old, new):
        _require_distinct_keys(side, keys, on)
    pairs = old.join(new, on=keys, suffix=" new", maintain_order="left")
    example = None
    for side, other in ((new, old), (old, new)):
        if side.height > pairs.height:
            lone = side.join(other, on=keys, how="anti", maintain_order="left")
            example = f"{_spelt(lone, keys, on)} at {lone['place'][0]}"
    lone_rows = old.height - pairs.height, new.height - pairs.height
    return Bucket(function(Paired(pairs)), pairs.height, lone_rows, example)


def _require_distinct_keys(rows: pl.DataFrame, keys: list[str], on: list[str]) -> None:
    for key, name in zip(keys, on, strict=True):
        if rows[key].has_nulls():
            place = rows.filter(pl.col(key).is_null())["place"][0]
            raise UsageError(f"{place}: the record has no {name} to be paired by; --where can leave it out")
    repeated = rows.filter(pl.struct(keys).is_duplicated())
    if repeated.height:
        first, second = repeated.join(repeated.head(1), on=keys, how="semi", maintain_order="left")["place"][
            :2
        ]
        raise UsageError(
            f"--on {', '.join(on)} does not tell the rows apart: {_spelt(repeated, keys, on)} stands "
            f"at {first} and at {second}; repeat --on to add a key, or narrow the rows with --where"
        )


def _spelt(rows: pl.DataFrame, keys: list[str], on: list[str]) -> str:
    return " with ".join(f"{name} {quote(rows[key][0])}" for key, name in zip(keys, on, strict=True))
