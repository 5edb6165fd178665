"""Takes users' text out of a table, for an output that is to be shared."""

import hashlib

import polars as pl

from jsonl_analytics.tables.declarations import Table
from jsonl_analytics.tables.format import Format


def declared_without_text(table: Table) -> Table:
    return Table(
        table.description, {name: column for name, column in table.columns.items() if not column.is_text}
    )


def issues_without_text(issues: pl.DataFrame, format: Format) -> pl.DataFrame:
    """A message quotes the row, and a field can be a key that the user made up."""
    root = pl.col("field").str.extract(r"^(\w+)")
    return issues.with_columns(
        field=pl.when(root.is_in(sorted(format.known_keys))).then(root),
        message=format.meaning(),
    )


def pseudonyms(names: pl.Series, salt: bytes) -> pl.Series:
    """Equal for equal names. Without the salt, which is never stored, guessing a name cannot confirm it."""
    distinct = names.unique().drop_nulls()
    digests = [
        f"user-{hashlib.blake2b(name.encode(), digest_size=6, key=salt).hexdigest()}" for name in distinct
    ]
    return names.replace_strict(
        distinct, pl.Series(digests, dtype=pl.String), default=None, return_dtype=pl.String
    )
