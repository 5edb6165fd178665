"""How to read, and what became of each file or member of an archive."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.members import ArchiveCutError, NestedArchiveError
from jsonl_analytics.sources.paths import is_named_as_archive, is_named_as_json, is_named_as_log
from jsonl_analytics.sources.signatures import Prefix, Signature
from jsonl_analytics.validation.issues import FILE_ERRORS, Fault
from jsonl_analytics.validation.rules import Row


class NotALogError(InputError):
    """The file holds no known format. In a folder or an archive, it is skipped and named."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)

    def __str__(self) -> str:
        return ": ".join(self.args)


class NoJsonError(NotALogError):
    """The file holds something, and it is not JSON records."""


class OtherFormatError(NotALogError):
    """The file is a sound log, and the user asked for another format."""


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
            if format.rules.is_detected and format.rules.is_record(row):
                return format
        return None

    def is_record(self, row: Row) -> bool:
        return any(format.rules.is_record(row) for format in self.formats.values())


@dataclass
class File:
    segment: LogSegment
    """Which log it is. The segments of its parts count its records."""
    within: str | None = None
    """Its path inside the folder or archive that held it."""
    format: Format | None = None
    """None unless it is read as a log."""
    parts: list[Part] = field(default_factory=list)
    """Those that start in it. A small file may lie in the part of an earlier one."""
    faults: list[Fault] = field(default_factory=list)
    """About the file as a whole."""
    skipped: str | None = None
    is_cut_short: bool = False
    """Its compressed data or its archive ends early, as after a download that broke off."""
    export: str | None = None
    """The export that holds its rows."""
    keeps_numbers: bool = False
    """Its records keep the numbers that they have in that export."""
    asset_ids: frozenset[str] = frozenset()
    """The assets that it refers to. For a log that is not read whole, the export has given them."""
    line_ends: int = 0
    open_arrays: int = 0

    @property
    def name(self) -> str:
        return self.segment.file

    @property
    def origin(self) -> str:
        return self.segment.origin

    def name_run(self, name: str) -> None:
        self.segment = replace(self.segment, name=name)

    @property
    def label(self) -> PurePath:
        """What its run is named for."""
        return PurePath(self.export, self.segment.name) if self.export else PurePath(self.name)

    def sign(self, signature: Signature) -> None:
        log = self.segment.log or xxh3_64_hexdigest(f"{self.name} {signature.whole.digest}".encode())
        self.segment = replace(self.segment, log=log, signature=signature)

    @property
    def is_unreadable(self) -> bool:
        return not self.format and any(fault.code in FILE_ERRORS for fault in self.faults)

    @property
    def has_failed(self) -> bool:
        return self.is_unreadable or self.is_cut_short

    def give_up(self, error: InputError, is_for_an_append: bool) -> None:
        self.format, self.skipped = None, str(error).removeprefix(f"{self.name}: ")
        if code := self._issue_code(error, is_for_an_append):
            self.faults = [Fault(code, None, self.skipped)]

    def _issue_code(self, error: InputError, is_for_an_append: bool) -> str | None:
        """A file that is damaged, or whose name promises records, does not go without an issue."""
        if isinstance(error, NestedArchiveError):
            return "nested_archive"
        if isinstance(error, ArchiveCutError):
            return "cut_file"
        if not isinstance(error, NotALogError):
            return "unreadable_log"
        if isinstance(error, OtherFormatError):
            return None
        holds_no_json = isinstance(error, NoJsonError)
        # Nobody watches an append, so a failed download must not pass for a file of another kind.
        is_meant_as_a_log = is_for_an_append and (is_named_as_json(self.name) or not self.within)
        if is_named_as_archive(self.name) or (
            holds_no_json and (is_named_as_log(self.name) or is_meant_as_a_log)
        ):
            return "unreadable_log"
        if is_named_as_log(self.name) or (holds_no_json and is_named_as_json(self.name)):
            return "skipped_log"
        return None
