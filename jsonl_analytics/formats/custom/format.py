"""The format `custom`, which is made at run time from a schema."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, Self

import msgspec
import polars as pl

from jsonl_analytics.comparing.driver import Comparing
from jsonl_analytics.comparing.method import Request
from jsonl_analytics.comparing.runs import ComparedDataset, runs_of
from jsonl_analytics.core.capabilities import Configurable, Exporting, Summaries, UserDefined, kept_in_context
from jsonl_analytics.core.declarations import INT, Column, Table, text
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats import options
from jsonl_analytics.formats.custom import layout, load, profile, report, widening
from jsonl_analytics.formats.custom.comparison import RecordMeans
from jsonl_analytics.formats.custom.inference import Seen, add, schema_of, seen_in
from jsonl_analytics.formats.custom.layout import Node
from jsonl_analytics.formats.custom.schema.checking import UserChecker
from jsonl_analytics.formats.custom.schema.documents import Documents, documents_of
from jsonl_analytics.frames import Frames, eager
from jsonl_analytics.query.averaging import check_pass_at
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.model import Reporting, Section
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.validation.columnar import Slot
from jsonl_analytics.validation.issues import WARNINGS
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row, Rules, has_most
from jsonl_analytics.validation.schema import Checker, Schema
from jsonl_analytics.wording import first_few

_WARNINGS = {
    "wrong_format": "a string does not have its format, so it went to extra",
    "unfit_value": "a valid value does not fit its column, so it went to extra",
}
_MOST_CHANGES = 20
_ANY_OBJECT = Documents("any object", "urn:any-object", {"urn:any-object": {}})


class _Definition(msgspec.Struct):
    schema: Any
    references: dict[str, Any]
    layout: Node
    is_inferred: bool = False


class CustomRules(Rules):
    warnings = WARNINGS | _WARNINGS
    nulling_warnings = (*Rules.nulling_warnings, *_WARNINGS)
    stores_floats = False
    is_detected = False

    def __init__(self, documents: Documents, root: Node, slips: Sequence[str]) -> None:
        super().__init__(documents.root if isinstance(documents.root, dict) else {})
        self.documents, self.root, self.notes = documents, root, slips

    def checker(self) -> Checker:
        return UserChecker(self.documents.uri, self.documents.by_uri)

    @cached_property
    def known_keys(self) -> frozenset[str]:
        return frozenset(self.root.keys)

    def is_record(self, row: Row) -> bool:
        return self._can_tell_records and has_most(row, self.known_keys)

    @cached_property
    def _can_tell_records(self) -> bool:
        """This is false if an object inside a cut record could pass for the next record."""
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


class Custom(UserDefined, Reporting, Comparing, Configurable, Exporting):
    """Without arguments it stands for the format as such: in the registry, and for a user's frame."""

    name, title = "custom", "Records"
    export_tables = {"columns": profile.EXPORTED}
    effects = {
        options.ITEM: kept_in_context(options.ITEM),
        options.PASS_AT: kept_in_context(options.PASS_AT, check_pass_at),
        options.MACRO: kept_in_context(options.MACRO),
    }

    def __init__(
        self,
        documents: Documents = _ANY_OBJECT,
        root: Node | None = None,
        slips: Sequence[str] = (),
        is_inferred: bool = False,
    ) -> None:
        self.documents = documents
        self.root = root or Node("object")
        self.rules = CustomRules(documents, self.root, slips)
        self.is_inferred = is_inferred
        self.schema_files = documents.paths
        self.tables = layout.tables_of(self.root)
        self.aliases = {path: pl.col(name) for path, name in layout.columns_by_path(self.root).items()}
        self.list_keys = layout.list_keys(self.root)

    def with_columns(self, added: Mapping[str, Column]) -> Self:
        # A frame has lost its paths, so they are told from the names.
        wider = super().with_columns(added)
        by_path = {name.replace("__", "."): pl.col(name) for name in added if "__" in name}
        wider.aliases = {**by_path, **self.aliases}
        return wider

    def may_have_table(self, name: str) -> bool:
        return name.startswith(f"{layout.MAIN}__")

    def hint_for(self, name: str) -> str | None:
        for node in self.root.descendants():
            if node.item and f"{name}.".startswith((f"{node.path}.", f"{node.path}[")):
                keys = [path for path, key in self.list_keys.items() if key.table == node.name]
                advice = f"name a key in it, such as {keys[-1]}, or " if keys else ""
                return f"{node.path} is a list; {advice}use sql to join its table {node.name} on record"
            if node.keys and node.path == name:
                return f"it is an object; name a key in it, such as {next(node.ends()).path}"
        return None

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        return load.RecordLoader(self.root, self._root_slot, wanted).load(ledger)

    def holds_gil(self, start: Chunk, chunk_bytes: int, wanted: Collection[str]) -> bool:
        return not load.RecordLoader(self.root, self._root_slot, wanted).is_mostly_proven(start, chunk_bytes)

    def _root_slot(self) -> Slot:
        return _root_slot(
            self.documents.uri, json.dumps(self.documents.by_uri), msgspec.json.encode(self.root)
        )

    def for_schema(self, schema: object) -> "Custom":
        from jsonl_analytics.formats.custom.schema.planning import layout_of  # Its library is slow to import.

        documents = documents_of(schema)
        return Custom(documents, *layout_of(documents))

    def surveyor(self) -> "Custom":
        return _Surveyor()

    def inferred_schema(self, surveyed: Tables) -> Schema:
        return schema_of(_all_seen(surveyed))

    def inferred_from(self, surveyed: Tables) -> "Custom":
        planned = self.for_schema(self.inferred_schema(surveyed))
        return Custom(planned.documents, planned.root, is_inferred=True)

    def widened(self, surveyed: Tables, read_stored: Callable[[], Tables], redacts: bool) -> "Custom":
        from jsonl_analytics.formats.custom.schema.planning import layout_of

        new = _all_seen(surveyed)
        if widening.is_covered(new, self.documents.root):
            return self
        schema = widening.schema_of_all(self.documents.root, self.root, read_stored(), new)
        documents = documents_of(widening.without_personal_keys(schema) if redacts else schema)
        root, _ = layout_of(documents, earlier=self.root, reserved=self.added_columns.keys())
        has_changed = any(widening.changes(self.root, root))
        wider = _Widened(documents, root, self) if has_changed else Custom(documents, root, is_inferred=True)
        return wider.with_columns(self.added_columns)

    def has_schema_of(self, definition: Any) -> bool:
        ours = self.definition()
        return all(definition.get(key) == ours[key] for key in ("schema", "references"))

    def definition(self) -> Any:
        documents = self.documents
        return msgspec.to_builtins(
            _Definition(documents.root, documents.referenced(), self.root, self.is_inferred)
        )

    def for_definition(self, definition: Any) -> "Custom":
        stored = msgspec.convert(definition, _Definition)
        documents = Documents("the export's schema", "", {"": stored.schema} | stored.references)
        return Custom(documents, stored.layout, is_inferred=stored.is_inferred)

    def report(self, tables: Tables, by: By, has_text: bool) -> list[Section]:
        return [report.section(tables, by, has_text)]

    def comparison_method(self, inputs: Sequence[ComparedDataset], request: Request) -> RecordMeans:
        return RecordMeans(runs_of(inputs, request.runs), request)

    def export_summaries(self, tables: Tables) -> Summaries:
        return {"columns": partial(profile.for_export, tables)}


@lru_cache(maxsize=8)  # A format is pickled anew for each chunk, and a slot cannot be.
def _root_slot(uri: str, documents_json: str, layout_json: bytes) -> Slot:
    from jsonl_analytics.formats.custom.schema.slots import root_slot  # Its library is slow to import.

    documents = Documents("the schema", uri, json.loads(documents_json))
    return root_slot(documents, msgspec.json.decode(layout_json, type=Node))


class _Widened(Custom):
    """An append has just widened the schema, and the stored tables still have the `narrower` format."""

    changes_stored_rows = True

    def __init__(self, documents: Documents, root: Node, narrower: Custom) -> None:
        super().__init__(documents, root, is_inferred=True)
        self._narrower = narrower

    def restore(self, part: Part) -> Frames:
        return widening.laid_out_anew(replace(part, format=self._narrower), self._narrower.root, self.root)

    def export_notes(self, tables: Tables) -> list[str]:
        changes = list(widening.changes(self._narrower.root, self.root))
        return [f"the inferred schema was widened: {first_few(changes, _MOST_CHANGES)}"]


class _Surveyor(Custom):
    """A schema is inferred from what this saw. As it is a format, it can read any kind of input."""

    def __init__(self) -> None:
        super().__init__()
        self.tables = {**self.tables, "_seen": Table("One row a chunk.", {"seen": text("As JSON.")})}

    def holds_gil(self, start: Chunk, chunk_bytes: int, wanted: Collection[str]) -> bool:
        return True

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        records: list[int] = []
        lines: list[int] = []
        seen = Seen()
        for batch in ledger.batches():
            records += batch.records
            lines += batch.lines
            add(seen, seen_in(batch.rows))
        return {
            layout.MAIN: pl.DataFrame({"record": records, "line": lines}, {"record": INT, "line": INT}),
            "_seen": pl.DataFrame({"seen": [msgspec.json.encode(seen).decode()]}),
        }


def _all_seen(surveyed: Tables) -> Seen:
    total = Seen()
    for texts in surveyed.stream(lambda part: eager(part["_seen"])["seen"]):
        for of_chunk in texts:
            add(total, msgspec.json.decode(of_chunk, type=Seen))
    return total
