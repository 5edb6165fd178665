"""Applies a JSON Schema. `jsonschema-rs` gives the verdict, and `jsonschema` explains a rejection."""

import difflib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib import resources
from typing import Any, NamedTuple

from jsonl_analytics.validation.issues import Fault, field_name, quote

Schema = dict[str, Any]
Path = tuple[str | int, ...]

_TYPE_WORDS = {
    "null": "null",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "a string",
    "array": "a list",
    "object": "an object",
}


def schema_in(package: str | None) -> Schema:
    return dict(json.loads((resources.files(str(package)) / "schema.json").read_bytes()))


def type_names(schema: Schema) -> list[str]:
    names = schema.get("type", list(_TYPE_WORDS))
    return [names] if isinstance(names, str) else list(names)


class _Cause(NamedTuple):
    keyword: str
    schema: Schema
    """The part of the schema that holds the keyword."""


class Checker:
    """Both libraries are imported late, as a file that the fast path proves needs neither."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._causes: dict[Path, _Cause | None] = {}

    @cached_property
    def validator(self) -> Any:
        import jsonschema_rs

        return jsonschema_rs.validator_for(self._schema, offline=True, validate_formats=False)

    def faults(self, row: dict[str, Any]) -> list[Fault]:
        """In the order of the row's own keys."""
        by_place: dict[Path, dict[Path, Any]] = {}
        for error in self.validator.iter_errors(row):
            by_place.setdefault(tuple(error.instance_path), {})[tuple(error.schema_path)] = error
        places = list(by_place)
        if len(places) > 1:
            places.sort(key=lambda path: list(_positions(row, path)))
        faults: list[Fault] = []
        for path in places:
            errors = by_place[path]
            # Once the type is wrong, the other keywords only repeat it.
            for rule in [rule for rule in errors if rule[-1:] == ("type",)] or errors:
                if rule not in self._causes:
                    self._causes[rule] = self._cause(row, path, rule)
                explained = _explained(self._causes[rule], _value_at(row, path), field_name(path))
                faults += explained or [Fault("invalid_value", field_name(path), errors[rule].message[:200])]
        return faults

    def _cause(self, row: dict[str, Any], path: Path, rule: Path) -> _Cause | None:
        """This is slow, so it is done once for each rule that is broken."""
        from jsonschema.validators import validator_for
        from referencing import Registry

        # An empty registry keeps it from fetching references.
        explainer = validator_for(self._schema)(self._schema, registry=Registry())
        # Its patterns lack `\p{Letter}`. Where it cannot explain, the other library's message stands.
        with suppress(re.error):
            for error in explainer.iter_errors(row):
                is_the_same = tuple(error.absolute_path) == path and rule[-1:] == (error.validator,)
                if is_the_same and isinstance(error.schema, dict):
                    return _Cause(str(error.validator), error.schema)
        return None


def _value_at(value: Any, path: Path) -> Any:
    for step in path:
        value = value[step]
    return value


def _positions(value: Any, path: Path) -> Iterator[int]:
    for step in path:
        yield step if isinstance(step, int) else list(value).index(step)
        value = value[step]


def _explained(cause: _Cause | None, value: Any, field: str | None) -> list[Fault]:
    """Empty for a keyword that has no wording of ours."""
    if cause is None:
        return []
    keyword, schema = cause
    rule, subject = schema[keyword], schema.get("title", "the value")
    bound = "at least" if keyword.startswith("min") else "at most"
    inside = f"{field}." if field else ""
    match keyword:
        case "required":
            absent = [key for key in rule if key not in value]
            return [Fault("missing_field", inside + key, f'the record has no "{key}"') for key in absent]
        case "dependencies":
            return [
                Fault("missing_field", inside + needed, f'a record with "{key}" needs "{needed}"')
                for key in rule
                if key in value
                for needed in rule[key]
                if needed not in value
            ]
        case "type":
            wanted = " or ".join(_TYPE_WORDS[name] for name in type_names(schema))
            return [Fault("wrong_type", field, f"{subject} must be {wanted}, found {quote(value)}")]
        case "minimum" | "maximum":
            return [Fault("out_of_range", field, f"{subject} must be {bound} {rule}, found {quote(value)}")]
        case "minItems" | "maxItems":
            return [Fault("wrong_length", field, f"{subject} needs {bound} {rule} items, found {len(value)}")]
        case "uniqueItems":
            return [Fault("repeated_item", field, f"{subject} holds {quote(_first_repeat(value))} twice")]
        case "enum":
            known = [str(option) for option in rule if option is not None]
            close = difflib.get_close_matches(str(value)[:100], known, n=1)
            hint = f'did you mean "{close[0]}"?' if close else f"use one of {', '.join(known)}"
            return [Fault(schema.get("x-code", "invalid_value"), field, f"{quote(value)} is unknown; {hint}")]
    return []


def _first_repeat(items: list[Any]) -> Any:
    seen: dict[str, int] = {}
    return next((item for at, item in enumerate(items) if seen.setdefault(repr(item), at) != at), items[-1])
