"""Lays a schema out as columns and child tables."""

from collections import deque
from typing import NamedTuple, cast

from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.custom.layout import AS_JSON, MAIN, Holds, Node, path_to
from jsonl_analytics.formats.custom.schema.documents import Documents
from jsonl_analytics.formats.custom.schema.kinds import (
    ANYTHING,
    ITEM,
    Kind,
    Outline,
    Steps,
    Subschema,
    stated_kind,
)
from jsonl_analytics.formats.custom.schema.names import name_columns

MAX_COLUMNS, MAX_CHILD_TABLES, MAX_DEPTH = 1000, 50, 32
_ITEM_KEYWORDS = ("prefixItems", "items", "additionalItems")


class _Place(NamedTuple):
    """A node that is yet to be looked into."""

    node: Node
    steps: Steps
    facets: list[Subschema]
    enclosing: frozenset[int]
    """The subschemas that it is a key or an item of, at any depth. To meet one again is recursion."""


def layout_of(documents: Documents) -> Node:
    outline = Outline(documents)
    if "object" not in outline.kind_at(()).types:
        raise InputError(
            f"{documents.name}: it allows no object, and each record is one; give the schema of one record"
        )
    root = _Planner(outline).plan()
    if not root.keys:
        _require_a_keyword(documents)
    name_columns(root, MAIN)
    return root


def _require_a_keyword(documents: Documents) -> None:
    """JSON Schema ignores what it does not know, so an example of the data would let everything pass."""
    from jsonschema import Draft7Validator, Draft202012Validator

    keywords = {"$schema", *Draft7Validator.VALIDATORS, *Draft202012Validator.VALIDATORS}
    if isinstance(documents.root, dict) and documents.root and keywords.isdisjoint(documents.root):
        raise InputError(
            f'{documents.name}: it has no keyword of JSON Schema, such as "properties", so it would check '
            "nothing; the schema command writes one to start from"
        )


class _Planner:
    """Goes level by level, so that what the limits leave as JSON text is the deepest."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._waiting: deque[_Place] = deque()
        self._columns = self._child_tables = 0

    def plan(self) -> Node:
        root = _Place(Node("object"), (), self._outline.facets([self._outline.root]), frozenset())
        self._add_keys(root, self._keys_of(root)[:MAX_COLUMNS])
        while self._waiting:
            self._look_into(self._waiting.popleft())
        return root.node

    def _look_into(self, place: _Place) -> None:
        """It stays JSON text unless a column, columns or a table can hold it."""
        node, kind = place.node, self._kind_of(place)
        node.is_nullable = "null" in kind.types
        node.description = _description(place.facets)
        node.is_recursive = _is_recursive(place)
        types = kind.types - {"null"}
        if any(AS_JSON.items() <= facet.keywords.items() for facet in place.facets):
            return
        if types == {"object"}:
            self._open_object(place)
        elif types == {"array"}:
            self._open_list(place)
        elif types == {"string"}:
            node.holds = cast(Holds, kind.format) if kind.format in ("date", "date-time") else "string"
            node.format, node.is_enumerated = kind.format, kind.is_enumerated
        elif types == {"boolean"}:
            node.holds = "boolean"
        elif types and types <= {"integer", "number"}:
            node.holds = "number" if "number" in types else "integer"

    def _kind_of(self, place: _Place) -> Kind:
        kind = self._outline.kind_at(place.steps)
        if kind.types == ANYTHING.types:
            kind = stated_kind(place.facets)
        if kind.types == ANYTHING.types:
            # A schema often lists keys or items, and takes the type for granted.
            for keyword, type_name in (("properties", "object"), ("items", "array")):
                if any(keyword in facet.keywords for facet in place.facets):
                    return Kind(frozenset({type_name, "null"}))
        return kind

    def _open_object(self, place: _Place) -> None:
        keys = self._keys_of(place)
        has_room = self._columns - 1 + len(keys) <= MAX_COLUMNS and len(place.steps) < MAX_DEPTH
        if keys and has_room and not place.node.is_recursive:
            place.node.holds = "object"
            self._columns -= 1
            self._add_keys(place, keys)

    def _open_list(self, place: _Place) -> None:
        lists = [facet for facet in place.facets if not facet.keywords.keys().isdisjoint(_ITEM_KEYWORDS)]
        items = [own for facet in lists for own in self._outline.under(facet, *_ITEM_KEYWORDS)]
        item = self._inside(place, ITEM, f"{place.node.path}[]", lists, items)
        place.node.is_recursive |= _is_recursive(item)
        if ITEM not in place.steps and self._child_tables < MAX_CHILD_TABLES and not place.node.is_recursive:
            place.node.holds, place.node.item = "array", item.node
            self._child_tables += 1
            self._waiting.append(item)

    def _keys_of(self, place: _Place) -> list[tuple[str, list[Subschema], list[Subschema]]]:
        """Each key that is listed, with the facets that list it and what they say of it."""
        listed: dict[str, tuple[list[Subschema], list[Subschema]]] = {}
        for facet in place.facets:
            for key, subschema in self._outline.named(facet, "properties"):
                owners, subschemas = listed.setdefault(key, ([], []))
                owners.append(facet)
                subschemas.append(subschema)
        return [(key, *own) for key, own in listed.items()]

    def _add_keys(self, place: _Place, keys: list[tuple[str, list[Subschema], list[Subschema]]]) -> None:
        for key, owners, subschemas in keys:
            inner = self._inside(place, key, path_to(place.node.path, key), owners, subschemas)
            is_forbidden = not self._outline.kind_at(inner.steps).types
            if not is_forbidden:
                place.node.keys[key] = inner.node
                self._columns += 1
                self._waiting.append(inner)

    def _inside(
        self, place: _Place, step: str | None, path: str, owners: list[Subschema], subschemas: list[Subschema]
    ) -> _Place:
        enclosing = place.enclosing.union(id(owner.keywords) for owner in owners)
        return _Place(Node("json", path), (*place.steps, step), self._outline.facets(subschemas), enclosing)


def _is_recursive(place: _Place) -> bool:
    return any(id(facet.keywords) in place.enclosing for facet in place.facets)


def _description(facets: list[Subschema]) -> str:
    texts = (facet.keywords.get("description") for facet in facets)
    return next((" ".join(text.split()) for text in texts if isinstance(text, str)), "")
