"""Lays a schema out as columns and child tables."""

from collections import deque
from typing import NamedTuple, cast

from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.custom.layout import AS_JSON, MAIN, MAX_COLUMNS, Holds, Node, path_to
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
from jsonl_analytics.formats.custom.schema.slips import require_a_check, slips_in

MAX_CHILD_TABLES, MAX_DEPTH = 50, 32
_MOST_SLIPS = 3
_ITEM_KEYWORDS = ("prefixItems", "items", "additionalItems")


class _Place(NamedTuple):
    """A node that is yet to be looked into."""

    node: Node
    steps: Steps
    facets: list[Subschema]
    enclosing: frozenset[int]
    """The subschemas that it is a key or an item of, at any depth. To meet one again is recursion."""


class _Key(NamedTuple):
    name: str
    owners: list[Subschema]
    """The facets that list it."""
    subschemas: list[Subschema]


def layout_of(documents: Documents) -> tuple[Node, list[str]]:
    """Also gives the likely slips that it came across."""
    require_a_check(documents)
    outline = Outline(documents)
    if "object" not in outline.kind_at(()).types:
        raise InputError(
            f"{documents.name}: it allows no object, and each record is one; give the schema of one record"
        )
    planner = _Planner(outline)
    root = planner.plan()
    name_columns(root, MAIN)
    return root, planner.slips[:_MOST_SLIPS]


class _Planner:
    """Goes level by level, so that what the limits leave as JSON text is the deepest."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._waiting: deque[_Place] = deque()
        self._columns = self._child_tables = 0
        self._proofread: set[int] = set()
        self.slips: list[str] = []

    def plan(self) -> Node:
        root = _Place(Node("object"), (), self._outline.facets([self._outline.root]), frozenset())
        self._look_for_slips(root)
        self._add_keys(root, self._keys_of(root)[:MAX_COLUMNS])
        while self._waiting:
            place = self._waiting.popleft()
            self._look_for_slips(place)
            self._look_into(place)
        return root.node

    def _look_for_slips(self, place: _Place) -> None:
        for facet in place.facets:
            if id(facet.keywords) not in self._proofread:
                self._proofread.add(id(facet.keywords))
                self.slips += slips_in(facet.keywords, place.node.path)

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

    def _keys_of(self, place: _Place) -> list[_Key]:
        listed: dict[str, _Key] = {}
        for facet in place.facets:
            for name, subschema in self._outline.named(facet, "properties"):
                key = listed.setdefault(name, _Key(name, [], []))
                key.owners.append(facet)
                key.subschemas.append(subschema)
        return list(listed.values())

    def _add_keys(self, place: _Place, keys: list[_Key]) -> None:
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
