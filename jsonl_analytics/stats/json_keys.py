"""Keys inside a column of JSON text, such as `extra`, as typed values."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.frames import eager
from jsonl_analytics.stats.source import Source, each_batch
from jsonl_analytics.validation.rows import JSON_FAULTS, decode_json

_SAMPLED_VALUES, _MOST_SAMPLED_KEYS, _SAMPLED_DEPTH = 100, 2000, 4
# Polars' JSON paths have no way to escape these.
_UNREACHABLE = re.compile(r"['\\]")


class JsonKey(NamedTuple):
    column: str
    path: tuple[str, ...]

    def text_in(self, objects: pl.Expr) -> pl.Expr:
        """A string comes without its quotes."""
        return objects.str.json_path_match("$" + "".join(f"['{step}']" for step in self.path))


def typed_values(key: JsonKey, source: Source) -> pl.Expr | None:
    """Numbers or booleans if all its values are, and otherwise text. None if no row has a value."""
    if any(map(_UNREACHABLE.search, key.path)):
        return None
    kinds = set().union(*each_batch(source, lambda rows: _kinds(key, rows)))
    text = key.text_in(pl.col(key.column))
    if not kinds:
        return None
    if kinds == {"integer"}:
        return text.cast(pl.Int64)
    if kinds <= {"integer", "number"}:
        return text.cast(pl.Float64)
    return text == "true" if kinds == {"boolean"} else text


def _kinds(key: JsonKey, rows: pl.LazyFrame) -> set[str]:
    # A mark at the start of the key's strings tells "7" from 7.
    opening_quote = rf'("{pl.escape_regex(key.path[-1])}"\s*:\s*")'
    marked = pl.col(key.column).drop_nulls().unique().str.replace_all(opening_quote, "${1}~")
    value = pl.col("value")
    kind = (
        pl.when(value.is_in(["true", "false"])).then(pl.lit("boolean"))
        .when(value.cast(pl.Int64, strict=False).is_not_null()).then(pl.lit("integer"))
        .when(value.str.contains(r"^-?\d+[.e]")).then(pl.lit("number"))
        .otherwise(pl.lit("text"))
    )  # fmt: skip
    values = rows.select(value=key.text_in(marked)).drop_nulls()
    return set(eager(values.select(kind.unique())).to_series())


def sampled_paths(column: str, source: Source) -> list[str]:
    """The dotted paths in some of the column's values, to suggest for one that is misspelt."""

    def some_values(rows: pl.LazyFrame) -> list[str]:
        distinct = pl.col(column).drop_nulls().unique(maintain_order=True)
        return eager(rows.select(distinct.head(_SAMPLED_VALUES))).to_series().to_list()

    paths: dict[str, None] = {}
    for values in each_batch(source, some_values):
        for text in values:
            with suppress(*JSON_FAULTS):
                paths |= dict.fromkeys(_paths_in(decode_json(text), _SAMPLED_DEPTH))
        if len(paths) > _MOST_SAMPLED_KEYS:
            break
    return list(paths)[:_MOST_SAMPLED_KEYS]


def _paths_in(value: Any, depth: int) -> Iterator[str]:
    if not isinstance(value, dict) or depth == 0:
        return
    for key, item in value.items():
        if item is not None and not _UNREACHABLE.search(key):
            yield key
            yield from (f"{key}.{rest}" for rest in _paths_in(item, depth - 1))
