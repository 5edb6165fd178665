"""What a format can opt into, by inheriting from a capability beside `Format`.

Two more stand beside the code that uses them: `Reporting` in `reporting/` and `Comparing` in `comparing/`.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

import polars as pl

from jsonl_analytics.core.declarations import PROVENANCE, Column, Table
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import Frames
from jsonl_analytics.settings import Option
from jsonl_analytics.validation.issues import flag
from jsonl_analytics.validation.schema import Schema


class Rework(NamedTuple):
    """`view` replaces a table in every part. It gets those of `rows` whose `record` lies in that part."""

    table: str
    rows: pl.DataFrame
    view: Callable[[pl.DataFrame, Part], pl.LazyFrame]


@dataclass(frozen=True)
class Findings:
    issues: list[pl.DataFrame] = field(default_factory=list)
    """Each frame comes from `finding`. Its column `earlier` has the other record concerned."""
    updates: Frames = field(default_factory=dict)
    """Each table gets these new values in the rows with the same `record`, and `position` if there is one."""
    additions: Frames = field(default_factory=dict)
    """Each table gains these rows, which belong to no record."""
    reworks: list[Rework] = field(default_factory=list)


def finding(rows: pl.DataFrame, code: str, field: str | None, message: pl.Expr) -> pl.DataFrame:
    return flag(rows, code, field, message).with_columns(rows["earlier"])


def later_repeats(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Give the rows whose keys an earlier row has, with its `earlier` record and its `earlier_place`."""
    repeated = rows.filter(pl.struct(keys).is_duplicated())
    return repeated.with_columns(
        earlier=pl.col("record").first().over(keys),
        earlier_place=pl.format("{}:{}", "file", "line").first().over(keys),
    ).filter(pl.col("record") != pl.col("earlier"))


T = TypeVar("T")

Summaries = dict[str, Callable[[], pl.DataFrame]]
"""Each table's name maps to the function that works it out. A query runs only those that it names."""


class Capability:
    @classmethod
    def of(cls, format: Format) -> Self:
        """Give the format itself if it has this capability, and otherwise the defaults, which do nothing."""
        return format if isinstance(format, cls) else cls()


class OptionTable(NamedTuple):
    """An option's value can be a table. An export stores that, and an append can replace it."""

    declared: Table
    read: Callable[[Any], pl.DataFrame]
    """This turns the user's argument into rows."""
    when_replaced: str
    """An append says this if it was given other rows."""
    needed_by: Callable[[Sequence[Tables], pl.DataFrame], pl.DataFrame]
    """This gives those of the rows that an export of some tables stores."""
    is_as_stored: Callable[[pl.DataFrame, pl.DataFrame], bool]
    """This tells whether the stored rows are those that were needed of the second table."""
    merged: Callable[[Sequence[pl.DataFrame]], pl.DataFrame | None]
    """This makes one table of those that several exports store, unless they disagree."""


@dataclass(frozen=True)
class Effect(Generic[T]):
    """An effect is what an option does to the tables of one format."""

    apply: Callable[[Tables, T], Tables]
    check: Callable[[T], object] | None = None
    """This refuses a value that is wrong whatever the data, before a long read."""
    combine: Callable[[Tables, T, T], T] | None = None
    """This makes one value of an earlier and a later one, which keeps only the rows that both keep."""
    check_for_append: Callable[[T], object] | None = None
    """This refuses a value that would not mean the same in a later append."""
    table: OptionTable | None = None
    """If it is set, `apply` gets the rows, and keeps them in `Tables.context` under the option's name."""


def kept_in_context(option: Option[T], check: Callable[[T], object] | None = None) -> Effect[T]:
    """Make the effect of an option that analyses look up in `Tables.context`, under its name."""
    return Effect(lambda tables, value: tables.with_context(option.name, value), check)


class Configurable(Capability):
    """The format has options of its own, which `formats/options.py` declares."""

    effects: Mapping[Option[Any], Effect[Any]] = {}
    argument_checks: Mapping[str, Callable[[Any], object]] = {}
    """`check_options` runs these on the arguments of the format's analyses, by name."""

    def until_condition(self, tables: Tables, end: str | date) -> pl.Expr | None:
        """Test whether a record's date is `end` or earlier. Give None if the format has no dates."""
        return None

    def as_frame(self, tables: Tables) -> pl.LazyFrame:
        """Give the main table as a user gets it, with any column that tells how it was read."""
        return tables.scan(tables.format.main)

    def with_options_of_frame(self, tables: Tables, rows: pl.LazyFrame) -> Tables:
        """Apply the options that the columns of a user's frame tell of."""
        return tables


class Reconciling(Capability):
    """The format has rules that span rows."""

    linked_columns: Collection[str] = ()
    """`reconcile` may change these columns of the main table when later records come."""
    spanning_errors: Collection[str] = ()
    """`reconcile` rejects a record with these codes. That takes a `_source` table."""
    repeat_warnings: Collection[str] = ()
    """`reconcile` gives these codes to a row that repeats an earlier one, and sets any `is_repeat`."""
    asset_table: str | None = None
    """If logs come with assets, this table has each `file_id` that a `record` refers to."""

    def reconcile(self, tables: Tables, assets: Mapping[str, str]) -> Findings:
        """Apply the rules to one run. `assets` gives each asset's full name by its path in the input."""
        return Findings()


class Copies(NamedTuple):
    """These files of an append repeat another file, in whole or at their start."""

    originals: Mapping[str, str]
    """Each copy's name maps to the name of the file that it repeats."""
    decoded: Collection[str]
    """These files of the append were decoded, whether they are copies or not."""
    whole: Collection[str]
    """These copies have nothing new."""


class Combining(Capability):
    """Several records make one row of the main table, as a request and its result do."""

    row_noun = "record"
    """Messages call a row of the main table this."""

    def combine(self, tables: Tables) -> Tables:
        """Bring together the records that make one row. This runs before `reconcile`."""
        return tables

    def lines_of(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Give the `file` and `line` of each record that went into these rows, beside the row's `record`."""
        return rows.select(*PROVENANCE)

    def copies_to_add(self, tables: Tables, copies: Copies) -> list[str]:
        """Name the copies that an append must add all the same. `tables` are not yet combined."""
        return []


class Preparing(Capability):
    """Some columns depend on a whole run, such as those of a fit."""

    prepared_columns: Collection[str] = ()

    def prepare(self, tables: Tables) -> Tables:
        """Fill `prepared_columns` in the main table. This runs after every option."""
        return tables


class Pricing(Capability):
    """With a price table, the main table has more columns in exports and queries."""

    cost_columns: Mapping[str, Column] = {}

    def priced(self, tables: Tables) -> Tables:
        """Add `cost_columns`, if the tables have prices."""
        return tables

    def cost_notes(self, tables: Tables) -> list[str]:
        """Say where the costs have gaps, which a sum of them would hide."""
        return []


class Exporting(Capability):
    """An export of the format differs from the tables that were read."""

    export_tables: Mapping[str, Table] = {}
    """`export_rows` and `export_summaries` fill these tables."""
    content_columns: Mapping[str, Collection[str]] = {}
    """These columns, by table, tell whether two records are the same. By default all that were logged do."""
    changes_stored_rows = False
    """If so, `restore` gives rows that differ from the stored ones, and an append writes them again."""

    def export_rows(self, part: Part) -> dict[str, pl.LazyFrame]:
        return {}

    def export_summaries(self, tables: Tables) -> Summaries:
        return {}

    def export_notes(self, tables: Tables) -> list[str]:
        """Say what someone who exports these tables should know."""
        return []

    def restore(self, part: Part) -> Frames:
        """Work out, from the tables of an export, those that it lacks or holds in an older form."""
        return {}

    def copied_lines(self, tables: Tables, keep: str) -> Iterator[pl.Series]:
        """Give the source text of the records that are left, for a copy of the log."""
        if keep != "all":
            raise UsageError(f"--keep {keep} does not apply to the {tables.format.name} format")
        return tables.stream(lambda part: part.with_lines()["text"])


class Redacting(Capability):
    """A redaction treats some of the format's text in a way of its own."""

    identifiers: Collection[str] = ()
    """These columns, and these keys of a line, tell rows apart. Their markers must do so too."""
    never_redacted: Collection[str] = ()
    """These columns hold digests, or the names of files and models."""
    copies: Collection[str] = ()
    """These tables and columns repeat text that another has, so their details are not counted again."""

    def without_details_that_span_rows(self, tables: Tables) -> tuple[Tables, Counter[str]]:
        """Replace the details that no single row spells out, and count them by kind."""
        return tables, Counter()


class UserDefined(Format, ABC):
    """The format is made at run time, from a schema that the user gives or that is inferred."""

    schema_files: Sequence[Path] = ()
    is_inferred = False

    @abstractmethod
    def for_schema(self, schema: object) -> "UserDefined":
        """Make the format from a schema's path or from a dict."""

    @abstractmethod
    def surveyor(self) -> "UserDefined":
        """Give a format that accepts any record, and whose tables hold only what it saw."""

    @abstractmethod
    def inferred_schema(self, surveyed: Tables) -> Schema: ...

    @abstractmethod
    def inferred_from(self, surveyed: Tables) -> "UserDefined":
        """Make the format of an inferred schema. Unlike a user's own, an append may widen it."""

    @abstractmethod
    def widened(self, surveyed: Tables, read_stored: Callable[[], Tables], redacts: bool) -> "UserDefined":
        """Give the format that holds the stored records and the surveyed ones, which may be this one.

        Its `restore` puts the stored records into its tables. If the export `redacts`, a key that is a
        personal detail gets no column.
        """

    @abstractmethod
    def definition(self) -> Any:
        """Give what an export stores to make the format again, as plain JSON."""

    @abstractmethod
    def for_definition(self, definition: Any) -> "UserDefined": ...

    @abstractmethod
    def has_schema_of(self, definition: Any) -> bool: ...

    @abstractmethod
    def may_have_table(self, name: str) -> bool:
        """Tell whether some schema could give a table of this name."""

    @abstractmethod
    def hint_for(self, name: str) -> str | None:
        """Say why a path in the schema is no column, if it is such a path."""


def prepared(tables: Tables) -> Tables:
    """Fill the columns that depend on a whole run. A user's frame has them already."""
    return tables if tables.is_from_frame else Preparing.of(tables.format).prepare(tables)


def priced(tables: Tables) -> Tables:
    return Pricing.of(tables.format).priced(tables)


def with_cost_columns(format: Format) -> Format:
    columns = Pricing.of(format).cost_columns
    return format if columns.keys() <= format.added_columns.keys() else format.with_columns(columns)


def option_tables(format: Format) -> dict[str, OptionTable]:
    effects = Configurable.of(format).effects
    return {option.name: effect.table for option, effect in effects.items() if effect.table}
