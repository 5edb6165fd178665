"""Turns a chunk of any records into flat tables, a column at a time, so that the loops run in C."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.core.declarations import INT, STRING, VALUES
from jsonl_analytics.formats.custom.layout import BLANKS, MAIN, Node
from jsonl_analytics.formats.custom.values import Miss, typed, unfit
from jsonl_analytics.frames import Frames, by_record, with_positions
from jsonl_analytics.validation.columnar import DecodedLines, Slot
from jsonl_analytics.validation.issues import Fault, KeyPath, field_name
from jsonl_analytics.validation.ledger import Batch, Ledger
from jsonl_analytics.validation.loading import Loader
from jsonl_analytics.validation.rules import Row, json_or_none, pluck

Keys = tuple[str, ...]
_NO_KEYS: Row = {}


class Misfit(NamedTuple):
    """A valid value does not fit its column, and goes to `extra`."""

    row: int
    keys: Keys
    value: Any
    miss: Miss


class RecordLoader(Loader):
    def __init__(self, root: Node, root_slot: Callable[[], Slot], wanted: Collection[str]) -> None:
        self._root, self._root_slot, self._wanted = root, root_slot, wanted
        self.wants_blanks = "blanks" in wanted

    def root_slot(self) -> Slot:
        return self._root_slot()

    def load(self, ledger: Ledger) -> Frames:
        frames = super().load(ledger)
        if "blanks" in frames:
            frames["blanks"] = frames["blanks"].sort("record", "path", "position")
        return frames

    def tables_from_columns(self, decoded: DecodedLines, ledger: Ledger) -> Frames:
        """Add the lines, the blanks, and the JSON text that only a walk of the rows can give."""
        frames = decoded.frames | {MAIN: decoded.main.with_columns(line="record")}
        if VALUES not in self._wanted:
            return {MAIN: frames[MAIN].select("record", "line")}
        blanks, leftovers = [BLANKS.frame([]), *decoded.blanks], decoded.leftovers()
        leftover_frames = self.tables_from_rows([leftovers], ledger) if leftovers.rows else {}
        for name, rest in leftover_frames.items():
            if name == "blanks":
                blanks.append(rest.filter(pl.col("path").is_in(decoded.leftover_paths)))
            elif name == MAIN:
                frames[name] = frames[name].hstack(by_record(frames[name], rest.drop("line")))
            elif name in frames:
                frames[name] = frames[name].join(
                    rest, on=["record", "position"], how="left", maintain_order="left"
                )
            else:
                frames[name] = rest
        return frames | {"blanks": pl.concat(blanks, how="diagonal")} if self.wants_blanks else frames

    def tables_from_rows(self, batches: Iterable[Batch], ledger: Ledger) -> Frames:
        return tables_of_rows(batches, self._root, self._wanted, ledger.note)


def tables_of_rows(
    batches: Iterable[Batch],
    root: Node,
    wanted: Collection[str],
    note: Callable[[int, int, list[Fault]], None],
) -> Frames:
    """`note` takes a record, a line and faults."""
    main = _TableBuilder(wanted)
    records: list[int] = []
    lines: list[int] = []
    for batch in batches:
        records += batch.records
        lines += batch.lines
        main.add(root, batch.rows)
    places = pl.DataFrame({"record": records, "line": lines}, {"record": INT, "line": INT})

    def warn(row: int, path: KeyPath, miss: Miss) -> None:
        if miss.code:
            message = f"{miss.cause}; the column is null, and extra has the value"
            note(records[row], lines[row], [Fault(miss.code, field_name(path), message)])

    columns, misfits = main.typed_columns()
    for misfit in misfits:
        warn(misfit.row, misfit.keys, misfit.miss)
    frames, blanks = {}, [BLANKS.frame([]), main.blank_rows(places.drop("line"))]
    for keys, child in main.lists.items():
        items = child.places()
        item_places = items.select(places["record"].gather(items["parent"]), "position")
        item_columns, item_misfits = child.items.typed_columns()
        inside_items = [misfit for misfit in item_misfits if misfit.keys]
        frames[child.table] = item_places.hstack(item_columns + child.items.extra_column(inside_items))
        blanks.append(child.items.blank_rows(item_places))
        for misfit in item_misfits:
            parent, position = items.row(misfit.row)
            warn(parent, (*keys, position, *misfit.keys), misfit.miss)
            if not misfit.keys:
                # A whole item goes to its record's `extra`, under its position.
                misfits.append(misfit._replace(row=parent, keys=(*keys, str(position))))
    frames[MAIN] = places.hstack(columns + main.extra_column(misfits))
    if main.wants_blanks:
        frames["blanks"] = pl.concat(blanks, how="diagonal")
    return frames if main.wants_values else {MAIN: places}


class _TableBuilder:
    """A builder takes the rows of one table, batch by batch. It knows a row by its index."""

    def __init__(self, wanted: Collection[str]) -> None:
        self._wanted = wanted
        self.wants_blanks, self.wants_values = "blanks" in wanted, VALUES in wanted
        self._height = 0
        """This counts the rows before the batch that is being added."""
        self._columns: dict[Keys, _ColumnBuilder] = {}
        self.lists: dict[Keys, _ListBuilder] = {}
        self._extras: dict[int, Row] = defaultdict(dict)
        self._misfits: list[Misfit] = []
        self._blanks: list[tuple[int, str, str]] = []

    def add(self, row: Node, values: list[Any]) -> None:
        self._add(row, (), values)
        self._note_blanks(row, "null", (at for at, value in enumerate(values) if value is None))
        self._height += len(values)

    def _add(self, node: Node, keys: Keys, values: list[Any]) -> None:
        """Add a value for each row of the batch: None where it is null or absent."""
        if node.holds == "object":
            self._add_objects(node, keys, values)
        elif node.item:
            self._add_lists(node, node.item, keys, values)
        elif not self.wants_values and node.holds in ("string", "json") and not node.format:
            if node.holds == "string":
                self._note_misfits(str, keys, values)
        else:
            if keys not in self._columns:
                self._columns[keys] = _ColumnBuilder(node)
            self._columns[keys].extend(self._height, values)

    def _add_objects(self, node: Node, keys: Keys, values: list[Any]) -> None:
        objects = self._only(dict, _NO_KEYS, keys, values)
        present = set().union(*objects)
        if self.wants_values and not present <= node.keys.keys():
            for at, members in enumerate(objects, self._height):
                for key in members:
                    if key not in node.keys:
                        self._put_in_extra(at, (*keys, key), members[key])
        if node.path:
            self._note_blanks(node, "{}", (at for at, value in enumerate(values) if value == {}))
        for key, inner in node.keys.items():
            if key in present:
                self._add(inner, (*keys, key), pluck(objects, key))
                nulls = (at for at, members in enumerate(objects) if members.get(key, 0) is None)
                self._note_blanks(inner, "null", nulls)

    def _add_lists(self, node: Node, item: Node, keys: Keys, values: list[Any]) -> None:
        lists = self._only(list, (), keys, values)
        if keys not in self.lists:
            self.lists[keys] = _ListBuilder(node.name, _TableBuilder(self._wanted))
        self.lists[keys].parents += range(self._height, self._height + len(lists))
        self.lists[keys].lengths += map(len, lists)
        self.lists[keys].items.add(item, list(chain.from_iterable(lists)))
        self._note_blanks(node, "[]", (at for at, value in enumerate(values) if value == []))

    def _only(self, expected: type, stand_in: Any, keys: Keys, values: list[Any]) -> list[Any]:
        """Keep the objects or the lists, with a stand-in for null and for anything that does not fit."""
        if self._note_misfits(expected, keys, values) == {expected}:
            return values
        return [value if type(value) is expected else stand_in for value in values]

    def _note_misfits(self, expected: type, keys: Keys, values: list[Any]) -> set[type]:
        """Note the values of another type than expected, and give all the types that occur."""
        types = set(map(type, values))
        if types - {expected, type(None)}:
            for at, value in enumerate(values, self._height):
                if value is not None and type(value) is not expected:
                    self._misfits.append(Misfit(at, keys, value, unfit(value)))
        return types

    def _note_blanks(self, node: Node, value: str, indices: Iterator[int]) -> None:
        if self.wants_blanks:
            self._blanks += [(self._height + at, node.path, value) for at in indices]

    def _put_in_extra(self, at: int, keys: Keys, value: Any) -> None:
        holder = self._extras[at]
        for key in keys[:-1]:
            holder = holder.setdefault(key, {})
        holder[keys[-1]] = value

    def typed_columns(self) -> tuple[list[pl.Series], list[Misfit]]:
        columns, misfits = [], list(self._misfits)
        for keys, builder in self._columns.items():
            builder.pad_to(self._height)
            column, misses = typed(builder.values, builder.types - {type(None)}, builder.node)
            columns.append(column)
            misfits += [Misfit(at, keys, builder.values[at], miss) for at, miss in misses.items()]
            builder.values.clear()  # In a wide table, the lists take as much memory as the columns.
        return columns, misfits

    def extra_column(self, misfits: list[Misfit]) -> list[pl.Series]:
        """Give `extra` with the unlisted keys and these misfits, or no column if it would be all null."""
        for misfit in misfits:
            self._put_in_extra(misfit.row, misfit.keys, misfit.value)
        if not self._extras:
            return []
        return [
            pl.Series("extra", [json_or_none(self._extras.get(at)) for at in range(self._height)], STRING)
        ]

    def blank_rows(self, places: pl.DataFrame) -> pl.DataFrame:
        blanks = pl.DataFrame(self._blanks, {"at": INT, "path": STRING, "value": STRING}, orient="row")
        return places[blanks["at"]].hstack(blanks.drop("at"))


class _ColumnBuilder:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.values: list[Any] = []
        self.types: set[type] = set()

    def pad_to(self, height: int) -> None:
        """Add nulls for the batches in which no row had the column's key."""
        self.values += repeat(None, height - len(self.values))

    def extend(self, first_row: int, values: list[Any]) -> None:
        self.pad_to(first_row)
        self.values += values
        self.types.update(map(type, values))  # While they are still in the cache.


class _ListBuilder:
    def __init__(self, table: str, items: _TableBuilder) -> None:
        self.table, self.items = table, items
        self.parents: list[int] = []
        self.lengths: list[int] = []

    def places(self) -> pl.DataFrame:
        """Give each item's `parent` row and `position`."""
        parents = pl.DataFrame({"parent": self.parents}, {"parent": INT})
        return with_positions(parents, pl.Series(self.lengths, dtype=INT))
