"""How to read. Workers get this whole, so they never look a format up."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from jsonl_analytics.tables.format import Format
from jsonl_analytics.validation.rules import Row


@dataclass(frozen=True)
class ReadOptions:
    formats: Mapping[str, Format]
    wanted_tables: Collection[str]
    chunk_bytes: int
    only_format: str | None = None
    expected_format: str | None = None
    """A file with this format's keys has it, even if its values are not typical."""
    merge: bool = False
    shares_chunks: bool = True
    """Small files may be decoded together."""

    def format_of(self, row: Row) -> Format | None:
        for format in self.formats.values():
            if format.is_detected and format.is_record(row):
                return format
        return None

    def is_record(self, row: Row) -> bool:
        return any(format.is_record(row) for format in self.formats.values())
