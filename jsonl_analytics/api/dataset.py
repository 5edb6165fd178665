"""A validated dataset of one format."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self, TypeVar

import polars as pl

from jsonl_analytics.analysis.registry import ANALYSES
from jsonl_analytics.api import outputs
from jsonl_analytics.api.provenance import PathLike, PriceTable, Provenance
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.errors import UsageError
from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.model import Table
from jsonl_analytics.reporting.sections.quality import quality
from jsonl_analytics.wording import counted

F = TypeVar("F")


class UnknownTableError(UsageError, KeyError):
    __str__ = Exception.__str__


class Dataset:
    """The tables of some logs of one format, and an account of their bad rows. `read` makes one.

    Tables beyond a memory budget wait in a temporary folder. That is removed by `close`, at the end of a
    `with` block, once the dataset and its frames are no longer used, or at exit.
    """

    def __init__(self, corpus: Corpus, provenance: Provenance) -> None:
        self._read = corpus
        self._provenance = provenance

    @cached_property
    def _corpus(self) -> Corpus:
        return ANALYSES[self.format].prepare(self._read)

    @property
    def format(self) -> str:
        """`lmchallenge`, `lean`, `lean-verdicts` or `mistral`."""
        return self._read.format.name

    @property
    def tables(self) -> list[str]:
        """The names that `dataset[name]` takes."""
        return list(self._read.format.public_tables)

    @property
    def records(self) -> int:
        """Always `accepted + rejected`."""
        return self._read.counts.records

    @property
    def accepted(self) -> int:
        """Records that are in the tables."""
        return self._read.counts.accepted

    @property
    def rejected(self) -> int:
        """Records with an error."""
        return self._read.counts.rejected

    @property
    def warnings(self) -> int:
        """Issues that reject nothing."""
        return self._read.counts.warnings

    @property
    def skipped_files(self) -> dict[str, str]:
        """Files in folders and archives that were not read, each with the reason."""
        return dict(self._provenance.skipped)

    @cached_property
    def issues(self) -> pl.DataFrame:
        """Every error and warning, in file order. `dataset["issues"]` is the same, lazily."""
        return self._read.scan("issues").collect()

    def __getitem__(self, table: str) -> pl.LazyFrame:
        if table not in self.tables:
            raise UnknownTableError(
                f"no table {table!r}; this {self.format} dataset has {', '.join(self.tables)}"
            )
        return (self._corpus if table == self._read.format.main else self._read).scan(table)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def select(self, *patterns: str) -> "Dataset":
        """The same LM Challenge rows, with those unselected that do not match every `lmc grep` pattern."""
        select = self._offered("selection", ANALYSES[self.format].select)
        corpus = self._read
        for run in corpus.runs():
            corpus = replace(corpus, views=select(run, patterns).views)
        described = " and ".join(filter(None, [self._provenance.settings.get("select"), *patterns]))
        return Dataset(corpus, self._provenance.with_setting("select", described))

    def _without_repeats(self) -> "Dataset":
        drop = self._offered("dropping repeats", ANALYSES[self.format].drop_repeats)
        return Dataset(drop(self._read), self._provenance.with_setting("drop_repeats", "yes"))

    def _with_completion_choices(self, choices: int) -> "Dataset":
        change = self._offered(
            "the number of completion choices", ANALYSES[self.format].with_completion_choices
        )
        return Dataset(
            change(self._read, choices), self._provenance.with_setting("completion_choices", str(choices))
        )

    def _offered(self, what: str, function: F | None) -> F:
        if function is None:
            raise UsageError(f"{what} does not apply to the {self.format} format")
        return function

    def write_parquet(
        self, folder: PathLike, *, overwrite: bool = False, text: bool = True, prices: PriceTable = None
    ) -> pl.DataFrame:
        """Export for BI tools and for `read`. Gives the rows written to each table.

        `overwrite` replaces an earlier export, and nothing else. `text=False` leaves users' text out.
        `prices` fills the cost in a Mistral export's `daily_usage`.
        """
        return outputs.export([self._corpus], [self._provenance], folder, "parquet", overwrite, text, prices)

    def write_csv(
        self, folder: PathLike, *, overwrite: bool = False, text: bool = True, prices: PriceTable = None
    ) -> pl.DataFrame:
        """As `write_parquet`, for spreadsheets. It cannot be read back."""
        return outputs.export([self._corpus], [self._provenance], folder, "csv", overwrite, text, prices)

    def write_rejects(self, file: PathLike) -> None:
        """Write the rejected lines, byte for byte."""
        outputs.write_rejects([self._read], self._provenance.paths, file)

    def close(self) -> None:
        """Remove any temporary files now. Selections made from this dataset share them.

        Reports stay usable. Tables that were in those files then raise `UsageError`.
        """
        try:
            while self._provenance.waiting:
                self._provenance.waiting.pop().tokens()
        finally:
            self._read.runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if sys.exception():
            self._provenance.waiting.clear()  # Ctrl-C must not wait for a report's last passes.
        self.close()

    def __repr__(self) -> str:
        name, warnings = cells.visible(self._read.name), counted(self.warnings, "warning")
        counts = f"{self.accepted:,} accepted, {self.rejected:,} rejected, {warnings}"
        return f"<Dataset {self.format} {name}: {counts}; tables: {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        from jsonl_analytics.reporting import html

        declared = self._read.format.public_tables
        frame = pl.DataFrame(
            {"table": list(declared), "holds": [table.description for table in declared.values()]}
        )
        found = [quality(run) for run in self._read.runs()]
        return html.dataset(f"{self._read.format.title} dataset", found, cells.grid(Table("", "", frame)))
