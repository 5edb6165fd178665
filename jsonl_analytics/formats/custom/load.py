"""Turns a chunk of any records into flat tables, a column at a time, so that the loops run in C."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.core.declarations import INT, STRING, VALUES
from jsonl_analytics.formats.custom.layout import BLANKS, MAIN, Node
from jsonl_analytics.formats.custom.values import Miss, json_text, typed, unfit
from jsonl_analytics.frames import Frames
from jsonl_analytics.validation.breaches import KeyPath
from jsonl_analytics.validation.issues import Fault, field_name
from jsonl_analytics.validation.ledger import Ledger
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


Warnings = list[tuple[int, KeyPath, Miss]]
"""Each after the index of its record among the accepted ones."""


def load(ledger: Ledger, root: Node, wanted: Collection[str]) -> Frames:
    main = Gathered(wanted)
    records: list[int] = []
    lines: list[int] = []
    for batch in ledger.batches():
        records += batch.records
        lines += batch.lines
        main.add(root, batch.rows)
    places = pl.DataFrame({"record": records, "line": lines}, {"record": INT, "line": INT})

    columns, misfits = _typed_columns(main)
    warnings: Warnings = [(own.row, own.keys, own.miss) for own in misfits]
    frames, blanks = {}, [BLANKS.frame([]), _blanks(main, places.drop("line"))]
    for keys, gathered in main.lists.items():
        items = gathered.places()
        item_places = items.select(places["record"].gather(items["parent"]), "position")
        frames[gathered.table], of_items = _child_table(gathered, item_places)
        blanks.append(_blanks(gathered.items, item_places))
        for own in of_items:
            parent, position = items.row(own.row)
            warnings.append((parent, (*keys, position, *own.keys), own.miss))
            if not own.keys:
                # A whole item goes to its record's `extra`, under its position.
                misfits.append(own._replace(row=parent, keys=(*keys, str(position))))
    frames[MAIN] = places.hstack(columns + _extra(main, misfits))
    if main.wants_blanks:
        frames["blanks"] = pl.concat(blanks, how="diagonal").sort("record", "path", "position")

    for at, path, miss in warnings:
        if miss.code:
            message = f"{miss.cause}; the column is null, and extra has the value"
            ledger.note(records[at], lines[at], [Fault(miss.code, field_name(path), message)])
    return frames if main.wants_values else {MAIN: places}


def _child_table(gathered: GatheredList, places: pl.DataFrame) -> tuple[pl.DataFrame, list[Misfit]]:
    columns, misfits = _typed_columns(gathered.items)
    inside_items = [own for own in misfits if own.keys]
    return places.hstack(columns + _extra(gathered.items, inside_items)), misfits


def _typed_columns(table: Gathered) -> tuple[list[pl.Series], list[Misfit]]:
    columns, misfits = [], list(table.misfits)
    for keys, own in table.columns.items():
        own.pad_to(table.height)
        column, misses = typed(own.values, own.types - {type(None)}, own.node)
        columns.append(column)
        misfits += [Misfit(at, keys, own.values[at], miss) for at, miss in misses.items()]
        own.values.clear()  # In a wide table, the lists take as much memory as the columns.
    return columns, misfits


def _extra(table: Gathered, misfits: list[Misfit]) -> list[pl.Series]:
    """The column, unless it would be all null."""
    for own in misfits:
        table.put_in_extra(own.row, own.keys, own.value)
    if not table.extras:
        return []
    return [pl.Series("extra", [json_text(table.extras.get(at)) for at in range(table.height)], STRING)]


def _blanks(table: Gathered, places: pl.DataFrame) -> pl.DataFrame:
    found = pl.DataFrame(table.blanks, {"at": INT, "path": STRING, "value": STRING}, orient="row")
    return places[found["at"]].hstack(found.drop("at"))
