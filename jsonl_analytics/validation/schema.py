"""Applies a JSON Schema. `jsonschema-rs` gives the verdict, and `jsonschema` finds the broken part."""

import json
import re
from contextlib import suppress
from functools import cached_property
from importlib import resources
from typing import Any

from jsonl_analytics.validation.breaches import TYPE_WORDS, Breach, KeyPath, breaches_of, explained
from jsonl_analytics.validation.issues import Fault

Schema = dict[str, Any]


def schema_in(package: str | None) -> Schema:
    return dict(json.loads((resources.files(str(package)) / "schema.json").read_bytes()))


def type_names(schema: Schema) -> list[str]:
    names = schema.get("type", TYPE_WORDS)
    return [names] if isinstance(names, str) else list(names)


class Checker:
    """Both libraries are imported late, as a file that the fast path proves needs neither."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._last_was_valid = True
        self._subschemas: dict[KeyPath, Schema] = {}

    @cached_property
    def validator(self) -> Any:
        import jsonschema_rs

        return jsonschema_rs.validator_for(self._schema, offline=True, validate_formats=False)

    def faults(self, row: dict[str, Any]) -> list[Fault]:
        """In the order of the row's own keys."""
        # Bad rows come in stretches, in which asking for the verdict first only costs time.
        if self._last_was_valid and self.validator.is_valid(row):
            return []
        faults: list[Fault] = []
        for breach in self.breaches(row):
            if breach.place not in self._subschemas:
                self._subschemas[breach.place] = self.subschema(row, breach)
            faults += explained(breach, self._subschemas[breach.place])
        self._last_was_valid = not faults
        return list(dict.fromkeys(faults))

    def breaches(self, row: dict[str, Any]) -> list[Breach]:
        return breaches_of(self.validator.iter_errors(row), row)

    def subschema(self, row: dict[str, Any], breach: Breach) -> Schema:
        """The part of the schema that holds the keyword. This is slow, so it is done once for each."""
        from jsonschema.validators import extend, validator_for
        from referencing import Registry

        # An empty registry keeps it from fetching references.
        without_patterns = extend(validator_for(self._schema), {"pattern": lambda *_: None})  # type: ignore[no-untyped-call]
        explainer = without_patterns(self._schema, registry=Registry())
        # Its patterns lack `\p{Letter}`.
        with suppress(re.error):
            for error in explainer.iter_errors(row):
                is_there = tuple(error.absolute_path) == breach.path
                if is_there and breach.place[-1:] == (error.validator,) and isinstance(error.schema, dict):
                    return error.schema
        return {}
