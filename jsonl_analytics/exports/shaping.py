"""Says which tables an export has, and gives their rows the declared columns and types."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core import privacy
from jsonl_analytics.core.capabilities import Exporting, Summaries, option_tables
from jsonl_analytics.core.declarations import Table
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.exports import manifest
from jsonl_analytics.exports.read import StoredExport
from jsonl_analytics.frames import eager
from jsonl_analytics.stats import sums


class SingleTable(NamedTuple):
    """Such a table belongs to no one format, and lies in one file."""

    declared: Table
    rows: pl.DataFrame


@dataclass(frozen=True)
class Shaper:
    """A shaper gives the rows of one format as an export holds them."""

    format: Format
    salt: bytes | None
    """Only an export without text has a salt, for its pseudonyms and digests."""

    @cached_property
    def declared(self) -> dict[str, Table]:
        tables = declared_tables(self.format)
        return {name: privacy.declared_without_text(t) for name, t in tables.items()} if self.salt else tables

    def of_part(self, part: Part, wanted: Collection[str]) -> Iterator[tuple[str, pl.DataFrame]]:
        # The main table's views are worked out once, for itself and for the tables that derive from it.
        main = eager(part[self.format.main])
        part = part.with_view(self.format.main, lambda _: main.lazy())
        viewed = {table for table, _ in part.views}
        for name in self.format.public_tables:
            part.require(name)
            if name in wanted and (name in part.heights or name in viewed):
                yield name, self._shaped(name, part[name])
        for name, rows in Exporting.of(self.format).export_rows(part).items():
            if name in wanted:
                yield name, self._shaped(name, rows)

    def summaries(self, tables: Tables) -> Iterator[tuple[str, pl.DataFrame]]:
        for name, summary in summaries_of(tables).items():
            yield name, self._shaped(name, summary().lazy())

    def _shaped(self, name: str, rows: pl.LazyFrame) -> pl.DataFrame:
        table = self.declared[name]
        frame = eager(as_declared(rows, table))
        if not self.salt:
            return frame
        if name == "issues":
            frame = privacy.issues_without_text(frame, self.format)
        for column, declaration in table.columns.items():
            if declaration.is_identity:
                frame = frame.with_columns(privacy.pseudonyms(frame[column], self.salt))
            elif declaration.is_digest:
                frame = frame.with_columns(privacy.salted(frame[column], self.salt))
        return frame


def summaries_of(tables: Tables) -> Summaries:
    """A run that prunes have emptied has no row in a summary."""
    exporting, left = Exporting.of(tables.format), tables.without_emptied_runs()
    summaries = exporting.export_summaries(left)
    return summaries if left.parts else dict.fromkeys(summaries, pl.DataFrame)


def declared_tables(format: Format) -> dict[str, Table]:
    return {**format.public_tables, **Exporting.of(format).export_tables}


def outdated_tables(export: StoredExport, declared: dict[str, Table]) -> set[str]:
    """Name the tables whose stored columns are not the ones that would be written now."""
    stored = export.manifest.tables
    return {
        name for name, table in declared.items() if name in stored and stored[name].schema != table.schema
    }


def single_tables(all_tables: Sequence[Tables], segments: list[LogSegment]) -> dict[str, SingleTable]:
    tables_of_options = {}
    options = {name: table for tables in all_tables for name, table in option_tables(tables.format).items()}
    for name, table in options.items():
        if users := [tables for tables in all_tables if tables.context.get(name) is not None]:
            rows = table.needed_by(users, users[-1].context[name])
            tables_of_options[name] = SingleTable(
                table.declared, as_declared(rows.lazy(), table.declared).collect()
            )
    return tables_of_options | {
        manifest.INPUTS_NAME: SingleTable(manifest.INPUTS, manifest.inputs_table(segments))
    }


def as_declared(rows: pl.LazyFrame, table: Table) -> pl.LazyFrame:
    absent = table.columns.keys() - rows.collect_schema().keys()
    rows = rows.with_columns(pl.repeat(None, pl.len()).alias(column) for column in absent)
    return rows.select(*table.columns).cast(table.schema).with_columns(sums.finite(pl.col(pl.Float64)))
