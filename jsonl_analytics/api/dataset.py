"""A validated dataset of one format."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, Self
from weakref import WeakSet

import polars as pl

from jsonl_analytics.api.appending import append_datasets
from jsonl_analytics.api.applying import (
    FactTable,
    PathLike,
    PriceTable,
    after_applying,
    apply_where_it_fits,
    in_order_of_application,
    joint_settings,
    require_option,
    settings_of,
    takes_options,
    with_redaction,
    with_tables_read,
)
from jsonl_analytics.api.schemas import ReadRequest
from jsonl_analytics.core.capabilities import Configurable, Exporting, Pricing, prepared, priced
from jsonl_analytics.core.quality import losses, quality, require_records
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import single_files, staging, write
from jsonl_analytics.exports.read import StoredExport
from jsonl_analytics.exports.redact import all_redacted
from jsonl_analytics.exports.single_files import write_copy, write_rejects
from jsonl_analytics.query import sql as queries
from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.model import Passages, ReportTable
from jsonl_analytics.settings import JOIN, REDACT, Settings
from jsonl_analytics.sources.paths import printable_name
from jsonl_analytics.sources.stores import Location, location
from jsonl_analytics.stats.gates import rejection_limit, require_sound_input
from jsonl_analytics.wording import counted, visible


class UnknownTableError(UsageError, KeyError):
    __str__ = Exception.__str__  # KeyError would quote the message.


@dataclass(frozen=True)
class Provenance:
    """This tells where a dataset came from and how it was read, for a report and for a manifest."""

    paths: Sequence[Location] = ()
    """The files that were read, which no output may replace."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    settings: Settings = field(default_factory=Settings)
    reading: ReadRequest | None = None
    exports: Sequence[StoredExport] = ()

    def skipped_files(self, has_text: bool) -> dict[str, str]:
        """The reason why a file was skipped can quote it."""
        return dict(self.skipped) if has_text else dict.fromkeys(self.skipped, "skipped")


class Dataset:
    """A dataset holds the tables of some logs of one format, and an account of their bad rows.

    `read` makes one.
    Tables beyond a memory budget wait in a temporary folder. That is removed by `close`, at the end of a
    `with` block, once the dataset and its frames are no longer used, or at exit.
    """

    def __init__(self, tables: Tables, provenance: Provenance, unloaded: WeakSet[Passages]) -> None:
        self._as_read = tables
        self._provenance = provenance
        # The passages of living reports, on any dataset that shares this one's storage.
        self._unloaded = unloaded

    @cached_property
    def _prepared(self) -> Tables:
        return prepared(self._as_read)

    @property
    def _exported(self) -> Tables:
        return priced(self._prepared)

    @property
    def format(self) -> str:
        """This is the name of the format, as `format=` takes it."""
        return self._as_read.format.name

    @property
    def tables(self) -> list[str]:
        """These are the names that `dataset[name]` takes."""
        return [name for name in self._as_read.format.public_tables if self._as_read.has_table(name)]

    @property
    def records(self) -> int:
        """This is always `accepted + rejected`."""
        return self._as_read.counts.records

    @property
    def accepted(self) -> int:
        """This counts the records that are in the tables."""
        return self._as_read.counts.accepted

    @property
    def rejected(self) -> int:
        """This counts the records with an error."""
        return self._as_read.counts.rejected

    @property
    def warnings(self) -> int:
        """This counts the issues that reject nothing."""
        return self._as_read.counts.warnings.total()

    @property
    def skipped_files(self) -> dict[str, str]:
        """These are the files in folders and archives that were not read, each with the reason."""
        return dict(self._provenance.skipped)

    @cached_property
    def issues(self) -> pl.DataFrame:
        """This has every error and warning, in file order. `dataset["issues"]` is the same, lazily."""
        return self._as_read.scan("issues").collect()

    def __getitem__(self, table: str) -> pl.LazyFrame:
        if table not in self._as_read.format.public_tables:
            raise UnknownTableError(
                f"no table {table!r}; this {self.format} dataset has {', '.join(self.tables)}"
            )
        format = self._as_read.format
        return (
            Configurable.of(format).as_frame(self._prepared)
            if table == format.main
            else self._as_read.scan(table)
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def _ipython_key_completions_(self) -> list[str]:
        return self.tables

    def notes(self, *, for_export: bool = False, text: bool = True) -> list[str]:
        """Give what the command line says on standard error: how rows or values were left out."""
        notes = [note for run in self._as_read.runs() for note in losses(run, text)]
        if for_export:
            notes += Exporting.of(self._as_read.format).export_notes(self._as_read)
        return notes

    def select(self, *patterns: str) -> "Dataset":
        """Give the same LM Challenge rows. Only those that match every `lmc grep` pattern are selected."""
        return with_keywords([self], {"select": patterns}, "read")[0]

    def where(self, *conditions: str) -> "Dataset":
        """Give the records that meet every condition, in SQL, with their rows in the other tables.

        LM Challenge tokens stay, and are unselected. The issues and the counts of records stay as they are.
        """
        return with_keywords([self], {"where": conditions}, "read")[0]

    def join(self, table: FactTable) -> "Dataset":
        """Give a dataset whose main table has the columns of a CSV, JSONL or Parquet file or of a frame.

        Its first column names the key, which is matched as text or as an equal number. A record without
        a row gets nulls.
        """
        return with_keywords([self], {"join": [table]}, "read")[0]

    def sql(self, query: str | None = None) -> pl.DataFrame:
        """Give the rows that a query gives, as from `ja.sql`. Without one, the tables and their columns."""
        return sql(query, self)

    def write_jsonl(
        self,
        file: PathLike,
        *,
        keep: str = "all",
        overwrite: bool = False,
        max_rejected: int | str | None = None,
        redact: bool = False,
    ) -> pl.DataFrame:
        """Write the source text of the remaining records, compressed as the name says, and count them.

        An LM Challenge log keeps every row and marks `select`, unless `keep` is `message` or `token`.
        `max_rejected` and `redact` are as in `write_parquet`.
        """
        require_sound_input([self._as_read], max_rejected)
        count = write_copy(self._as_read, location(file), keep, overwrite, self._provenance.paths, redact)
        return _written(file, count)

    def write_parquet(
        self,
        folder: PathLike,
        *,
        overwrite: bool = False,
        text: bool = True,
        prices: PriceTable = None,
        append: bool = False,
        max_rejected: int | str | None = None,
        redact: bool = False,
    ) -> pl.DataFrame:
        """Export for BI tools and for `read`. It gives the rows that each table has.

        `overwrite` replaces an earlier export, and nothing else. `text=False` leaves users' text out.
        `prices` gives API calls their `cost`. `append` hands the dataset's logs and options to `ja.append`.
        If more records were rejected than `max_rejected`, a count or a share such as `"1%"`, it raises
        `CheckError`. `redact` replaces personal details by markers, and a warning says how many.
        """
        return export(
            self,
            folder=folder,
            overwrite=overwrite,
            text=text,
            prices=prices,
            append=append,
            max_rejected=max_rejected,
            redact=redact,
        )

    def write_csv(
        self,
        folder: PathLike,
        *,
        overwrite: bool = False,
        text: bool = True,
        prices: PriceTable = None,
        max_rejected: int | str | None = None,
        redact: bool = False,
    ) -> pl.DataFrame:
        """Do as `write_parquet` does, for spreadsheets. It cannot be read back."""
        return export(
            self,
            folder=folder,
            to="csv",
            overwrite=overwrite,
            text=text,
            prices=prices,
            max_rejected=max_rejected,
            redact=redact,
        )

    def write_rejects(self, file: PathLike) -> None:
        """Write the rejected lines, byte for byte."""
        write_rejects([self._as_read], self._provenance.paths, location(file))

    def close(self) -> None:
        """Remove any temporary files now. Selections made from this dataset share them.

        Reports stay usable. Tables that were in those files then raise `UsageError`.
        """
        try:
            while self._unloaded:
                self._unloaded.pop().load()
        finally:
            self._as_read.runner.close()
            for export in self._provenance.exports:
                export.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if sys.exception():
            self._unloaded.clear()  # An error or Ctrl-C must not wait for a report's last passes.
        self.close()

    def __repr__(self) -> str:
        name, warnings = visible(self._as_read.name), counted(self.warnings, "warning")
        counts = f"{self.accepted:,} accepted, {self.rejected:,} rejected, {warnings}"
        return f"<Dataset {self.format} {name}: {counts}; tables: {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        from jsonl_analytics.reporting import html

        declared = self._as_read.format.public_tables
        frame = pl.DataFrame(
            {"table": list(declared), "holds": [table.description for table in declared.values()]}
        )
        qualities = [quality(run) for run in self._as_read.runs()]
        return html.dataset(
            f"{self._as_read.format.title} dataset", qualities, cells.grid(ReportTable("", "", frame))
        )


def joint_provenance(datasets: Sequence[Dataset]) -> Provenance:
    provenances = [dataset._provenance for dataset in datasets]
    return Provenance(
        [path for provenance in provenances for path in provenance.paths],
        {name: why for provenance in provenances for name, why in provenance.skipped.items()},
        joint_settings([provenance.settings for provenance in provenances]),
    )


def with_keywords(datasets: list[Dataset], keywords: Mapping[str, Any], function: str) -> list[Dataset]:
    """Apply options that were given by name, to datasets that have been read."""
    settings, all_tables = settings_of(keywords, function), [dataset._as_read for dataset in datasets]
    for setting in settings:  # Before any table that it names is read.
        require_option(all_tables, setting.option)
    return with_settings(datasets, with_tables_read(settings, [tables.format for tables in all_tables]))


def with_settings(datasets: list[Dataset], settings: Settings) -> list[Dataset]:
    """Apply each setting to the datasets whose format has its option. At least one must have it."""
    fact_paths = [facts.path for facts in settings.get(JOIN) or () if facts.path]
    all_tables = [dataset._as_read for dataset in datasets]
    in_force = [dataset._provenance.settings for dataset in datasets]
    for setting in in_order_of_application(settings):
        for at, (tables, fits) in enumerate(apply_where_it_fits(all_tables, setting)):
            all_tables[at] = tables
            if fits:
                in_force[at] = after_applying(setting, in_force[at], tables)
    changed = []
    for dataset, tables, applied in zip(datasets, all_tables, in_force, strict=True):
        provenance = replace(
            dataset._provenance, settings=applied, paths=[*dataset._provenance.paths, *fact_paths]
        )
        # An unchanged dataset keeps the columns that it has prepared.
        changed.append(Dataset(tables, provenance, dataset._unloaded) if settings.by_name else dataset)
    return changed


def checked_datasets(function: str, datasets: Sequence[Dataset]) -> list[Dataset]:
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise UsageError(f"{function}() takes one or more datasets from read(); for a list, write *datasets")
    return list(datasets)


def _one_of_each_format(
    function: str, datasets: Sequence[Dataset], options: Mapping[str, Any]
) -> list[Dataset]:
    configured = with_keywords(checked_datasets(function, datasets), options, function)
    if len({dataset.format for dataset in configured}) < len(configured):
        raise UsageError(f"{function}() takes one dataset of each format; give all their paths to one read()")
    for one, other in combinations((dataset._as_read for dataset in configured), 2):
        if one.format.main == other.format.main:
            _require_mergeable(function, one, other)
    return configured


def _require_mergeable(function: str, one: Tables, other: Tables) -> None:
    """Refuse two formats that fill the same tables and would clash there."""
    spans = sorted(
        (part.first_record, part.end_record) for part in (*one.parts, *other.parts) if part.records
    )
    both = f"{one.format.name} and {other.format.name}"
    if any(end > start for (_, end), (start, _) in pairwise(spans)):
        raise UsageError(
            f"{function}() would give {both} the same record numbers; read both with one read_all()"
        )
    if one.format.added_columns != other.format.added_columns:
        raise UsageError(
            f"{both} share their tables, so a table of facts must be joined to both or to neither"
        )


def _warn_of_unpriced_calls(all_tables: list[Tables]) -> None:
    """Warn, as a query's rows and an export's files cannot carry a note."""
    for tables in all_tables:
        for note in Pricing.of(tables.format).cost_notes(tables):
            warnings.warn(note, stacklevel=1)


def _written(file: PathLike, count: int) -> pl.DataFrame:
    return pl.DataFrame({"file": [printable_name(str(file))], "rows": [count]})


@takes_options("sql")
def sql(
    query: str | None,
    *datasets: Dataset,
    limit: int | None = None,
    output: PathLike | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Run Polars' SQL over the tables that an export of the datasets would hold. None lists their columns.

    `limit` is the most rows to give. With `output`, the rows stream to a `.csv`, `.jsonl` or `.parquet`
    file, and the result is their count.
    """
    if query is not None and not isinstance(query, str):
        raise UsageError(f"sql() takes the query first, and got {type(query).__name__}")
    if limit is not None and limit < 0:
        raise UsageError(f"the limit must be at least 0, not {limit}")
    configured = _one_of_each_format("sql", datasets, options)
    formats = [priced(dataset._as_read).format for dataset in configured]
    require_records(*(dataset._as_read for dataset in configured), may_be_pruned=True)
    with queries.explained(query or "", formats):
        if query is None:
            rows = queries.list_of_columns(formats).lazy()
        else:
            all_tables = [dataset._exported for dataset in configured]
            rows = queries.plan(query, all_tables)
            cost_columns = {name for format in formats for name in Pricing.of(format).cost_columns}
            if any(queries.may_show(query, formats, name) for name in cost_columns):
                _warn_of_unpriced_calls(all_tables)
        if limit is not None:
            rows = rows.head(limit)
        if output is None:
            return single_files.plain(rows).collect(engine="streaming")
        inputs = joint_provenance(configured).paths
        return _written(output, single_files.write_rows(rows, location(output), inputs))


@takes_options("export")
def export(
    *datasets: Dataset,
    folder: PathLike,
    to: str = "parquet",
    overwrite: bool = False,
    text: bool = True,
    append: bool = False,
    max_rejected: int | str | None = None,
    redact: bool = False,
    **options: Any,
) -> pl.DataFrame:
    """Do as `Dataset.write_parquet` does, for one dataset of each format. `to` is `parquet` or `csv`."""
    configured = _one_of_each_format("export", datasets, options)
    if to not in ("parquet", "csv"):
        raise UsageError(f"to= takes parquet or csv, not {to!r}")
    rejection_limit(max_rejected)
    provenance = joint_provenance(configured)
    settings = provenance.settings.with_value(REDACT, True) if redact else provenance.settings
    if append:
        if overwrite or to == "csv" or not text:
            raise UsageError("append=True goes with none of overwrite=True, to='csv' and text=False")
        readings = [dataset._provenance.reading for dataset in configured]
        all_tables = [dataset._as_read for dataset in configured]
        target = staging.require_local(location(folder), "an append")
        return append_datasets(all_tables, readings, settings, target, max_rejected)
    require_sound_input([dataset._as_read for dataset in configured], max_rejected)
    all_tables = [dataset._exported for dataset in configured]
    require_records(*all_tables, may_be_pruned=True)
    _warn_of_unpriced_calls(all_tables)
    if REDACT in settings:  # Also for a redacted export, as other logs or facts may have come with it.
        all_tables, notes = all_redacted(all_tables)
        settings = with_redaction(settings)
        for note in notes:
            warnings.warn(note, stacklevel=1)
    plan = write.WritePlan(location(folder), settings, provenance.skipped_files(text), to, overwrite, text)
    with staging.sole_writer(plan.target):
        return write.write(all_tables, plan, provenance.paths).row_counts()
