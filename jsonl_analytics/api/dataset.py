"""A validated dataset of one format."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, pairwise
from pathlib import Path
from typing import Self
from weakref import WeakSet

import polars as pl

from jsonl_analytics.api import stored_settings
from jsonl_analytics.api.appending.of_datasets import append_again
from jsonl_analytics.api.applying import facts_given, with_options, with_questions
from jsonl_analytics.api.provenance import FactTable, PathLike, PriceTable, Provenance, joint
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import results, staging, write
from jsonl_analytics.exports.log_copy import write_copy
from jsonl_analytics.exports.rejects import write_rejects
from jsonl_analytics.questions import sql as queries
from jsonl_analytics.reporting import cells
from jsonl_analytics.reporting.model import Passages, ReportTable
from jsonl_analytics.sources.paths import printable_name
from jsonl_analytics.stats.gates import strings_of
from jsonl_analytics.tables.quality import losses, quality, require_records
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import counted, visible


class UnknownTableError(UsageError, KeyError):
    __str__ = Exception.__str__  # KeyError would quote the message.


class Dataset:
    """The tables of some logs of one format, and an account of their bad rows. `read` makes one.

    Tables beyond a memory budget wait in a temporary folder. That is removed by `close`, at the end of a
    `with` block, once the dataset and its frames are no longer used, or at exit.
    """

    def __init__(self, tables: Tables, provenance: Provenance, unloaded: WeakSet[Passages]) -> None:
        self._as_read = tables
        self._provenance = provenance
        # The passages of living reports, on any dataset that shares this one's storage.
        self._unloaded = unloaded

    def _with(self, tables: Tables, provenance: Provenance) -> "Dataset":
        return Dataset(tables, provenance, self._unloaded)

    @cached_property
    def _prepared(self) -> Tables:
        return self._as_read if self._as_read.is_prepared else self._as_read.format.prepare(self._as_read)

    @property
    def _exported(self) -> Tables:
        return self._as_read.format.as_exported(self._prepared)

    @property
    def format(self) -> str:
        """The format's name, as `format=` takes it."""
        return self._as_read.format.name

    @property
    def tables(self) -> list[str]:
        """The names that `dataset[name]` takes."""
        return [name for name in self._as_read.format.public_tables if self._as_read.has_table(name)]

    @property
    def records(self) -> int:
        """Always `accepted + rejected`."""
        return self._as_read.counts.records

    @property
    def accepted(self) -> int:
        """Records that are in the tables."""
        return self._as_read.counts.accepted

    @property
    def rejected(self) -> int:
        """Records with an error."""
        return self._as_read.counts.rejected

    @property
    def warnings(self) -> int:
        """Issues that reject nothing."""
        return self._as_read.counts.warnings.total()

    @property
    def skipped_files(self) -> dict[str, str]:
        """Files in folders and archives that were not read, each with the reason."""
        return dict(self._provenance.skipped)

    @cached_property
    def issues(self) -> pl.DataFrame:
        """Every error and warning, in file order. `dataset["issues"]` is the same, lazily."""
        return self._as_read.scan("issues").collect()

    def __getitem__(self, table: str) -> pl.LazyFrame:
        if table not in self._as_read.format.public_tables:
            raise UnknownTableError(
                f"no table {table!r}; this {self.format} dataset has {', '.join(self.tables)}"
            )
        format = self._as_read.format
        return format.as_frame(self._prepared) if table == format.main else self._as_read.scan(table)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def _ipython_key_completions_(self) -> list[str]:
        return self.tables

    def notes(self, *, for_export: bool = False, text: bool = True) -> list[str]:
        """What the command line says on standard error: each way in which rows or values were left out."""
        notes = [note for run in self._as_read.runs() for note in losses(run, text)]
        if for_export:
            notes += self._as_read.format.export_notes(self._as_read)
        return notes

    def select(self, *patterns: str) -> "Dataset":
        """The same LM Challenge rows, with those unselected that do not match every `lmc grep` pattern."""
        return with_options([self], select=strings_of("select", patterns) or None)[0]

    def where(self, *conditions: str) -> "Dataset":
        """The records that meet every condition, in SQL, with their rows in the other tables.

        LM Challenge tokens stay, and are unselected. The issues and the counts of records stay as they are.
        """
        return with_questions([self], [], strings_of("where", conditions))[0]

    def join(self, table: FactTable) -> "Dataset":
        """With more columns in the first table, from a CSV, JSONL or Parquet file or from a frame.

        Its first column names the key, which is matched as text or as an equal number. A record without
        a row gets nulls.
        """
        return with_questions([self], facts_given([table], [self._as_read.format]), [])[0]

    def sql(self, query: str | None = None) -> pl.DataFrame:
        """The rows that a query gives, as from `ja.sql`. Without one, the tables and their columns."""
        return sql(query, self)

    def write_jsonl(self, file: PathLike, *, keep: str = "all", overwrite: bool = False) -> pl.DataFrame:
        """Write the source text of the records that are left, compressed as the name says. Gives the count.

        An LM Challenge log keeps every row and marks `select`, unless `keep` is `message` or `token`.
        """
        count = write_copy(self._as_read, Path(file), keep, overwrite, self._provenance.paths)
        return _written(file, count)

    def write_parquet(
        self,
        folder: PathLike,
        *,
        overwrite: bool = False,
        text: bool = True,
        prices: PriceTable = None,
        append: bool = False,
    ) -> pl.DataFrame:
        """Export for BI tools and for `read`. Gives the rows that each table has.

        `overwrite` replaces an earlier export, and nothing else. `text=False` leaves users' text out.
        `prices` gives API calls their `cost`. `append` hands the dataset's logs and options to `ja.append`.
        """
        return export(self, folder=folder, overwrite=overwrite, text=text, prices=prices, append=append)

    def write_csv(
        self, folder: PathLike, *, overwrite: bool = False, text: bool = True, prices: PriceTable = None
    ) -> pl.DataFrame:
        """As `write_parquet`, for spreadsheets. It cannot be read back."""
        return export(self, folder=folder, to="csv", overwrite=overwrite, text=text, prices=prices)

    def write_rejects(self, file: PathLike) -> None:
        """Write the rejected lines, byte for byte."""
        write_rejects([self._as_read], self._provenance.paths, Path(file))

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
        found = [quality(run) for run in self._as_read.runs()]
        return html.dataset(
            f"{self._as_read.format.title} dataset", found, cells.grid(ReportTable("", "", frame))
        )


def datasets_given(function: str, datasets: Sequence[Dataset]) -> list[Dataset]:
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise UsageError(f"{function}() takes one or more datasets from read(); for a list, write *datasets")
    return list(datasets)


def _one_of_each_format(function: str, datasets: Sequence[Dataset], prices: PriceTable) -> list[Dataset]:
    priced = with_options(datasets_given(function, datasets), prices=prices)
    if len({dataset.format for dataset in priced}) < len(priced):
        raise UsageError(f"{function}() takes one dataset of each format; give all their paths to one read()")
    for one, other in combinations((dataset._as_read for dataset in priced), 2):
        if one.format.main == other.format.main:
            _require_mergeable(function, one, other)
    return priced


def _require_mergeable(function: str, one: Tables, other: Tables) -> None:
    """The two go into the same tables."""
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
    """A query's rows and an export's files cannot carry a note, so it is a warning."""
    for tables in all_tables:
        for note in tables.format.notes_on_added_columns(tables):
            warnings.warn(note, stacklevel=1)


def _written(file: PathLike, count: int) -> pl.DataFrame:
    return pl.DataFrame({"file": [printable_name(str(file))], "rows": [count]})


def sql(
    query: str | None,
    *datasets: Dataset,
    prices: PriceTable = None,
    limit: int | None = None,
    output: PathLike | None = None,
) -> pl.DataFrame:
    """Polars' SQL over the tables that an export of the datasets would hold. None lists their columns.

    `limit` is the most rows to give. With `output`, the rows stream to a `.csv`, `.jsonl` or `.parquet`
    file, and the result is their count.
    """
    if query is not None and not isinstance(query, str):
        raise UsageError(f"sql() takes the query first, and got {type(query).__name__}")
    if limit is not None and limit < 0:
        raise UsageError(f"the limit must be at least 0, not {limit}")
    priced = _one_of_each_format("sql", datasets, prices)
    formats = [own._as_read.format.as_exported(own._as_read).format for own in priced]
    require_records(*(dataset._as_read for dataset in priced))
    with queries.explained(query or "", formats):
        if query is None:
            rows = queries.listing(formats).lazy()
        else:
            all_tables = [dataset._exported for dataset in priced]
            rows = queries.plan(query, all_tables)
            if queries.may_show(query, formats, "cost"):
                _warn_of_unpriced_calls(all_tables)
        if limit is not None:
            rows = rows.head(limit)
        if output is None:
            return results.plain(rows).collect(engine="streaming")
        inputs = joint([dataset._provenance for dataset in priced]).paths
        return _written(output, results.write_rows(rows, Path(output), inputs))


def export(
    *datasets: Dataset,
    folder: PathLike,
    to: str = "parquet",
    overwrite: bool = False,
    text: bool = True,
    prices: PriceTable = None,
    append: bool = False,
) -> pl.DataFrame:
    """As `Dataset.write_parquet`, for one dataset of each format. `to` is `parquet` or `csv`."""
    priced = _one_of_each_format("export", datasets, prices)
    if to not in ("parquet", "csv"):
        raise UsageError(f"to= takes parquet or csv, not {to!r}")
    if append:
        if overwrite or to == "csv" or not text:
            raise UsageError("append=True goes with none of overwrite=True, to='csv' and text=False")
        return append_again([(own._as_read, own._provenance) for own in datasets], prices, Path(folder))
    provenance = joint([dataset._provenance for dataset in priced], text)
    all_tables = [dataset._exported for dataset in priced]
    require_records(*all_tables)
    _warn_of_unpriced_calls(all_tables)
    options = stored_settings.as_json(provenance.options)
    plan = write.Export(Path(folder), provenance.settings, options, provenance.skipped, to, overwrite, text)
    with staging.sole_writer(plan.target):
        return write.write(all_tables, plan, provenance.paths).row_counts()
