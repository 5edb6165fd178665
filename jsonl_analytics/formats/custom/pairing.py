"""Pairs the rows of two runs by their keys, a bounded bucket at a time."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.comparing.standings import common_hint
from jsonl_analytics.core import shuffle
from jsonl_analytics.core.declarations import FLOAT
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.custom.means import main_columns, selected
from jsonl_analytics.query.facts import as_text
from jsonl_analytics.query.fields import field
from jsonl_analytics.query.grouping import Keys
from jsonl_analytics.validation.issues import quote
from jsonl_analytics.wording import counted

_KEY = pl.col("^key .*$")
# The shuffle holds a row for each value of its key, so rows go by a short hash of theirs.
_SHORT_HASHES = 4096


class Bucket(NamedTuple):
    sums: pl.DataFrame
    """A row for each value, over the pairs in which both runs have it."""
    group_sums: pl.DataFrame | None
    pairs: int
    only_old: int
    only_new: int
    example: str | None
    """Of a row without a partner."""


def _key(run: Tables, name: str) -> pl.Expr:
    return field(name, run, run.format.aliases, f"--on {name}: {run.name} has no column or key")


def key_columns(run: Tables, on: Sequence[str]) -> set[str]:
    return {column for name in on for column in _key(run, name).meta.root_names()} & main_columns(run).keys()


def _with_keys_and_values(
    run: Tables, on: Sequence[str], values: Sequence[str], groups: Sequence[pl.Expr]
) -> Tables:
    """Keys are text, as one run's schema may have numbers where the other's has strings."""
    main = run.format.main
    columns = [pl.format("{}:{}", "file", "line").alias("place"), *groups]
    for at, key in enumerate(_key(run, name) for name in on):
        (dtype,) = run.format.tables[main].frame([]).select(key).dtypes
        columns.append(as_text(key, dtype).alias(f"key {at}"))
    columns += (
        pl.col(name).cast(FLOAT).fill_nan(None).alias(f"value {at}") for at, name in enumerate(values)
    )
    return run.with_view(main, partial(selected, columns))


def paired_buckets(
    runs: tuple[Tables, Tables],
    on: Sequence[str],
    values: Sequence[Sequence[str]],
    groups: Keys,
) -> list[Bucket]:
    """`values` names the columns to pair in each run. A pair is in the group of the baseline's row."""
    if not on:
        raise UsageError("name the key that pairs the rows, such as --on id")
    of_baseline = [key.alias(name) for key, name in zip(groups.expressions, groups.names, strict=True)]
    dtypes = runs[0].format.tables[runs[0].format.main].frame([]).select(of_baseline).schema
    nulls = [pl.lit(None, dtype).alias(name) for name, dtype in dtypes.items()]
    old = _with_keys_and_values(runs[0], on, values[0], of_baseline)
    new = _with_keys_and_values(runs[1], on, values[1], nulls)
    short_hash = pl.struct(_KEY).hash() % _SHORT_HASHES
    pair = partial(_paired, list(on), len(values[0]), groups.names)
    return list(shuffle.by_key(old, new, lambda part: part[part.format.main], short_hash, pair))


def require_partners(runs: tuple[Tables, Tables], buckets: list[Bucket], common: bool) -> None:
    example = next((bucket.example for bucket in buckets if bucket.example), None)
    pairs = sum(bucket.pairs for bucket in buckets)
    if not pairs:
        raise UsageError(f"no row of one run has a partner in the other, such as {example}")
    if example and not common:
        only_old, only_new = sum(own.only_old for own in buckets), sum(own.only_new for own in buckets)
        cause = ", perhaps as validation rejected some" if any(run.counts.rejected for run in runs) else ""
        raise UsageError(
            f"{counted(only_old, 'row')} of the baseline and {counted(only_new, 'row')} of the candidate "
            f"have no partner{cause}, such as {example}; {common_hint(pairs, only_old + only_new)}"
        )


def _paired(on: list[str], values: int, groups: list[str], old: pl.DataFrame, new: pl.DataFrame) -> Bucket:
    keys = old.select(_KEY).columns
    for side in (old, new):
        _require_distinct_keys(side, keys, on)
    pairs = old.join(new, on=keys, suffix=" new", maintain_order="left")
    example = None
    for side, other in ((new, old), (old, new)):
        if side.height > pairs.height:
            lone = side.join(other, on=keys, how="anti", maintain_order="left")
            example = f"{_spelt(lone, keys, on)} at {lone['place'][0]}"
    group_sums = _sums(pairs, values, groups) if groups else None
    only_old, only_new = old.height - pairs.height, new.height - pairs.height
    return Bucket(_sums(pairs, values, []), group_sums, pairs.height, only_old, only_new, example)


def _sums(pairs: pl.DataFrame, values: int, groups: list[str]) -> pl.DataFrame:
    frames = []
    for at in range(values):
        old, new = pl.col(f"value {at}"), pl.col(f"value {at} new")
        has_both = old.is_not_null() & new.is_not_null()
        sums = {
            "pairs": has_both.sum(),
            "only_in_baseline": (old.is_not_null() & new.is_null()).sum(),
            "only_in_candidate": (new.is_not_null() & old.is_null()).sum(),
        }
        for name, value in (("baseline", old), ("candidate", new), ("difference", new - old)):
            sums[f"{name}:sum"] = value.filter(has_both).sum()
            sums[f"{name}:squares"] = value.filter(has_both).var(ddof=0).fill_null(0) * has_both.sum()
        found = pairs.group_by(groups).agg(**sums) if groups else pairs.select(**sums)
        frames.append(found.with_columns(metric_index=at))
    return pl.concat(frames)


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
