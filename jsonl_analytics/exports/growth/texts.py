"""Looks into the text of logs, without decoding their records."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.members import members
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.sources.streams import Stream
from jsonl_analytics.tables.running.runners import Runner, Task

T = TypeVar("T")


@dataclass(frozen=True)
class Texts:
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
