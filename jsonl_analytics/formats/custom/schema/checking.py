"""Checks records against a user's schema."""

import json
from functools import cached_property, lru_cache
from typing import Any

from jsonl_analytics.validation.breaches import Breach
from jsonl_analytics.validation.schema import Checker, Schema


class UserChecker(Checker):
    def __init__(self, uri: str, by_uri: dict[str, Any]) -> None:
        super().__init__({})
        self._uri, self._by_uri = uri, by_uri

    @cached_property
    def validator(self) -> Any:
        return _compiled(self._uri, json.dumps(self._by_uri))

    def subschema(self, row: dict[str, Any], breach: Breach) -> Schema:
        """Titles in other people's schemas seldom fit into a sentence, so it is not looked for."""
        return {}


@lru_cache(maxsize=8)
def _compiled(uri: str, documents: str) -> Any:
    """Once in a process, as a large schema takes longer than a chunk."""
    by_uri = json.loads(documents)
    return new_validator(by_uri[uri], uri, by_uri.__getitem__)


def new_validator(root: Any, uri: str, retriever: Any) -> Any:
    import jsonschema_rs

    return jsonschema_rs.validator_for(root, base_uri=uri, retriever=retriever, validate_formats=False)
