"""The format `custom`, which is made at run time from a schema."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import msgspec
import polars as pl

from jsonl_analytics.formats.custom import layout, load, report
from jsonl_analytics.formats.custom.analysis import profile
from jsonl_analytics.formats.custom.layout import Node
from jsonl_analytics.formats.custom.schema.checking import UserChecker
from jsonl_analytics.formats.custom.schema.documents import Documents
from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.model import Section
from jsonl_analytics.tables.declarations import Column
from jsonl_analytics.tables.format import By, Format, Summaries
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.issues import WARNINGS
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row, has_most
from jsonl_analytics.validation.schema import Checker

_WARNINGS = {
    "wrong_format": "a string does not have its format, so it went to extra",
    "unfit_value": "a valid value does not fit its column, so it went to extra",
}
_ANY_OBJECT = Documents("any object", "urn:any-object", {"urn:any-object": {}})


class _Definition(msgspec.Struct):
    schema: Any
    references: dict[str, Any]
    layout: Node


class Custom(Format):
    """Without arguments it stands for the format as such: in the registry, and for a user's frame."""

    name, title = "custom", "Records"
    warnings = WARNINGS | _WARNINGS
    nulling_warnings = (*Format.nulling_warnings, *_WARNINGS)
    export_tables = {"columns": profile.EXPORTED}
    stores_floats = False
    is_detected = False
    holds_gil = True

    def __init__(
        self, documents: Documents = _ANY_OBJECT, root: Node | None = None, slips: Sequence[str] = ()
    ) -> None:
        self.notes = slips
        self.documents = documents
        self.root = root or Node("object")
        self.schema = documents.root if isinstance(documents.root, dict) else {}
        self.tables = layout.tables_of(self.root)
        self.aliases = {path: pl.col(name) for path, name in layout.columns_by_path(self.root).items()}

    def with_columns(self, added: Mapping[str, Column]) -> Self:
        """A frame has lost its paths, so they are told from the names."""
        wider = super().with_columns(added)
        by_path = {name.replace("__", "."): pl.col(name) for name in added if "__" in name}
        wider.aliases = {**by_path, **self.aliases}
        return wider

    def may_have(self, table: str) -> bool:
        return super().may_have(table) or table.startswith(f"{layout.MAIN}__")

    def hint_for(self, name: str) -> str | None:
        for node in self.root.descendants():
            if node.item and f"{name}.".startswith((f"{node.path}.", f"{node.path}[")):
                return f"{node.path} is a list; in sql, join its table {node.name} on record"
            if node.keys and node.path == name:
                return f"it is an object; name a key in it, such as {next(node.ends()).path}"
        return None

    def checker(self) -> Checker:
        return UserChecker(self.documents.uri, self.documents.by_uri)

    @cached_property
    def known_keys(self) -> frozenset[str]:
        return frozenset(self.root.keys)

    def is_record(self, row: Row) -> bool:
        return self._can_tell_records and has_most(row, self.known_keys)

    @cached_property
    def _can_tell_records(self) -> bool:
        """Otherwise an object inside a cut record could pass for the next record."""
        inner = self.root.descendants()
        return not any(node.is_recursive or has_most(node.keys, self.known_keys) for node in inner)

    def allows_null(self, path: tuple[str, ...]) -> bool:
        node = self.root
        for key in path:
            keys = (node.item or node).keys
            if key not in keys:
                return False
            node = keys[key]
        return node.is_nullable

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        return load.load(ledger, self.root, wanted)

    def definition(self) -> Any:
        return msgspec.to_builtins(_Definition(self.documents.root, self.documents.referenced(), self.root))

    def with_definition(self, definition: Any) -> "Custom":
        stored = msgspec.convert(definition, _Definition)
        return Custom(
            Documents("the export's schema", "", {"": stored.schema} | stored.references), stored.layout
        )

    def report(self, tables: Tables, by: By, has_text: bool) -> list[Section]:
        return [report.section(tables, by, has_text)]

    def export_summaries(self, tables: Tables) -> Summaries:
        return {"columns": partial(profile.for_export, tables)}

    @property
    def private_columns(self) -> set[str]:
        """Nobody but the user knows which are private, so a key that they group by is shown."""
        return set()
