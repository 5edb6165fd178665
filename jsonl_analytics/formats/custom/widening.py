"""Widens an inferred schema for an append, to what one export of all the records would infer."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.declarations import VALUES
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.custom.inference import Seen, add, has_too_large_numbers, schema_of, seen_in
from jsonl_analytics.formats.custom.layout import AS_JSON, MAIN, Node
from jsonl_analytics.formats.custom.load import tables_of_rows
from jsonl_analytics.formats.custom.stored_records import records_in
from jsonl_analytics.frames import Frames, eager
from jsonl_analytics.redacting.details import details_in
from jsonl_analytics.validation.schema import Schema

_MISFITS = ("wrong_format", "unfit_value")
_HOLDS = {
    "json": "JSON text",
    "boolean": "booleans",
    "integer": "integers",
    "number": "numbers",
    "string": "text",
    "date": "dates",
    "date-time": "times",
}


def is_covered(new: Seen, stored: Schema) -> bool:
    """Tell, without a look at the stored records, whether the new ones leave the schema as it is."""
    return not new.objects or _is_covered(new, schema_of(new), stored)


def _is_covered(seen: Seen, inferred: Schema, stored: Schema) -> bool:
    """`inferred` is the schema that the new values alone would get."""
    types = _types_of(stored)
    if not seen.types.keys() <= types | ({"integer"} if "number" in types else set()):
        return False
    if "string" in seen.types and "format" in stored and stored["format"] not in seen.formats:
        return False
    if has_too_large_numbers(seen, types) and not _is_kept_as_json(stored):
        return False
    items = seen.items
    if items and items.values and not _is_covered(items, inferred.get("items", {}), stored.get("items", {})):
        return False
    return not seen.objects or _are_keys_covered(seen, inferred, stored)


def _are_keys_covered(seen: Seen, inferred: Schema, stored: Schema) -> bool:
    listed, inferred_keys = stored.get("properties", {}), inferred.get("properties", {})
    if not listed:  # The object is free-form, or was always empty.
        return not inferred_keys
    if seen.has_too_many_keys or not seen.keys.keys() <= listed.keys():
        return False
    if any(
        key not in seen.keys or seen.keys[key].values < seen.objects for key in stored.get("required", ())
    ):
        return False
    return all(
        _is_covered(inner, inferred_keys.get(key, {}), listed[key]) for key, inner in seen.keys.items()
    )


def _types_of(schema: Schema) -> set[str]:
    types = schema.get("type", [])
    return {types} if isinstance(types, str) else set(types)


def _is_kept_as_json(schema: Schema) -> bool:
    return AS_JSON.items() <= schema.items()


def schema_of_all(stored_schema: Schema, root: Node, stored: Tables, new: Seen) -> Schema:
    total = _allowed_by(stored_schema)
    for seen in stored.stream(partial(_survey, root)):
        add(total, seen)
    add(total, new)
    return schema_of(total)


def _survey(root: Node, part: Part) -> Seen:
    return seen_in(records_in(part, root).rows)


def _allowed_by(schema: Schema) -> Seen:
    """Give a survey of no values that has the schema's types and keys, so that a prune narrows nothing."""
    seen = Seen(dict.fromkeys(_types_of(schema), 0), is_beyond_int64=_is_kept_as_json(schema))
    if "string" in seen.types:
        seen.formats &= {schema.get("format")}
    if "items" in schema:
        seen.items = _allowed_by(schema["items"])
    seen.keys = {key: _allowed_by(inner) for key, inner in schema.get("properties", {}).items()}
    return seen


def without_personal_keys(schema: Schema) -> Schema:
    """A key that is not listed goes to `extra`, where it is redacted."""
    listed = {
        key: without_personal_keys(inner)
        for key, inner in schema.get("properties", {}).items()
        if not details_in(key)
    }
    schema = schema | {"items": without_personal_keys(schema["items"])} if "items" in schema else schema
    return schema | {"properties": listed} if "properties" in schema else schema


def changes(earlier: Node, later: Node) -> Iterator[str]:
    before, after = dict(_places(earlier)), dict(_places(later))
    # The columns of a table that comes or goes need no mention.
    tables = {MAIN} | {node.name for place, node in after.items() if node.item and place in before}
    for place, node in after.items():
        if place.table in tables and place not in before:
            yield f"{node.path} is the new {place.noun} {node.name}"
        elif place in before and before[place].holds != node.holds:
            yield f"{node.path} now holds {_HOLDS[node.holds]}"
    for place, node in before.items():
        if place.table in tables and place not in after:
            yield f"the {place.noun} {node.name} has gone"


class _Place(NamedTuple):
    table: str
    noun: str
    path: str


def _places(row: Node, table: str = MAIN) -> Iterator[tuple[_Place, Node]]:
    for node in row.ends():
        yield _Place(table, "table" if node.item else "column", node.path), node
        if node.item:
            yield from _places(node.item, node.name)


def laid_out_anew(part: Part, earlier: Node, later: Node) -> Frames:
    """Give a stored part's tables in the later layout. A table that has gone has no rows."""
    frames = tables_of_rows([records_in(part, earlier)], later, (VALUES, "blanks"), lambda *_: None)
    frames[MAIN] = frames[MAIN].hstack(eager(part[MAIN].select("file", *part.format.added_columns)))
    frames["blanks"] = frames["blanks"].sort("record", "path", "position")
    # An earlier release put these values in `extra`, and now they have their columns.
    frames["issues"] = eager(part["issues"].filter(~pl.col("code").is_in(_MISFITS)))
    return dict.fromkeys(part.format.tables, pl.DataFrame()) | frames
