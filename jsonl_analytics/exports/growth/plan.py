"""What is to become of each log of an append."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jsonl_analytics.exports.manifest import CoveredLog, InputEntry
from jsonl_analytics.sources.signatures import Prefix
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.options import Continuation, ReadOptions
from jsonl_analytics.tables.reading.twins import jsonl_twin_of


class Growth(NamedTuple):
    entry: InputEntry
    """The stored lines that the log goes on from."""
    start: Prefix
    replaces_last_record: bool = False


class Skip(NamedTuple):
    """A log with nothing new."""

    format: str
    reason: str
    copy_of: str
    """The file that has its records."""


@dataclass
class AppendPlan:
    """Each goes by a file's name. A log that is neither `skipped` nor `grown` is added whole."""

    skipped: dict[str, Skip] = field(default_factory=dict)
    grown: dict[str, Growth] = field(default_factory=dict)
    log_key_by_file: dict[str, str] = field(default_factory=dict)
    covered: list[CoveredLog] = field(default_factory=list)
    """To remember, as no entry has their signatures."""

    def skip(self, name: str, format: str, stored_file: str) -> None:
        source = "" if stored_file == name else f", from {stored_file}"
        self.skipped[name] = Skip(format, f"the export has it already{source}", stored_file)

    def skip_and_remember(self, log: File, other_file: str, reason: str) -> None:
        if log.format and log.addition.signature:
            self.grown.pop(log.name, None)
            self.skipped[log.name] = Skip(log.format.name, reason, other_file)
            self.covered.append(CoveredLog(log.addition.signature, log.format.name, other_file))

    def add_whole(self, name: str) -> None:
        for decisions in (self.skipped, self.grown, self.log_key_by_file):
            decisions.pop(name, None)

    def log_key_of_twin(self, name: str) -> str | None:
        """For an X.json: the stored log that the X.jsonl beside it was found to be."""
        return self.log_key_by_file.get(jsonl_twin_of(name))

    def decisions(self) -> tuple[set[str], dict[str, Growth]]:
        return set(self.skipped), dict(self.grown)

    def let_one_log_continue_each(self) -> None:
        """Where several go on from one stored log, the others are logs of their own that start alike."""
        continued = set()
        namesakes_first = sorted(self.grown, key=lambda name: name != self.grown[name].entry.file)
        for name in namesakes_first:
            if self.grown[name].entry.log in continued:
                del self.grown[name]
            else:
                continued.add(self.grown[name].entry.log)

    def path_now(self, stored: File) -> str:
        """A stored log may have moved, or be reached by another way."""
        paths = [name for name, key in self.log_key_by_file.items() if key == stored.addition.log]
        return paths[0] if paths and stored.name not in paths else stored.name

    def applied_to(self, options: ReadOptions, asset_ids: frozenset[str]) -> ReadOptions:
        formats = {name: skip.format for name, skip in self.skipped.items()}
        formats |= {name: growth.entry.format for name, growth in self.grown.items()}
        return replace(
            options,
            stored_asset_ids={
                name: asset_ids for name, own in formats.items() if options.formats[own].asset_table
            },
            skipped={name: skip.reason for name, skip in self.skipped.items()},
            continued={
                name: Continuation(entry.format, entry.log, start)
                for name, (entry, start, _) in self.grown.items()
            },
        )
