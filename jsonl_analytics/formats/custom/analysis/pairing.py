"""Pairs the rows of two runs by their keys, a bounded bucket at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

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

_KEY = pl.col("^key .*$")
# The shuffle holds a row for each value of its key, so rows go by a short hash of theirs.
_SHORT_HASHES = 4096


class Bucket(NamedTuple):
    sums: pl.DataFrame
    """A row for each value, over the pairs in which both runs have it."""
    pairs: int
    only_old: int
    only_new: int
    example: str | None
    """Of a row without a partner."""


def _key(run: Tables, name: str) -> pl.Expr:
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
) -> list[Bucket]:
    """`values` names the columns to pair in each run."""
    if not on:
        raise UsageError("name the key that pairs the rows, such as --on id")
    old, new = (_with_keys_and_values(run, on, own) for run, own in zip(runs, values, strict=True))
    short_hash = pl.struct(_KEY).hash() % _SHORT_HASHES
    pair = partial(_paired, list(on), len(values[0]))
    buckets = list(shuffle.by_key(old, new, lambda part: part[part.format.main], short_hash, pair))

    example = next((bucket.example for bucket in buckets if bucket.example), None)
    if not any(bucket.pairs for bucket in buckets):
        raise UsageError(f"no row of one run has a partner in the other, such as {example}")
    if example and not common:
        old_rows = counted(sum(own.only_old for own in buckets), "row")
        new_rows = counted(sum(own.only_new for own in buckets), "row")
        rejected = sum(run.counts.rejected for run in runs)
        cause = f", perhaps as validation rejected {counted(rejected, 'record')}" if rejected else ""
        raise UsageError(
            f"{old_rows} of the baseline and {new_rows} of the candidate have no partner{cause}, such as "
            f"{example}; --common compares the rest"
        )
    return buckets


def _paired(on: list[str], values: int, old: pl.DataFrame, new: pl.DataFrame) -> Bucket:
    keys = old.select(_KEY).columns
    for side in (old, new):
        _require_distinct_keys(side, keys, on)
    pairs = old.join(new, on=keys, suffix=" new", maintain_order="left")
    example = None
    for side, other in ((new, old), (old, new)):
        if side.height > pairs.height:
            lone = side.join(other, on=keys, how="anti", maintain_order="left")
            example = f"{_spelt(lone, keys, on)} at {lone['place'][0]}"
    sums = [_sums(at, pairs[f"value {at}"], pairs[f"value {at} new"]) for at in range(values)]
    return Bucket(
        pl.DataFrame(sums), pairs.height, old.height - pairs.height, new.height - pairs.height, example
    )


def _sums(at: int, old: pl.Series, new: pl.Series) -> dict[str, Any]:
    has_old, has_new = old.is_not_null(), new.is_not_null()
    old, new = old.filter(has_old & has_new), new.filter(has_old & has_new)
    differences = new - old
    return {
        "at": at,
        "pairs": len(differences),
        "old": old.sum(),
        "new": new.sum(),
        "differences": differences.sum(),
        "squares": (differences.var(ddof=0) or 0.0) * len(differences),
        "only_in_baseline": (has_old & ~has_new).sum(),
        "only_in_candidate": (has_new & ~has_old).sum(),
    }


def _require_distinct_keys(rows: pl.DataFrame, keys: list[str], on: list[str]) -> None:
    for key, name in zip(keys, on, strict=True):
        if rows[key].has_nulls():
            place = rows.filter(pl.col(key).is_null())["place"][0]
            raise UsageError(f"{place}: the record has no {name} to be paired by; --where can leave it out")
    repeated = rows.filter(pl.struct(keys).is_duplicated())
    if repeated.height:
        twins = repeated.join(repeated.head(1), on=keys, how="semi", maintain_order="left")
        first, second = twins["place"].head(2)
        raise UsageError(
            f"--on {', '.join(on)} does not tell the rows apart: {_spelt(repeated, keys, on)} stands "
            f"at {first} and at {second}; repeat --on to add a key, or narrow the rows with --where"
        )


def _spelt(rows: pl.DataFrame, keys: list[str], on: list[str]) -> str:
    return " with ".join(f"{name} {quote(rows[key][0])}" for key, name in zip(keys, on, strict=True))
