"""What was seen, as a schema that accepts all of it and is laid out for a person to tighten."""

import re

from jsonl_analytics.formats.custom.inference.seen import Seen
from jsonl_analytics.formats.custom.layout import AS_JSON
from jsonl_analytics.formats.custom.schema.drafts import LATEST
from jsonl_analytics.validation.explanations import TYPE_WORDS
from jsonl_analytics.validation.schema import Schema
from jsonl_analytics.wording import counted

# A number, a date, a UUID or a hash.
_KEY_THAT_IS_DATA = re.compile(r"[\d.:TZ+-]*\d[\d.:TZ+-]*|(?=.*\d)[\da-fA-F-]{16,}")
_FEW_KEYS, _SHARE_OF_A_RARE_KEY = 12, 0.2


def schema_of(records: Seen) -> Schema:
    about = f"Inferred from {counted(records.objects, 'record')}."
    start = {"$schema": LATEST, "$comment": about, "type": "object"}
    return start | _of_keys(records, _fields_of_a_record(records))


def _of_values(seen: Seen) -> Schema:
    types = [name for name in TYPE_WORDS if name in seen.types]
    if "number" in types and "integer" in types:
        types.remove("integer")
    schema: Schema = {"type": types[0] if len(types) == 1 else types}
    if "string" in types and seen.formats:
        schema["format"] = min(seen.formats)
    if seen.is_beyond_int64 or (seen.is_beyond_float and "number" in types):
        schema |= AS_JSON  # No column of numbers holds them exactly.
    if seen.items and seen.items.values:
        schema["items"] = _of_values(seen.items)
    if seen.objects:
        schema |= _of_keys(seen, _fields_of_an_object(seen))
    return schema


def _of_keys(seen: Seen, fields: list[str]) -> Schema:
    schema: Schema = {}
    if required := [key for key in fields if seen.keys[key].values == seen.objects]:
        schema["required"] = required
    if fields:
        schema["properties"] = {key: _of_values(seen.keys[key]) for key in fields}
    for key in set(fields).difference(required):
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
