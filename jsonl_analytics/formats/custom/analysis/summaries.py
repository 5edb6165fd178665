"""A summary of each column of a table, in bounded memory.

Counts and extremes are exact. In a long table the rest comes from a sample, which the records' numbers
choose, and from a sketch of the smallest hashes.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import polars as pl

from jsonl_analytics.formats.custom.layout import place_columns
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.declarations import INT, Column
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables

SAMPLED_ROWS, SAMPLED_CELLS = 100_000, 5_000_000
SKETCH_HASHES = 4096
MOST_COMMON = 10
_LONGEST_VALUE = 80
_COLUMNS_IN_A_PASS = 100  # Polars sets memory aside for each, however few rows it has.


@dataclass
class Summary:
    table: str
    name: str
    column: Column
    rows: int
    is_sampled: bool
    present: int = 0
    least: Any = None
    most: Any = None
    distinct: int = 0
    sample: pl.Series = field(default_factory=pl.Series)
    """Of its values, or of their lengths if it is text."""
    commonest: list[tuple[str, int]] = field(default_factory=list)

    @property
    def is_string(self) -> bool:
        return self.column.dtype == pl.String


def summaries(tables: Tables, table: str) -> list[Summary]:
    declared = tables.format.tables[table].columns
    rows = int(tables.gather(lambda part: part[table].select(pl.len().cast(INT))).to_series().sum())
    sampled_rows = min(SAMPLED_ROWS, SAMPLED_CELLS // len(declared))
    found = [
        Summary(table, name, column, rows, rows > sampled_rows)
        for name, column in declared.items()
        if name not in place_columns(table) and not column.dtype.is_nested()
    ]
    is_in_sample = _row_hash(table == tables.format.main) % max(rows, 1) < sampled_rows

    for at in range(0, len(found), _COLUMNS_IN_A_PASS):
        _summarise(tables, table, found[at : at + _COLUMNS_IN_A_PASS], is_in_sample)
    return found


def _summarise(tables: Tables, table: str, found: list[Summary], is_in_sample: pl.Expr) -> None:
    extremes, samples, sketch = [], [], None
    for own_extremes, sample, own_sketch in tables.map(partial(_first_pass, table, found, is_in_sample)):
        extremes.append(own_extremes)
        samples.append(sample)
        sketch = own_sketch if sketch is None else _merged(sketch, own_sketch)
    assert sketch is not None
    candidates = _fill_in(found, pl.concat(extremes), pl.concat(samples), sketch)
    _count_candidates(tables, table, found, candidates)


def _row_hash(is_main: bool) -> pl.Expr:
    return pl.col("record").hash() if is_main else pl.struct("record", "position").hash()


def _first_pass(
    table: str, found: list[Summary], is_in_sample: pl.Expr, part: Part
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Text goes by its hash and its length, so that none of it is held."""
    values, extremes, sketches = [], [], []
    for own in found:
        name, value = own.name, pl.col(own.name)
        values.append(pl.when(value.is_not_null()).then(value.hash()).alias(f"hash:{name}"))
        values.append(value.str.len_chars() if own.is_string else value)
        extremes += [
            value.count().cast(INT).alias(f"count:{name}"),
            value.min().alias(f"least:{name}"),
            value.max().alias(f"most:{name}"),
        ]
        hashes = pl.col(f"hash:{name}")
        sketches.append(_smallest(hashes if own.is_sampled else hashes.head(0)))
    rows = eager(part[table].select(*values, is_in_sample.alias(":sampled")))
    return rows.select(extremes), rows.filter(":sampled"), rows.select(sketches)


def _smallest(hashes: pl.Expr) -> pl.Expr:
    return hashes.drop_nulls().unique().bottom_k(SKETCH_HASHES).implode()


def _merged(sketch: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([sketch, other]).select(_smallest(pl.all().explode()))


def _distinct(smallest: pl.Series) -> int:
    """Hashes are spread evenly, so the range that the smallest cover tells how many there are."""
    if len(smallest) < SKETCH_HASHES:
        return len(smallest)
    return round((SKETCH_HASHES - 1) * 2**64 / int(smallest.sort()[-1]))


def _fill_in(
    found: list[Summary], extremes: pl.DataFrame, sample: pl.DataFrame, sketch: pl.DataFrame
) -> dict[str, pl.Series]:
    """Gives the hashes of each column's commonest values in the sample."""
    candidates = {}
    for own in found:
        own.present = int(extremes[f"count:{own.name}"].sum())
        own.least, own.most = extremes[f"least:{own.name}"].min(), extremes[f"most:{own.name}"].max()
        own.sample = sample[own.name].drop_nulls()
        hashes = sample.select(hash=f"hash:{own.name}").drop_nulls()
        counts = hashes.group_by("hash", maintain_order=True).len()
        own.distinct = counts.height
        if own.is_sampled:
            own.distinct = min(_distinct(sketch[f"hash:{own.name}"][0]), own.present)
        if own.distinct > MOST_COMMON:
            counts = counts.filter(pl.col("len") > 1)
        candidates[own.name] = counts.sort("len", descending=True, maintain_order=True)["hash"].head(
            MOST_COMMON
        )
    return candidates


def _count_candidates(
    tables: Tables, table: str, found: list[Summary], candidates: dict[str, pl.Series]
) -> None:
    """A second pass, so that the counts are exact."""
    counted = [own for own in found if len(candidates[own.name])]
    if not counted:
        return

    def counts(own: Summary) -> pl.Expr:
        value = pl.col(own.name)
        matches = value.filter(value.is_not_null() & value.hash().is_in(candidates[own.name].implode()))
        pairs = matches.alias("value").value_counts(name="count")
        if own.is_string:
            # Copied, as a few strings would keep all the text of their part in memory.
            pairs = pairs.struct.with_fields(pl.field("value") + "")
        return pairs.implode().alias(own.name)

    of_parts = tables.gather(lambda part: part[table].select(map(counts, counted)))
    for own in counted:
        rows = of_parts[own.name].explode().drop_nulls().struct.unnest()
        rows = rows.group_by("value").sum().sort(-pl.col("count").cast(INT), "value")
        texts = rows["value"].cast(pl.String).str.head(_LONGEST_VALUE)
        own.commonest = list(zip(texts, rows["count"], strict=True))
