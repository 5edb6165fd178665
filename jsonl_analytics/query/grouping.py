"""`by=`: the keys that rows are grouped by."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query.fields import Aliases, field

T = TypeVar("T")

By = str | pl.Expr | Sequence[str | pl.Expr] | None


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
    def of(cls, by: By, source: Tables, aliases: Aliases) -> "Keys":
        schema = source.schema
        found: dict[str, pl.Expr] = {}
        for key in listed(by):
            expression = key if isinstance(key, pl.Expr) else field(key, source, aliases, "cannot group by")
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
        return [f":key {at}" for at in range(len(self.labels))]

    @property
    def columns(self) -> set[str]:
        """Those that the keys are worked out from."""
        return {name for key in self.expressions for name in key.meta.root_names()}

    def require_row_by_row(self) -> None:
        if not all(expression.meta.is_row_separable() for expression in self.expressions):
            raise UsageError("a comparison groups by expressions that look at one row at a time")

    def added_to(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.with_columns(e.alias(name) for e, name in zip(self.expressions, self.names, strict=True))

    def labelled(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A key gives way to a result or to the end of its interval, and must not read as a pattern."""
        taken = {name + end for name in frame.columns for end in ("", "_low", "_high")}
        labels = [f"{label}_key" if label in taken or label.endswith("$") else label for label in self.labels]
        return frame.rename(dict(zip(self.names, labels, strict=True)))


def resolved(by: By, tables: Tables) -> By:
    """With each name that takes a pass over the rows looked up, so that several analyses need no other."""
    if by is None:
        return None
    aliases = tables.format.aliases
    keys = listed(by)
    for at, key in enumerate(keys):
        if isinstance(key, str) and key not in aliases and key not in tables.schema:
            keys[at] = field(key, tables, aliases, "cannot group by")
    return keys


def each_part(tables: Tables, keys: Keys, function: Callable[[pl.LazyFrame], T]) -> Iterator[T]:
    """As `Tables.map_rows`, with the keys added."""
    if all(expression.meta.is_row_separable() for expression in keys.expressions):
        yield from tables.map_rows(lambda rows: function(keys.added_to(rows)))
        return
    # A key such as a quantile looks across rows, so it needs the table as a whole.
    whole = keys.added_to(tables.scan(tables.format.main))
    yield function(whole.clear())  # There may be no rows, and there must be a result.
    for batch in whole.collect_batches(chunk_size=100_000):
        yield function(batch.lazy())
