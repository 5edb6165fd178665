"""How to read. Workers get this whole, so they never look a format up."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from jsonl_analytics.sources.signatures import Prefix
from jsonl_analytics.tables.format import Format
from jsonl_analytics.validation.rules import Row


class Continuation(NamedTuple):
    """A log whose start is in an export already."""

    format: str
    log: str
    start: Prefix


@dataclass(frozen=True)
class ReadOptions:
    formats: Mapping[str, Format]
    wanted_tables: Collection[str]
    chunk_bytes: int
    only_format: str | None = None
    expected_format: str | None = None
    """A file with this format's keys has it, even if its values are not typical."""
    fallback_format: str | None = None
    """For records that have no format that can be detected."""
    merge: bool = False
    is_for_an_append: bool = False
    """A named file that cannot be read does not keep the others from being read."""
    shares_chunks: bool = True
    """Small files may be decoded together."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """The files that are not to be read, each with the reason."""
    continued: Mapping[str, Continuation] = field(default_factory=dict)
    stored_asset_ids: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For logs that are not read whole: what their other lines may refer to."""

    def is_read_whole(self, file: str) -> bool:
        return file not in self.skipped and file not in self.continued

    def format_of(self, row: Row) -> Format | None:
        for format in self.formats.values():
            if format.is_detected and format.is_record(row):
                return format
        return None

    def is_record(self, row: Row) -> bool:
        return any(format.is_record(row) for format in self.formats.values())
