"""`manifest.json`: what an export holds, and enough to read it back."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import msgspec
import polars as pl
from msgspec import Struct
from xxhash import xxh3_64_hexdigest
from zlib_ng import zlib_ng

from jsonl_analytics.core.declarations import (
    BOOL,
    DATE,
    FLOAT,
    INT,
    PROVENANCE,
    STRING,
    TIME,
    Column,
    Table,
    text,
)
from jsonl_analytics.core.part import Group, LogSegment
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.paths import MANIFEST_NAME, UNFINISHED_NAME
from jsonl_analytics.sources.signatures import Signature
from jsonl_analytics.sources.stores import Address, Location
from jsonl_analytics.sources.streams import read_blocks

NAME = MANIFEST_NAME
MARK = "jsonl-analytics export"
FORMAT_VERSION = 3
TYPE_NAMES = {STRING: "string", INT: "int64", FLOAT: "float64", BOOL: "bool", DATE: "date", TIME: "timestamp"}
TYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}

INPUTS_NAME = "inputs"
INPUTS = Table(
    "One row a log, and another for each time that it had grown.",
    {
        "file": PROVENANCE["file"],
        "name": Column(STRING, "Its short name. For an LM Challenge log, that of its run."),
        "format": Column(STRING, "Its format."),
        "first_record": Column(INT, "The first `record` that it gave, in the tables of its format."),
        "last_record": Column(INT, "The last. Those between are its own too."),
        "records": Column(INT, "How many it gave, with those that were rejected, left out or pruned."),
        "rejected": Column(INT, "How many of them were rejected."),
        "first_line": Column(INT, "The line at which reading began: 1, unless the log had grown."),
        "added_at": Column(TIME, "When it went into an export. Null if that was of format version 1."),
        "digest": text("Of its text, by which it is known again. Null for format version 1."),
    },
)


class StoredFile(Struct):
    path: str
    rows: int
    bytes: int
    crc32: int

    @classmethod
    def of(cls, folder: Path, path: str, rows: int) -> "StoredFile":
        with (folder / path).open("rb") as file:
            return cls(path, rows, (folder / path).stat().st_size, checksum(file))

    @property
    def table(self) -> str:
        return self.path.partition("/")[0]


class ColumnEntry(Struct, omit_defaults=True):
    name: str
    type: str
    description: str
    path: str | None = None


class TableEntry(Struct):
    description: str
    rows: int
    columns: list[ColumnEntry]
    files: list[StoredFile]

    @classmethod
    def of(cls, table: Table, files: list[StoredFile]) -> "TableEntry":
        columns = [
            ColumnEntry(name, TYPE_NAMES[c.dtype], c.description, c.path) for name, c in table.columns.items()
        ]
        return cls(table.description, sum(file.rows for file in files), columns, files)

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: TYPES[column.type] for column in self.columns if column.type in TYPES})


class CoveredLog(Struct):
    """This log was skipped, as the export had all its records from `file`."""

    signature: Signature
    format: str
    file: str


class Manifest(Struct, omit_defaults=True):
    format: str
    format_version: int
    tool_version: str
    storage: str
    has_text: bool
    settings: dict[str, str]
    inputs: list[LogSegment]
    skipped_files: dict[str, str]
    tables: dict[str, TableEntry]
    definitions: dict[str, Any] = {}
    """Each format that was made at run time is defined here, under its name."""
    options: dict[str, Any] = {}
    """An append uses these settings again. They have the form in which `read` takes them."""
    covered_logs: list[CoveredLog] = []

    def paths(self) -> set[str]:
        """Give the path of every file in the export."""
        return {NAME, *(file.path for table in self.tables.values() for file in table.files)}

    def row_counts(self) -> pl.DataFrame:
        rows = [(name, table.rows) for name, table in self.tables.items()]
        return pl.DataFrame(rows, schema={"table": STRING, "rows": INT}, orient="row")

    def encoded(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


class _Header(Struct):
    format: str
    format_version: int


def checksum(file: IO[bytes]) -> int:
    total = 0
    for block in read_blocks(file.read):
        total = zlib_ng.crc32(block, total)
    return total


def is_export(folder: Location) -> bool:
    """In a store, an unfinished export counts too, so that it is refused and not searched for logs."""
    if isinstance(folder, Address) and not (folder / NAME).as_object():
        return (folder / UNFINISHED_NAME).as_object() is not None
    try:
        with (folder / NAME).open("rb") as file:
            return f'"{MARK}"'.encode() in file.read(1 << 26)
    except OSError:
        return False


def load(folder: Location, name: str) -> Manifest:
    if isinstance(folder, Address) and not (folder / NAME).as_object():
        raise InputError(f"{name}: the export is unfinished; it is being written, or that broke off")
    try:
        data = (folder / NAME).read_bytes()
        version = msgspec.json.decode(data, type=_Header).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"{name}: the export has format version {version}, newer than this release reads "
                f"({FORMAT_VERSION}); upgrade jsonl-analytics"
            )
        manifest = msgspec.json.decode(data, type=Manifest)
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(f"{name}: the export's {NAME} is damaged ({error})") from None
    if version == 1:
        _fill_in_version_1(manifest)
    if version < 3:
        _mark_inferred_schemas(manifest)
    return manifest


def _fill_in_version_1(manifest: Manifest) -> None:
    """Format version 1 has no keys for its logs, and has its settings only in words."""
    manifest.inputs = [
        log.changed(log=xxh3_64_hexdigest(f"{log.file} {log.format} {log.first_record}".encode()))
        for log in manifest.inputs
    ]
    # A setting that held for only some of the inputs ends in "(in EXPORT)".
    settings = {name: value for name, value in manifest.settings.items() if " (in " not in value}
    manifest.options = {name: True for name in ("merge", "drop_repeats") if name in settings}
    if "select" in settings:
        manifest.options["select"] = settings["select"].split(" and ")


def _mark_inferred_schemas(manifest: Manifest) -> None:
    """Before format version 3, only the settings tell that a schema was inferred."""
    for definition in manifest.definitions.values():
        if manifest.settings.get("schema") == "infer" and isinstance(definition, dict):
            definition["is_inferred"] = str(definition["schema"].get("$comment")).startswith("Inferred from")


def joined_segments(tables: Tables, groups: Mapping[int, Group], now: datetime | None) -> list[LogSegment]:
    """Join the segments into one for each reading of a log. `groups` go by their first part's index."""
    joined: list[LogSegment] = []
    previous = None
    for at, part in enumerate(tables.parts):
        for segment in part.segments:
            if (segment.file, segment.name, segment.reading_key) == previous:
                last = joined[-1]
                joined[-1] = last.changed(
                    records=last.records + segment.records,
                    rejected=last.rejected + segment.rejected,
                    pruned=last.pruned + segment.pruned,
                    last_pruned=segment.last_pruned or last.last_pruned,
                    last_reject_bytes=segment.last_reject_bytes,
                )
            else:
                joined.append(segment if part.stored else segment.changed(added_at=now))
            previous = segment.file, segment.name, segment.reading_key
        if at in groups:
            first = -len(part.segments)
            joined[first] = joined[first].changed(groups=(*joined[first].groups, groups[at]))
    return joined


def inputs_table(segments: Iterable[LogSegment]) -> pl.DataFrame:
    rows: list[tuple[object, ...]] = []
    for log in segments:
        span = (log.first_record, log.end_record - 1) if log.records else (None, None)
        digest = log.signature.whole.digest if log.signature else None
        counts = log.records, log.rejected, log.first_line
        rows.append((log.file, log.name, log.format, *span, *counts, log.added_at, digest))
    return INPUTS.frame(rows)
