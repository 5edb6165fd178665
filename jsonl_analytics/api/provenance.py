"""Where a dataset came from and how it was read, for the foot of a report and for a manifest."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakSet

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.loaders.prices import sheets
from jsonl_analytics.loaders.prices.table import table_of
from jsonl_analytics.reporting.model import Passages

PathLike = str | os.PathLike[str]
PriceTable = PathLike | pl.DataFrame | None


@dataclass(frozen=True)
class Provenance:
    paths: Sequence[Path]
    """The files that were read, which no output may replace."""
    skipped: dict[str, str]
    settings: dict[str, str]
    waiting: WeakSet[Passages] = field(default_factory=WeakSet)
    """The parts of living reports that have yet to read the tables."""

    def with_setting(self, name: str, value: str) -> "Provenance":
        return replace(self, settings=self.settings | {name: value})

    def shareable(self) -> "Provenance":
        """Why a file was skipped can quote it, and a pattern can spell out a word or a user."""
        settings = {
            name: "(left out)" if name == "select" else value for name, value in self.settings.items()
        }
        return Provenance(self.paths, dict.fromkeys(self.skipped, "skipped"), settings | {"text": "left out"})


def joint(owns: Sequence[Provenance], text: bool = True, prices: PriceTable = None) -> Provenance:
    found = Provenance(
        [path for own in owns for path in own.paths],
        {name: why for own in owns for name, why in own.skipped.items()},
        {name: value for own in owns for name, value in own.settings.items()},
    )
    if prices is not None:
        found = found.with_setting("prices", "a frame" if isinstance(prices, pl.DataFrame) else str(prices))
    return found if text else found.shareable()


def price_table(prices: PriceTable) -> pl.DataFrame | None:
    if prices is None:
        return None
    if isinstance(prices, pl.DataFrame):
        return table_of(sheets.of_frame(prices))
    if not isinstance(prices, str | os.PathLike):
        raise UsageError(
            f"prices= takes the path of a CSV or TOML file, or a frame, and got {type(prices).__name__}"
        )
    return table_of(sheets.of_file(Path(prices)))
