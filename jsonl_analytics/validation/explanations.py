"""A broken rule of a schema, in words."""

import difflib
from typing import Any

from jsonl_analytics.validation.breaches import Breach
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
