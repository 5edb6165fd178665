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

_BOUNDS = {"min": "at least", "max": "at most"}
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
    names = schema.get("type", _TYPE_WORDS)
    return [names] if isinstance(names, str) else list(names)


class _Cause(NamedTuple):
    keyword: str
    schema: Schema
    """The part of the schema that holds the keyword."""
    types: str
    """Those that it allows, in words."""


class Checker:
    """Both libraries are imported late, as a file that the fast path proves needs neither."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._last_was_valid = True
        self._causes: dict[Path, _Cause | None] = {}

    @cached_property
    def validator(self) -> Any:
        import jsonschema_rs

        return jsonschema_rs.validator_for(self._schema, offline=True, validate_formats=False)

    def faults(self, row: dict[str, Any]) -> list[Fault]:
        """In the order of the row's own keys."""
        # Bad rows come in stretches, in which asking for the verdict first only costs time.
        if self._last_was_valid and self.validator.is_valid(row):
            return []
        errors = list(self.validator.iter_errors(row))
        self._last_was_valid = not errors
        faults: list[Fault] = []
        for error in _distinct_in_order(errors, row) if len(errors) > 1 else errors:
            path, rule = tuple(error.instance_path), tuple(error.schema_path)
            if rule not in self._causes:
                self._causes[rule] = self._cause(row, path, rule)
            field = field_name(path)
            explained = _explained(self._causes[rule], _value_at(row, path), field)
            faults += explained or [Fault("invalid_value", field, error.message[:200])]
        return faults

    def _cause(self, row: dict[str, Any], path: Path, rule: Path) -> _Cause | None:
        """This is slow, so it is done once for each rule that is broken."""
        from jsonschema.validators import extend, validator_for
        from referencing import Registry

        # An empty registry keeps it from fetching references.
        without_patterns = extend(validator_for(self._schema), {"pattern": lambda *_: None})  # type: ignore[no-untyped-call]
        explainer = without_patterns(self._schema, registry=Registry())
        # Its patterns lack `\p{Letter}`. Where it cannot explain, the other library's message stands.
        with suppress(re.error):
            for error in explainer.iter_errors(row):
                is_the_same = tuple(error.absolute_path) == path and rule[-1:] == (error.validator,)
                if is_the_same and isinstance(error.schema, dict):
                    types = " or ".join(_TYPE_WORDS[name] for name in type_names(error.schema))
                    return _Cause(str(error.validator), error.schema, types)
        return None


def _distinct_in_order(errors: list[Any], row: dict[str, Any]) -> Iterator[Any]:
    by_place: dict[Path, dict[Path, Any]] = {}
    for error in errors:
        by_place.setdefault(tuple(error.instance_path), {})[tuple(error.schema_path)] = error
    for path in sorted(by_place, key=lambda path: list(_positions(row, path))):
        by_rule = by_place[path]
        # Once the type is wrong, the other keywords only repeat it.
        yield from [by_rule[rule] for rule in by_rule if rule[-1:] == ("type",)] or by_rule.values()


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
    keyword, schema, types = cause
    rule, subject = schema[keyword], schema.get("title", "the value")
    match keyword:
        case "type":
            return [Fault("wrong_type", field, f"{subject} must be {types}, found {quote(value)}")]
        case "required":
            absent = [key for key in rule if key not in value]
            return [
                Fault("missing_field", _inside(field, key), f'the record has no "{key}"') for key in absent
            ]
        case "dependencies":
            pairs = [
                (key, other)
                for key in sorted(rule.keys() & value)
                for other in rule[key]
                if other not in value
            ]
            return [
                Fault("missing_field", _inside(field, b), f'a record with "{a}" needs "{b}"')
                for a, b in pairs
            ]
        case "minimum" | "maximum":
            message = f"{subject} must be {_BOUNDS[keyword[:3]]} {rule}, found {quote(value)}"
            return [Fault("out_of_range", field, message)]
        case "minItems" | "maxItems":
            message = f"{subject} needs {_BOUNDS[keyword[:3]]} {rule} items, found {len(value)}"
            return [Fault("wrong_length", field, message)]
        case "uniqueItems":
            return [Fault("repeated_item", field, f"{subject} holds {quote(_first_repeat(value))} twice")]
        case "enum":
            known = [str(option) for option in rule if option is not None]
            close = difflib.get_close_matches(str(value)[:100], known, n=1)
            hint = f'did you mean "{close[0]}"?' if close else f"use one of {', '.join(known)}"
            return [Fault(schema.get("x-code", "invalid_value"), field, f"{quote(value)} is unknown; {hint}")]
    return []


def _inside(field: str | None, key: str) -> str:
    return f"{field}.{key}" if field else key


def _first_repeat(items: list[Any]) -> Any:
    seen: dict[str, int] = {}
    return next((item for at, item in enumerate(items) if seen.setdefault(repr(item), at) != at), items[-1])
