"""Turns valid records into columns: proven lines by splitting their text, and others from Python values.

The pattern has vouched for the text, so cutting it at fixed marks is safe, and is faster than parsing.

The shape is the same either way. Scalars make one frame, with a `has_KEY` column for each optional key.
A list of lists makes a frame of its own with a row for each inner list. A tuple of a string and numbers
becomes `item_0`, `item_1` and so on. A list of strings becomes `entry`, an index into `entries`: a model
offers the same list again and again, and each distinct one is decoded and checked once.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, repeat
from operator import contains, itemgetter
from typing import Any

import msgspec
import polars as pl

from jsonl_analytics.frames import eager, with_positions
from jsonl_analytics.validation.ledger import Batch
from jsonl_analytics.validation.proof import Layout
from jsonl_analytics.validation.rules import Rules, pluck
from jsonl_analytics.validation.schema import Schema, type_names

Types = dict[str, type[pl.DataType]]

_DTYPES = {"string": pl.String, "integer": pl.Int64, "number": pl.Float64, "boolean": pl.Boolean}
_PLACES = {"record": pl.Int64, "line": pl.Int64}
_STRINGS = pl.List(pl.String)


@dataclass(frozen=True)
class Columns:
    """Every frame has `line`, and the lists' frames have `position`. A line's tuples are in order."""

    scalars: pl.DataFrame
    lists: dict[str, pl.DataFrame]
    entries: dict[str, pl.Series]


def from_lines(lines: pl.DataFrame, layout: Layout, rules: Rules, joined: bytes | None) -> Columns:
    """Decode the `text` of proven lines. `joined` is the same text in one piece, if it is at hand."""
    schema = rules.schema
    text, lists, entries = lines["text"], {}, {}
    if "," in layout.ending:
        text, joined = text.str.strip_chars_end(" \t,"), None
        layout = replace(layout, ending=layout.ending.rstrip(" \t,"))
    for key, inner in _inner_lists(schema).items():
        if key in layout.keys:
            text, value = _cut_out(text, key, layout)
            joined = None
            if isinstance(inner["items"], list):
                lists[key] = _tuples(lines.select("line"), value, layout, _item_types(inner))
            else:
                lists[key], entries[key] = _string_lists(lines.select("line"), value, layout)
    types = {key: dtype for key, dtype in _scalar_types(schema).items() if key in layout.keys}
    scalars = _scalars(text, joined, layout, types).with_columns(
        *lines.drop("text"),
        *(pl.lit(key in layout.keys).alias(f"has_{key}") for key in _optional_keys(schema)),
    )
    decoded = Columns(scalars, lists, entries)
    for key in entries:
        if _inner_lists(schema)[key].get("uniqueItems"):
            decoded = _without_repeated_items(decoded, key)
    return decoded


def _without_repeated_items(decoded: Columns, key: str) -> Columns:
    """Leave to the general path the lines that break `uniqueItems`, which no pattern can check."""
    entries, uses = decoded.entries[key], decoded.lists[key]
    has_repeat = entries.list.n_unique() != entries.list.len()
    if not has_repeat.any():
        return decoded
    keep = ~pl.col("line").is_in(uses["line"].filter(has_repeat.gather(uses["entry"])).implode())
    lists = {name: frame.filter(keep) for name, frame in decoded.lists.items()}
    return Columns(decoded.scalars.filter(keep), lists, decoded.entries)


def _scalars(lines: pl.Series, joined: bytes | None, layout: Layout, types: Types) -> pl.DataFrame:
    """Read the keys of `types` from lines that hold no list."""
    needs_parser = lines.str.contains("\\", literal=True)
    if 2 * needs_parser.sum() > len(lines):
        return _parsed(lines, types)
    values = _cut_at_quotes(joined or _joined(lines), layout, types).get_columns()
    for column in values:
        if column.dtype.is_integer() and column.has_nulls():
            needs_parser |= column.is_null()
    if needs_parser.any():
        indices = needs_parser.arg_true()
        for column, parsed in zip(values, _parsed(lines.filter(needs_parser), types), strict=True):
            column.scatter(indices, parsed)
    return pl.DataFrame(values)


def _joined(lines: pl.Series) -> bytes:
    return bytes(lines.str.join("\n").cast(pl.Binary).item())


def _parsed(lines: pl.Series, types: Types) -> pl.DataFrame:
    # Whole numbers may be spelt 3.0.
    as_read = {key: pl.Float64 if dtype is pl.Int64 else dtype for key, dtype in types.items()}
    return lines.str.json_decode(pl.Struct(as_read)).struct.unnest().cast(pl.Schema(types)).rechunk()


def _cut_at_quotes(text: bytes, layout: Layout, types: Types) -> pl.DataFrame:
    """Read the lines as CSV whose separator is the quote. An escape gives nonsense, and 3.0 a null integer.

    `{"token": 7, "target": "a"}` has the fields `{`, `token`, `: 7, `, `target`, `: `, `a` and `}`.
    """
    fields, values = 1, {}
    for key in layout.keys:
        if key in layout.string_keys:
            values[key] = pl.col(str(fields + 2))
            fields += 4
        else:
            field = pl.col(str(fields + 1))
            after = layout.ending if key == layout.keys[-1] else layout.separator
            values[key] = field.str.slice(len(layout.colon)).str.head(-len(after))
            fields += 2
    frame = pl.scan_csv(
        text,
        has_header=False,
        separator='"',
        quote_char=None,
        schema={str(at): pl.String for at in range(fields)},
        empty_string_is_null=False,
        truncate_ragged_lines=True,
        extra_columns="ignore",
    )
    for key in types.keys() - layout.string_keys:
        values[key] = _unquoted(values[key], types[key])
    return eager(frame.select(values[key].alias(key) for key in types))


def _unquoted(bare: pl.Expr, dtype: type[pl.DataType]) -> pl.Expr:
    """Read a value that stands without quotes. `null` fails to parse, and so comes out right."""
    if dtype is pl.Boolean:
        return pl.when(bare != "null").then(bare == "true")
    if dtype is pl.String:
        return pl.lit(None, pl.String)
    return bare.cast(dtype, strict=False)


def _cut_out(lines: pl.Series, key: str, layout: Layout) -> tuple[pl.Series, pl.Series]:
    """Give the lines with 0 for this key's list, and that list without its two outer pairs of brackets.

    Polars decodes nested lists slowly. A quoted key and its colon cannot occur inside a string.
    """
    opening, brackets = f'"{key}"{layout.colon}', len(layout.padding) + 2
    start = lines.str.find(opening, literal=True) + len(opening)
    if following := layout.keys[layout.keys.index(key) + 1 :]:
        end = lines.str.find(f']{layout.separator}"{following[0]}"{layout.colon}', literal=True) + 1
    else:
        end = lines.str.len_chars() - len(layout.ending)
    value = lines.str.slice(start + brackets, end - start - 2 * brackets)
    rest = pl.concat_str(lines.str.head(start), pl.lit("0"), lines.str.slice(end))
    return pl.select(rest).to_series(), value


def _string_lists(lines: pl.DataFrame, value: pl.Series, layout: Layout) -> tuple[pl.DataFrame, pl.Series]:
    """Give a row for each inner list, and the distinct lists that its `entry` points into."""
    # The regular expression engine finds a separator faster than the literal search does.
    separator = re.escape(f"]{layout.comma}[")
    pieces = pl.select(pl.lit(value).str.split(separator, literal=False)).to_series()
    inner_lists = with_positions(lines, pieces.list.len()).with_columns(text=pieces.explode())
    distinct = inner_lists.group_by("text").all()
    # Splitting is wrong for a list with an escape, and would make one empty string of an empty list.
    needs_parser = distinct["text"].str.contains("\\", literal=True) | (distinct["text"].str.len_bytes() < 2)
    to_split, to_parse = distinct.filter(~needs_parser), distinct.filter(needs_parser)
    bare = to_split["text"].str.strip_prefix(f'{layout.padding}"').str.strip_suffix(f'"{layout.padding}')
    entries = [bare.str.split(f'"{layout.comma}"'), ("[" + to_parse["text"] + "]").str.json_decode(_STRINGS)]
    uses = pl.concat([to_split, to_parse]).select("line", "position", entry=pl.int_range(pl.len()))
    return uses.explode("line", "position"), pl.concat(entries)


def _tuples(lines: pl.DataFrame, value: pl.Series, layout: Layout, types: Types) -> pl.DataFrame:
    """With a line end for each pair of brackets, and no quote inside a string, the tuples are CSV."""
    between = f"{layout.padding}]{layout.comma}[{layout.padding}"
    if layout.padding:
        value = value.str.strip_chars(" \t")
    rows = value.str.replace_many({"\\\\": "\\u005c", '\\"': "\\u0022", between: "\n"})
    # The pattern has vouched for every number, so the only one that fails to parse is `null`.
    text = _joined(pl.concat([pl.Series([",".join(types)]), rows]))
    items = pl.read_csv(text, schema=types, ignore_errors=True).rechunk()
    strings = items["item_0"].fill_null("")
    if len(escaped := strings.str.contains("\\", literal=True).arg_true()):
        strings = strings.scatter(escaped, ('"' + strings.gather(escaped) + '"').str.json_decode(pl.String))
    lengths = rows.str.count_matches("\n", literal=True) + 1
    return with_positions(lines, lengths).hstack(items.with_columns(strings))


@lru_cache(maxsize=8)
def of_no_rows(rules: Rules) -> Columns:
    return from_rows(Batch.of([]), rules)


def from_rows(batch: Batch, rules: Rules) -> Columns:
    schema, rows = rules.schema, batch.rows
    places = pl.DataFrame({"record": batch.records, "line": batch.lines}, _PLACES)
    columns = [_series(key, pluck(rows, key), dtype) for key, dtype in _scalar_types(schema).items()]
    for key in _optional_keys(schema):
        columns.append(pl.Series(f"has_{key}", list(map(contains, rows, repeat(key))), pl.Boolean))
    scalars = places.hstack([*columns, pl.Series("extra", list(map(rules.extra, rows)), pl.String)])
    lists, entries = {}, {}
    for key, inner in _inner_lists(schema).items():
        lengths = pl.Series([len(value) if value else 0 for value in pluck(rows, key)], dtype=pl.Int64)
        values = list(chain.from_iterable(filter(None, pluck(rows, key))))
        if isinstance(inner["items"], list):
            items = zip(_item_types(inner).items(), _item_columns(values, inner), strict=True)
            columns = [_series(name, column, dtype) for (name, dtype), column in items]
        else:
            texts = pl.Series("items", [msgspec.json.encode(value) for value in values], pl.Binary)
            entries[key] = texts.cast(pl.String).str.json_decode(_STRINGS)
            columns = [pl.int_range(len(texts), eager=True).alias("entry")]
        lists[key] = with_positions(places, lengths).hstack(columns)
    return Columns(scalars, lists, entries)


def _item_columns(values: list[list[Any]], schema: Schema) -> Iterator[list[Any]]:
    """Give a column for each place in the tuples, of which the last may be absent."""
    for at in range(len(schema["items"])):
        if at < schema["minItems"]:
            yield list(map(itemgetter(at), values))
        else:
            yield [items[at] if at < len(items) else None for items in values]


def _series(name: str, values: list[Any], dtype: type[pl.DataType]) -> pl.Series:
    kinds = set(map(type, values))
    if (dtype.is_integer() and float in kinds) or (dtype.is_float() and int in kinds):
        convert = int if dtype.is_integer() else float
        values = [None if value is None else convert(value) for value in values]
    return pl.Series(name, values, dtype)


def _scalar_types(schema: Schema) -> Types:
    return {key: _dtype(rule) for key, rule in schema["properties"].items() if "items" not in rule}


def _inner_lists(schema: Schema) -> dict[str, Schema]:
    return {key: rule["items"] for key, rule in schema["properties"].items() if "items" in rule}


def _item_types(schema: Schema) -> Types:
    return {f"item_{at}": _dtype(rule) for at, rule in enumerate(schema["items"])}


def _optional_keys(schema: Schema) -> list[str]:
    return [key for key in schema["properties"] if key not in schema["required"]]


def _dtype(schema: Schema) -> type[pl.DataType]:
    return _DTYPES[type_names(schema)[0]]
