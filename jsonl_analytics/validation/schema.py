"""Applies a JSON Schema to decoded records.

`jsonschema` takes about a millisecond on a long row. So the schema is also compiled to plain
predicates, which pass good values and lead `jsonschema` straight to the bad ones.
"""

import difflib
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from jsonl_analytics.validation.issues import Fault, field_name, quote

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

Schema = dict[str, Any]
Predicate = Callable[[Any], bool]
Path = tuple[str | int, ...]

_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    "null": ("null", (type(None),)),
    "boolean": ("true or false", (bool,)),
    "integer": ("a whole number", (int,)),
    "number": ("a number", (float, int)),
    "string": ("a string", (str,)),
    "array": ("a list", (list,)),
    "object": ("an object", (dict,)),
}
_NUMBERS = (int, float)
_DESCRIPTIVE = {"$schema", "title", "description", "x-code"}
_NESTING = {"properties", "additionalProperties", "items"}


def type_names(schema: Schema) -> list[str]:
    names = schema.get("type", list(_TYPES))
    return [names] if isinstance(names, str) else list(names)


def _type_predicate(names: list[str]) -> Predicate:
    allowed = {kind for name in names for kind in _TYPES[name][1]}
    if "number" in names:
        # A whole number beyond the range of a float counts as infinite.
        return lambda v: type(v) in allowed and (type(v) is not int or abs(v) <= sys.float_info.max)
    if "integer" in names:
        return lambda v: type(v) in allowed or (type(v) is float and v.is_integer())
    return lambda v: type(v) in allowed


def _is_unique(value: Any) -> bool:
    # Anything but strings is left to jsonschema.
    return type(value) is not list or (set(map(type, value)) <= {str} and len(set(value)) == len(value))


def _predicate(keyword: str, rule: Any, schema: Schema) -> Predicate:
    predicates: dict[str, Predicate] = {
        "enum": lambda v: v in rule,
        "minimum": lambda v: type(v) not in _NUMBERS or v >= rule,
        "maximum": lambda v: type(v) not in _NUMBERS or v <= rule,
        "minItems": lambda v: type(v) is not list or len(v) >= rule,
        "maxItems": lambda v: type(v) is not list or len(v) <= rule,
        "uniqueItems": _is_unique,
        "required": lambda v: type(v) is not dict or all(map(v.__contains__, rule)),
        "dependencies": lambda v: type(v) is not dict or all(n in v for k in rule if k in v for n in rule[k]),
    }
    return _type_predicate(type_names(schema)) if keyword == "type" else predicates[keyword]


def _both(first: Predicate, second: Predicate) -> Predicate:
    return lambda v: first(v) and second(v)


class Checker:
    """One node of a schema. `holds` may be cautious; `faults` has the last word."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._own = {key: rule for key, rule in schema.items() if key not in _NESTING | _DESCRIPTIVE}
        self._own_holds = _type_predicate(type_names(schema))
        for keyword, rule in self._own.items():
            if keyword != "type":
                self._own_holds = _both(self._own_holds, _predicate(keyword, rule, schema))
        items = schema.get("items")
        rest = items if isinstance(items, dict) else schema.get("additionalProperties")
        fixed = enumerate(items) if isinstance(items, list) else schema.get("properties", {}).items()
        self._fixed: dict[str | int, Checker] = {key: Checker(child) for key, child in fixed}
        self._rest = Checker(rest) if rest else None
        self._container = list if items else dict
        is_bare = self._own.keys() <= {"type"} and not (self._fixed or self._rest)
        kinds = {kind for name in type_names(schema) for kind in _TYPES[name][1]}
        # The types that need no further look.
        self._always = kinds - {int}
        if not is_bare:
            # Of the other keywords, only `enum` can refuse null.
            self._always &= set() if "enum" in schema else {type(None)}
        self.holds: Predicate = self._holds_nested if self._fixed or self._rest else self._own_holds

    def _entries(self, value: Any) -> Any:
        if type(value) is not self._container:
            return ()
        return value.items() if type(value) is dict else enumerate(value)

    def _holds_nested(self, value: Any) -> bool:
        if not self._own_holds(value):
            return False
        if type(value) is not self._container:
            return True
        fixed, rest = self._fixed, self._rest
        if rest and type(value) is list:
            return set(map(type, value)) <= rest._always or all(map(rest.holds, value))
        for key, item in value.items() if type(value) is dict else enumerate(value):
            child = fixed.get(key, rest)
            if child and type(item) not in child._always and not child.holds(item):
                return False
        return True

    def faults(self, value: Any, path: Path = ()) -> Iterator[Fault]:
        if not self._own_holds(value):
            errors = {error.validator: error for error in self._validator.iter_errors(value)}
            # Once the type is wrong, the other keywords only repeat it.
            for error in [errors["type"]] if "type" in errors else errors.values():
                yield from self._explain(error, path)
        for key, item in self._entries(value):
            child = self._fixed.get(key, self._rest)
            if child and not child.holds(item):
                yield from child.faults(item, (*path, key))

    @cached_property
    def _validator(self) -> "Validator":
        from jsonschema import Draft7Validator  # Slow to import, and a clean file never needs it.

        return Draft7Validator(self._own)

    def _explain(self, error: "ValidationError", path: Path) -> Iterator[Fault]:
        value: Any = error.instance
        rule: Any = error.validator_value
        field, subject = field_name(path), self.schema.get("title", "the value")
        match error.validator:
            case "required":
                for key in rule:
                    if key not in value:
                        yield Fault("missing_field", key, f'the record has no "{key}"')
            case "dependencies":
                for key in rule:
                    for needed in set(rule[key]) - value.keys() if key in value else ():
                        yield Fault("missing_field", needed, f'a record with "{key}" needs "{needed}"')
            case "type":
                wanted = " or ".join(_TYPES[name][0] for name in type_names(self.schema))
                yield Fault("wrong_type", field, f"{subject} must be {wanted}, found {quote(value)}")
            case "minimum" | "maximum":
                bound = "at least" if error.validator == "minimum" else "at most"
                yield Fault("out_of_range", field, f"{subject} must be {bound} {rule}, found {quote(value)}")
            case "minItems" | "maxItems":
                bound = "at least" if error.validator == "minItems" else "at most"
                yield Fault(
                    "wrong_length", field, f"{subject} needs {bound} {rule} items, found {len(value)}"
                )
            case "uniqueItems":
                yield Fault("repeated_item", field, f"{subject} holds {quote(_first_repeat(value))} twice")
            case _:
                known = [option for option in rule if option is not None]
                close = difflib.get_close_matches(str(value)[:100], known, n=1)
                hint = f'did you mean "{close[0]}"?' if close else f"use one of {', '.join(known)}"
                yield Fault(self.schema["x-code"], field, f"{quote(value)} is unknown; {hint}")


def _first_repeat(items: list[Any]) -> Any:
    seen: dict[str, int] = {}
    return next((item for at, item in enumerate(items) if seen.setdefault(repr(item), at) != at), items[-1])
