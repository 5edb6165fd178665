"""Turns valid records into columns: proven lines by splitting text, the others from Python values.

The shape is the same either way. Scalars make one frame, with a `has_KEY` column for each optional key.
A list of lists makes a frame of its own with a row for each inner list. A tuple of a string and numbers
becomes `item_0`, `item_1` and so on. A list of strings becomes `entry`, an index into `entries`: a model
offers the same list again and again, and each distinct one is decoded and checked once.
"""

from dataclasses import dataclass, replace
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
    """Every frame has `line`, and the lists' frames have `position`. A line's tuples are in order."""

    scalars: pl.DataFrame
    lists: dict[str, pl.DataFrame]
    entries: dict[str, pl.Series]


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
    lists, entries = {}, {}
    for key, inner in _inner_lists(schema).items():
        lengths = pl.Series([len(row.get(key, ())) for row in rows], dtype=pl.Int64)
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
            entries[key] = texts.cast(pl.String).str.json_decode(_STRINGS)
            columns = [pl.int_range(len(texts), eager=True).alias("entry")]
        lists[key] = _positions(places, lengths).hstack(columns)
    return Columns(scalars, lists, entries)


def _series(name: str, values: list[Any], dtype: type[pl.DataType]) -> pl.Series:
    if dtype.is_numeric():
        convert = int if dtype.is_integer() else float
        values = [None if value is None else convert(value) for value in values]
    return pl.Series(name, values, dtype)


def from_lines(lines: pl.DataFrame, layout: Layout, rules: Rules, joined: bytes | None) -> Columns:
    """Decode the `text` of proven lines. Lines with a repeated item in a unique list are left out.

    `joined` is the same text in one piece, where the caller has that at hand.
    """
    schema = rules.checker.schema
    text, lists, entries = lines["text"], {}, {}
    if "," in layout.ending:
        text, joined = text.str.strip_chars_end(" \t,"), None
        layout = replace(layout, ending=layout.ending.rstrip(" \t,"))
    for key, inner in _inner_lists(schema).items():
        if key in layout.keys:
            text, value = _cut_out(text, key, layout)
            joined = None
            if isinstance(inner["items"], list):
                lists[key] = _tuples(lines.select("line"), value, inner, layout)
            else:
                lists[key], entries[key] = _string_lists(lines.select("line"), value, layout)
    types = {key: dtype for key, dtype in _scalar_types(schema).items() if key in layout.keys}
    # Whole numbers may be spelt 3.0.
    as_read = {key: pl.Float64 if dtype is pl.Int64 else dtype for key, dtype in types.items()}
    decoded = pl.read_ndjson(joined or _joined(text), schema=as_read).rechunk()
    has_extra = not set(layout.keys) <= schema["properties"].keys()
    scalars = decoded.cast(pl.Schema(types)).with_columns(
        lines["line"],
        *(pl.lit(key in layout.keys).alias(f"has_{key}") for key in _optional_keys(schema)),
        *([pl.Series("extra", [rules.extra(decode_json(line)) for line in text])] if has_extra else []),
    )
    for key, distinct in entries.items():
        if _inner_lists(schema)[key].get("uniqueItems"):
            has_repeat = distinct.list.n_unique() != distinct.list.len()
            if has_repeat.any():
                repeats = lists[key]["line"].filter(has_repeat.gather(lists[key]["entry"]))
                keep = ~pl.col("line").is_in(repeats.implode())
                scalars, lists = scalars.filter(keep), {k: v.filter(keep) for k, v in lists.items()}
    return Columns(scalars, lists, entries)


def _joined(lines: pl.Series) -> bytes:
    return bytes(lines.str.join("\n").cast(pl.Binary).item())


def _halves(text: pl.Series, separator: str) -> tuple[pl.Series, pl.Series]:
    halves = text.str.splitn(separator, 2).struct
    return halves[0], halves[1]


def _cut_out(text: pl.Series, key: str, layout: Layout) -> tuple[pl.Series, pl.Series]:
    """The lines with 0 for this key's value, and that value without its two outer pairs of brackets.

    Polars decodes nested lists slowly. A quoted key and its colon cannot occur inside a string.
    """
    opening = f'"{key}"{layout.colon}'
    following = layout.keys[layout.keys.index(key) + 1 :]
    before, rest = _halves(text, f"{opening}[{layout.padding}[")
    if not following:
        return before + f"{opening}0{layout.ending}", rest.str.strip_suffix(
            f"]{layout.padding}]{layout.ending}"
        )
    closing = f'{layout.separator}"{following[0]}"{layout.colon}'
    value, after = _halves(rest, f"]{layout.padding}]{closing}")
    return before + f"{opening}0{closing}" + after, value


def _positions(lines: pl.DataFrame, lengths: pl.Series) -> pl.DataFrame:
    return lines.with_columns(position=pl.int_ranges(lengths, eager=True)).explode("position")


def _string_lists(lines: pl.DataFrame, value: pl.Series, layout: Layout) -> tuple[pl.DataFrame, pl.Series]:
    pieces = value.str.split(f"]{layout.comma}[")
    distinct = _positions(lines, pieces.list.len()).with_columns(text=pieces.explode()).group_by("text").all()
    # Splitting is wrong for a list with an escape, and would make one empty string of an empty list.
    is_odd = distinct["text"].str.contains("\\", literal=True) | (distinct["text"].str.len_bytes() < 2)
    plain, odd = distinct.filter(~is_odd), distinct.filter(is_odd)
    bare = plain["text"].str.strip_prefix(f'{layout.padding}"').str.strip_suffix(f'"{layout.padding}')
    entries = [bare.str.split(f'"{layout.comma}"'), ("[" + odd["text"] + "]").str.json_decode(_STRINGS)]
    uses = pl.concat([plain, odd]).select("line", "position", entry=pl.int_range(pl.len()))
    return uses.explode("line", "position"), pl.concat(entries)


def _tuples(lines: pl.DataFrame, value: pl.Series, inner: Schema, layout: Layout) -> pl.DataFrame:
    """With a line end for each pair of brackets, and no quote inside a string, the tuples are CSV."""
    between = f"{layout.padding}]{layout.comma}[{layout.padding}"
    if layout.padding:
        value = value.str.strip_chars(" \t")
    rows = value.str.replace_many({"\\\\": "\\u005c", '\\"': "\\u0022", between: "\n"})
    types = {f"item_{at}": _dtype(rule) for at, rule in enumerate(inner["items"])}
    # The pattern has vouched for every number, so the only one that fails to parse is `null`.
    text = _joined(pl.concat([pl.Series([",".join(types)]), rows]))
    items = pl.read_csv(text, schema=types, ignore_errors=True).rechunk()
    strings = items["item_0"].fill_null("")
    if len(escaped := strings.str.contains("\\", literal=True).arg_true()):
        strings = strings.scatter(escaped, ('"' + strings.gather(escaped) + '"').str.json_decode(pl.String))
    lengths = rows.str.count_matches("\n", literal=True) + 1
    return _positions(lines, lengths).hstack(items.with_columns(strings))
