"""Checks a record against a JSON Schema, with the library `jsonschema-rs`."""

import json
from functools import cached_property
from importlib import resources
from typing import Any

from jsonl_analytics.validation.breaches import TYPE_WORDS, Breach, breaches_of, explained
from jsonl_analytics.validation.issues import Fault

Schema = dict[str, Any]


class Checker:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._last_was_valid = True

    @cached_property
    def validator(self) -> Any:
        return new_validator(self._schema)

    def faults(self, row: dict[str, Any]) -> list[Fault]:
        """Say what is wrong with the row, in the order of its keys."""
        # Bad rows come in stretches, in which asking for the verdict first only costs time.
        if self._last_was_valid and self.validator.is_valid(row):
            return []
        faults = [fault for breach in self.breaches(row) for fault in explained(breach, self._schema)]
        self._last_was_valid = not faults
        return list(dict.fromkeys(faults))

    def breaches(self, row: dict[str, Any]) -> list[Breach]:
        return breaches_of(self.validator.iter_errors(row), row)


def new_validator(schema: Any, validate_formats: bool = False, **options: Any) -> Any:
    """Compile a schema. Nothing is fetched: only a `retriever` among the options can supply a reference."""
    import jsonschema_rs  # A file that the fast path proves does not need it.

    offline = "retriever" not in options
    return jsonschema_rs.validator_for(schema, offline=offline, validate_formats=validate_formats, **options)


def schema_in(package: str | None) -> Schema:
    return dict(json.loads((resources.files(str(package)) / "schema.json").read_bytes()))


def type_names(schema: Schema) -> list[str]:
    names = schema.get("type", TYPE_WORDS)
    return [names] if isinstance(names, str) else list(names)
