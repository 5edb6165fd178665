"""Works out from a schema what is sure to be valid at each node of its layout, for the columnar decoder.

Only a rule that is understood here can make a value sure. Any other keyword leaves its values to the
validator. To ask for more than the schema does is always safe, so a union goes by one of its branches.
"""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from jsonl_analytics.formats.custom.layout import MAIN, Node
from jsonl_analytics.formats.custom.schema.documents import Documents
from jsonl_analytics.formats.custom.schema.kinds import Outline, Subschema
from jsonl_analytics.formats.custom.schema.proofreading import draft_of
from jsonl_analytics.formats.custom.values import in_format
from jsonl_analytics.validation.columnar import ANY_JSON, DEEPEST_JSON, NOTHING_SURE, Slot
from jsonl_analytics.validation.schema import new_validator, type_names

_ANNOTATIONS = {
    *("$schema", "$id", "id", "$anchor", "$comment", "$defs", "definitions", "title", "description"),
    *("default", "examples", "deprecated", "readOnly", "writeOnly", "format"),
}
_COMBINING = {"type", "$ref", "allOf", "anyOf", "oneOf"}
_LISTED = {"enum", "const"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_LENGTHS = {"minLength", "maxLength"}
_OF_LISTS = {"minItems", "maxItems", "uniqueItems"}
_KEYWORDS_BY_TYPE = {
    "null": set(),
    "boolean": set(),
    "integer": _BOUNDS,
    "number": _BOUNDS,
    "string": {*_LENGTHS, "pattern"},
    "array": {*_OF_LISTS, "items"},
    "object": {"properties", "required", "additionalProperties"},
}
_UNDERSTOOD = _ANNOTATIONS.union(_COMBINING, _LISTED, *_KEYWORDS_BY_TYPE.values())
_MOST_FACETS = 200
_LONGER_THAN_ANY_LIST = 2**31


def root_slot(documents: Documents, root: Node) -> Slot:
    outline, draft = Outline(documents), draft_of(documents.root, documents.name)
    if _may_mix_drafts(documents, draft):  # A keyword's meaning would depend on its document.
        return NOTHING_SURE
    slot = _Slots(outline, draft).of(root, [outline.root])
    return replace(slot, name=MAIN, types=slot.types & {"object"})


def _may_mix_drafts(documents: Documents, draft: str) -> bool:
    stated = re.findall(r'"\$schema": "\w+://([^"#]*)', json.dumps(documents.by_uri))
    return not all(address in draft for address in stated)


class _Slots:
    def __init__(self, outline: Outline, draft: str) -> None:
        self._outline, self._draft = outline, draft

    def of(self, node: Node, subschemas: list[Subschema]) -> Slot:
        """Give the slot of a node whose values must meet all these subschemas."""
        if node.holds == "json":
            return replace(self._of_json(subschemas, 0), path=node.path, name=node.name)
        holds = "string" if node.holds in ("date", "date-time") else node.holds
        facets = self._facets(subschemas, holds)
        types = {"null"} if self._facets(subschemas, "null") is not None else set()
        if facets is not None:
            types.add(holds)
        slot, facets = Slot(holds, frozenset(types), node.path, node.name), facets or []
        if node.item:
            return self._of_list(slot, node.item, facets)
        if holds == "object":
            return self._of_object(slot, node, facets)
        rules = [_keywords_of(facet, _LISTED | _KEYWORDS_BY_TYPE[holds]) for facet in facets]
        rules = [rule for rule in rules if rule]
        has_checks = rules or node.format
        return replace(slot, convert=_ValueChecks(node, rules, self._draft) if has_checks else None)

    def _of_object(self, slot: Slot, node: Node, facets: list[Subschema]) -> Slot:
        keys = {key: self.of(inner, self._for_key(facets, key)) for key, inner in node.keys.items()}
        # A key that the schema lists and the layout lacks has rules too, which nothing here checks.
        for key in {key for facet in facets for key in facet.keywords.get("properties", ())} - keys.keys():
            keys[key] = NOTHING_SURE
        required = {key for facet in facets for key in facet.keywords.get("required", ())}
        return replace(
            slot, keys=keys, required=required, other_keys=self._of_json(self._for_key(facets, None), 0)
        )

    def _for_key(self, facets: list[Subschema], key: str | None) -> list[Subschema]:
        """Give the subschemas of a key, or with None those of any key that is not listed."""
        subschemas = []
        for facet in facets:
            if key in facet.keywords.get("properties", ()):
                subschemas.append(self._outline.at(facet, facet.keywords["properties"][key]))
            else:
                subschemas += self._outline.under(facet, "additionalProperties")
        return subschemas

    def _of_list(self, slot: Slot, item_node: Node, facets: list[Subschema]) -> Slot:
        item = self.of(item_node, self._for_items(facets))
        rules = [rule for facet in facets if (rule := _keywords_of(facet, _OF_LISTS))]
        is_unique = any(rule.get("uniqueItems") for rule in rules)
        can_tell_apart = item.holds in ("string", "integer", "boolean")
        if (rules and item.holds == "json") or (is_unique and not can_tell_apart):
            return replace(slot, item=item, types=slot.types - {"array"})
        return replace(slot, item=item, convert=partial(_checked_lists, rules) if rules else None)

    def _for_items(self, facets: list[Subschema]) -> list[Subschema]:
        return [subschema for facet in facets for subschema in self._outline.under(facet, "items")]

    def _of_json(self, subschemas: list[Subschema], depth: int) -> Slot:
        """Allow the types of which the subschemas ask nothing, except the same of all items or members."""
        if not subschemas:
            return ANY_JSON
        by_type = {}
        for name, keywords in _KEYWORDS_BY_TYPE.items():
            rules = (keywords | _LISTED) - {"items", "additionalProperties"}
            facets = self._facets(subschemas, name) if depth < DEEPEST_JSON else None
            if facets is not None and not any(_keywords_of(facet, rules) for facet in facets):
                by_type[name] = facets
        item = self._of_json(self._for_items(by_type.get("array", [])), depth + 1)
        other_keys = self._of_json(self._for_key(by_type.get("object", []), None), depth + 1)
        return Slot("json", frozenset(by_type), item=item, other_keys=other_keys)

    def _facets(self, subschemas: list[Subschema], type_name: str) -> list[Subschema] | None:
        """Give subschemas whose own keywords make a value of this type valid, if there are any."""
        return self._gather(subschemas, type_name, iter(range(_MOST_FACETS)))

    def _gather(
        self, subschemas: list[Subschema], type_name: str, budget: Iterator[int]
    ) -> list[Subschema] | None:
        """The budget ends references that run in a circle, and unions that branch too often."""
        facets = []
        for subschema in subschemas:
            targets = list(self._outline.referred_to(subschema))
            is_resolved = bool(targets) or "$ref" not in subschema.keywords
            if (
                next(budget, None) is None
                or not is_resolved
                or not _is_understood(subschema.keywords, type_name)
            ):
                return None
            parts = [self._gather([*targets, *self._outline.under(subschema, "allOf")], type_name, budget)]
            for keyword in subschema.keywords.keys() & {"anyOf", "oneOf"}:
                branches = list(self._outline.under(subschema, keyword))
                if keyword == "oneOf":
                    branches = [branch for branch in branches if _may_take(branch.keywords, type_name)]
                    branches = branches if len(branches) == 1 else []
                options = (self._gather([branch], type_name, budget) for branch in branches)
                parts.append(next((option for option in options if option is not None), None))
            if None in parts:
                return None
            facets += [subschema, *(facet for part in parts for facet in part or ())]
        return facets


def _is_understood(keywords: dict[str, Any], type_name: str) -> bool:
    """Tell whether a subschema allows the type, under no keyword that the decoder would miss."""
    names = type_names(keywords)
    if type_name not in names and not (type_name == "integer" and "number" in names):
        return False
    if any(keyword not in _UNDERSTOOD and not keyword.startswith("x-") for keyword in keywords):
        return False
    if type_name == "null":
        return None in keywords.get("enum", [None]) and keywords.get("const") is None
    if type_name in ("array", "object"):
        return _LISTED.isdisjoint(keywords) and not isinstance(keywords.get("items"), list)
    return True


def _may_take(keywords: dict[str, Any], type_name: str) -> bool:
    """A number may be whole, and the older drafts ignore a type beside a reference."""
    alike = {"integer", "number"} if type_name in ("integer", "number") else {type_name}
    return "$ref" in keywords or not alike.isdisjoint(type_names(keywords))


def _keywords_of(facet: Subschema, keywords: Collection[str]) -> dict[str, Any]:
    return {keyword: value for keyword, value in facet.keywords.items() if keyword in keywords}


class _ValueChecks:
    """The validator itself checks a column, on the few of its values that decide for all."""

    def __init__(self, node: Node, rules: list[dict[str, Any]], draft: str) -> None:
        self._node, self._keywords = node, set().union(*rules)
        self._validator = new_validator({"$schema": draft, "items": {"allOf": rules or [{}]}})

    def __call__(self, values: pl.Series) -> tuple[pl.Series, list[int]]:
        declined: list[int] = []
        if (
            self._keywords
            and values.count()
            and not self._validator.is_valid(self._deciding(values).to_list())
        ):
            distinct = values.drop_nulls().unique()
            is_invalid = [not self._validator.is_valid([value]) for value in distinct]
            declined += values.is_in(distinct.filter(is_invalid).implode()).arg_true().to_list()
        if self._node.format:
            values, misses = in_format(values, self._node)
            declined += misses
        return values, declined

    def _deciding(self, values: pl.Series) -> pl.Series:
        if self._keywords <= _BOUNDS:
            return pl.Series([values.min(), values.max()])
        if self._keywords <= _LENGTHS:
            lengths = values.str.len_chars()
            return values.gather([lengths.arg_min() or 0, lengths.arg_max() or 0])
        return values.drop_nulls().unique()


def _checked_lists(rules: list[dict[str, Any]], lists: pl.Series) -> tuple[pl.Series, list[int]]:
    lengths = lists.list.len()
    breaks_a_rule = pl.repeat(False, len(lists), eager=True)
    for rule in rules:
        if "minItems" in rule:
            breaks_a_rule |= lengths < min(rule["minItems"], _LONGER_THAN_ANY_LIST)
        if "maxItems" in rule:
            breaks_a_rule |= lengths > min(rule["maxItems"], _LONGER_THAN_ANY_LIST)
        if rule.get("uniqueItems"):
            breaks_a_rule |= lists.list.n_unique() < lengths
    return lists, breaks_a_rule.arg_true().to_list()
