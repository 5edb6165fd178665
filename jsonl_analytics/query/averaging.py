"""Says what counts once in a mean: a row, an item or a group. It also brings an item's tries together."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.core.declarations import FLOAT, Term
from jsonl_analytics.core.shuffle import BUCKET, Buckets
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.query.facts import as_text
from jsonl_analytics.query.fields import field
from jsonl_analytics.query.grouping import Keys, map_rows_with_keys
from jsonl_analytics.stats import intervals, sums
from jsonl_analytics.validation.issues import quote

ITEM, TRIES = ":item", ":tries"
# A field that fewer rows have is a flag of some rows, and no result of every try.
_LEAST_SHARE_OF_A_RESULT = 0.5
_ROUNDING = 1e-9


class Averaging(NamedTuple):
    """This holds the options `item`, `macro` and `pass_at`, which `Tables.context` has under their names."""

    item: Sequence[str] = ()
    macro: str | None = None
    pass_at: Sequence[int] = ()

    @classmethod
    def of(cls, tables: Tables) -> "Averaging":
        item, macro, pass_at = (tables.context.get(name) for name in cls._fields)
        if pass_at and not item:
            raise UsageError("--pass-at needs the key that names a question, such as --item problem")
        return cls(list(dict.fromkeys(item or ())), macro, sorted(set(pass_at or ())))

    @property
    def unit(self) -> str:
        return "item" if self.item else "row"

    @property
    def is_plain(self) -> bool:
        return not (self.item or self.macro)

    def with_stratum(self, keys: Keys, tables: Tables) -> Keys:
        """Add the key of any macro average after the keys of the groups."""
        if not self.macro:
            return keys
        return Keys((*keys.expressions, _key("--macro", self.macro, tables)), (*keys.labels, ":stratum"))

    def in_words(self) -> str:
        """Say which average is shown."""
        of_items = f"The rows with one {' and '.join(self.item)} are averaged first. " if self.item else ""
        if self.macro:
            return f"{of_items}Each {self.macro} counts once in a mean, whatever its size (a macro average)."
        return f"{of_items}Each {self.unit} counts once in a mean."

    def disagreement(
        self, subject: str, overall: float | None, groups: pl.DataFrame, keys: Sequence[str]
    ) -> list[str]:
        """Warn if the other average of the groups' `value` has the opposite sign. `count` has their sizes."""
        groups = groups.drop_nulls("value")
        if not overall or groups.height < 2 or (self.macro and list(keys) != [self.macro]):
            return []
        weight = pl.col("count") if self.macro else pl.repeat(1, pl.len())
        other = groups.select((pl.col("value") * weight).sum() / weight.sum()).item()
        if other * overall >= 0 or abs(other) < _ROUNDING * max(groups["value"].abs()):
            return []
        by_unit, by_group = (other, overall) if self.macro else (overall, other)
        shown = (
            "--macro gives the second"
            if self.macro or len(keys) > 1
            else f"--macro {keys[0]} gives the second"
        )
        return [
            f"The two averages disagree in sign: the {subject} is {by_unit:+.3g} if each {self.unit} counts "
            f"once, and {by_group:+.3g} if each {' and '.join(keys)} does. {shown}."
        ]


class Metric(NamedTuple):
    """A metric is the mean of a column, or its pass@k."""

    name: str
    column: str
    k: int | None = None

    def term(self, of_column: Term) -> Term:
        if self.k is None:
            return of_column
        meaning = f"The chance that at least one of {self.k} tries at an item succeeds."
        return Term("rate", f"{of_column.label} pass@{self.k}", meaning)


def check_pass_at(all_k: Sequence[int]) -> None:
    for k in all_k:
        if type(k) is not int or k < 1:
            raise UsageError(f"--pass-at takes a whole number from 1 up, not {k!r}")


def number_in(column: str) -> pl.Expr:
    return pl.col(column).cast(FLOAT).fill_nan(None)


def results_among(tables: Tables, columns: Sequence[str]) -> list[str]:
    """Name the columns that have a pass@k: most rows have a value, and each is 0 or 1."""
    values = {":rows": sums.one()}
    for column in columns:
        values[column] = number_in(column).is_not_null()
        values[f"non_binary_rows:{column}"] = ~intervals.is_binary(number_in(column))
    of_parts = tables.map_rows(lambda rows: eager(rows.select(**values).sum().cast(pl.Int64)))
    counts = pl.concat(of_parts).sum().row(0, named=True)
    least = _LEAST_SHARE_OF_A_RESULT * counts[":rows"]
    return [
        column for column in columns if counts[column] >= least and not counts[f"non_binary_rows:{column}"]
    ]


def pass_at_metrics(results: Sequence[str], all_k: Sequence[int], taken: Sequence[str]) -> list[Metric]:
    if not results:
        raise UsageError("--pass-at needs a field that is boolean or only 0 and 1, and there is none")
    metrics = [Metric(f"{column}_pass_at_{k}", column, k) for column in results for k in all_k]
    for metric in metrics:
        if metric.name in taken:
            raise UsageError(f"--pass-at {metric.k}: the records have a field {metric.name} already")
    return metrics


def key_columns(tables: Tables, names: Sequence[str], option: str = "--on") -> set[str]:
    """Name the columns that the keys of an option are worked out from."""
    keys = (_key(option, name, tables) for name in names)
    return {column for key in keys for column in key.meta.root_names()} & tables.schema.keys()


def _key(option: str, name: str, tables: Tables) -> pl.Expr:
    return field(name, tables, f"{option} {name}: {tables.name} has no column or key")


def key_as_text(option: str, name: str, tables: Tables) -> pl.Expr:
    """Keys are text, as one run's schema may have numbers where another's has strings."""
    key = _key(option, name, tables)
    (dtype,) = tables.schema.to_frame().select(key).dtypes
    return as_text(key, dtype)


def spelt_keys(names: Sequence[str], values: Sequence[str]) -> str:
    return " with ".join(f"{name} {quote(value)}" for name, value in zip(names, values, strict=True))


def means_of_items(
    items: pl.DataFrame, metrics: Sequence[Metric], name_of_first: Callable[[pl.DataFrame], str]
) -> list[pl.Series]:
    """Give each item's value of each metric, from its `sum:COLUMN` and its `count:COLUMN`."""
    values = []
    for name, column, k in metrics:
        successes, tries = items[f"sum:{column}"], items[f"count:{column}"]
        if k is None:
            values.append(pl.select(sums.ratio(pl.lit(successes), pl.lit(tries))).to_series().alias(name))
            continue
        if (short := items.filter(tries < k)).height:
            raise UsageError(
                f"--pass-at {k}: {name_of_first(short)} has fewer than {k} tries with a value of {column}; "
                "choose a lower number, or leave the item out with --where"
            )
        values.append(_pass_at(k, tries, successes).alias(name))
    return values


def _pass_at(k: int, tries: pl.Series, successes: pl.Series) -> pl.Series:
    """This is the unbiased estimator of Chen et al. (2021): 1 - C(n - c, k) / C(n, k)."""
    outcomes = pl.DataFrame({"n": tries, "c": successes}).cast(pl.Int64)
    distinct = outcomes.unique()
    chances = [1 - math.comb(n - c, k) / math.comb(n, k) for n, c in distinct.iter_rows()]
    distinct = distinct.with_columns(chance=pl.Series(chances, dtype=FLOAT))
    return outcomes.join(distinct, on=["n", "c"], how="left", maintain_order="left")["chance"]


def item_rows(tables: Tables, keys: Keys, item: Sequence[str], metrics: Sequence[Metric]) -> Buckets:
    """Give a row for each item in each group: the keys, its number of `TRIES` and its metrics.

    The column `non_binary_rows:NAME` counts the item's values that are neither 0 nor 1.
    """
    texts = [key_as_text("--item", name, tables).alias(f"item {at}") for at, name in enumerate(item)]
    values = {TRIES: sums.one()}
    for column in dict.fromkeys(metric.column for metric in metrics):
        number = number_in(column)
        values[f"sum:{column}"], values[f"count:{column}"] = number, number.is_not_null()
        values[f"non_binary_rows:{column}"] = ~intervals.is_binary(number)

    partial_sums, items = Buckets(), Buckets()
    bucket = pl.col(ITEM) % (tables.counts.accepted // limits.BUCKET_ROWS + 1)
    for frame in map_rows_with_keys(tables, keys, partial(_item_sums, keys.names, item, texts, values)):
        partial_sums.add(frame.with_columns(bucket.alias(BUCKET)))
    for at, frames in enumerate(partial_sums):
        totals = sums.total(frames, [ITEM, *keys.names])
        means = means_of_items(totals, metrics, partial(_name_of_first, tables, item, texts))
        others = (
            pl.col(f"non_binary_rows:{metric.column}").alias(f"non_binary_rows:{metric.name}")
            for metric in metrics
        )
        items.add(totals.select(*keys.names, TRIES, *means, *others, pl.lit(at).alias(BUCKET)))
    return items


def _item_sums(
    keys: list[str],
    item: Sequence[str],
    texts: list[pl.Expr],
    values: Mapping[str, pl.Expr],
    rows: pl.LazyFrame,
) -> pl.DataFrame:
    hashed = pl.struct(texts).hash().alias(ITEM)
    terms = eager(rows.select(hashed, *keys, *(text.is_null() for text in texts), **values))
    for at, name in enumerate(item):
        if terms[f"item {at}"].any():
            file, line = eager(rows.filter(texts[at].is_null()).select("file", "line")).row(0)
            raise UsageError(
                f"{file}:{line}: the record has no {name} to name its item; --where can leave it out"
            )
    return sums.of_part(terms, [ITEM, *keys], {name: pl.col(name) for name in values})


def _name_of_first(tables: Tables, item: Sequence[str], texts: list[pl.Expr], items: pl.DataFrame) -> str:
    """Name the earliest of some items, which are known only by their hashes."""
    is_wanted = pl.struct(texts).hash().is_in(items[ITEM].implode())
    first = tables.gather(lambda part: part[part.format.main].filter(is_wanted).select(texts).head(1))
    return spelt_keys(item, first.row(0))
