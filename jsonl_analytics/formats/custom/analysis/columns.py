"""Which columns are measured, and what people call them."""

import re
from collections.abc import Mapping

import polars as pl

from jsonl_analytics.formats.custom.layout import default_description
from jsonl_analytics.reporting.glossary import Glossary, Term
from jsonl_analytics.tables.declarations import PROVENANCE, Column
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import visible

_IDENTIFIER = re.compile(r"(?i:(^|[^a-z])(id|uid|idx|index|seed|hash))$|[a-z](Id|ID|Idx|Index)$")


def measured(schema: pl.Schema) -> list[str]:
    """The numbers and booleans."""
    names = (name for name in schema if name not in PROVENANCE and name != "records")
    return [name for name in names if schema[name].is_numeric() or schema[name] == pl.Boolean]


def main_columns(tables: Tables) -> Mapping[str, Column]:
    return tables.format.tables[tables.format.main].columns


def label_of(name: str, column: Column) -> str:
    return column.path or name


def is_identifier(name: str, column: Column) -> bool:
    return column.dtype.is_integer() and _IDENTIFIER.search(label_of(name, column)) is not None


def terms_of(tables: Tables) -> Glossary:
    terms = Glossary(records=Term("count", "Records", "Accepted records that are counted."))
    columns = main_columns(tables)
    for name in measured(tables.format.tables[tables.format.main].schema):
        column = columns[name]
        kind, meaning = ("rate", "Share that is true.") if column.dtype == pl.Boolean else ("mean", "Mean.")
        if column.description != default_description(column.path):
            meaning = f"{meaning} {column.description}".strip()
        terms[name] = Term(kind, visible(label_of(name, column)), meaning)
    return terms
