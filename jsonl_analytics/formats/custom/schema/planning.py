"""Lays a schema out as columns and child tables, and names them."""

from collections import deque
from collections.abc import Collection, Iterator
from itertools import count
from typing import NamedTuple, cast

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
from jsonl_analytics.formats.custom.schema.proofreading import require_a_check, slips_in

_ITEM_KEYWORDS = ("prefixItems", "items", "additionalItems")
_MOST_SLIPS = 3
_OURS_IN_A_CHILD_TABLE = ("record", "position", "extra")
# A table's name is also a folder's.
_LONGEST_NAME_BYTES = 200


class _Place(NamedTuple):
    """The planner has yet to look into this node."""

    node: Node
    steps: Steps
    facets: list[Subschema]
    enclosing: frozenset[int]
    """The node lies inside the subschemas with these ids. To meet one of them again is recursion."""


class _Key(NamedTuple):
    name: str
    owners: list[Subschema]
    """These facets list the key."""
    subschemas: list[Subschema]


def layout_of(
    documents: Documents, earlier: Node | None = None, reserved: Collection[str] = ()
) -> tuple[Node, list[str]]:
    """Give the root of the layout, and the likely slips in the schema.

    The columns and tables of an `earlier` layout keep their names. No other column gets a `reserved` one.
    """
    require_a_check(documents.root, documents.name)
    outline = Outline(documents)
    if "object" not in outline.kind_at(()).types:
        raise InputError(
            f"{documents.name}: it allows no object, and each record is one; give the schema of one record"
        )
    planner = _Planner(outline)
    root = planner.plan()
    kept = (
        {(node.path, node.item is not None): node.name for node in earlier.descendants()} if earlier else {}
    )
    for node in (node for node in root.descendants() if node.holds != "object"):
        node.name = kept.get((node.path, node.item is not None), "")
    _name_columns(root, reserved)
    return root, planner.slips[:_MOST_SLIPS]


class _Planner:
    """The planner goes level by level, so that what the limits leave as JSON text is the deepest."""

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
        """Decide what a node holds. It stays JSON text unless a column, columns or a table can hold it."""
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
        has_room = self._columns - 1 + len(keys) <= limits.MAX_COLUMNS
        is_shallow = len(place.steps) < limits.MAX_COLUMN_DEPTH
        if keys and has_room and is_shallow and not place.node.is_recursive:
            place.node.holds = "object"
            self._columns -= 1
            self._add_keys(place, keys)

    def _open_list(self, place: _Place) -> None:
        lists = [facet for facet in place.facets if not facet.keywords.keys().isdisjoint(_ITEM_KEYWORDS)]
        items = [subschema for facet in lists for subschema in self._outline.under(facet, *_ITEM_KEYWORDS)]
        item = self._inside(place, ITEM, f"{place.node.path}[]", lists, items)
        place.node.is_recursive |= _is_recursive(item)
        has_room = self._child_tables < limits.MAX_CHILD_TABLES
        if has_room and ITEM not in place.steps and not place.node.is_recursive:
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


def _name_columns(root: Node, reserved: Collection[str]) -> None:
    ends = list(_with_joined_keys(root, ()))
    _name([(node, keys) for node, keys in ends if not node.item], (*OUR_NAMES, *reserved))
    _name([(node, f"{MAIN}__{keys}") for node, keys in ends if node.item], ())
    for item in (node.item for node, _ in ends if node.item):
        if item.holds == "object":
            _name(list(_with_joined_keys(item, ())), _OURS_IN_A_CHILD_TABLE)
        else:
            item.name = "value"


def _with_joined_keys(node: Node, keys: tuple[str, ...]) -> Iterator[tuple[Node, str]]:
    if node.holds != "object":
        yield node, "__".join(keys)
    for key, inner in node.keys.items():
        yield from _with_joined_keys(inner, (*keys, key))


def _name(nodes: list[tuple[Node, str]], reserved: Collection[str]) -> None:
    """A key that needs no change keeps its name, whatever comes before it. So does a node that has one."""
    wanted = []
    for node, keys in (pair for pair in nodes if not pair[0].name):
        name = column_name(keys).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
        wanted.append((node, f"{name}_" if name in reserved else name))
    taken, all_wanted = {*reserved, *(node.name for node, _ in nodes)}, {name for _, name in wanted}
    unchanged = [(node, name) for node, name in wanted if node.path == name]
    for node, name in unchanged + [(node, name) for node, name in wanted if node.path != name]:
        if name in taken:
            numbered = (f"{name}_{number}" for number in count(2))
            node.name = next(free for free in numbered if free not in taken and free not in all_wanted)
        else:
            node.name = name
        taken.add(node.name)
