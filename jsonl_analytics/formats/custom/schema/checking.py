"""Checks records against a user's schema, under the draft that it names.

`jsonschema-rs` explains every branch of an `anyOf` or a `oneOf` in full. Under a recursive union, that work
grows as the number of branches to the power of the depth. Here a union only says that it fails, and its
branches are looked into afterwards, once for each value.
"""

import json
import re
from collections.abc import Callable
from functools import cache, cached_property, lru_cache, partial
from posixpath import relpath
from typing import Any
from urllib.parse import quote as quote_for_an_address
from urllib.parse import urljoin

from msgspec import structs

from jsonl_analytics.errors import InputError
from jsonl_analytics.validation.breaches import (
    Breach,
    KeyPath,
    breaches_of,
    explained,
    in_order,
    of_error,
    of_nearest_branch,
)
from jsonl_analytics.validation.issues import quote
from jsonl_analytics.validation.schema import Checker, Schema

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


_UNIONS = ("anyOf", "oneOf")
_ADDRESS = "x-address"


class UnionExplainer:
    def __init__(self, uri: str, by_uri: dict[str, Any], compiled: Callable[..., Any]) -> None:
        """`compiled` takes a schema, the documents that it refers to, and the library's `keywords`."""
        self._uri = uri
        self._branches: dict[str, list[str]] = {}
        documents = {address: self._with_addresses(one, f"{address}#") for address, one in by_uri.items()}
        # One validator serves every subschema, as it takes {ADDRESS: value}.
        addresses = [uri, *(branch for union in self._branches.values() for branch in union)]
        by_address = {"properties": {address: {"$ref": address} for address in addresses}}
        self._exact = compiled(by_address, documents)
        self._shallow = compiled(by_address, documents, {name: self._keyword(name) for name in _UNIONS})

    def _with_addresses(self, schema: Any, address: str) -> Any:
        """A copy in which each subschema with a union says where it stands."""
        if isinstance(schema, list):
            return [self._with_addresses(item, f"{address}/{at}") for at, item in enumerate(schema)]
        if not isinstance(schema, dict):
            return schema
        copy = {key: self._with_addresses(inner, f"{address}/{_step(key)}") for key, inner in schema.items()}
        for name in (name for name in _UNIONS if isinstance(schema.get(name), list)):
            copy[_ADDRESS] = address
            self._branches[f"{address}/{name}"] = [
                f"{address}/{name}/{at}" for at in range(len(schema[name]))
            ]
        return copy

    def _keyword(self, name: str) -> type:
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
        """It keeps a stack of its own, as a record may be nested more deeply than Python's calls."""
        outermost = self._breaches_at(self._uri, record, ())
        by_branch: dict[tuple[str, KeyPath], list[list[Breach]]] = {}
        causes: dict[tuple[str, KeyPath], list[Breach]] = {}

        def explained(breaches: list[Breach]) -> list[Breach]:
            each = (cause for breach in breaches for cause in causes.get(_place(breach), [breach]))
            return in_order(list(each), record)

        waiting = self._unions_among(outermost)
        while waiting:
            union = waiting[-1]
            if _place(union) not in by_branch:
                branches = [
                    self._breaches_at(one, union.value, union.path) for one in self._branches[union.message]
                ]
                by_branch[_place(union)] = branches
                waiting += (inner for branch in branches for inner in self._unions_among(branch))
            elif _place(waiting.pop()) not in causes:
                causes[_place(union)] = _causes(union, list(map(explained, by_branch[_place(union)])))
        return explained(outermost)

    def _breaches_at(self, address: str, value: Any, path: KeyPath) -> list[Breach]:
        holder = {address: value}
        breaches = (
            breach for error in self._shallow.iter_errors(holder) for breach in of_error(error, holder)
        )
        return [structs.replace(breach, path=(*path, *breach.path[1:])) for breach in breaches]

    def _unions_among(self, breaches: list[Breach]) -> list[Breach]:
        return [breach for breach in breaches if breach.message in self._branches]


def _step(key: str) -> str:
    """Of a JSON pointer."""
    return quote_for_an_address(key.replace("~", "~0").replace("/", "~1"), safe="$")


def _place(breach: Breach) -> tuple[str, KeyPath]:
    """The message of a failed union is its address."""
    return breach.message, breach.path


def _causes(union: Breach, branches: list[list[Breach]]) -> list[Breach]:
    if branches and all(branches):
        return of_nearest_branch(union.path, branches)
    message = (
        f"{quote(union.value)} is valid under more than one of the schemas listed in the 'oneOf' keyword"
    )
    return [structs.replace(union, message=message)]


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
