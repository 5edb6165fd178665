"""Records as flat tables. It goes column by column, so that the loops over rows run in C."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, repeat
from typing import Any

import polars as pl

from jsonl_analytics.formats.custom.layout import BLANKS, MAIN, Node
from jsonl_analytics.formats.custom.values import Miss, json_text, typed, unfit
from jsonl_analytics.frames import Frames
from jsonl_analytics.tables.declarations import INT, STRING
from jsonl_analytics.validation.issues import Fault, field_name
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row, pluck

Keys = tuple[str, ...]
_NO_KEYS: Row = {}


class _Table:
    """One table of a chunk, as it fills. Its rows go by their index."""

    def __init__(self, wants_blanks: bool) -> None:
        self.wants_blanks = wants_blanks
        self.height = 0
        """Before the batch that is being added."""
        self.columns: dict[Keys, _Column] = {}
        self.lists: dict[Keys, _List] = {}
        self.extras: dict[int, Row] = defaultdict(dict)
        self.misses: list[tuple[int, Keys, Any, Miss]] = []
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
        else:
            if keys not in self.columns:
                self.columns[keys] = _Column(node)
            self.columns[keys].extend(self.height, values)

    def _add_objects(self, node: Node, keys: Keys, values: list[Any]) -> None:
        objects = self._only(dict, _NO_KEYS, keys, values)
        present = set().union(*objects)
        if not present <= node.keys.keys():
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
            self.lists[keys] = _List(node.name, _Table(self.wants_blanks))
        self.lists[keys].parents += range(self.height, self.height + len(lists))
        self.lists[keys].lengths += map(len, lists)
        self.lists[keys].items.add(item, list(chain.from_iterable(lists)))
        self._note_blanks(node, "[]", (at for at, value in enumerate(values) if value == []))

    def _only(self, wanted: type, stand_in: Any, keys: Keys, values: list[Any]) -> list[Any]:
        """The objects or the lists, with a stand-in for null and for anything that does not fit."""
        types = set(map(type, values))
        if types == {wanted}:
            return values
        if types - {wanted, type(None)}:
            for at, value in enumerate(values, self.height):
                if value is not None and type(value) is not wanted:
                    self.misses.append((at, keys, value, unfit(value)))
        return [value if type(value) is wanted else stand_in for value in values]

    def _note_blanks(self, node: Node, value: str, found: Iterator[int]) -> None:
        if self.wants_blanks:
            self.blanks += [(self.height + at, node.path, value) for at in found]

    def put_in_extra(self, at: int, keys: Keys, value: Any) -> None:
        holder = self.extras[at]
        for key in keys[:-1]:
            holder = holder.setdefault(key, {})
        holder[keys[-1]] = value

    def frame(self, places: pl.DataFrame) -> pl.DataFrame:
        """Call it once: it adds to `misses`."""
        columns = []
        for keys, own in self.columns.items():
            own.extend(self.height, [])
            column, misses = typed(own.values, own.types - {type(None)}, own.node)
            columns.append(column)
            self.misses += [(at, keys, own.values[at], miss) for at, miss in misses.items()]
        for at, keys, value, _ in self.misses:
            if keys:
                self.put_in_extra(at, keys, value)
        if self.extras:
            texts = [json_text(self.extras.get(at)) for at in range(self.height)]
            columns.append(pl.Series("extra", texts, STRING))
        return places.hstack(columns)

    def blanks_frame(self, places: pl.DataFrame) -> pl.DataFrame:
        found = pl.DataFrame(self.blanks, {"at": INT, "path": STRING, "value": STRING}, orient="row")
        return places[found["at"]].drop("line", strict=False).hstack(found.drop("at"))


class _Column:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.values: list[Any] = []
        self.types: set[type] = set()

    def extend(self, first_row: int, values: list[Any]) -> None:
        """Batches in which no row had its key have passed it by."""
        self.values += repeat(None, first_row - len(self.values))
        self.values += values
        self.types.update(map(type, values))  # While they are still in the cache.


class _List:
    def __init__(self, table: str, items: _Table) -> None:
        self.table, self.items = table, items
        self.parents: list[int] = []
        self.lengths: list[int] = []

    def places(self) -> pl.DataFrame:
        """Each item's `parent` row and `position`."""
        lists = pl.DataFrame({"parent": self.parents, "length": self.lengths}, {"parent": INT, "length": INT})
        filled = lists.filter(pl.col("length") > 0)
        return filled.select("parent", position=pl.int_ranges("length")).explode("position")


def load(ledger: Ledger, root: Node, wanted: Collection[str]) -> Frames:
    main = _Table("blanks" in wanted)
    records: list[int] = []
    lines: list[int] = []
    for batch in ledger.batches():
        records += batch.records
        lines += batch.lines
        main.add(root, batch.rows)
    places = pl.DataFrame({"record": records, "line": lines}, {"record": INT, "line": INT})

    def warn(at: int, path: tuple[str | int, ...], miss: Miss) -> None:
        if miss.code:
            message = f"{miss.cause}; the column is null, and extra has the value"
            ledger.note(records[at], lines[at], [Fault(miss.code, field_name(path), message)])

    frames, blanks = {}, [BLANKS.frame([]), main.blanks_frame(places)]
    for keys, own in main.lists.items():
        found = own.places()
        item_places = found.select(places["record"].gather(found["parent"]), "position")
        frames[own.table] = own.items.frame(item_places)
        blanks.append(own.items.blanks_frame(item_places))
        for at, inner, value, miss in own.items.misses:
            parent, position = found.row(at)
            warn(parent, (*keys, position, *inner), miss)
            if not inner:
                # A whole item goes to its record's `extra`, under its position.
                main.put_in_extra(parent, (*keys, str(position)), value)
    frames[MAIN] = main.frame(places)
    for at, keys, _, miss in main.misses:
        warn(at, keys, miss)
    if main.wants_blanks:
        frames["blanks"] = pl.concat(blanks, how="diagonal").sort("record", "path", "position")
    return frames
