"""`manifest.json`: what an export holds, and enough to read it back."""

import zlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.streams import read_blocks
from jsonl_analytics.tables.declarations import BOOL, DATE, FLOAT, INT, STRING, TIME, Table

NAME = "manifest.json"
MARK = "jsonl-analytics export"
FORMAT_VERSION = 1
TYPE_NAMES = {STRING: "string", INT: "int64", FLOAT: "float64", BOOL: "bool", DATE: "date", TIME: "timestamp"}


class StoredFile(Struct):
    path: str
    rows: int
    bytes: int
    crc32: int

    @classmethod
    def of(cls, folder: Path, path: str, rows: int) -> "StoredFile":
        return cls(path, rows, (folder / path).stat().st_size, checksum(folder / path))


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


class PartEntry(Struct):
    """Some consecutive records, and how many rows they take in each table."""

    records: int
    rejected: int
    rows: dict[str, int]


class Group(Struct):
    """Parts whose rows follow each other in `TABLE/STEM.parquet`."""

    stem: str
    parts: list[PartEntry]


class InputEntry(Struct):
    file: str
    origin: str
    name: str
    format: str
    first_record: int
    records: int
    rejected: int
    groups: list[Group]
    """Empty for a small file whose rows lie in the only part of an earlier one."""


class Manifest(Struct, omit_defaults=True):
    format: str
    format_version: int
    tool_version: str
    storage: str
    has_text: bool
    settings: dict[str, str]
    inputs: list[InputEntry]
    skipped_files: dict[str, str]
    tables: dict[str, TableEntry]
    definitions: dict[str, Any] = {}
    """By name, those of the formats that were made at run time."""

    def paths(self) -> set[str]:
        """Of every file in the export."""
        return {NAME, *(file.path for table in self.tables.values() for file in table.files)}

    def encoded(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


class _Header(Struct):
    format: str
    format_version: int


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        for block in read_blocks(file.read):
            total = zlib.crc32(block, total)
    return total


def is_export(folder: Path) -> bool:
    try:
        with (folder / NAME).open("rb") as file:
            return f'"{MARK}"'.encode() in file.read(1 << 26)
    except OSError:
        return False


def load(folder: Path, name: str) -> Manifest:
    try:
        data = (folder / NAME).read_bytes()
        version = msgspec.json.decode(data, type=_Header).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"{name}: the export has format version {version}, newer than this release reads "
                f"({FORMAT_VERSION}); upgrade jsonl-analytics"
            )
        return msgspec.json.decode(data, type=Manifest)
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(f"{name}: the export's {NAME} is damaged ({error})") from None
