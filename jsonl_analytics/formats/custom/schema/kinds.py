"""Works out what a schema says of the values at a path, through all its references and unions."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT4, DRAFT6, DRAFT7, specification_with

from jsonl_analytics.formats.custom.layout import JSON_TYPES
from jsonl_analytics.formats.custom.schema.documents import Documents
from jsonl_analytics.formats.custom.schema.proofreading import draft_of
from jsonl_analytics.validation.schema import type_names

ITEM = None
Steps = tuple[str | None, ...]
"""A path is made of keys, with `ITEM` for a step into a list."""

_TRUE: dict[str, Any] = {}
_FALSE: dict[str, Any] = {"type": []}


class Kind(NamedTuple):
    """A schema allows these values."""

    types: frozenset[str]
    format: str | None = None
    """All the strings have this format."""
    is_enumerated: bool = False
    """If so, all the strings are in an `enum` or a `const`."""


ANYTHING, NOTHING = Kind(frozenset(JSON_TYPES.values())), Kind(frozenset())


class Subschema(NamedTuple):
    keywords: dict[str, Any]
    resolver: Any
    """This knows where the subschema's references start from."""


class Outline:
    def __init__(self, documents: Documents) -> None:
        self._draft = specification_with(draft_of(documents.root, documents.name))
        resources: list[tuple[str, Resource[Any]]] = [
            (uri, Resource.from_contents(document, default_specification=self._draft))
            for uri, document in documents.by_uri.items()
        ]
        registry: Registry[Any] = Registry().with_resources(resources).crawl()
        self.root = self._subschema(documents.root, registry.resolver(documents.uri))
        self._kinds: dict[tuple[int, Steps], Kind] = {}

    def _subschema(self, schema: Any, resolver: Any) -> Subschema:
        if not isinstance(schema, dict):
            return Subschema(_FALSE if schema is False else _TRUE, resolver)
        return Subschema(schema, resolver.in_subresource(self._draft.create_resource(schema)))

    def at(self, parent: Subschema, schema: Any) -> Subschema:
        """Give a subschema that stands inside the parent."""
        return self._subschema(schema, parent.resolver)

    def under(self, parent: Subschema, *keywords: str) -> Iterator[Subschema]:
        """Give the subschemas that these keywords hold, each alone or in a list."""
        for keyword in keywords:
            held = parent.keywords.get(keyword, [])
            for schema in held if isinstance(held, list) else [held]:
                yield self._subschema(schema, parent.resolver)

    def named(self, parent: Subschema, keyword: str) -> Iterator[tuple[str, Subschema]]:
        for name, schema in parent.keywords.get(keyword, {}).items():
            yield name, self._subschema(schema, parent.resolver)

    def referred_to(self, subschema: Subschema) -> Iterator[Subschema]:
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if isinstance(address := subschema.keywords.get(keyword), str):
                try:
                    target = subschema.resolver.lookup(address)
                except (Unresolvable, ValueError):
                    continue  # A draft's own schema, say, which only the validator knows.
                if isinstance(target.contents, dict):
                    yield Subschema(target.contents, target.resolver)

    def _is_only_a_reference(self, subschema: Subschema) -> bool:
        """The older drafts ignore whatever stands beside `$ref`."""
        return "$ref" in subschema.keywords and self._draft in (DRAFT4, DRAFT6, DRAFT7)

    def facets(self, subschemas: Iterable[Subschema]) -> list[Subschema]:
        """Give the facets of a value: these subschemas, and all the others that may describe it."""
        facets, seen, waiting = [], set(), list(subschemas)[::-1]
        while waiting:
            facet = waiting.pop()
            if id(facet.keywords) in seen:
                continue
            seen.add(id(facet.keywords))
            others = list(self.referred_to(facet))
            if not self._is_only_a_reference(facet):
                facets.append(facet)
                others += self.under(facet, "allOf", "anyOf", "oneOf", "then", "else")
                for keyword in ("dependentSchemas", "dependencies"):
                    others += (dependent for _, dependent in self.named(facet, keyword))
            waiting += others[::-1]
        return facets

    def kind_at(self, steps: Steps) -> Kind:
        """Give what holds for the value at this path in every valid record."""
        try:
            return self._kind(self.root, steps)
        except RecursionError:
            return ANYTHING

    def _kind(self, subschema: Subschema, steps: Steps) -> Kind:
        key = id(subschema.keywords), steps
        if key not in self._kinds:
            self._kinds[key] = ANYTHING  # For a reference that leads back here.
            self._kinds[key] = reduce(_both, list(self._constraints(subschema, steps)), ANYTHING)
        return self._kinds[key]

    def _constraints(self, subschema: Subschema, steps: Steps) -> Iterator[Kind]:
        for target in self.referred_to(subschema):
            yield self._kind(target, steps)
        if self._is_only_a_reference(subschema):
            return
        yield self._kind_inside(subschema, steps) if steps else _kind_by_keywords(subschema.keywords)
        for part in self.under(subschema, "allOf"):
            yield self._kind(part, steps)
        for keyword in ("anyOf", "oneOf"):
            if branches := list(self.under(subschema, keyword)):
                yield reduce(_either, [self._kind(branch, steps) for branch in branches])

    def _kind_inside(self, subschema: Subschema, steps: Steps) -> Kind:
        keywords, step = subschema.keywords, steps[0]
        if ("array" if step is ITEM else "object") not in _kind_by_keywords(keywords).types:
            return NOTHING
        if step is ITEM:
            is_tuple = "prefixItems" in keywords or isinstance(keywords.get("items"), list)
            inner = True if is_tuple else keywords.get("items", True)
        else:
            other_keys = True if "patternProperties" in keywords else keywords.get("additionalProperties")
            inner = keywords.get("properties", {}).get(step, other_keys)
        return self._kind(self._subschema(inner, subschema.resolver), steps[1:])


def stated_kind(facets: Iterable[Subschema]) -> Kind:
    """Allow any type that a facet names. Unlike `Outline.kind_at`, this need not hold for every record."""
    kinds = [_kind_by_keywords(facet.keywords) for facet in facets]
    stated = [kind for kind in kinds if kind.types != ANYTHING.types]
    return reduce(_either, stated)._replace(is_enumerated=False) if stated else ANYTHING


def _kind_by_keywords(keywords: dict[str, Any]) -> Kind:
    kind = Kind(frozenset(type_names(keywords)), keywords.get("format"))
    if "number" in kind.types:
        kind = kind._replace(types=kind.types | {"integer"})
    options = [keywords["const"]] if "const" in keywords else keywords.get("enum")
    if options is None:
        return kind
    types = {JSON_TYPES[type(option)] for option in options}
    if "number" in types:
        types.add("integer")
    return _both(kind, Kind(frozenset(types), is_enumerated=True))


def _both(one: Kind, other: Kind) -> Kind:
    return Kind(one.types & other.types, one.format or other.format, one.is_enumerated or other.is_enumerated)


def _either(one: Kind, other: Kind) -> Kind:
    types = one.types | other.types
    if "string" not in one.types or "string" not in other.types:
        return (one if "string" in one.types else other)._replace(types=types)
    format = one.format if one.format == other.format else None
    return Kind(types, format, one.is_enumerated and other.is_enumerated)
