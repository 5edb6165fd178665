"""Records as flat tables. It goes column by column, so that the loops over rows run in C."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

import polars as pl

from jsonl_analytics.formats.custom.layout import BLANKS, MAIN, Node
from jsonl_analytics.formats.custom.values import Miss, json_text, typed, unfit
from jsonl_analytics.frames import Frames
from jsonl_analytics.tables.declarations import INT, STRING
from jsonl_analytics.validation.breaches import Path
from jsonl_analytics.validation.issues import Fault, field_name
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row, pluck

_NO_KEYS: Row = {}


class _Rows:
    """One table of a chunk, as it fills."""

    def __init__(self, places: pl.DataFrame) -> None:
        self.places = places
        """`record`, and `line` or `position`."""
        self.columns: list[pl.Series] = []
        self.left_over: list[tuple[int, tuple[str, ...], Any]] = []
        """For `extra`: a row's index, the keys that lead to a value, and the value."""
        self.misses: list[tuple[int, Path, Miss]] = []

    def set_aside(self, at: int, keys: tuple[str, ...], value: Any, miss: Miss) -> None:
        self.left_over.append((at, keys, value))
        if miss.code:
            self.misses.append((at, keys, miss))

    def frame(self) -> pl.DataFrame:
        frame = self.places.hstack(self.columns)
        if not self.left_over:
            return frame
        extras: dict[int, Row] = defaultdict(dict)
        for at, keys, value in self.left_over:
            holder = extras[at]
            for key in keys[:-1]:
                holder = holder.setdefault(key, {})
            holder[keys[-1]] = value
        texts = [json_text(extras.get(at)) for at in range(frame.height)]
        return frame.with_columns(pl.Series("extra", texts, STRING))


class _Flattener:
    def __init__(self, wants_blanks: bool) -> None:
        self.frames: Frames = {}
        self.blanks: list[pl.DataFrame] = []
        self._wants_blanks = wants_blanks

    def add(self, rows: _Rows, node: Node, keys: tuple[str, ...], values: list[Any]) -> None:
        """`values` has one for each row: None where it is null or absent."""
        if node.holds == "object":
            self._add_objects(rows, node, keys, values)
        elif node.item:
            self._add_lists(rows, node, node.item, keys, values)
        else:
            column, misses = typed(values, node)
            rows.columns.append(column)
            for at, miss in misses.items():
                rows.set_aside(at, keys, values[at], miss)

    def _add_objects(self, rows: _Rows, node: Node, keys: tuple[str, ...], values: list[Any]) -> None:
        objects = _only(dict, _NO_KEYS, rows, keys, values)
        present = set().union(*objects)
        if not present <= node.keys.keys():
            for at, own in enumerate(objects):
                rows.left_over += [(at, (*keys, key), own[key]) for key in own if key not in node.keys]
        if keys or "position" in rows.places:
            self._note_blanks(rows, node, "{}", (at for at, value in enumerate(values) if value == {}))
        for key, inner in node.keys.items():
            if key in present:
                self.add(rows, inner, (*keys, key), pluck(objects, key))
                nulls = (at for at, own in enumerate(objects) if own.get(key, 0) is None)
                self._note_blanks(rows, inner, "null", nulls)

    def _add_lists(
        self, rows: _Rows, node: Node, item: Node, keys: tuple[str, ...], values: list[Any]
    ) -> None:
        lists = _only(list, (), rows, keys, values)
        items = list(chain.from_iterable(lists))
        positions = pl.int_ranges(pl.Series(list(map(len, lists)), dtype=INT))
        places = rows.places.select("record", position=positions).with_row_index("parent")
        places = places.filter(pl.col("position").list.len() > 0).explode("position")

        child = _Rows(places.drop("parent"))
        self.add(child, item, (), items)
        self._note_blanks(rows, node, "[]", (at for at, value in enumerate(values) if value == []))
        self._note_blanks(child, item, "null", (at for at, value in enumerate(items) if value is None))
        if child.left_over:
            _hand_up(child, rows, keys, places["parent"].to_list(), places["position"].to_list())
        self.frames[node.name] = child.frame()

    def _note_blanks(self, rows: _Rows, node: Node, value: str, found: Iterator[int]) -> None:
        if self._wants_blanks and (indices := list(found)):
            places = rows.places[indices].drop("line", strict=False)
            self.blanks.append(places.with_columns(path=pl.lit(node.path), value=pl.lit(value)))


def _only(wanted: type, stand_in: Any, rows: _Rows, keys: tuple[str, ...], values: list[Any]) -> list[Any]:
    """The objects or the lists, with a stand-in for null and for anything that is set aside."""
    types = set(map(type, values))
    if types == {wanted}:
        return values
    if types - {wanted, type(None)}:
        for at, value in enumerate(values):
            if value is not None and type(value) is not wanted:
                rows.set_aside(at, keys, value, unfit(value))
    return [value if type(value) is wanted else stand_in for value in values]


def _hand_up(
    child: _Rows, main: _Rows, keys: tuple[str, ...], parents: list[int], positions: list[int]
) -> None:
    """Warnings belong to the record. So does a whole item that is set aside, under its position."""
    for at, inner, miss in child.misses:
        main.misses.append((parents[at], (*keys, positions[at], *inner), miss))
    for at, inner, value in child.left_over:
        if not inner:
            main.left_over.append((parents[at], (*keys, str(positions[at])), value))
    child.left_over = [own for own in child.left_over if own[1]]


def load(ledger: Ledger, root: Node, wanted: Collection[str]) -> Frames:
    records, lines, objects = ledger.columns_of_rows()
    main = _Rows(pl.DataFrame({"record": records, "line": lines}, {"record": INT, "line": INT}))
    flattener = _Flattener("blanks" in wanted)
    flattener.add(main, root, (), objects)
    for at, path, miss in main.misses:
        message = f"{miss.cause}; the column is null, and extra has the value"
        ledger.note(records[at], lines[at], [Fault(str(miss.code), field_name(path), message)])
    frames = {MAIN: main.frame(), **flattener.frames}
    if flattener.blanks:
        blanks = pl.concat([BLANKS.frame([]), *flattener.blanks], how="diagonal")
        frames["blanks"] = blanks.sort("record", "path", "position")
    return frames
