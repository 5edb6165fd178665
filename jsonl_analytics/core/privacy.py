"""Takes users' text out of a table, for an output that is to be shared."""

import hashlib
import secrets

import polars as pl

from jsonl_analytics.core.declarations import Table
from jsonl_analytics.core.format import Format


def declared_without_text(table: Table) -> Table:
    return Table(
        table.description, {name: column for name, column in table.columns.items() if not column.is_text}
    )


def issues_without_text(issues: pl.DataFrame, format: Format) -> pl.DataFrame:
    """Replace each message, which quotes the row, and any field that the user may have made up."""
    root = pl.col("field").str.extract(r"^(\w+)")
    return issues.with_columns(
        field=pl.when(root.is_in(sorted(format.rules.known_keys))).then(root),
        message=format.rules.meaning(),
    )


def new_salt() -> bytes:
    """A salt is never stored, so a guess at a name or a text cannot be confirmed."""
    return secrets.token_bytes(16)


def pseudonyms(names: pl.Series, salt: bytes) -> pl.Series:
    return ("user-" + _keyed_digests(names, salt).str.head(12)).alias(names.name)


def salted(digests: pl.Series, salt: bytes) -> pl.Series:
    """Replace each digest by a salted one of the same length."""
    return _keyed_digests(digests, salt).str.head(digests.str.len_bytes())


def _keyed_digests(texts: pl.Series, salt: bytes) -> pl.Series:
    distinct = texts.unique().drop_nulls()
    digests = [hashlib.blake2b(text.encode(), digest_size=16, key=salt).hexdigest() for text in distinct]
    return texts.replace_strict(
        distinct, pl.Series(digests, dtype=pl.String), default=None, return_dtype=pl.String
    )
