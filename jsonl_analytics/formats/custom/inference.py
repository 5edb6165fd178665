"""Infers a schema that accepts every record, laid out for a person to tighten.

`seen_in` surveys a batch of records, `add` sums the surveys, and `schema_of` writes the schema.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection
from itertools import chain
from typing import Any

import polars as pl
from msgspec import Struct, field

from jsonl_analytics import limits
from jsonl_analytics.formats.custom.layout import AS_JSON, JSON_TYPES
from jsonl_analytics.formats.custom.schema.proofreading import LATEST
from jsonl_analytics.formats.custom.values import DAY, LARGEST_EXACT_FLOAT, LARGEST_INTEGER, moments
from jsonl_analytics.validation.breaches import TYPE_WORDS
from jsonl_analytics.validation.rules import Row, pluck
from jsonl_analytics.validation.schema import Schema
from jsonl_analytics.wording import counted

_DAY = re.compile(DAY)
# A number, a date, a UUID or a hash.
_KEY_THAT_IS_DATA = re.compile(r"[\d.:TZ+-]*\d[\d.:TZ+-]*|(?=.*\d)[\da-fA-F-]{16,}")
_FEW_KEYS, _SHARE_OF_A_RARE_KEY = 12, 0.2
_SHARE_OF_A_RARE_OBJECT = 0.02

_Fields = dict[int, list[str]]
"""The schema lists these keys of an object, under the `id` of the object's `Seen`."""


class Seen(Struct):
    """This sums up the values that were seen at one path."""

    types: dict[str, int] = {}
    """This counts the values of each JSON type."""
    formats: set[str] = field(default_factory=lambda: {"date", "date-time"})
    """Every string had these formats."""
    is_beyond_float: bool = False
    is_beyond_int64: bool = False
    items: "Seen | None" = None
    keys: dict[str, "Seen"] = {}
    entries: int = 0
    """This counts the keys of all the objects together."""
    has_too_many_keys: bool = False
    """If so, `keys` has only the keys that every object had, which bounds memory."""

    @property
    def values(self) -> int:
        return sum(self.types.values())

    @property
    def objects(self) -> int:
        return self.types.get("object", 0)


def seen_in(values: list[Any], depth: int = 0) -> Seen:
    types = dict.fromkeys(set(map(type, values)), len(values))
    if len(types) > 1:
        types = Counter(map(type, values))
    seen = Seen({JSON_TYPES[kind]: count for kind, count in types.items()})

    def only(wanted: type) -> list[Any]:
        return values if len(types) == 1 else [value for value in values if type(value) is wanted]

    if str in types:
        seen.formats = _formats_of(only(str))
    if int in types:
        integers = only(int)
        least, most = min(integers), max(integers)
        seen.is_beyond_float = max(-least, most) > LARGEST_EXACT_FLOAT
        seen.is_beyond_int64 = max(-least - 1, most) > LARGEST_INTEGER
    if list in types and depth < limits.MAX_INFERRED_DEPTH:
        seen.items = seen_in(list(chain.from_iterable(only(list))), depth + 1)
    if dict in types and depth < limits.MAX_INFERRED_DEPTH:
        _see_keys(only(dict), seen, depth)
    return seen


def _formats_of(texts: list[str]) -> set[str]:
    if not _DAY.match(texts[0]):
        return set()
    format = "date" if _DAY.fullmatch(texts[0]) else "date-time"
    return set() if moments(pl.Series(texts, dtype=pl.String), format).has_nulls() else {format}


def _see_keys(objects: list[Row], seen: Seen, depth: int) -> None:
    counts = _key_counts(objects)
    seen.entries, seen.has_too_many_keys = sum(counts.values()), len(counts) > _most_keys(depth)
    steady = {key for key, count in counts.items() if count == len(objects)}
    occasional: dict[str, list[Any]] = defaultdict(list)
    if len(steady) < len(counts) and not seen.has_too_many_keys:
        for members in objects:
            if len(members) > len(steady):
                for key in members.keys() - steady:
                    occasional[key].append(members[key])
    for key in counts:
        if key in steady or key in occasional:
            seen.keys[key] = seen_in(pluck(objects, key) if key in steady else occasional[key], depth + 1)


def _key_counts(objects: list[Row]) -> dict[str, int]:
    all_have_the_same = len(set().union(*objects)) == min(map(len, objects))
    if all_have_the_same:
        return dict.fromkeys(objects[0], len(objects))
    return Counter(chain.from_iterable(objects))


def _most_keys(depth: int) -> int:
    return limits.MAX_INFERRED_KEYS_OF_AN_OBJECT if depth else limits.MAX_INFERRED_KEYS_OF_A_RECORD


def add(total: Seen, more: Seen) -> None:
    _add(total, more)
    _drop_keys_that_are_data(total, 0, limits.MAX_INFERRED_OPTIONAL_PATHS)


def _add(total: Seen, more: Seen) -> None:
    for name, count in more.types.items():
        total.types[name] = total.types.get(name, 0) + count
    total.formats &= more.formats
    total.is_beyond_float |= more.is_beyond_float
    total.is_beyond_int64 |= more.is_beyond_int64
    total.entries += more.entries
    if more.items:
        total.items = total.items or Seen()
        _add(total.items, more.items)
    for key, inner in more.keys.items():
        _add(total.keys.setdefault(key, Seen()), inner)
    total.has_too_many_keys |= more.has_too_many_keys


def _drop_keys_that_are_data(seen: Seen, depth: int, room: int) -> None:
    """An object divides its room among its optional keys, so keys that vary at every level use it up."""
    objects = seen.objects
    optional = {key for key, inner in seen.keys.items() if inner.values < objects}
    seen.has_too_many_keys |= len(seen.keys) > _most_keys(depth) or len(optional) > room
    if seen.has_too_many_keys:
        seen.keys = {key: inner for key, inner in seen.keys.items() if key not in optional}
    for key, inner in seen.keys.items():
        _drop_keys_that_are_data(inner, depth + 1, room // len(optional) if key in optional else room)
    if seen.items:
        _drop_keys_that_are_data(seen.items, depth + 1, room)


def schema_of(records: Seen) -> Schema:
    about = f"Inferred from {counted(records.objects, 'record')}."
    start = {"$schema": LATEST, "$comment": about, "type": "object"}
    return start | _schema_of_keys(records, _listed_fields(records))


def _listed_fields(records: Seen) -> _Fields:
    """Choose the keys to list, level by level, so that what the limit leaves free-form is the deepest."""
    fields: _Fields = {}
    # Where there are more paths than a table has columns, the rare ones are more likely data than fields.
    fewest_objects = (
        records.objects * _SHARE_OF_A_RARE_OBJECT if _path_count(records) > limits.MAX_COLUMNS else 0
    )
    room, waiting = limits.MAX_INFERRED_PROPERTIES, deque([records])
    while waiting:
        seen = waiting.popleft()
        keys = _fields_of_a_record(seen) if seen is records else _fields_of_an_object(seen)
        if seen is records or (len(keys) <= room and seen.objects >= fewest_objects):
            fields[id(seen)] = keys
            room -= len(keys)
            waiting += (seen.keys[key] for key in keys)
        if seen.items:
            waiting.append(seen.items)
    return fields


def _path_count(seen: Seen) -> int:
    return sum(1 + _path_count(inner) for inner in seen.keys.values()) + (
        _path_count(seen.items) if seen.items else 0
    )


def _fields_of_a_record(seen: Seen) -> list[str]:
    """Logs of several kinds of event have many rare keys, so only a mass of keys that never recur is data."""
    recurring = [key for key, inner in seen.keys.items() if inner.values > 1 or inner.values == seen.objects]
    has_many_one_off_keys = len(seen.keys) - len(recurring) > max(_FEW_KEYS, seen.objects / 2)
    return recurring if has_many_one_off_keys and seen.objects > _FEW_KEYS else list(seen.keys)


def _fields_of_an_object(seen: Seen) -> list[str]:
    """Choose the keys to list. A free-form object, whose keys are data, gets none."""
    if all(map(_KEY_THAT_IS_DATA.fullmatch, seen.keys)):
        return []
    are_rare = seen.entries < _SHARE_OF_A_RARE_KEY * seen.objects * len(seen.keys)
    if not (seen.has_too_many_keys or (len(seen.keys) > _FEW_KEYS and are_rare)):
        return list(seen.keys)
    steady = [key for key, inner in seen.keys.items() if inner.values == seen.objects]
    are_most_entries = 2 * len(steady) * seen.objects > seen.entries
    return steady if are_most_entries else []


def _schema_of_keys(seen: Seen, fields: _Fields) -> Schema:
    schema: Schema = {}
    keys = fields.get(id(seen), [])
    if required := [key for key in keys if seen.keys[key].values == seen.objects]:
        schema["required"] = required
    if keys:
        schema["properties"] = {key: _schema_of_values(seen.keys[key], fields) for key in keys}
    for key in set(keys).difference(required):
        schema["properties"][key]["$comment"] = f"In {seen.keys[key].values:,} of {seen.objects:,}."
    return schema


def has_too_large_numbers(seen: Seen, types: Collection[str]) -> bool:
    """Tell whether no column of these types holds the numbers exactly."""
    return seen.is_beyond_int64 or (seen.is_beyond_float and "number" in types)


def _schema_of_values(seen: Seen, fields: _Fields) -> Schema:
    types = [name for name in TYPE_WORDS if name in seen.types]
    if "number" in types and "integer" in types:
        types.remove("integer")
    schema: Schema = {"type": types[0] if len(types) == 1 else types}
    if "string" in types and seen.formats:
        schema["format"] = min(seen.formats)
    if has_too_large_numbers(seen, types):
        schema |= AS_JSON
    if seen.items and seen.items.types:
        schema["items"] = _schema_of_values(seen.items, fields)
    return schema | _schema_of_keys(seen, fields)
