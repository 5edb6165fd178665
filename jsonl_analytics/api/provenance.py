"""Where a dataset came from and how it was read, for the foot of a report and for a manifest."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.exports.snapshot import Snapshot
from jsonl_analytics.formats.registry import all_options
from jsonl_analytics.sources.paths import Input

PathLike = str | os.PathLike[str]
FactTable = Any
"""A path, or a frame of Polars or pandas."""
PriceTable = PathLike | pl.DataFrame | None


class Reading(NamedTuple):
    """What it takes to read a dataset's logs again, as an append does."""

    inputs: Sequence[Input]
    format: str | None
    schema: Any
    """`infer`, or else the format that a schema gave, if any."""


@dataclass(frozen=True)
class Provenance:
    paths: Sequence[Path]
    """The files that were read, which no output may replace."""
    skipped: dict[str, str]
    settings: dict[str, str]
    """In words."""
    options: dict[str, Any] = field(default_factory=dict)
    """The same as they were given, where `read` or `export` took them."""
    reading: Reading | None = None
    exports: Sequence[Snapshot] = ()

    def with_setting(self, name: str, value: object) -> "Provenance":
        options = self.options | {name: value}
        if isinstance(value, list | tuple):
            options[name] = [*self.options.get(name, ()), *value]
            terms = [str(term) for term in (self.settings.get(name), *value) if term]
            if len(terms) > 1:
                terms = [f"({term})" if " or " in term.lower() else term for term in terms]
            value = " and ".join(terms)
        elif isinstance(value, pl.DataFrame):
            value = "a frame"
        return replace(
            self, settings=self.settings | {name: "yes" if value is True else str(value)}, options=options
        )

    def in_words_only(self, names: Collection[str]) -> "Provenance":
        return replace(
            self, options={name: value for name, value in self.options.items() if name not in names}
        )

    def without_settings(self, names: Collection[str]) -> "Provenance":
        settings = {name: words for name, words in self.settings.items() if name not in names}
        return replace(self.in_words_only(names), settings=settings)

    def with_path(self, path: Path | None) -> "Provenance":
        return self if path is None else replace(self, paths=[*self.paths, path])

    def shareable(self) -> "Provenance":
        """Why a file was skipped can quote it, and a pattern can spell out a word or a user."""
        settings = self.settings | {"text": "left out"}
        for name, option in all_options().items():
            if option.is_text and name in settings:
                settings[name] = "(left out)"
        return Provenance(self.paths, dict.fromkeys(self.skipped, "skipped"), settings)


def of_inputs(used: Sequence[Input], exports: Sequence[Snapshot], skipped: dict[str, str]) -> Provenance:
    """With what exports remember: the files that they skipped, and the settings built into their tables."""
    listings = {export.name: export.listing for export in exports}
    for listing in listings.values():
        skipped = listing.skipped_files | skipped
    settings: dict[str, str] = {}
    options: dict[str, Any] = {}
    for setting in ["merge", *(name for name, option in all_options().items() if option.changes_rows)]:
        by_export = {name: own.settings[setting] for name, own in listings.items() if setting in own.settings}
        values = set(by_export.values())
        if len(by_export) == len(used) and len(values) == 1:
            settings[setting] = values.pop()
            options |= {name: own for name, own in exports[0].listing.options.items() if name == setting}
        elif values:
            settings[setting] = ", ".join(f"{value} (in {name})" for name, value in by_export.items())
    paths = [source.path for source in used if source.path]
    paths += (export.folder / file for export in exports for file in export.listing.paths())
    return Provenance(paths, skipped, settings, options, exports=exports)


def joint(owns: Sequence[Provenance], has_text: bool = True) -> Provenance:
    found = Provenance(
        [path for own in owns for path in own.paths],
        {name: why for own in owns for name, why in own.skipped.items()},
        {name: value for own in owns for name, value in own.settings.items()},
        {name: value for own in owns for name, value in own.options.items()},
    )
    for name in ("join", "where"):  # Each of them may have fitted only some of the formats.
        for value in (value for own in owns for value in own.options.get(name, ())):
            if str(value) not in map(str, found.options[name]):
                found = found.with_setting(name, [value])
    return found if has_text else found.shareable()
