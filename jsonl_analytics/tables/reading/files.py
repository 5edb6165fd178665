"""What became of each file, or member of an archive."""

from dataclasses import dataclass, field
from pathlib import PurePath

from xxhash import xxh3_64_hexdigest

from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.members import ArchiveCutError, NestedArchiveError
from jsonl_analytics.sources.paths import is_named_as_archive, is_named_as_json, is_named_as_log
from jsonl_analytics.sources.signatures import Signature
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.part import Addition, Part, Share
from jsonl_analytics.tables.reading.detection import NoJsonError, NotALogError, OtherFormatError
from jsonl_analytics.validation.issues import FILE_ERRORS, Fault


@dataclass
class File:
    name: str
    origin: str
    """The input that it came from: itself, or its archive."""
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
    run: str | None = None
    """The name that its run has in an export."""
    keeps_numbers: bool = False
    """Its records keep the numbers that they have in that export."""
    addition: Addition = field(default_factory=Addition)
    stored_asset_ids: frozenset[str] = frozenset()
    """From the export, for a log that was skipped or read only in part."""

    @property
    def label(self) -> PurePath:
        """What its run is named for."""
        return PurePath(self.export, self.run) if self.export and self.run else PurePath(self.name)

    def sign(self, signature: Signature) -> None:
        log = self.addition.log or xxh3_64_hexdigest(f"{self.name} {signature.whole.digest}".encode())
        self.addition = self.addition._replace(log=log, signature=signature)

    @property
    def shares(self) -> list[Share]:
        return [share for part in self.parts for share in part.shares]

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
