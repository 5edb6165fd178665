"""Turns `by=` into the keys that rows are grouped by."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query.fields import field

T = TypeVar("T")

By = str | pl.Expr | Sequence[str | pl.Expr] | None


def listed(by: By) -> list[str | pl.Expr]:
    if by is None:
        return []
    return [by] if isinstance(by, str | pl.Expr) else list(by)


_REFUSAL = "cannot group by"


@dataclass(frozen=True)
class Keys:
    """During a sum, the keys go by `names`, which clash with no column. The result gets their `labels`."""

    expressions: tuple[pl.Expr, ...]
    labels: tuple[str, ...]

    @classmethod
    def of(cls, by: By, tables: Tables) -> "Keys":
        no_rows = pl.LazyFrame(schema=tables.schema)
        by_label: dict[str, pl.Expr] = {}
        for key in listed(by):
            expression = key if isinstance(key, pl.Expr) else field(key, tables, _REFUSAL)
            try:
                (label,) = no_rows.select(expression).collect_schema().names()
            except (pl.exceptions.PolarsError, ValueError) as error:
                raise UsageError(f"cannot group by {key}: {str(error).splitlines()[0]}") from None
            if label in by_label and not by_label[label].meta.eq(expression):
                raise UsageError(f"two keys are named {label}; give one an alias")
            by_label[label] = expression
        return cls(tuple(by_label.values()), tuple(by_label))

    @property
    def names(self) -> list[str]:
        return [f":key {at}" for at in range(len(self.labels))]

    @property
    def columns(self) -> set[str]:
        """Name the columns that the keys are worked out from."""
        return {name for key in self.expressions for name in key.meta.root_names()}

    def require_row_by_row(self) -> None:
        if not all(expression.meta.is_row_separable() for expression in self.expressions):
            raise UsageError("a comparison groups by expressions that look at one row at a time")

    def added_to(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.with_columns(e.alias(name) for e, name in zip(self.expressions, self.names, strict=True))

    def labelled(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Give the keys their labels, with `_key` after one that a result has or that reads as a pattern."""
        taken = {name + end for name in frame.columns for end in ("", "_low", "_high")}
        labels = [f"{label}_key" if label in taken or label.endswith("$") else label for label in self.labels]
        return frame.rename(dict(zip(self.names, labels, strict=True)))


NO_KEYS = Keys((), ())


def resolved(by: By, tables: Tables) -> By:
    """Look up each name that takes a pass over the rows, so that several analyses can share that pass."""
    if by is None:
        return None
    declared = {*tables.format.aliases, *tables.schema, *tables.format.list_keys}
    return [
        field(key, tables, _REFUSAL) if isinstance(key, str) and key not in declared else key
        for key in listed(by)
    ]


def map_rows_with_keys(tables: Tables, keys: Keys, function: Callable[[pl.LazyFrame], T]) -> Iterator[T]:
    """Apply a function to the main table's rows, part by part, with the keys added to them."""
    if all(expression.meta.is_row_separable() for expression in keys.expressions):
        yield from tables.map_rows(lambda rows: function(keys.added_to(rows)))
        return
    # A key such as a quantile looks across rows, so it needs the table as a whole.
    whole = keys.added_to(tables.scan(tables.format.main))
    yield function(whole.clear())  # There may be no rows, and there must be a result.
    for batch in whole.collect_batches(chunk_size=100_000):
        yield function(batch.lazy())
