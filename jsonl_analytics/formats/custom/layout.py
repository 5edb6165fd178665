"""Says where each value of a record goes: a tree with a column or a child table at the end of each branch."""

import json
import re
from collections.abc import Iterator
from typing import Literal

import polars as pl
from msgspec import Struct

from jsonl_analytics.core.declarations import (
    BOOL,
    DATE,
    FLOAT,
    INT,
    PROVENANCE,
    RECORD,
    STRING,
    TIME,
    Column,
    Table,
)
from jsonl_analytics.core.format import ListKey

MAIN = "records"
OUR_NAMES = ("record", "records", "file", "line", "extra")
"""No key gets these in the main table. `records` is the metric that counts them."""
AS_JSON = {"x-column": "json"}
"""In a schema, this keyword keeps a value as JSON text, whatever else is said of the value."""
_PLAIN_KEY = re.compile(r'[^.\[\]"]+')

Holds = Literal["object", "array", "json", "boolean", "integer", "number", "string", "date", "date-time"]
JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
DTYPES = {
    "json": STRING,
    "boolean": BOOL,
    "integer": INT,
    "number": FLOAT,
    "string": STRING,
    "date": DATE,
    "date-time": TIME,
}

_POSITION = Column(INT, "Index in its list, from 0.")
_EXTRA = Column(
    STRING,
    "Keys that the schema does not list, and values that fit no column, as a JSON object.",
    is_text=True,
    is_json=True,
)
BLANKS = Table(
    "Each null, empty list and empty object, which the other tables cannot tell from an absent key.",
    {
        "record": RECORD,
        "path": Column(STRING, "Where it stands, such as `turns[].content`."),
        "position": Column(INT, "Index in the list that the path goes through, if it does."),
        "value": Column(STRING, "`null`, `[]` or `{}`."),
    },
    is_optional=True,
)


class Node(Struct, omit_defaults=True):
    """A node is one path in the records. An export stores the tree, to read back as it was written."""

    holds: Holds
    path: str = ""
    name: str = ""
    """This names the node's column, or a list's table."""
    description: str = ""
    format: str | None = None
    is_enumerated: bool = False
    is_nullable: bool = False
    is_recursive: bool = False
    keys: dict[str, "Node"] = {}
    item: "Node | None" = None

    def ends(self) -> Iterator["Node"]:
        """Give the columns and lists under this node, without going into a list."""
        if self.holds != "object":
            yield self
        for node in self.keys.values():
            yield from node.ends()

    def descendants(self) -> Iterator["Node"]:
        for node in [self.item] if self.item else self.keys.values():
            yield node
            yield from node.descendants()


def tables_of(root: Node) -> dict[str, Table]:
    description = "One row a record, with a column for each value that the schema lists."
    tables = {MAIN: Table(description, PROVENANCE | _columns(root))}
    for node in root.ends():
        if node.item:
            columns = {"record": RECORD, "position": _POSITION} | _columns(node.item)
            tables[node.name] = Table(f"One row an item of `{node.path}`.", columns)
    return tables | {"blanks": BLANKS}


def _columns(row: Node) -> dict[str, Column]:
    columns = {}
    for node in row.ends():
        if node.holds != "array":
            is_json = node.holds == "json"
            is_text = is_json or (node.holds == "string" and not node.is_enumerated)
            description = node.description or default_description(node.path)
            if is_json:
                description += " As JSON text."
            columns[node.name] = Column(
                DTYPES[node.holds], description, is_text=is_text, path=node.path, is_json=is_json
            )
    return columns | {"extra": _EXTRA} if row.holds == "object" else columns


def default_description(path: str | None) -> str:
    return f"`{path}`."


def place_columns(table: str) -> tuple[str, ...]:
    """Name the columns that say where a row comes from."""
    return tuple(PROVENANCE) if table == MAIN else ("record", "position")


def path_to(parent: str, key: str) -> str:
    """Spell a path as `result.score`, or as `metrics["eval.loss"]` for a key that could be misread."""
    if not _PLAIN_KEY.fullmatch(key):
        return f"{parent}[{json.dumps(key, ensure_ascii=False)}]"
    return f"{parent}.{key}" if parent else key


def list_keys(root: Node) -> dict[str, ListKey]:
    """Give the values in lists by path, with and without brackets: `tags`, `turns[].role`, `turns.role`."""
    keys = {}
    for node in root.ends():
        for value in node.item.ends() if node.item else ():
            if value.holds not in ("json", "array"):  # JSON text would never equal a plain value.
                keys[value.path] = keys[value.path.replace("[]", "")] = ListKey(node.name, pl.col(value.name))
    return keys


def columns_by_path(node: Node, keys: tuple[str, ...] = ()) -> dict[str, str]:
    """Give the main table's columns by path. A key with a dot in it can also be written as it is."""
    if node.holds == "array":
        return {}
    if node.holds != "object":
        return {".".join(keys): node.name, node.path: node.name}
    by_path: dict[str, str] = {}
    for key, inner in sorted(node.keys.items(), key=lambda pair: "." not in pair[0]):
        by_path |= columns_by_path(inner, (*keys, key))
    return by_path
