"""`by=`, and the rows that it groups: a dataset's parts, or a frame of the user's own."""

import difflib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.tables.format import By
from jsonl_analytics.tables.tables import Tables

T = TypeVar("T")

Source = Tables | pl.LazyFrame


class UnknownKeyError(UsageError):
    pass


def listed(by: By) -> list[str | pl.Expr]:
    if by is None:
        return []
    return [by] if isinstance(by, str | pl.Expr) else list(by)


@dataclass(frozen=True)
class Keys:
    """While summing, keys go by `names`, which cannot clash with any column. `labels` come back last."""

    expressions: tuple[pl.Expr, ...]
    labels: tuple[str, ...]

    @classmethod
    def of(cls, by: By, schema: pl.Schema, aliases: Mapping[str, pl.Expr]) -> "Keys":
        found: dict[str, pl.Expr] = {}
        for key in listed(by):
            expression = key if isinstance(key, pl.Expr) else _named(key, schema, aliases)
            try:
                (label,) = pl.LazyFrame(schema=schema).select(expression).collect_schema().names()
            except (pl.exceptions.PolarsError, ValueError) as error:
                raise UsageError(f"cannot group by {key}: {str(error).splitlines()[0]}") from None
            if label in found and not found[label].meta.eq(expression):
                raise UsageError(f"two keys are named {label}; give one an alias")
            found[label] = expression
        return cls(tuple(found.values()), tuple(found))

    @property
    def names(self) -> list[str]:
        return [f"_key{at}" for at in range(len(self.labels))]

    def added_to(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.with_columns(e.alias(name) for e, name in zip(self.expressions, self.names, strict=True))

    def labelled(self, frame: pl.DataFrame) -> pl.DataFrame:
        labels = [f"{label}_key" if label in frame.columns else label for label in self.labels]
        return frame.rename(dict(zip(self.names, labels, strict=True)))


def _named(key: str, schema: pl.Schema, aliases: Mapping[str, pl.Expr]) -> pl.Expr:
    if key in schema:
        return pl.col(key)
    if key in aliases:
        return aliases[key]
    known = [*aliases, *schema]
    close = difflib.get_close_matches(key, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(known)}"
    raise UnknownKeyError(f"cannot group by {key!r}; {hint}")


def schema_of(source: Source) -> pl.Schema:
    if isinstance(source, Tables):
        return source.format.tables[source.format.main].schema
    return source.collect_schema()


def each_part(source: Source, keys: Keys, function: Callable[[pl.LazyFrame], T]) -> Iterator[T]:
    """Apply a function to the main table's rows, keys added, a part at a time. There is at least one."""
    if isinstance(source, Tables):
        main = source.format.main
        if all(expression.meta.is_row_separable() for expression in keys.expressions):
            yield from source.map(lambda part: function(keys.added_to(part[main])))
            return
        # A key such as a quantile looks across rows, so it needs the table as a whole.
        source = source.scan(main)
    rows = keys.added_to(source)
    yield function(pl.LazyFrame(schema=rows.collect_schema()))
    for batch in rows.collect_batches(chunk_size=100_000):
        yield function(batch.lazy())
