"""Lays a schema out as columns and child tables."""

import difflib
from collections import deque
from collections.abc import Collection, Iterator
from itertools import count
from typing import Any, NamedTuple, cast

from jsonl_analytics import limits
from jsonl_analytics.core.declarations import column_name
from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.custom.layout import AS_JSON, MAIN, OUR_NAMES, Holds, Node, path_to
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

_OURS_IN_A_CHILD_TABLE = ("record", "position", "extra")
# A table's name is also a folder's.
_LONGEST_NAME_BYTES = 200


def name_columns(root: Node, main: str) -> None:
    ends = list(_with_joined_keys(root, ()))
    _name([(node, keys) for node, keys in ends if not node.item], OUR_NAMES)
    lists = [(node, f"{main}__{keys}") for node, keys in ends if node.item]
    _name(lists, ())
    for item in (node.item for node, _ in lists if node.item):
        if item.holds == "object":
            _name(list(_with_joined_keys(item, ())), _OURS_IN_A_CHILD_TABLE)
        else:
            item.name = "value"


def _with_joined_keys(node: Node, keys: tuple[str, ...]) -> Iterator[tuple[Node, str]]:
    if node.holds != "object":
        yield node, "__".join(keys)
    for key, inner in node.keys.items():
        yield from _with_joined_keys(inner, (*keys, key))


def _name(nodes: list[tuple[Node, str]], ours: Collection[str]) -> None:
    """A key that needs no change keeps its name, whatever comes before it."""
    wanted = []
    for node, keys in nodes:
        name = column_name(keys).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
        wanted.append((node, f"{name}_" if name in ours else name))
    taken, all_wanted = set(ours), {name for _, name in wanted}
    unchanged = [(node, name) for node, name in wanted if node.path == name]
    for node, name in unchanged + [(node, name) for node, name in wanted if node.path != name]:
        if name in taken:
            numbered = (f"{name}_{number}" for number in count(2))
            node.name = next(own for own in numbered if own not in taken and own not in all_wanted)
        else:
            node.name = name
        taken.add(node.name)


_CHECKS = frozenset(
    """
    $ref $dynamicRef $recursiveRef type enum const allOf anyOf oneOf not if then else format properties
    required additionalProperties patternProperties unevaluatedProperties propertyNames minProperties
    maxProperties dependencies dependentRequired dependentSchemas items prefixItems additionalItems
    unevaluatedItems contains minContains maxContains minItems maxItems uniqueItems minLength maxLength
    pattern minimum maximum exclusiveMinimum exclusiveMaximum multipleOf
    """.split()  # noqa: SIM905
)
_OTHERS = ("$defs", "definitions", "default", "example", "examples", "contentSchema")


def require_a_check(documents: Documents) -> None:
    """Otherwise an example of the data, given as the schema, would let everything pass."""
    root = documents.root
    if isinstance(root, dict) and root and "$schema" not in root and _CHECKS.isdisjoint(root):
        raise InputError(
            f'{documents.name}: it has no keyword of JSON Schema, such as "properties", so it would check '
            "nothing; the schema command writes one to start from"
        )


def slips_in(keywords: dict[str, Any], path: str) -> Iterator[str]:
    for key, value in keywords.items():
        if key in _CHECKS or key in _OTHERS or key.startswith("x-"):
            continue
        ignored = (
            f'"{key[:60]}" in the schema{f" of {path}" if path else ""} is no keyword, and checks nothing'
        )
        if close := difflib.get_close_matches(key[:60], _CHECKS, n=1, cutoff=0.8):
            yield f'{ignored} (did you mean "{close[0]}"?)'
        elif isinstance(value, dict) and "type" in value:
            yield f'{ignored} (should it be inside "properties"?)'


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
        self._add_keys(root, self._keys_of(root)[: limits.MAX_COLUMNS])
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
        has_room = (
            self._columns - 1 + len(keys) <= limits.MAX_COLUMNS and len(place.steps) < limits.MAX_COLUMN_DEPTH
        )
        if keys and has_room and not place.node.is_recursive:
            place.node.holds = "object"
            self._columns -= 1
            self._add_keys(place, keys)

    def _open_list(self, place: _Place) -> None:
        lists = [facet for facet in place.facets if not facet.keywords.keys().isdisjoint(_ITEM_KEYWORDS)]
        items = [own for facet in lists for own in self._outline.under(facet, *_ITEM_KEYWORDS)]
        item = self._inside(place, ITEM, f"{place.node.path}[]", lists, items)
        place.node.is_recursive |= _is_recursive(item)
        if (
            ITEM not in place.steps
            and self._child_tables < limits.MAX_CHILD_TABLES
            and not place.node.is_recursive
        ):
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
