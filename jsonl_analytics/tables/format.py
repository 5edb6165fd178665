"""A format: everything that is particular to one kind of file, in one object that can be pickled."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.model import Section
from jsonl_analytics.tables.declarations import ISSUES, LINES, PROVENANCE, REJECTS, Column, Table
from jsonl_analytics.tables.findings import Findings
from jsonl_analytics.validation.fast.columns import columns
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row, Rules

if TYPE_CHECKING:
    from jsonl_analytics.tables.part import Part
    from jsonl_analytics.tables.tables import Tables

By = str | pl.Expr | Sequence[str | pl.Expr] | None
Summaries = dict[str, Callable[[], pl.DataFrame]]
"""By table, what works it out. A query needs only those that it names."""


class Option(NamedTuple):
    """Something that a user can ask of the formats that have it."""

    called: str
    apply: Callable[["Tables", Any], "Tables"]
    changes_rows: bool = True
    """Then it is built into an export."""
    is_text: bool = False
    """Its value can spell out users' text."""
    combine: Callable[["Tables", Any, Any], Any] | None = None
    """Makes one value of an earlier and a later one, which keeps only the rows that both keep."""


class Format(Rules):
    """A subclass must give `name`, `title`, `schema`, `tables` and `report`."""

    name: str
    title: str
    tables: Mapping[str, Table]
    """The first has a row for each accepted record. A name that starts with `_` is for our own use."""
    export_tables: Mapping[str, Table] = {}
    """Those that `export_rows` and `export_summaries` add to an export."""
    fact_tables: Mapping[str, Table] = {}
    """Those of `Tables.facts` that an export stores, each as a table of its name."""
    options: Mapping[str, Option] = {}
    option_checks: Mapping[str, Callable[[Any], object]] = {}
    """By option, what refuses a value that is wrong whatever the data."""
    name_column: str | None = None
    """The column that takes the file's name where the record gives no value."""
    aliases: Mapping[str, pl.Expr] = {}
    """Names beside the first table's columns, to group, filter or join by."""
    added_columns: Mapping[str, Column] = {}
    """Those of the first table that come from the user's own table of facts."""
    prepared_columns: Collection[str] = ()
    """Those of the first table that `prepare` fills."""
    linked_columns: Collection[str] = ()
    """Those of the first table that `reconcile` may change when later records come."""
    spanning_errors: Collection[str] = ()
    """The codes with which `reconcile` rejects a record."""
    selection_column: str | None = None
    """If it is set, a condition makes this column false, and removes no row."""
    has_separate_runs = False
    """Each file is a run of its own. Otherwise all files are pooled."""
    notes: Sequence[str] = ()
    """What to say of any input that is read with it."""
    is_detected = True
    """Otherwise it is read only on request, and then takes every file of records in a folder."""
    row_noun = "record"
    """What a row of the first table is called."""
    combines_records = False
    """Several records make one such row, in `combine`."""
    asset_table: str | None = None
    """For logs that come with assets: it has each `file_id` that a `record` refers to."""
    sheet_headings: str | None = None
    """If its records may come as the rows of a CSV file too: the headings that those need, in words."""
    holds_gil = False
    """Loading is mostly Python, so it gains from processes and not from threads."""

    def is_typical(self, row: Row) -> bool:
        """Whether a row with the right keys has values that fit too. Other logs may have the same keys."""
        return True

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        """A chunk's tables, and those optional ones that are wanted. `issues` adds to the ledger's.

        This default serves records of scalars.
        """
        return {self.main: columns(ledger).scalars}

    def combine(self, tables: "Tables") -> "Tables":
        """Bring together the records that make one row. It runs before `reconcile`."""
        return tables

    def lines_to_combine(self, part: "Part") -> pl.LazyFrame:
        """Each line's `file`, `key` and `is_input`. An export may have it `answered` by a `result_file`."""
        raise NotImplementedError

    def reconcile(self, tables: "Tables", assets: Mapping[str, str]) -> Findings:
        """Apply the rules that span rows. `assets` gives each one's full name by its path in the input."""
        return Findings()

    def restore(self, part: "Part") -> Frames:
        """Work out, from the tables of an export, those that it does not hold."""
        return {}

    def as_frame(self, tables: "Tables") -> pl.LazyFrame:
        """The first table, as a user gets it."""
        return tables.scan(self.main)

    def with_facts_of_frame(self, tables: "Tables", rows: pl.LazyFrame) -> "Tables":
        """For a user's frame of the first table, whose columns may show how it was read."""
        return tables

    def definition(self) -> Any:
        """For a format that is made at run time: what an export stores to make it again, as plain JSON."""
        return None

    def with_definition(self, definition: Any) -> "Format":
        return self

    def prepare(self, tables: "Tables") -> "Tables":
        """Fill the columns that depend on a whole run. Analyses get the result."""
        return tables

    def content_columns(self) -> dict[str, list[str]]:
        """By table, those that tell whether two records are the same, in any release and any export."""
        others = {*PROVENANCE, *self.prepared_columns, *self.added_columns, self.selection_column}
        return {
            name: [column for column in table.columns if column not in others]
            for name, table in self.tables.items()
            if not name.startswith("_")
        }

    def as_exported(self, tables: "Tables") -> "Tables":
        """With the columns that options add to an export, and to a query."""
        return tables

    def notes_on_added_columns(self, tables: "Tables") -> list[str]:
        """Where the columns of `as_exported` have gaps, which a sum of them would hide."""
        return []

    def with_optional_columns(self) -> "Format":
        """With all that `as_exported` can add."""
        return self

    def report(self, tables: "Tables", by: By, has_text: bool) -> list[Section]:
        raise NotImplementedError

    def export_rows(self, part: "Part") -> dict[str, pl.LazyFrame]:
        return {}

    def export_summaries(self, tables: "Tables") -> Summaries:
        return {}

    def export_notes(self, tables: "Tables") -> list[str]:
        """What someone who exports these tables should know."""
        return []

    def copied_lines(self, tables: "Tables", keep: str) -> Iterator[pl.Series]:
        """The source text of the records that are left, for a copy of the log."""
        if keep != "all":
            raise UsageError(f"--keep {keep} does not apply to the {self.name} format")
        return tables.stream(lambda part: part.with_lines()["text"])

    def hint_for(self, name: str) -> str | None:
        """For a name that is no column or key, if the format knows why."""
        return None

    def may_have(self, table: str) -> bool:
        return table in self.public_tables

    def with_aliases(self, aliases: Mapping[str, pl.Expr]) -> Self:
        changed = copy.copy(self)
        changed.aliases = aliases
        return changed

    def with_columns(self, added: Mapping[str, Column]) -> Self:
        wider, main = copy.copy(self), self.tables[self.main]
        wider.added_columns = {**self.added_columns, **added}
        wider.tables = {**self.tables, self.main: replace(main, columns={**main.columns, **added})}
        return wider

    @property
    def private_columns(self) -> set[str]:
        """Those of the first table that a report for sharing cannot be grouped by."""
        columns = self.tables[self.main].columns.items()
        private = {
            name for name, column in columns if column.is_text or column.is_identity or column.is_digest
        }
        return private - self.added_columns.keys()

    @property
    def main(self) -> str:
        return next(iter(self.tables))

    @property
    def all_tables(self) -> dict[str, Table]:
        return {**self.tables, "issues": ISSUES, "rejects": REJECTS, "_lines": LINES}

    @property
    def public_tables(self) -> dict[str, Table]:
        return {name: table for name, table in self.all_tables.items() if not name.startswith("_")}
