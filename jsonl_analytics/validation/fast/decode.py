"""Turns valid records into columns: proven lines by splitting text, the others from Python values.

The shape is the same either way. Scalars make one frame, with a `has_KEY` column for each optional key.
A list of lists makes a frame of its own with a row for each inner list. A tuple of a string and numbers
becomes `item_0`, `item_1` and so on. A list of strings becomes `entry`, an index into `entries`: a model
offers the same list again and again, and each distinct one is decoded and checked once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, repeat
from operator import contains, itemgetter
from typing import Any

import msgspec
import polars as pl

from jsonl_analytics.validation.fast import splitting
from jsonl_analytics.validation.fast.layouts import Layout
from jsonl_analytics.validation.rules import Row, Rules, pluck
from jsonl_analytics.validation.schema import Schema, type_names

_DTYPES = {"string": pl.String, "integer": pl.Int64, "number": pl.Float64, "boolean": pl.Boolean}


@dataclass(frozen=True)
class Columns:
    """Every frame has `line`, and the lists' frames have `position`. A line's tuples are in order."""

    scalars: pl.DataFrame
    lists: dict[str, pl.DataFrame]
    entries: dict[str, pl.Series]


def _dtype(schema: Schema) -> type[pl.DataType]:
    return _DTYPES[type_names(schema)[0]]


def _item_types(schema: Schema) -> splitting.Types:
    return {f"item_{at}": _dtype(rule) for at, rule in enumerate(schema["items"])}


def _scalar_types(schema: Schema) -> splitting.Types:
    return {key: _dtype(rule) for key, rule in schema["properties"].items() if "items" not in rule}


def _inner_lists(schema: Schema) -> dict[str, Schema]:
    return {key: rule["items"] for key, rule in schema["properties"].items() if "items" in rule}


def _optional_keys(schema: Schema) -> list[str]:
    return [key for key in schema["properties"] if key not in schema["required"]]


@lru_cache(maxsize=8)
def of_no_rows(rules: Rules) -> Columns:
    return from_rows([], [], rules)


def from_rows(rows: list[Row], records_and_lines: list[tuple[int, int]], rules: Rules) -> Columns:
    schema = rules.schema
    places = pl.DataFrame(records_and_lines, schema={"record": pl.Int64, "line": pl.Int64}, orient="row")
    columns = [_series(key, pluck(rows, key), dtype) for key, dtype in _scalar_types(schema).items()]
    for key in _optional_keys(schema):
        columns.append(pl.Series(f"has_{key}", list(map(contains, rows, repeat(key))), pl.Boolean))
    scalars = places.hstack([*columns, pl.Series("extra", list(map(rules.extra, rows)), pl.String)])
    lists, entries = {}, {}
    for key, inner in _inner_lists(schema).items():
        lengths = pl.Series([len(value) if value else 0 for value in pluck(rows, key)], dtype=pl.Int64)
        values = list(chain.from_iterable(filter(None, pluck(rows, key))))
        if isinstance(inner["items"], list):
            items = zip(_item_types(inner).items(), _items(values, inner), strict=True)
            columns = [_series(name, column, dtype) for (name, dtype), column in items]
        else:
            texts = pl.Series("items", [msgspec.json.encode(value) for value in values], pl.Binary)
            entries[key] = texts.cast(pl.String).str.json_decode(splitting.STRINGS)
            columns = [pl.int_range(len(texts), eager=True).alias("entry")]
        lists[key] = splitting.positions(places, lengths).hstack(columns)
    return Columns(scalars, lists, entries)


def _items(tuples: list[list[Any]], schema: Schema) -> Iterator[list[Any]]:
    """A column for each place in the tuples, of which the last may be absent."""
    for at in range(len(schema["items"])):
        if at < schema["minItems"]:
            yield list(map(itemgetter(at), tuples))
        else:
            yield [items[at] if at < len(items) else None for items in tuples]


def _series(name: str, values: list[Any], dtype: type[pl.DataType]) -> pl.Series:
    kinds = set(map(type, values))
    if (dtype.is_integer() and float in kinds) or (dtype.is_float() and int in kinds):
        convert = int if dtype.is_integer() else float
        values = [None if value is None else convert(value) for value in values]
    return pl.Series(name, values, dtype)


def from_lines(lines: pl.DataFrame, layout: Layout, rules: Rules, joined: bytes | None) -> Columns:
    """Decode the `text` of proven lines. Lines with a repeated item in a unique list are left out.

    `joined` is the same text in one piece, where the caller has that at hand.
    """
    schema = rules.schema
    text, lists, entries = lines["text"], {}, {}
    if "," in layout.ending:
        text, joined = text.str.strip_chars_end(" \t,"), None
        layout = replace(layout, ending=layout.ending.rstrip(" \t,"))
    for key, inner in _inner_lists(schema).items():
        if key in layout.keys:
            text, value = splitting.cut_out(text, key, layout)
            joined = None
            if isinstance(inner["items"], list):
                lists[key] = splitting.tuples(lines.select("line"), value, layout, _item_types(inner))
            else:
                lists[key], entries[key] = splitting.string_lists(lines.select("line"), value, layout)
    types = {key: dtype for key, dtype in _scalar_types(schema).items() if key in layout.keys}
    scalars = splitting.scalars(text, joined, layout, types).with_columns(
        *lines.drop("text"),
        *(pl.lit(key in layout.keys).alias(f"has_{key}") for key in _optional_keys(schema)),
    )
    for key, distinct in entries.items():
        if _inner_lists(schema)[key].get("uniqueItems"):
            has_repeat = distinct.list.n_unique() != distinct.list.len()
            if has_repeat.any():
                repeats = lists[key]["line"].filter(has_repeat.gather(lists[key]["entry"]))
                keep = ~pl.col("line").is_in(repeats.implode())
                scalars, lists = scalars.filter(keep), {k: v.filter(keep) for k, v in lists.items()}
    return Columns(scalars, lists, entries)
