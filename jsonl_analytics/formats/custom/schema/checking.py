"""Checks records against a user's schema."""

import json
import re
from functools import cached_property, lru_cache, partial
from posixpath import relpath
from typing import Any
from urllib.parse import urljoin

from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.custom.schema.drafts import draft_of
from jsonl_analytics.formats.custom.schema.unions import UnionExplainer
from jsonl_analytics.validation.breaches import Breach
from jsonl_analytics.validation.schema import Checker, Schema

# The schema of an export has no address, and its references are relative to this folder.
_STORED_FOLDER = "file:///export/stored/schema/folder/"


class UserChecker(Checker):
    def __init__(self, uri: str, by_uri: dict[str, Any]) -> None:
        super().__init__({})
        self._uri, self._by_uri = uri or f"{_STORED_FOLDER}(schema)", by_uri

    @cached_property
    def _compiled(self) -> "_Compiled":
        return _compiled_once(self._uri, json.dumps(self._by_uri))

    @cached_property
    def validator(self) -> Any:
        return self._compiled.validator

    def breaches(self, row: dict[str, Any]) -> list[Breach]:
        explainer = self._compiled.union_explainer
        if explainer is None:
            return super().breaches(row)
        # The verdict is the validator's alone.
        return [] if self.validator.is_valid(row) else explainer.breaches(row) or super().breaches(row)

    def subschema(self, row: dict[str, Any], breach: Breach) -> Schema:
        """Titles in other people's schemas seldom fit into a sentence, so it is not looked for."""
        return {}


class _Compiled:
    def __init__(self, uri: str, documents: str) -> None:
        self._uri = uri
        self._by_uri = {
            urljoin(uri, address): document for address, document in json.loads(documents).items()
        }
        self._may_recurse = re.search(r'"(anyOf|oneOf)"', documents) and re.search(
            r'"\$\w*[Rr]ef"', documents
        )
        try:
            self.validator = new_validator(self._by_uri[uri], uri, partial(_document_at, self._by_uri))
        except ValueError as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"the export's schema cannot be used ({cause}); export all the logs anew"
            ) from None

    @cached_property
    def union_explainer(self) -> UnionExplainer | None:
        import jsonschema_rs

        def compiled(schema: Schema, by_uri: dict[str, Any], keywords: Any = None) -> Any:
            draft = {"$schema": draft_of(by_uri[self._uri], "the schema")}
            return new_validator(draft | schema, "urn:branches", partial(_document_at, by_uri), keywords)

        try:
            return UnionExplainer(self._uri, self._by_uri, compiled) if self._may_recurse else None
        except (ValueError, jsonschema_rs.ReferencingError):
            return None  # Some union is not in the user's documents, or is broken where no record reaches.


# Once in a process, as a large schema takes longer than a chunk.
_compiled_once = lru_cache(maxsize=8)(_Compiled)


def _document_at(by_uri: dict[str, Any], address: str) -> Any:
    if address in by_uri:
        return by_uri[address]
    # An export knows a file outside its schema's folder only by the path that the file had.
    ending = "/" + relpath(address, _STORED_FOLDER).replace("../", "")
    outside = [known for known in by_uri if known.endswith(ending) and not known.startswith(_STORED_FOLDER)]
    if len(outside) != 1:
        raise LookupError(f"it is unclear which file is {ending[1:]}")
    return by_uri[outside[0]]


def new_validator(root: Any, uri: str, retriever: Any, keywords: Any = None) -> Any:
    import jsonschema_rs

    return jsonschema_rs.validator_for(
        root, base_uri=uri, retriever=retriever, validate_formats=False, keywords=keywords
    )
