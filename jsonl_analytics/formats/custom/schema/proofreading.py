"""Finds the faults and the likely slips in a user's schema itself, under the draft that it names."""

import difflib
from collections.abc import Iterator
from functools import cache
from typing import Any

from jsonl_analytics.errors import InputError
from jsonl_analytics.validation.breaches import breaches_of, explained
from jsonl_analytics.validation.schema import new_validator

LATEST = "https://json-schema.org/draft/2020-12/schema"
_OLD_DRAFTS = [f"http://json-schema.org/draft-0{number}/schema#" for number in (7, 6, 4)]
_DRAFTS = {
    "json-schema.org/schema": LATEST,
    "json-schema.org/draft/2020-12/schema": LATEST,
    "json-schema.org/draft/2019-09/schema": "https://json-schema.org/draft/2019-09/schema",
    **{draft.removeprefix("http://").removesuffix("#"): draft for draft in _OLD_DRAFTS},
}
_CHECKS = frozenset(
    """
    $ref $dynamicRef $recursiveRef type enum const allOf anyOf oneOf not if then else format properties
    required additionalProperties patternProperties unevaluatedProperties propertyNames minProperties
    maxProperties dependencies dependentRequired dependentSchemas items prefixItems additionalItems
    unevaluatedItems contains minContains maxContains minItems maxItems uniqueItems minLength maxLength
    pattern minimum maximum exclusiveMinimum exclusiveMaximum multipleOf
    """.split()  # noqa: SIM905
)
_OTHER_KEYWORDS = ("$defs", "definitions", "default", "example", "examples", "contentSchema")


def draft_of(schema: Any, name: str, default: str = LATEST) -> str:
    stated = schema.get("$schema", default) if isinstance(schema, dict) else default
    address = str(stated).partition("://")[2].removesuffix("#")
    if address not in _DRAFTS:
        raise InputError(
            f"{name}: $schema is {stated}, which is not draft 4, 6, 7, 2019-09 or 2020-12 of JSON Schema, "
            "and nothing is fetched"
        )
    return _DRAFTS[address]


def require_sound(schema: Any, name: str, default_draft: str = LATEST) -> None:
    if isinstance(schema, bool):
        return
    if not isinstance(schema, dict):
        raise InputError(f"{name}: a schema must be a JSON object")
    validator = _validator_of_schemas(draft_of(schema, name, default_draft))
    try:
        breaches = breaches_of(validator.iter_errors(schema), schema)
    except ValueError as error:
        raise InputError(f"{name}: a fault in the schema: {error}") from None
    if breaches:
        fault = explained(breaches[0], {})[0]
        raise InputError(f"{name}: a fault in the schema at {fault.field}: {fault.message}{_hint(schema)}")


@cache
def _validator_of_schemas(draft: str) -> Any:
    # The library's `meta.validate` would fetch a `$schema` that it does not know.
    return new_validator({"$schema": draft, "$ref": draft})


def _hint(schema: dict[str, Any]) -> str:
    for draft in _OLD_DRAFTS:
        if "$schema" not in schema and _validator_of_schemas(draft).is_valid(schema):
            return f'; if it is written for an older draft, add "$schema": "{draft}"'
    return ""


def require_a_check(root: Any, name: str) -> None:
    """Refuse an example of the data in place of a schema, which would let everything pass."""
    if isinstance(root, dict) and root and "$schema" not in root and _CHECKS.isdisjoint(root):
        raise InputError(
            f'{name}: it has no keyword of JSON Schema, such as "properties", so it would check '
            "nothing; the schema command writes one to start from"
        )


def slips_in(keywords: dict[str, Any], path: str) -> Iterator[str]:
    """Point out the keys that look like a misspelt keyword or a misplaced property."""
    place = f"the schema of {path}" if path else "the schema"
    for key, value in keywords.items():
        if key in _CHECKS or key in _OTHER_KEYWORDS or key.startswith("x-"):
            continue
        ignored = f'"{key[:60]}" in {place} is no keyword, and checks nothing'
        if close := difflib.get_close_matches(key[:60], _CHECKS, n=1, cutoff=0.8):
            yield f'{ignored} (did you mean "{close[0]}"?)'
        elif isinstance(value, dict) and "type" in value:
            yield f'{ignored} (should it be inside "properties"?)'
