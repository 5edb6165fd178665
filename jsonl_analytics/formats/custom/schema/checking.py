"""Checks records against a user's schema, under the draft that it names.

`jsonschema-rs` explains every branch of an `anyOf` or a `oneOf` in full. Under a recursive union, that work
grows as the number of branches to the power of the depth. Here a union only says that it fails, and its
branches are looked into afterwards, once for each value.
"""

import json
import re
from functools import cached_property, lru_cache, partial
from posixpath import relpath
from typing import Any
from urllib.parse import quote as quote_for_an_address
from urllib.parse import urljoin

from msgspec import structs

from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.custom.schema.proofreading import draft_of
from jsonl_analytics.validation.breaches import Breach, breaches_in, in_order, nearest_branch
from jsonl_analytics.validation.issues import KeyPath, quote
from jsonl_analytics.validation.schema import Checker, new_validator

# The schema of an export has no address, and its references are relative to this folder.
_STORED_FOLDER = "file:///export/stored/schema/folder/"
_ADDRESS = "x-address"
_UNIONS = ("anyOf", "oneOf")


class UserChecker(Checker):
    def __init__(self, uri: str, by_uri: dict[str, Any]) -> None:
        # Titles in other people's schemas seldom fit into a sentence, so messages get no schema to quote.
        super().__init__({})
        self._uri, self._by_uri = uri or f"{_STORED_FOLDER}(schema)", by_uri

    @cached_property
    def validator(self) -> Any:
        return _record_validator(self._uri, json.dumps(self._by_uri))

    @cached_property
    def _explainer(self) -> "_UnionExplainer | None":
        return _union_explainer(self._uri, json.dumps(self._by_uri))

    def breaches(self, row: dict[str, Any]) -> list[Breach]:
        if self._explainer is None:
            return super().breaches(row)
        if self.validator.is_valid(row):  # The verdict is the validator's alone.
            return []
        return self._explainer.breaches(row) or super().breaches(row)


@lru_cache(maxsize=8)  # A large schema takes longer to compile than a chunk takes to check.
def _record_validator(uri: str, documents_json: str) -> Any:
    by_uri = _by_full_address(uri, documents_json)
    try:
        return _validator(by_uri[uri], uri, by_uri)
    except ValueError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"the export's schema cannot be used ({cause}); export all the logs anew") from None


@lru_cache(maxsize=8)
def _union_explainer(uri: str, documents_json: str) -> "_UnionExplainer | None":
    import jsonschema_rs

    has_union = re.search(r'"(anyOf|oneOf)"', documents_json)
    may_recurse = has_union and re.search(r'"\$\w*[Rr]ef"', documents_json)
    try:
        return _UnionExplainer(uri, _by_full_address(uri, documents_json)) if may_recurse else None
    except (ValueError, jsonschema_rs.ReferencingError):
        return None  # Some union is not in the user's documents, or is broken where no record reaches.


def _by_full_address(uri: str, documents_json: str) -> dict[str, Any]:
    return {urljoin(uri, address): document for address, document in json.loads(documents_json).items()}


def _validator(schema: Any, uri: str, by_uri: dict[str, Any], keywords: dict[str, type] | None = None) -> Any:
    return new_validator(schema, base_uri=uri, retriever=partial(_document_at, by_uri), keywords=keywords)


def _document_at(by_uri: dict[str, Any], address: str) -> Any:
    if address in by_uri:
        return by_uri[address]
    # An export knows a file outside its schema's folder only by the path that the file had.
    ending = "/" + relpath(address, _STORED_FOLDER).replace("../", "")
    outside = [known for known in by_uri if known.endswith(ending) and not known.startswith(_STORED_FOLDER)]
    if len(outside) != 1:
        raise LookupError(f"it is unclear which file is {ending[1:]}")
    return by_uri[outside[0]]


class _UnionExplainer:
    def __init__(self, uri: str, by_uri: dict[str, Any]) -> None:
        self._uri = uri
        self._branches: dict[str, list[str]] = {}
        documents = {address: self._with_addresses(root, f"{address}#") for address, root in by_uri.items()}
        # One validator serves every subschema, as it takes {ADDRESS: value}.
        addresses = [uri, *(branch for union in self._branches.values() for branch in union)]
        by_address = {
            "$schema": draft_of(by_uri[uri], "the schema"),
            "properties": {address: {"$ref": address} for address in addresses},
        }
        self._exact = _validator(by_address, "urn:branches", documents)
        keywords = {name: self._shallow_keyword(name) for name in _UNIONS}
        self._shallow = _validator(by_address, "urn:branches", documents, keywords)

    def _with_addresses(self, schema: Any, address: str) -> Any:
        """Make a copy in which each subschema with a union says where it stands."""
        if isinstance(schema, list):
            return [self._with_addresses(item, f"{address}/{at}") for at, item in enumerate(schema)]
        if not isinstance(schema, dict):
            return schema
        copy = {
            key: self._with_addresses(inner, f"{address}/{_escaped(key)}") for key, inner in schema.items()
        }
        for name in _UNIONS:
            if isinstance(schema.get(name), list):
                copy[_ADDRESS], union = address, f"{address}/{name}"
                self._branches[union] = [f"{union}/{at}" for at in range(len(schema[name]))]
        return copy

    def _shallow_keyword(self, name: str) -> type:
        """Make a stand-in for the library's `anyOf` or `oneOf`, whose error is only the union's address."""
        all_branches, exact = self._branches, self._exact

        class Union:
            def __init__(self, parent: dict[str, Any], *_: object) -> None:
                self._address = f"{parent[_ADDRESS]}/{name}"

            def validate(self, value: Any) -> None:
                matches = sum(exact.is_valid({branch: value}) for branch in all_branches[self._address])
                if not matches or (matches > 1 and name == "oneOf"):
                    raise ValueError(self._address)

        return Union

    def breaches(self, record: Any) -> list[Breach]:
        """Explain a record without recursion, as it may be nested more deeply than Python's calls."""
        outermost = self._breaches_at(self._uri, record, ())
        by_branch: dict[tuple[str, KeyPath], list[list[Breach]]] = {}
        causes: dict[tuple[str, KeyPath], list[Breach]] = {}

        def with_causes(breaches: list[Breach]) -> list[Breach]:
            each = (cause for breach in breaches for cause in causes.get(_place(breach), [breach]))
            return in_order(list(each), record)

        waiting = self._unions_among(outermost)
        while waiting:
            union = waiting[-1]
            if _place(union) not in by_branch:
                addresses = self._branches[union.message]
                branches = [self._breaches_at(address, union.value, union.path) for address in addresses]
                by_branch[_place(union)] = branches
                waiting += (inner for branch in branches for inner in self._unions_among(branch))
            elif _place(waiting.pop()) not in causes:
                causes[_place(union)] = _causes(union, list(map(with_causes, by_branch[_place(union)])))
        return with_causes(outermost)

    def _breaches_at(self, address: str, value: Any, path: KeyPath) -> list[Breach]:
        holder = {address: value}
        errors = self._shallow.iter_errors(holder)
        breaches = (breach for error in errors for breach in breaches_in(error, holder))
        return [structs.replace(breach, path=(*path, *breach.path[1:])) for breach in breaches]

    def _unions_among(self, breaches: list[Breach]) -> list[Breach]:
        return [breach for breach in breaches if breach.message in self._branches]


def _escaped(key: str) -> str:
    """Spell a key as a step of a JSON pointer."""
    return quote_for_an_address(key.replace("~", "~0").replace("/", "~1"), safe="$")


def _place(breach: Breach) -> tuple[str, KeyPath]:
    """The message of a failed union is its address."""
    return breach.message, breach.path


def _causes(union: Breach, branches: list[list[Breach]]) -> list[Breach]:
    if branches and all(branches):
        return nearest_branch(union.path, branches)
    cause = "is valid under more than one of the schemas listed in the 'oneOf' keyword"
    return [structs.replace(union, message=f"{quote(union.value)} {cause}")]
