"""Finds the rules of a schema that a value breaks, and puts them into words."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, structs

from jsonl_analytics.validation.issues import Fault, field_name, quote
from jsonl_analytics.wording import counted

TYPE_WORDS = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "a string",
    "array": "a list",
    "object": "an object",
    "null": "null",
}
_BOUNDS = {
    "minimum": "at least",
    "maximum": "at most",
    "exclusiveMinimum": "above",
    "exclusiveMaximum": "below",
}
_SIZES = {
    "minItems": ("at least", "item"),
    "maxItems": ("at most", "item"),
    "minLength": ("at least", "character"),
    "maxLength": ("at most", "character"),
    "minProperties": ("at least", "key"),
    "maxProperties": ("at most", "key"),
}
_MOST_OPTIONS, _LONGEST_MESSAGE = 20, 200


KeyPath = tuple[str | int, ...]


class Breach(Struct, frozen=True):
    path: KeyPath
    value: Any
    keyword: str
    rule: Any
    """What the keyword asks: a limit, the types, the key that is missing."""
    place: KeyPath
    """Of the keyword, in the schema."""
    message: str
    """The library's own."""


def explained(breach: Breach, subschema: dict[str, Any]) -> list[Fault]:
    """`subschema` holds the keyword, and may name the value and the issue's code. It is empty if unknown."""
    path, value, keyword, rule = breach.path, breach.value, breach.keyword, breach.rule
    subject = subschema.get("title", "the value")
    if keyword == "required":
        return [Fault("missing_field", field_name((*path, rule)), _why_needed(breach, subschema))]
    if keyword in ("additionalProperties", "unevaluatedProperties"):
        message = "the schema does not allow this key"
        return [Fault("unknown_field", field_name((*path, key)), message) for key in rule]

    code = "invalid_value"
    if keyword == "type":
        code, message = "wrong_type", f"{subject} must be {_types(rule, subschema)}, found {quote(value)}"
    elif keyword in _BOUNDS:
        code, message = "out_of_range", f"{subject} must be {_BOUNDS[keyword]} {rule}, found {quote(value)}"
    elif keyword in _SIZES:
        bound, noun = _SIZES[keyword]
        code, message = "wrong_length", f"{subject} needs {bound} {counted(rule, noun)}, found {len(value)}"
    elif keyword == "uniqueItems":
        code, message = "repeated_item", f"{subject} holds {quote(_first_repeat(value))} twice"
    elif keyword == "enum":
        code, message = subschema.get("x-code", code), f"{quote(value)} is unknown; {_hint(value, rule)}"
    elif keyword == "falseSchema":
        message = "the schema allows no value here"
    else:
        message = _without_its_middle(breach.message)
    return [Fault(code, field_name(path), message)]


def _why_needed(breach: Breach, subschema: dict[str, Any]) -> str:
    if breach.place[-1:] == ("dependencies",):
        for key, needed in sorted(subschema.get("dependencies", {}).items()):
            if key in breach.value and breach.rule in needed:
                return f'a record with "{key}" needs "{breach.rule}"'
    return f'the {"object" if breach.path else "record"} has no "{breach.rule}"'


def _types(allowed: list[str], subschema: dict[str, Any]) -> str:
    order = subschema["type"] if isinstance(subschema.get("type"), list) else TYPE_WORDS
    return " or ".join(TYPE_WORDS[name] for name in order if name in allowed)


def _hint(value: Any, options: list[Any]) -> str:
    words = {option.lower(): option for option in options if isinstance(option, str)}
    if close := difflib.get_close_matches(str(value)[:100].lower(), words, n=1):
        return f'did you mean "{words[close[0]]}"?'
    known = [own if isinstance(own, str) else quote(own) for own in options if own is not None] or ["null"]
    more = ", …" if len(known) > _MOST_OPTIONS else ""
    return f"use {'one of ' if len(known) > 1 else ''}{', '.join(known[:_MOST_OPTIONS])}{more}"


def _without_its_middle(message: str) -> str:
    """The library's message opens with the whole value, and ends with the cause."""
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]}…{message[-half:]}"


def _first_repeat(items: list[Any]) -> Any:
    seen: dict[str, int] = {}
    return next((item for at, item in enumerate(items) if seen.setdefault(repr(item), at) != at), items[-1])


def breaches_of(errors: Iterable[Any], record: Any) -> list[Breach]:
    """In the order of the record's own keys."""
    return in_order([breach for error in errors for breach in of_error(error, record)], record)


def in_order(found: list[Breach], record: Any) -> list[Breach]:
    if len(found) < 2:
        return found
    by_path: dict[KeyPath, list[Breach]] = {}
    for breach in found:
        by_path.setdefault(breach.path, []).append(breach)
    ordered = []
    for path in sorted(by_path, key=lambda path: list(_positions(record, path))):
        # Once the type is wrong, the other keywords only repeat it.
        ordered += [own for own in by_path[path] if own.keyword == "type"] or by_path[path]
    return ordered


def of_error(error: Any, record: Any) -> list[Breach]:
    kind, path = error.kind, _path_in(record, error.instance_path)
    keyword, rule = kind.name, next(iter(kind.as_dict().values()), None)
    if keyword in ("anyOf", "oneOf") and isinstance(rule, list) and rule and all(rule):
        return of_nearest_branch(path, [breaches_of(branch, record) for branch in rule])
    if keyword == "const":
        keyword, rule = "enum", [rule]
    return [Breach(path, error.instance, keyword, rule, tuple(error.schema_path), error.message)]


def of_nearest_branch(path: KeyPath, branches: list[list[Breach]]) -> list[Breach]:
    """A value fits no branch of a union. Its type, and then a key such as `kind`, say which one was meant."""
    for keyword, depth in (("type", len(path)), ("enum", len(path)), ("enum", len(path) + 1)):
        misses = [_miss(branch, keyword, depth) for branch in branches]
        if depth > len(path) and None in misses:
            # A key with a choice of values is an ordinary one, and may be just misspelt.
            misses = [miss if miss and len(miss.rule) == 1 else None for miss in misses]
        fitting = [branch for branch, miss in zip(branches, misses, strict=True) if miss is None]
        if fitting:
            branches = fitting
        elif len(branches) > 1 and (merged := _merged([miss for miss in misses if miss])):
            return [merged]
    return max(branches, key=lambda branch: (max(len(own.path) for own in branch), -len(branch)))


def _miss(branch: list[Breach], keyword: str, depth: int) -> Breach | None:
    return next((own for own in branch if own.keyword == keyword and len(own.path) == depth), None)


def _merged(misses: list[Breach]) -> Breach | None:
    """One breach with every branch's types or values, if they are all at one field."""
    if len({miss.path for miss in misses}) > 1:
        return None
    allowed = {repr(option): option for miss in misses for option in miss.rule}
    return structs.replace(misses[0], rule=list(allowed.values()))


def _path_in(value: Any, steps: list[str | int]) -> KeyPath:
    """The library gives the key "7" as a number."""
    path: list[str | int] = []
    for step in steps:
        if isinstance(value, dict) and isinstance(step, int):
            step = next((key for key in value if key.isdecimal() and int(key[-20:]) == step), str(step))
        path.append(step)
        value = _inside(value, step)
    return tuple(path)


def _inside(value: Any, step: str | int) -> Any:
    try:
        return value[step]
    except (LookupError, TypeError):
        return None


def _positions(value: Any, path: KeyPath) -> Iterator[int]:
    for step in path:
        if isinstance(step, int):
            yield step
        elif isinstance(value, dict) and step in value:
            yield list(value).index(step)
        value = _inside(value, step)
