"""What is to become of each log of an append."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

from jsonl_analytics.errors import InputError
from jsonl_analytics.exports.manifest import CoveredLog, InputEntry
from jsonl_analytics.sources.members import members
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.sources.signatures import Prefix
from jsonl_analytics.sources.streams import Stream
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.options import Continuation, ReadOptions
from jsonl_analytics.tables.running.runners import Runner, Task

T = TypeVar("T")


class Growth(NamedTuple):
    entry: InputEntry
    """The stored lines that the log goes on from."""
    start: Prefix
    replaces_last_record: bool = False


class Held(NamedTuple):
    """A log with nothing new."""

    format: str
    reason: str


@dataclass
class Plan:
    """Each goes by a file's name. A log that is in neither of the first two is added whole."""

    held: dict[str, Held] = field(default_factory=dict)
    grown: dict[str, Growth] = field(default_factory=dict)
    forks: dict[str, Growth] = field(default_factory=dict)
    """Logs that go on from an earlier state of a stored one. They may be a state in between."""
    stored_logs: dict[str, str] = field(default_factory=dict)
    """The key of the stored log that a file was found to be."""
    covered: list[CoveredLog] = field(default_factory=list)
    """To remember, as no entry has their signatures."""

    def skip(self, name: str, format: str, stored_file: str) -> None:
        source = "" if stored_file == name else f", from {stored_file}"
        self.held[name] = Held(format, f"the export has it already{source}")

    def cover(self, log: File, other_file: str, reason: str) -> None:
        if log.format and log.addition.signature:
            self.grown.pop(log.name, None)
            self.held[log.name] = Held(log.format.name, reason)
            self.covered.append(CoveredLog(log.addition.signature, log.format.name, other_file))

    def applied_to(self, options: ReadOptions, asset_ids: frozenset[str]) -> ReadOptions:
        formats = {name: held.format for name, held in self.held.items()}
        formats |= {name: growth.entry.format for name, growth in self.grown.items()}
        return replace(
            options,
            stored_asset_ids={
                name: asset_ids for name, own in formats.items() if options.formats[own].asset_table
            },
            passed_over={name: held.reason for name, held in self.held.items()},
            continued={
                name: Continuation(entry.format, entry.log, start)
                for name, (entry, start, _) in self.grown.items()
            },
        )


@dataclass(frozen=True)
class Texts:
    """The inputs, to look into without decoding them."""

    inputs: Sequence[Input]
    runner: Runner

    def each(self, look: Callable[[Stream], T | None], names: Collection[str] | None = None) -> dict[str, T]:
        """By file, whatever `look` finds."""
        sources = [
            source
            for source in self.inputs
            if source.size is not None
            and (
                names is None
                or source.name in names
                or any(own.startswith(f"{source.name}/") for own in names)
            )
        ]
        tasks = (Task(partial(_look_into, source, look, names)) for source in sources)
        return {name: found for own in self.runner.results(tasks) for name, found in own.items()}


def _look_into(
    source: Input, look: Callable[[Stream], T | None], names: Collection[str] | None, _: object
) -> dict[str, T]:
    found = {}
    # Reading the file for its records tells what is wrong with it.
    with suppress(InputError):
        for member in members(source, lambda _: None):
            with suppress(InputError):
                if (names is None or member.name in names) and (own := look(member.open())) is not None:
                    found[member.name] = own
    return found
