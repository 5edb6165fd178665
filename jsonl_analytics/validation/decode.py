"""Turns valid records into columns: proven lines by splitting text, the others from Python values.

The shape is the same either way. Scalars make one frame, with a `has_KEY` column for each optional key.
A list of lists makes a frame of its own with a row for each inner list: `items` if that is a list of
strings, or `item_0`, `item_1` and so on if it is a tuple of a string and numbers.
"""

from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from jsonl_analytics.validation.layouts import Layout
from jsonl_analytics.validation.rows import Row, Rules, decode_json
from jsonl_analytics.validation.schema import Schema, type_names

_DTYPES = {"string": pl.String, "integer": pl.Int64, "number": pl.Float64, "boolean": pl.Boolean}
_STRINGS = pl.List(pl.String)


@dataclass(frozen=True)
class Columns:
    """Every frame has `line`, and the lists' frames have `position`."""

    scalars: pl.DataFrame
    lists: dict[str, pl.DataFrame]


def _dtype(schema: Schema) -> type[pl.DataType]:
    return _DTYPES[type_names(schema)[0]]


def _scalar_types(schema: Schema) -> dict[str, type[pl.DataType]]:
    return {key: _dtype(rule) for key, rule in schema["properties"].items() if "items" not in rule}


def _inner_lists(schema: Schema) -> dict[str, Schema]:
    return {key: rule["items"] for key, rule in schema["properties"].items() if "items" in rule}


def _optional_keys(schema: Schema) -> list[str]:
    return [key for key in schema["properties"] if key not in schema["required"]]


def from_rows(rows: list[Row], places: pl.DataFrame, rules: Rules) -> Columns:
    """`places` has a row for each of `rows`, and its columns are copied to every frame."""
    schema = rules.checker.schema
    scalars = places.with_columns(
        *(
            _series(key, [row.get(key) for row in rows], dtype)
            for key, dtype in _scalar_types(schema).items()
        ),
        *(
            pl.Series(f"has_{key}", [key in row for row in rows], pl.Boolean)
            for key in _optional_keys(schema)
        ),
        pl.Series("extra", [rules.extra(row) for row in rows], pl.String),
    )
    lists = {}
    for key, inner in _inner_lists(schema).items():
        lengths = pl.Series([len(row.get(key, ())) for row in rows], dtype=pl.Int64)
        frame = places.with_columns(position=pl.int_ranges(lengths, eager=True)).explode("position")
        values = [value for row in rows for value in row.get(key, ())]
        if isinstance(inner["items"], list):
            columns = [
                _series(
                    f"item_{at}", [value[at] if at < len(value) else None for value in values], _dtype(rule)
                )
                for at, rule in enumerate(inner["items"])
            ]
        else:
            texts = pl.Series("items", [msgspec.json.encode(value) for value in values], pl.Binary)
            columns = [texts.cast(pl.String).str.json_decode(_STRINGS)]
        lists[key] = frame.hstack(columns)
    return Columns(scalars, lists)


def _series(name: str, values: list[Any], dtype: type[pl.DataType]) -> pl.Series:
    if dtype.is_numeric():
        convert = int if dtype.is_integer() else float
        values = [None if value is None else convert(value) for value in values]
    return pl.Series(name, values, dtype)


def from_lines(lines: pl.DataFrame, layout: Layout, rules: Rules) -> Columns:
    """Decode the `text` of proven lines. Lines with a repeated item in a unique list are left out."""
    schema = rules.checker.schema
    text, lists = lines["text"], {}
    for key, inner in _inner_lists(schema).items():
        if key in layout.keys:
            text, value = _cut_out(text, key, layout)
            lists[key] = _inner_frame(lines.select("line"), value, inner, layout)
    if text.str.strip_chars_end(" \t\r").str.ends_with(",").any():
        text = text.str.strip_chars_end(" \t\r,")
    types = {key: dtype for key, dtype in _scalar_types(schema).items() if key in layout.keys}
    # Whole numbers may be spelt 3.0.
    as_read = {key: pl.Float64 if dtype is pl.Int64 else dtype for key, dtype in types.items()}
    decoded = pl.read_ndjson(text.str.join("\n").cast(pl.Binary).item(), schema=as_read)
    has_extra = not set(layout.keys) <= schema["properties"].keys()
    scalars = decoded.cast(pl.Schema(types)).with_columns(
        lines["line"],
        *(pl.lit(key in layout.keys).alias(f"has_{key}") for key in _optional_keys(schema)),
        *([pl.Series("extra", [rules.extra(decode_json(line)) for line in text])] if has_extra else []),
    )
    for key, frame in lists.items():
        if _inner_lists(schema)[key].get("uniqueItems"):
            repeats = frame["line"].filter(frame["items"].list.n_unique() != frame["items"].list.len())
            if len(repeats):
                keep = ~pl.col("line").is_in(repeats.implode())
                scalars, lists = scalars.filter(keep), {k: v.filter(keep) for k, v in lists.items()}
    return Columns(scalars, lists)


def _halves(text: pl.Series, separator: str) -> tuple[pl.Series, pl.Series]:
    halves = text.str.splitn(separator, 2).struct
    return halves[0], halves[1]


def _cut_out(text: pl.Series, key: str, layout: Layout) -> tuple[pl.Series, pl.Series]:
    """The lines with 0 for this key's value, and that value. Polars decodes nested lists slowly."""
    before, rest = _halves(text, f'"{key}"{layout.colon}')
    following = layout.keys[layout.keys.index(key) + 1 :]
    if not following:
        return before + f'"{key}"{layout.colon}0}}', rest.str.strip_chars_end(" \t\r,}")
    value, after = _halves(rest, f'"{following[0]}"{layout.colon}')
    joint = f'"{key}"{layout.colon}0,"{following[0]}"{layout.colon}'
    return before + joint + after, value.str.strip_chars_end(" \t,")


def _inner_frame(lines: pl.DataFrame, value: pl.Series, inner: Schema, layout: Layout) -> pl.DataFrame:
    padding = layout.padding
    bare = value.str.strip_prefix(f"[{padding}[").str.strip_suffix(f"]{padding}]")
    pieces = bare.str.split(f"]{layout.comma}[")
    frame = lines.with_columns(position=pl.int_ranges(pieces.list.len(), eager=True)).explode("position")
    text = pieces.explode().str.strip_chars(" \t")
    if isinstance(inner["items"], list):
        return frame.hstack(_tuples(text, len(inner["items"]), layout.comma))
    return frame.with_columns(items=_string_lists(text, layout.comma))


def _string_lists(text: pl.Series, comma: str) -> pl.Series:
    lists = text.str.strip_prefix('"').str.strip_suffix('"').str.split(f'"{comma}"')
    # Splitting is wrong for a list with an escape, and makes one empty string of an empty list.
    odd = (text.str.contains("\\", literal=True) | (text == "")).arg_true()
    if odd.is_empty():
        return lists
    decoded = ("[" + text.gather(odd) + "]").str.json_decode(_STRINGS)
    order = pl.int_range(len(text), eager=True).scatter(odd, pl.int_range(len(odd), eager=True) + len(text))
    return pl.concat([lists, decoded]).gather(order)


def _tuples(text: pl.Series, width: int, comma: str) -> list[pl.Series]:
    string, numbers = _halves(text.str.strip_prefix('"'), f'"{comma}')
    escaped = string.str.contains("\\", literal=True).arg_true()
    if len(escaped):
        parts = text.gather(escaped).str.extract_groups(f'^(".*"){comma}([^"]*)$').struct
        string.scatter(escaped, parts[0].str.json_decode(pl.String))
        numbers.scatter(escaped, parts[1])
    # The pattern has vouched for every number, so only `null` fails to cast.
    floats = numbers.str.split_exact(comma, width - 2).struct.unnest().cast(pl.Float64, strict=False)
    return [column.alias(f"item_{at}") for at, column in enumerate([string, *floats])]
