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
    __str__ = UsageError.__str__  # KeyError would quote the message.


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
    """The tables of some logs of one format, with an account of their bad rows.

    `dataset["NAME"]` is a `pl.LazyFrame` of any table of the format, summary tables included. Tables
    that do not fit in memory wait in a temporary folder, which is removed by `close` or at exit.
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
        """The name of the format, as `format=` takes it."""
        return self._as_read.format.name

    @property
    def tables(self) -> list[str]:
        """The names of the tables that were read. The first is the main table, with a row for each record."""
        return [name for name in self._as_read.format.public_tables if self._as_read.has_table(name)]

    @property
    def records(self) -> int:
        """The number of records, which is always `accepted + rejected`."""
        return self._as_read.counts.records

    @property
    def accepted(self) -> int:
        """The number of valid records."""
        return self._as_read.counts.accepted

    @property
    def rejected(self) -> int:
        """The number of records with an error."""
        return self._as_read.counts.rejected

    @property
    def warnings(self) -> int:
        """The number of issues that rejected no record."""
        return self._as_read.counts.warnings.total()

    @property
    def skipped_files(self) -> dict[str, str]:
        """The files in folders and archives that were not read, each with the reason."""
        return dict(self._provenance.skipped)

    @cached_property
    def issues(self) -> pl.DataFrame:
        """A frame of every error and warning, in file order."""
        return self._as_read.scan("issues").collect()

    def __getitem__(self, table: str) -> pl.LazyFrame:
        format = self._as_read.format
        if table in Exporting.of(format).export_tables:
            return queries.scan_table(self._exported, table)
        if table not in format.public_tables:
            names = ", ".join(self._table_names())
            raise UnknownTableError(f"no table {table!r}; this {self.format} dataset has {names}")
        return (
            Configurable.of(format).as_frame(self._prepared)
            if table == format.main
            else self._as_read.scan(table)
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __contains__(self, table: str) -> bool:
        return table in self._table_names()

    def _ipython_key_completions_(self) -> list[str]:
        return self._table_names()

    def _table_names(self) -> list[str]:
        return [*self.tables, *Exporting.of(self._as_read.format).export_tables]

    def notes(self, *, for_export: bool = False, text: bool = True) -> list[str]:
        """Return the remarks on rows or values that were left out.

        `for_export` adds the remarks that matter to an export. If `text` is false, no remark quotes a record.

        >>> ja.read("data/samples/lmchallenge/bad-rows.we.jsonl").notes()[0]
        'bad-rows.we.jsonl: left out 5 rejected records; see validate'
        """
        notes = [note for run in self._as_read.runs() for note in losses(run, text)]
        if for_export:
            notes += Exporting.of(self._as_read.format).export_notes(self._as_read)
        return notes

    def select(self, *patterns: str) -> "Dataset":
        """Return an LM Challenge dataset in which only the tokens that match all `patterns` are selected.

        >>> words = ja.read("data/samples/lmchallenge/3gram.we.jsonl.gz").select("$alpha")
        """
        return with_keywords([self], {"select": patterns}, "read")[0]

    def where(self, *conditions: str | pl.Expr) -> "Dataset":
        """Return the records that meet all `conditions`, each in SQL or as a Polars expression.

        LM Challenge tokens are unselected, and stay in their table. A condition on `run` alone picks runs.

        >>> labels = ja.read("data/samples/lean/problems.jsonl")
        >>> labels.where(pl.col("source") == "ProofNet")["problems"].collect().height
        12
        """
        return with_keywords([self], {"where": conditions}, "read")[0]

    def join(self, table: FactTable) -> "Dataset":
        """Add the columns of a `table` to the main table. It is a CSV, JSONL or Parquet file, or a frame.

        The table's first column is the key. A record without a matching row gets nulls.

        >>> run = ja.read("data/samples/lmchallenge/3gram.we.jsonl.gz")
        >>> with_books = run.join("data/samples/lmchallenge/books.csv")
        """
        return with_keywords([self], {"join": [table]}, "read")[0]

    def sql(self, query: str | None = None, *, prices: PriceTable = None) -> pl.DataFrame:
        """Run a `query` and return its rows. Without one, list the columns. `prices` adds each call's `cost`.

        >>> ja.read("data/samples/lean/problems.jsonl").sql("SELECT COUNT(*) FROM problems").item()
        32
        """
        return sql(query, self, prices=prices)

    def write_jsonl(
        self,
        file: PathLike,
        *,
        keep: str = "all",
        overwrite: bool = False,
        max_rejected: int | str | None = None,
        redact: bool = False,
    ) -> pl.DataFrame:
        """Write the original lines of the remaining records, and return their count.

        - `file`: the target. It is compressed if its name ends in `.gz`, `.zst`, `.bz2` or `.xz`.
        - `keep`: for LM Challenge, `all` rows, each `message` with a selected token, or each selected
          `token`.
        - `overwrite`, `max_rejected`, `redact`: as in `write_parquet`.

        >>> ja.read("data/samples/lmchallenge/bad-rows.we.jsonl").write_jsonl("clean.jsonl").rows()
        [('clean.jsonl', 286)]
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
        """Write a folder of Parquet tables, and return the number of rows in each.

        - `folder`: the target. For one Parquet file, use `ja.sql` with `output=`.
        - `overwrite`: replaces an earlier export. `append` adds to it, as `ja.append` does.
        - `prices`: adds each API call's `cost`.
        - `max_rejected`: a count, or a share such as `"1%"`. With more rejected records it raises
          `CheckError`.
        - `redact`: replaces personal details by markers. If `text` is false, users' text is left out.

        >>> ja.read("data/samples/lean/problems.jsonl").write_parquet("tables").row(0)
        ('problems', 32)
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
        """Write a `folder` of CSV tables for spreadsheets. It cannot be read back.

        `overwrite`, `text`, `prices`, `max_rejected` and `redact` are as in `write_parquet`.

        >>> ja.read("data/samples/lean/problems.jsonl").write_csv("sheets").row(0)
        ('problems', 32)
        """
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
        """Write the rejected lines to a `file`, byte for byte.

        >>> ja.read("data/samples/lmchallenge/bad-rows.we.jsonl").write_rejects("rejected.jsonl")
        """
        write_rejects([self._as_read], self._provenance.paths, location(file))

    def close(self) -> None:
        """Remove any temporary files now, as the end of a `with` block does. Reports stay usable.

        >>> ja.read("data/samples/lean/problems.jsonl").close()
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
    """Run a query in Polars' SQL on the tables that an export would have, and return its rows.

    - `query`: the SQL. None lists the tables and their columns.
    - `datasets`: one dataset of each format. `prices` adds each API call's `cost`.
    - `limit`: the most rows to return.
    - `output`: a `.csv`, `.jsonl` or `.parquet` file to stream the rows to. The result is then their count.

    >>> labels = ja.read("data/samples/lean/problems.jsonl")
    >>> ja.sql("SELECT * FROM problems", labels, output="problems.parquet").rows()
    [('problems.parquet', 32)]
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
    """Write `datasets` of several formats to one `folder`. `to` is `parquet` or `csv`.

    `overwrite`, `text`, `append`, `prices`, `max_rejected` and `redact` are as in `Dataset.write_parquet`.

    >>> ja.export(*ja.read_all("data/samples/lean"), folder="both").row(0)
    ('verdicts', 384)
    """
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
        written = write.write(all_tables, plan, provenance.paths)
    if plan.target.suffix.lower() in (".parquet", ".csv"):
        warnings.warn(_how_to_get_one_file(plan.target, all_tables[0].format.main), stacklevel=1)
    return written.row_counts()


def _how_to_get_one_file(target: Location, table: str) -> str:
    return (
        f"{target} is a folder of tables, and not one file. For one file, use the sql command with -o, or "
        f'ja.sql("SELECT * FROM {table}", dataset, output="{table}{target.suffix}")'
    )
