"""Puts records together again from their tables: the columns, the lists, the blanks and `extra`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import polars as pl

from jsonl_analytics.core.part import Part
from jsonl_analytics.formats.custom.layout import MAIN, Node
from jsonl_analytics.formats.custom.values import LARGEST_EXACT_FLOAT
from jsonl_analytics.frames import eager
from jsonl_analytics.validation.ledger import Batch
from jsonl_analytics.validation.rows import decode_json
from jsonl_analytics.validation.rules import Row

_Keys = tuple[str, ...]


def records_in(part: Part, root: Node) -> Batch:
    """The values are equal to those that were logged, but a time is spelt in UTC, and 1.0 as 1."""
    main, blanks = eager(part[MAIN]), eager(part["blanks"])
    records = main["record"].to_list()
    rows = _values_of_rows(main, root)
    by_record = dict(zip(records, rows, strict=True))
    _put_blanks(blanks.filter(pl.col("position").is_null()), root, by_record, ["record"])
    for keys, node in _nodes_under(root):
        if node.item:
            for record, items in _lists(eager(part[node.name]), node.item, blanks).items():
                _put(by_record[record], keys, items)
    _merge_extra(main, rows)
    return Batch(records, main["line"].to_list(), [_in_order(row, root) for row in rows])


def _in_order(value: Any, node: Node) -> Any:
    """Put the keys in the layout's order, which shows if their object becomes JSON text."""
    if node.item and isinstance(value, list):
        return [_in_order(item, node.item) for item in value]
    if node.keys and isinstance(value, dict):
        listed = {key: _in_order(value.pop(key), inner) for key, inner in node.keys.items() if key in value}
        return listed | value
    return value


def _nodes_under(node: Node, keys: _Keys = ()) -> Iterator[tuple[_Keys, Node]]:
    """Give each node with the keys that lead to it, without going into a list."""
    for key, inner in node.keys.items():
        yield (*keys, key), inner
        yield from _nodes_under(inner, (*keys, key))


def _values_of_rows(table: pl.DataFrame, row: Node) -> list[Any]:
    if row.holds != "object":
        return _json_values(table[row.name], row)
    objects: list[Row] = [{} for _ in range(table.height)]
    for keys, node in _nodes_under(row):
        if node.holds not in ("object", "array"):
            for members, value in zip(objects, _json_values(table[node.name], node), strict=True):
                if value is not None:
                    _put(members, keys, value)
    return objects


def _json_values(column: pl.Series, node: Node) -> list[Any]:
    if node.holds == "json":
        return [None if text is None else decode_json(text) for text in column.to_list()]
    if node.holds == "number":
        return [int(number) if _is_whole(number) else number for number in column.to_list()]
    if node.holds in ("date", "date-time"):
        column = column.dt.to_string("%F" if node.holds == "date" else "%FT%T%.fZ")
    return column.to_list()


def _is_whole(number: float | None) -> bool:
    return number is not None and number.is_integer() and abs(number) <= LARGEST_EXACT_FLOAT


def _lists(table: pl.DataFrame, item: Node, blanks: pl.DataFrame) -> dict[int, list[Any]]:
    values = _values_of_rows(table, item)
    by_place = dict(zip(table.select("record", "position").rows(), values, strict=True))
    if item.holds == "object":
        _put_blanks(blanks, item, by_place, ["record", "position"])
        _merge_extra(table, values)
        nulls = blanks.filter(path=item.path, value="null").select("record", "position")
        by_place |= dict.fromkeys(nulls.rows())
    lists: dict[int, list[Any]] = defaultdict(list)
    for (record, _), value in by_place.items():
        lists[record].append(value)
    return lists


def _put_blanks(blanks: pl.DataFrame, row: Node, by_place: dict[Any, Row], place: list[str]) -> None:
    keys_by_path = {node.path: keys for keys, node in _nodes_under(row)}
    blanks = blanks.filter(pl.col("path").is_in(list(keys_by_path)))
    for path, value, *where in blanks.select("path", "value", *place).iter_rows():
        _put(by_place[tuple(where) if len(where) > 1 else where[0]], keys_by_path[path], decode_json(value))


def _put(members: Row, keys: _Keys, value: Any) -> None:
    for key in keys[:-1]:
        members = members.setdefault(key, {})
    members[keys[-1]] = value


def _merge_extra(table: pl.DataFrame, objects: list[Row]) -> None:
    for members, extra in zip(objects, table["extra"].to_list(), strict=True):
        if extra:
            _merge(members, decode_json(extra))


def _merge(members: Row, extra: Row) -> None:
    for key, value in extra.items():
        present = members.get(key)
        if isinstance(present, dict) and isinstance(value, dict):
            _merge(present, value)
        elif isinstance(present, list) and isinstance(value, dict):  # Items that did not fit, by position.
            for position, item in value.items():
                present[int(position)] = item
        else:
            members[key] = value
