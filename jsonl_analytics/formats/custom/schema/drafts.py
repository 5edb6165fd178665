"""The drafts of JSON Schema, and whether a schema is sound under its own."""

from functools import cache
from typing import Any

from jsonl_analytics.errors import InputError
from jsonl_analytics.validation.breaches import breaches_of
from jsonl_analytics.validation.explanations import explained

LATEST = "https://json-schema.org/draft/2020-12/schema"
_OLDER = (
    "https://json-schema.org/draft/2019-09/schema",
    "http://json-schema.org/draft-07/schema#",
    "http://json-schema.org/draft-06/schema#",
    "http://json-schema.org/draft-04/schema#",
)


def _bare(address: str) -> str:
    return address.partition("://")[2].removesuffix("#")


_BY_ADDRESS = {_bare(draft): draft for draft in (LATEST, *_OLDER)} | {"json-schema.org/schema": LATEST}


def draft_of(schema: Any, name: str, default: str = LATEST) -> str:
    stated = schema.get("$schema", default) if isinstance(schema, dict) else default
    if _bare(str(stated)) not in _BY_ADDRESS:
        raise InputError(
            f"{name}: $schema is {stated}, which is not draft 4, 6, 7, 2019-09 or 2020-12 of JSON Schema, "
            "and nothing is fetched"
        )
    return _BY_ADDRESS[_bare(stated)]


@cache
def _validator_of_schemas(draft: str) -> Any:
    """Not the library's `meta.validate`, which fetches a `$schema` that it does not know."""
    import jsonschema_rs

    return jsonschema_rs.validator_for(
        {"$schema": draft, "$ref": draft}, offline=True, validate_formats=False
    )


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


def _hint(schema: dict[str, Any]) -> str:
    for draft in _OLDER[1:]:
        if "$schema" not in schema and _validator_of_schemas(draft).is_valid(schema):
            return f'; if it is written for an older draft, add "$schema": "{draft}"'
    return ""
