"""What was seen at one path of the records. Sightings add up the same however the records were split."""

import re
from collections import Counter, defaultdict
from itertools import chain
from typing import Any

import polars as pl
from msgspec import Struct, field

from jsonl_analytics.formats.custom.layout import JSON_TYPES
from jsonl_analytics.formats.custom.values import DAY, LARGEST_EXACT_FLOAT, LARGEST_INTEGER, moments
from jsonl_analytics.validation.rules import Row, pluck

MOST_KEYS_OF_A_RECORD, MOST_KEYS_OF_AN_OBJECT, MAX_DEPTH = 1000, 250, 12
MOST_OPTIONAL_PATHS = 10_000
_DAY = re.compile(DAY)
_DATE_FORMATS = ("date", "date-time")


class Seen(Struct):
    types: dict[str, int] = {}
    """How many values had each."""
    formats: set[str] = field(default_factory=lambda: set(_DATE_FORMATS))
    """Those that every string had."""
    is_beyond_float: bool = False
    is_beyond_int64: bool = False
    items: "Seen | None" = None
    keys: dict[str, "Seen"] = {}
    entries: int = 0
    """Of all the objects together."""
    has_too_many_keys: bool = False
    """Then `keys` has only those of every object, which bounds memory."""

    @property
    def values(self) -> int:
        return sum(self.types.values())

    @property
    def objects(self) -> int:
        return self.types.get("object", 0)


def _most_keys(depth: int) -> int:
    return MOST_KEYS_OF_AN_OBJECT if depth else MOST_KEYS_OF_A_RECORD


def seen_in(values: list[Any], depth: int = 0) -> Seen:
    types = dict.fromkeys(set(map(type, values)), len(values))
    if len(types) > 1:
        types = Counter(map(type, values))
    seen = Seen({JSON_TYPES[own]: count for own, count in types.items()})

    def only(wanted: type) -> list[Any]:
        return values if len(types) == 1 else [value for value in values if type(value) is wanted]

    if str in types:
        seen.formats = _formats_of(only(str))
    if int in types:
        integers = only(int)
        least, most = min(integers), max(integers)
        seen.is_beyond_float = max(-least, most) > LARGEST_EXACT_FLOAT
        seen.is_beyond_int64 = max(-least - 1, most) > LARGEST_INTEGER
    if list in types and depth < MAX_DEPTH:
        seen.items = seen_in(list(chain.from_iterable(only(list))), depth + 1)
    if dict in types and depth < MAX_DEPTH:
        _look_into(only(dict), seen, depth)
    return seen


def _formats_of(texts: list[str]) -> set[str]:
    if not _DAY.match(texts[0]):
        return set()
    format = "date" if _DAY.fullmatch(texts[0]) else "date-time"
    return set() if moments(pl.Series(texts, dtype=pl.String), format).has_nulls() else {format}


def _key_counts(objects: list[Row]) -> dict[str, int]:
    all_have_the_same = len(set().union(*objects)) == min(map(len, objects))
    return (
        dict.fromkeys(objects[0], len(objects))
        if all_have_the_same
        else Counter(chain.from_iterable(objects))
    )


def _look_into(objects: list[Row], seen: Seen, depth: int) -> None:
    counts = _key_counts(objects)
    seen.entries, seen.has_too_many_keys = sum(counts.values()), len(counts) > _most_keys(depth)
    steady = {key for key, count in counts.items() if count == len(objects)}
    occasional: dict[str, list[Any]] = defaultdict(list)
    if len(steady) < len(counts) and not seen.has_too_many_keys:
        for own in objects:
            if len(own) > len(steady):
                for key in own.keys() - steady:
                    occasional[key].append(own[key])
    for key in counts:
        if key in steady or key in occasional:
            seen.keys[key] = seen_in(pluck(objects, key) if key in steady else occasional[key], depth + 1)


def add(total: Seen, more: Seen) -> None:
    _add(total, more)
    _drop_keys_that_are_data(total, 0, MOST_OPTIONAL_PATHS)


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
