"""The tables of an export, in their declared shape."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from jsonl_analytics.analysis import privacy, sums
from jsonl_analytics.analysis.registry import ANALYSES, Prices
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.loaders.format import ISSUES, Part, Table, eager
from jsonl_analytics.loaders.registry import FORMATS


def declared(format_name: str) -> dict[str, Table]:
    analysis = ANALYSES[format_name]
    added = {
        name: table for name, (table, _) in (*analysis.row_tables.items(), *analysis.summary_tables.items())
    }
    return FORMATS[format_name].public_tables | added


@dataclass(frozen=True)
class Tables:
    format_name: str
    salt: bytes | None
    """For pseudonyms. Set only where text is left out."""

    @property
    def declared(self) -> dict[str, Table]:
        tables = declared(self.format_name)
        return {name: privacy.declared_without_text(t) for name, t in tables.items()} if self.salt else tables

    def of_part(self, part: Part) -> Iterator[tuple[str, pl.DataFrame]]:
        for name in FORMATS[self.format_name].public_tables:
            yield name, self._shaped(name, part[name])
        for name, (_, query) in ANALYSES[self.format_name].row_tables.items():
            yield name, self._shaped(name, query(part))

    def summaries(self, corpus: Corpus, prices: Prices) -> Iterator[tuple[str, pl.DataFrame]]:
        for name, (_, compute) in ANALYSES[self.format_name].summary_tables.items():
            yield name, self._shaped(name, compute(corpus, prices).lazy())

    def _shaped(self, name: str, rows: pl.LazyFrame) -> pl.DataFrame:
        table = self.declared[name]
        absent = (
            pl.lit(None).alias(column) for column in table.columns.keys() - rows.collect_schema().keys()
        )
        rows = rows.with_columns(absent).select(*table.columns).cast(table.schema)
        frame = eager(rows.with_columns(sums.finite(pl.col(pl.Float64))))
        if not self.salt:
            return frame
        if table.columns == ISSUES.columns:
            frame = privacy.issues_without_text(frame, FORMATS[self.format_name])
        identities = (column for column, declaration in table.columns.items() if declaration.is_identity)
        return frame.with_columns(privacy.pseudonyms(frame[column], self.salt) for column in identities)
