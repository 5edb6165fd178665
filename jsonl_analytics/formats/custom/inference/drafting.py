"""What was seen, as a schema that accepts all of it and is laid out for a person to tighten."""

import re
from collections import deque

from jsonl_analytics.formats.custom.inference.seen import Seen
from jsonl_analytics.formats.custom.layout import AS_JSON, MAX_COLUMNS
from jsonl_analytics.formats.custom.schema.drafts import LATEST
from jsonl_analytics.validation.explanations import TYPE_WORDS
from jsonl_analytics.validation.schema import Schema
from jsonl_analytics.wording import counted

# A number, a date, a UUID or a hash.
_KEY_THAT_IS_DATA = re.compile(r"[\d.:TZ+-]*\d[\d.:TZ+-]*|(?=.*\d)[\da-fA-F-]{16,}")
_FEW_KEYS, _SHARE_OF_A_RARE_KEY = 12, 0.2
MOST_PROPERTIES, _SHARE_OF_A_RARE_OBJECT = 5000, 0.02

Fields = dict[int, list[str]]
"""By the `id` of what was seen of an object, the keys that its schema lists."""


def schema_of(records: Seen) -> Schema:
    about = f"Inferred from {counted(records.objects, 'record')}."
    start = {"$schema": LATEST, "$comment": about, "type": "object"}
    return start | _of_keys(records, _listed_fields(records))


def _listed_fields(records: Seen) -> Fields:
    """Goes level by level, so that what the limit leaves free-form is the deepest."""
    fields: Fields = {}
    # Where there are more paths than a table has columns, the rare ones are more likely data than fields.
    fewest_objects = records.objects * _SHARE_OF_A_RARE_OBJECT if _paths(records) > MAX_COLUMNS else 0
    room, waiting = MOST_PROPERTIES, deque([records])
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


def _paths(seen: Seen) -> int:
    return sum(1 + _paths(inner) for inner in seen.keys.values()) + (_paths(seen.items) if seen.items else 0)


def _of_values(seen: Seen, fields: Fields) -> Schema:
    types = [name for name in TYPE_WORDS if name in seen.types]
    if "number" in types and "integer" in types:
        types.remove("integer")
    schema: Schema = {"type": types[0] if len(types) == 1 else types}
    if "string" in types and seen.formats:
        schema["format"] = min(seen.formats)
    if seen.is_beyond_int64 or (seen.is_beyond_float and "number" in types):
        schema |= AS_JSON  # No column of numbers holds them exactly.
    if seen.items and seen.items.values:
        schema["items"] = _of_values(seen.items, fields)
    return schema | _of_keys(seen, fields)


def _of_keys(seen: Seen, fields: Fields) -> Schema:
    schema: Schema = {}
    keys = fields.get(id(seen), [])
    if required := [key for key in keys if seen.keys[key].values == seen.objects]:
        schema["required"] = required
    if keys:
        schema["properties"] = {key: _of_values(seen.keys[key], fields) for key in keys}
    for key in set(keys).difference(required):
        schema["properties"][key]["$comment"] = f"In {seen.keys[key].values:,} of {seen.objects:,}."
    return schema


def _fields_of_a_record(seen: Seen) -> list[str]:
    """Logs of several kinds of event have many rare keys, so only a mass of keys that never recur is data."""
    recurring = [key for key, inner in seen.keys.items() if inner.values > 1 or inner.values == seen.objects]
    has_many_one_off_keys = len(seen.keys) - len(recurring) > max(_FEW_KEYS, seen.objects / 2)
    return recurring if has_many_one_off_keys and seen.objects > _FEW_KEYS else list(seen.keys)


def _fields_of_an_object(seen: Seen) -> list[str]:
    """Empty for a free-form object, whose keys are data."""
    if all(map(_KEY_THAT_IS_DATA.fullmatch, seen.keys)):
        return []
    are_rare = seen.entries < _SHARE_OF_A_RARE_KEY * seen.objects * len(seen.keys)
    if not (seen.has_too_many_keys or (len(seen.keys) > _FEW_KEYS and are_rare)):
        return list(seen.keys)
    steady = [key for key, inner in seen.keys.items() if inner.values == seen.objects]
    are_most_entries = 2 * len(steady) * seen.objects > seen.entries
    return steady if are_most_entries else []
