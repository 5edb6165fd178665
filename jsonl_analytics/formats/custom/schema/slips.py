"""Slips that the standard passes over in silence, as it ignores every keyword that it does not know."""

import difflib
from collections.abc import Iterator
from typing import Any

from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.custom.schema.documents import Documents

_CHECKS = frozenset(
    """
    $ref $dynamicRef $recursiveRef type enum const allOf anyOf oneOf not if then else format properties
    required additionalProperties patternProperties unevaluatedProperties propertyNames minProperties
    maxProperties dependencies dependentRequired dependentSchemas items prefixItems additionalItems
    unevaluatedItems contains minContains maxContains minItems maxItems uniqueItems minLength maxLength
    pattern minimum maximum exclusiveMinimum exclusiveMaximum multipleOf
    """.split()  # noqa: SIM905
)
_OTHERS = ("$defs", "definitions", "default", "example", "examples", "contentSchema")


def require_a_check(documents: Documents) -> None:
    """Otherwise an example of the data, given as the schema, would let everything pass."""
    root = documents.root
    if isinstance(root, dict) and root and "$schema" not in root and _CHECKS.isdisjoint(root):
        raise InputError(
            f'{documents.name}: it has no keyword of JSON Schema, such as "properties", so it would check '
            "nothing; the schema command writes one to start from"
        )


def slips_in(keywords: dict[str, Any], path: str) -> Iterator[str]:
    for key, value in keywords.items():
        if key in _CHECKS or key in _OTHERS or key.startswith("x-"):
            continue
        ignored = (
            f'"{key[:60]}" in the schema{f" of {path}" if path else ""} is no keyword, and checks nothing'
        )
        if close := difflib.get_close_matches(key[:60], _CHECKS, n=1, cutoff=0.8):
            yield f'{ignored} (did you mean "{close[0]}"?)'
        elif isinstance(value, dict) and "type" in value:
            yield f'{ignored} (should it be inside "properties"?)'
