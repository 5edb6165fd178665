"""The options of a read, and what became of each file or member of an archive."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.sources.signatures import Prefix, Signature
from jsonl_analytics.validation.issues import FILE_ERRORS, Fault
from jsonl_analytics.validation.rules import Row


class Skip(NamedTuple):
    """An append does not read this log, as the `original` file has all its records."""

    format: str
    original: str
    reason: str


class Growth(NamedTuple):
    """An append reads only what follows `start` in this log, as the export has that from `stored`."""

    stored: LogSegment
    start: Prefix
    replaces_last_record: bool = False
    """The last stored record was cut, and is read again."""

    @property
    def format(self) -> str:
        return self.stored.format

    @property
    def original(self) -> str:
        return self.stored.file


@dataclass(frozen=True)
class ReadOptions:
    formats: Mapping[str, Format]
    wanted_tables: Collection[str]
    chunk_bytes: int
    only_format: str | None = None
    expected_format: str | None = None
    """A file with this format's keys has it, even if its values are not typical."""
    fallback_format: str | None = None
    """Records whose format cannot be detected get this one."""
    merge: bool = False
    shares_chunks: bool = True
    """Small files may be decoded together."""
    is_for_an_append: bool = False
    """A named file that cannot be read does not keep the others from being read."""
    known_logs: Mapping[str, Skip | Growth] = field(default_factory=dict)
    """An append has these files already, in whole or at their start."""
    known_asset_ids: frozenset[str] = frozenset()
    """The unread lines of `known_logs` may refer to these assets."""

    def format_of(self, row: Row) -> Format | None:
        for format in self.formats.values():
            if format.rules.is_detected and format.rules.is_record(row):
                return format
        return None

    def is_record(self, row: Row) -> bool:
        return any(format.rules.is_record(row) for format in self.formats.values())


@dataclass
class File:
    segment: LogSegment
    """This tells which log the file is. The segments of its parts count its records."""
    within: str | None = None
    """The file has this path inside the folder or archive that held it."""
    format: Format | None = None
    """Only a file that is read as a log has a format."""
    parts: list[Part] = field(default_factory=list)
    """These parts start in the file. A small file may lie in the part of an earlier one."""
    faults: list[Fault] = field(default_factory=list)
    """These concern the file as a whole."""
    skipped: str | None = None
    """The file was not read, for this reason."""
    is_cut_short: bool = False
    """Its compressed data or its archive ends early, as after a download that broke off."""
    export: str | None = None
    """The file's rows come from this export."""
    keeps_numbers: bool = False
    """Its records keep the numbers that they have in that export."""
    asset_ids: frozenset[str] = frozenset()
    """The file's records refer to these assets."""
    holds_gil: bool = False
    """If so, to decode it is mostly Python, and gains from processes."""
    line_ends: int = 0
    is_array: bool = False
    open_arrays: int = 0

    @property
    def name(self) -> str:
        return self.segment.file

    @property
    def origin(self) -> str:
        return self.segment.origin

    @property
    def label(self) -> PurePath:
        """Give the path that the file's run is named for."""
        if self.export:
            return PurePath(self.export, self.segment.name)
        return self.format.path_of_run(PurePath(self.name)) if self.format else PurePath(self.name)

    @property
    def is_unreadable(self) -> bool:
        return not self.format and any(fault.code in FILE_ERRORS for fault in self.faults)

    @property
    def has_failed(self) -> bool:
        return self.is_unreadable or self.is_cut_short

    def name_run(self, name: str) -> None:
        self.segment = self.segment.changed(name=name)

    def sign(self, signature: Signature) -> None:
        log = self.segment.log or xxh3_64_hexdigest(f"{self.name} {signature.whole.digest}".encode())
        self.segment = self.segment.changed(log=log, signature=signature)
