"""Turns the validator's errors into the rules that a value breaks, and puts those into words."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, structs

from jsonl_analytics.validation.issues import Fault, KeyPath, field_name, quote
from jsonl_analytics.wording import counted, nearest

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


class Breach(Struct, frozen=True):
    """A value breaks one keyword of the schema."""

    path: KeyPath
    value: Any
    keyword: str
    rule: Any
    """This is what the keyword asks for, such as a limit, the types or the key that is missing."""
    place: KeyPath
    """This path leads to the keyword in the schema."""
    message: str
    """This is the library's wording."""


def breaches_of(errors: Iterable[Any], record: Any) -> list[Breach]:
    return in_order([breach for error in errors for breach in breaches_in(error, record)], record)


def breaches_in(error: Any, record: Any) -> list[Breach]:
    """Give the breach behind one error or, for a union, the breaches of its nearest branch."""
    kind, path = error.kind, _path_in(record, error.instance_path)
    keyword, rule = kind.name, next(iter(kind.as_dict().values()), None)
    if keyword in ("anyOf", "oneOf") and isinstance(rule, list) and rule and all(rule):
        return nearest_branch(path, [breaches_of(branch, record) for branch in rule])
    if keyword == "const":
        keyword, rule = "enum", [rule]
    return [Breach(path, error.instance, keyword, rule, tuple(error.schema_path), error.message)]


def _path_in(value: Any, steps: list[str | int]) -> KeyPath:
    """Correct the library's path, which gives the key "7" as a number."""
    path: list[str | int] = []
    for step in steps:
        if isinstance(value, dict) and isinstance(step, int):
            step = next((key for key in value if key.isdecimal() and int(key[-20:]) == step), str(step))
        path.append(step)
        value = _inside(value, step)
    return tuple(path)


def in_order(breaches: list[Breach], record: Any) -> list[Breach]:
    """Sort breaches into the order of the record's keys."""
    if len(breaches) < 2:
        return breaches
    by_path: dict[KeyPath, list[Breach]] = {}
    for breach in breaches:
        by_path.setdefault(breach.path, []).append(breach)
    ordered = []
    for path in sorted(by_path, key=lambda path: list(_positions(record, path))):
        # Once the type is wrong, the other keywords only repeat it.
        ordered += [breach for breach in by_path[path] if breach.keyword == "type"] or by_path[path]
    return ordered


def _positions(value: Any, path: KeyPath) -> Iterator[int]:
    for step in path:
        if isinstance(step, int):
            yield step
        elif isinstance(value, dict) and step in value:
            yield list(value).index(step)
        value = _inside(value, step)


def _inside(value: Any, step: str | int) -> Any:
    try:
        return value[step]
    except (LookupError, TypeError):
        return None


def nearest_branch(path: KeyPath, branches: list[list[Breach]]) -> list[Breach]:
    """Choose the branch of a union that a value was meant for: by its type, then by a key such as `kind`."""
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
    return max(branches, key=lambda branch: (max(len(breach.path) for breach in branch), -len(branch)))


def _miss(branch: list[Breach], keyword: str, depth: int) -> Breach | None:
    matches = (breach for breach in branch if breach.keyword == keyword and len(breach.path) == depth)
    return next(matches, None)


def _merged(misses: list[Breach]) -> Breach | None:
    """Make one breach with every branch's types or values, if they are all at one field."""
    if len({miss.path for miss in misses}) > 1:
        return None
    allowed = {repr(option): option for miss in misses for option in miss.rule}
    return structs.replace(misses[0], rule=list(allowed.values()))


def explained(breach: Breach, schema: dict[str, Any]) -> list[Fault]:
    """Put a breach into words. Beside the keyword, `schema` may have a `title` and an `x-code` to use."""
    path, value, keyword, rule = breach.path, breach.value, breach.keyword, breach.rule
    subschema = _holder_of_keyword(schema, breach.place)
    subject = subschema.get("title", "the value")
    if keyword == "required":
        return [Fault("missing_field", field_name((*path, rule)), _why_needed(breach, subschema))]
    if keyword in ("additionalProperties", "unevaluatedProperties"):
        message = "the schema does not allow this key"
        return [Fault("unknown_field", field_name((*path, key)), message) for key in rule]

    code = "invalid_value"
    if keyword == "type":
        types = _type_words(rule, subschema)
        code, message = "wrong_type", f"{subject} must be {types}, found {quote(value)}"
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


def _holder_of_keyword(schema: Any, place: KeyPath) -> dict[str, Any]:
    """Follow the path to the subschema that holds a keyword. It is empty if the path leads nowhere."""
    for step in place[:-1]:
        if not (schema := _inside(schema, step)):
            break
    return schema if isinstance(schema, dict) else {}


def _why_needed(breach: Breach, subschema: dict[str, Any]) -> str:
    if breach.place[-1:] == ("dependencies",):
        for key, needed in sorted(subschema.get("dependencies", {}).items()):
            if key in breach.value and breach.rule in needed:
                return f'a record with "{key}" needs "{breach.rule}"'
    return f'the {"object" if breach.path else "record"} has no "{breach.rule}"'


def _type_words(allowed: list[str], subschema: dict[str, Any]) -> str:
    order = subschema["type"] if isinstance(subschema.get("type"), list) else TYPE_WORDS
    return " or ".join(TYPE_WORDS[name] for name in order if name in allowed)


def _hint(value: Any, options: list[Any]) -> str:
    close = nearest(str(value), (option for option in options if isinstance(option, str)))
    if close is not None:
        return f'did you mean "{close}"?'
    known = [option if isinstance(option, str) else quote(option) for option in options if option is not None]
    if not known:
        return "use null"
    more = ", …" if len(known) > _MOST_OPTIONS else ""
    return f"use {'one of ' if len(known) > 1 else ''}{', '.join(known[:_MOST_OPTIONS])}{more}"


def _first_repeat(items: list[Any]) -> Any:
    seen: dict[str, int] = {}
    return next((item for at, item in enumerate(items) if seen.setdefault(repr(item), at) != at), items[-1])


def _without_its_middle(message: str) -> str:
    """Shorten the library's message, which opens with the whole value and ends with the cause."""
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]}…{message[-half:]}"
