"""Explains a record one union at a time.

`jsonschema-rs` explains every branch of an `anyOf` or a `oneOf` in full. Under a recursive union, that work
grows as the number of branches to the power of the depth. Here a union only says that it fails, and its
branches are looked into afterwards, once for each value.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote as quote_for_an_address

from msgspec import structs

from jsonl_analytics.validation.breaches import Breach, Path, in_order, of_error, of_nearest_branch
from jsonl_analytics.validation.issues import quote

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
        by_branch: dict[tuple[str, Path], list[list[Breach]]] = {}
        causes: dict[tuple[str, Path], list[Breach]] = {}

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

    def _breaches_at(self, address: str, value: Any, path: Path) -> list[Breach]:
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


def _place(breach: Breach) -> tuple[str, Path]:
    """The message of a failed union is its address."""
    return breach.message, breach.path


def _causes(union: Breach, branches: list[list[Breach]]) -> list[Breach]:
    if branches and all(branches):
        return of_nearest_branch(union.path, branches)
    message = (
        f"{quote(union.value)} is valid under more than one of the schemas listed in the 'oneOf' keyword"
    )
    return [structs.replace(union, message=message)]
