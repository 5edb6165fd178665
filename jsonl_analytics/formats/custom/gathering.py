"""Sorts the values of records into columns and lists, a column at a time, so that the loops run in C."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.formats.custom.layout import Node
from jsonl_analytics.formats.custom.values import Miss, unfit
from jsonl_analytics.tables.declarations import INT, VALUES
from jsonl_analytics.validation.rules import Row, pluck

Keys = tuple[str, ...]
_NO_KEYS: Row = {}


class Misfit(NamedTuple):
    row: int
    keys: Keys
    value: Any
    miss: Miss


class Gathered:
    """One table of a chunk, as it fills. Its rows go by their index."""

    def __init__(self, wanted: Collection[str]) -> None:
        self._wanted = wanted
        self.wants_blanks, self.wants_values = "blanks" in wanted, VALUES in wanted
        self.height = 0
        """Before the batch that is being added."""
        self.columns: dict[Keys, GatheredColumn] = {}
        self.lists: dict[Keys, GatheredList] = {}
        self.extras: dict[int, Row] = defaultdict(dict)
        self.misfits: list[Misfit] = []
        self.blanks: list[tuple[int, str, str]] = []

    def add(self, row: Node, values: list[Any]) -> None:
        self._add(row, (), values)
        self._note_blanks(row, "null", (at for at, value in enumerate(values) if value is None))
        self.height += len(values)

    def _add(self, node: Node, keys: Keys, values: list[Any]) -> None:
        """`values` has one for each row of the batch: None where it is null or absent."""
        if node.holds == "object":
            self._add_objects(node, keys, values)
        elif node.item:
            self._add_lists(node, node.item, keys, values)
        elif not self.wants_values and node.holds in ("string", "json") and not node.format:
            if node.holds == "string":
                self._note_misfits(str, keys, values)
        else:
            if keys not in self.columns:
                self.columns[keys] = GatheredColumn(node)
            self.columns[keys].extend(self.height, values)

    def _add_objects(self, node: Node, keys: Keys, values: list[Any]) -> None:
        objects = self._only(dict, _NO_KEYS, keys, values)
        present = set().union(*objects)
        if self.wants_values and not present <= node.keys.keys():
            for at, own in enumerate(objects, self.height):
                for key in (key for key in own if key not in node.keys):
                    self.put_in_extra(at, (*keys, key), own[key])
        if node.path:
            self._note_blanks(node, "{}", (at for at, value in enumerate(values) if value == {}))
        for key, inner in node.keys.items():
            if key in present:
                self._add(inner, (*keys, key), pluck(objects, key))
                nulls = (at for at, own in enumerate(objects) if own.get(key, 0) is None)
                self._note_blanks(inner, "null", nulls)

    def _add_lists(self, node: Node, item: Node, keys: Keys, values: list[Any]) -> None:
        lists = self._only(list, (), keys, values)
        if keys not in self.lists:
            self.lists[keys] = GatheredList(node.name, Gathered(self._wanted))
        self.lists[keys].parents += range(self.height, self.height + len(lists))
        self.lists[keys].lengths += map(len, lists)
        self.lists[keys].items.add(item, list(chain.from_iterable(lists)))
        self._note_blanks(node, "[]", (at for at, value in enumerate(values) if value == []))

    def _only(self, wanted: type, stand_in: Any, keys: Keys, values: list[Any]) -> list[Any]:
        """The objects or the lists, with a stand-in for null and for anything that does not fit."""
        if self._note_misfits(wanted, keys, values) == {wanted}:
            return values
        return [value if type(value) is wanted else stand_in for value in values]

    def _note_misfits(self, wanted: type, keys: Keys, values: list[Any]) -> set[type]:
        """Gives the types that there are."""
        types = set(map(type, values))
        if types - {wanted, type(None)}:
            for at, value in enumerate(values, self.height):
                if value is not None and type(value) is not wanted:
                    self.misfits.append(Misfit(at, keys, value, unfit(value)))
        return types

    def _note_blanks(self, node: Node, value: str, found: Iterator[int]) -> None:
        if self.wants_blanks:
            self.blanks += [(self.height + at, node.path, value) for at in found]

    def put_in_extra(self, at: int, keys: Keys, value: Any) -> None:
        holder = self.extras[at]
        for key in keys[:-1]:
            holder = holder.setdefault(key, {})
        holder[keys[-1]] = value


class GatheredColumn:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.values: list[Any] = []
        self.types: set[type] = set()

    def pad_to(self, height: int) -> None:
        """Batches in which no row had its key have passed it by."""
        self.values += repeat(None, height - len(self.values))

    def extend(self, first_row: int, values: list[Any]) -> None:
        self.pad_to(first_row)
        self.values += values
        self.types.update(map(type, values))  # While they are still in the cache.


class GatheredList:
    def __init__(self, table: str, items: Gathered) -> None:
        self.table, self.items = table, items
        self.parents: list[int] = []
        self.lengths: list[int] = []

    def places(self) -> pl.DataFrame:
        """Each item's `parent` row and `position`."""
        lists = pl.DataFrame({"parent": self.parents, "length": self.lengths}, {"parent": INT, "length": INT})
        filled = lists.filter(pl.col("length") > 0)
        return filled.select("parent", position=pl.int_ranges("length")).explode("position")
