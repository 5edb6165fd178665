"""Where each value of a record goes: a tree with a column or a child table at the end of each branch."""

import json
import re
from collections.abc import Iterator
from typing import Literal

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
    text,
)

MAIN = "records"
OUR_NAMES = ("record", "records", "file", "line", "extra")
"""No key gets these in the main table. `records` is the metric that counts them."""
AS_JSON = {"x-column": "json"}
"""In a schema, it keeps a value as JSON text, whatever else is said of it."""
JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
Holds = Literal["object", "array", "json", "boolean", "integer", "number", "string", "date", "date-time"]
DTYPES = {
    "json": STRING,
    "boolean": BOOL,
    "integer": INT,
    "number": FLOAT,
    "string": STRING,
    "date": DATE,
    "date-time": TIME,
}
POSITION = Column(INT, "Index in its list, from 0.")
EXTRA = text("Keys that the schema does not list, and values that fit no column, as a JSON object.")._replace(
    is_json=True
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
_PLAIN_KEY = re.compile(r'[^.\[\]"]+')


class Node(Struct, omit_defaults=True):
    """An export stores these, so that it reads back as it was written."""

    holds: Holds
    path: str = ""
    name: str = ""
    """Of its column, or of a list's table."""
    description: str = ""
    format: str | None = None
    is_enumerated: bool = False
    is_nullable: bool = False
    is_recursive: bool = False
    keys: dict[str, "Node"] = {}
    item: "Node | None" = None

    def ends(self) -> Iterator["Node"]:
        """The columns and lists in its own table."""
        if self.holds != "object":
            yield self
        for node in self.keys.values():
            yield from node.ends()

    def descendants(self) -> Iterator["Node"]:
        for node in [self.item] if self.item else self.keys.values():
            yield node
            yield from node.descendants()


def path_to(parent: str, key: str) -> str:
    """`result.score`, or `metrics["eval.loss"]` for a key that could be misread."""
    if not _PLAIN_KEY.fullmatch(key):
        return f"{parent}[{json.dumps(key, ensure_ascii=False)}]"
    return f"{parent}.{key}" if parent else key


def columns_by_path(node: Node, keys: tuple[str, ...] = ()) -> dict[str, str]:
    """Those of the main table. A key with a dot in it can also be written as it is."""
    if node.holds == "array":
        return {}
    if node.holds != "object":
        return {".".join(keys): node.name, node.path: node.name}
    found: dict[str, str] = {}
    for key, inner in sorted(node.keys.items(), key=lambda pair: "." not in pair[0]):
        found |= columns_by_path(inner, (*keys, key))
    return found


def place_columns(table: str) -> tuple[str, ...]:
    """Those that say where a row comes from."""
    return tuple(PROVENANCE) if table == MAIN else ("record", "position")


def default_description(path: str | None) -> str:
    return f"`{path}`."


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
    return columns | {"extra": EXTRA} if row.holds == "object" else columns


def tables_of(root: Node) -> dict[str, Table]:
    tables = {
        MAIN: Table(
            "One row a record, with a column for each value that the schema lists.",
            PROVENANCE | _columns(root),
        )
    }
    for node in root.ends():
        if node.item:
            columns = {"record": RECORD, "position": POSITION} | _columns(node.item)
            tables[node.name] = Table(f"One row an item of `{node.path}`.", columns)
    return tables | {"blanks": BLANKS}
