"""A format: everything that is particular to one kind of file, in one object that can be pickled."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple, Self

import polars as pl

from jsonl_analytics.core.declarations import ISSUES, LINES, REJECTS, Column, Table
from jsonl_analytics.frames import Frames
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.validation.columns import columns
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Rules


class ListKey(NamedTuple):
    """A key with any number of values for a record, such as its tags. They lie in a child table."""

    table: str
    value: pl.Expr


class Format:
    """A subclass gives `name`, `title`, `rules` and `tables`.

    That is enough to read, validate, query, export and append. For more, it inherits from a capability too.
    """

    name: str
    title: str
    rules: Rules
    tables: Mapping[str, Table]
    """The first is the main table, with a row for each accepted record. A name with `_` first is internal."""
    aliases: Mapping[str, pl.Expr] = {}
    """Users can group, filter and join by these names, as they can by the main table's columns."""
    list_keys: Mapping[str, ListKey] = {}
    """Users can group and filter by these names too, unless a column or a key in `extra` has the name."""
    added_columns: Mapping[str, Column] = {}
    """These columns of the main table came from a join, a price table or a user's frame."""
    name_column: str | None = None
    """This column takes the file's name where the record gives no value."""
    selection_column: str | None = None
    """If it is set, a condition makes this column false, and removes no row."""
    has_separate_runs = False
    """If so, each file or folder is a run of its own. Otherwise all files are pooled."""

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        """Give a chunk's tables, with those optional ones that are wanted. `issues` adds to the ledger's.

        This default serves records of scalars.
        """
        return {self.main: columns(ledger).scalars}

    def path_of_run(self, file: PurePath) -> PurePath:
        """Give the path that a file's run is named for. Files with the same one are one run."""
        return file

    def holds_gil(self, start: Chunk, chunk_bytes: int, wanted: Collection[str]) -> bool:
        """Tell whether processes would help to load a log with this start, in chunks of this size."""
        return False

    def with_aliases(self, aliases: Mapping[str, pl.Expr]) -> Self:
        changed = copy.copy(self)
        changed.aliases = aliases
        return changed

    def with_columns(self, added: Mapping[str, Column]) -> Self:
        wider = self.with_retyped(added)
        wider.added_columns = {**self.added_columns, **added}
        return wider

    def with_retyped(self, columns: Mapping[str, Column]) -> Self:
        """Declare some columns of the main table anew."""
        changed, main = copy.copy(self), self.tables[self.main]
        changed.tables = {**self.tables, self.main: replace(main, columns={**main.columns, **columns})}
        return changed

    @property
    def main(self) -> str:
        return next(iter(self.tables))

    @property
    def all_tables(self) -> dict[str, Table]:
        return {**self.tables, "issues": ISSUES, "rejects": REJECTS, "_lines": LINES}

    @property
    def public_tables(self) -> dict[str, Table]:
        return {name: table for name, table in self.all_tables.items() if not name.startswith("_")}
