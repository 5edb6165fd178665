"""Summarises each column of every table, in bounded memory.

Counts and extremes are exact. In a long table the rest comes from a sample, which the records' numbers
choose, and from a sketch of the smallest hashes.
"""

import json
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.core.declarations import FLOAT, INT, STRING, TIME, Column, Table, text
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.custom.layout import place_columns
from jsonl_analytics.formats.custom.values import LARGEST_EXACT_FLOAT
from jsonl_analytics.frames import eager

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
    sampled_rows = min(limits.MAX_PROFILED_ROWS, limits.MAX_PROFILED_CELLS // len(declared))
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


QUARTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}
EXPORTED = Table(
    "One row a column of the records or of a child table.",
    {
        "table_name": Column(STRING, "Its table."),
        "column_name": Column(STRING, "Its name."),
        "path": Column(STRING, "Where its value stands in a record."),
        "type": Column(STRING, "`integer`, `number`, `boolean`, `string`, `date`, `timestamp` or `json`."),
        "present": Column(INT, "Rows in which it is not null."),
        "share_present": Column(FLOAT, "Those, as a share of the table's rows."),
        "distinct_values": Column(INT, "Not counting null."),
        "minimum": Column(FLOAT, "Of a number."),
        **dict.fromkeys(QUARTILES, Column(FLOAT, "Of a number, interpolated between two values.")),
        "maximum": Column(FLOAT, "Of a number."),
        "earliest": Column(TIME, "Of a date or a time."),
        "latest": Column(TIME, "Of a date or a time."),
        "commonest": text("Up to ten values, as JSON with their counts. Among more, only those that repeat."),
        "approximate": Column(STRING, "The figures of this row that are estimates, if any."),
    },
)


def all_summaries(tables: Tables, has_text: bool = True) -> list[Summary]:
    names = [name for name, table in tables.format.tables.items() if not table.is_optional]
    found = [own for name in names if tables.has_table(name) for own in summaries(tables, name)]
    found = [own for own in found if own.present or own.name != "extra"]
    return [own if has_text or not own.column.is_text else replace(own, commonest=[]) for own in found]


def type_of(column: Column) -> str:
    if column.is_json:
        return "json"
    if column.dtype.is_numeric():
        return "integer" if column.dtype.is_integer() else "number"
    return "timestamp" if column.dtype == pl.Datetime else str(column.dtype).lower()


def approximate_figures(own: Summary) -> list[str]:
    figures = []
    if own.is_sampled and own.distinct >= SKETCH_HASHES:
        figures.append("distinct values")
    if own.present and own.column.dtype.is_integer() and max(-own.least, own.most) > LARGEST_EXACT_FLOAT:
        figures += ["range", "quartiles"]
    elif own.is_sampled and own.present and own.column.dtype.is_numeric():
        figures.append("quartiles")
    if own.is_sampled and own.commonest and len(own.commonest) < own.distinct:
        figures.append("choice of commonest values")
    return figures


def _row(own: Summary) -> dict[str, Any]:
    row = {
        "table_name": own.table,
        "column_name": own.name,
        "path": own.column.path,
        "type": type_of(own.column),
        "present": own.present,
        "share_present": own.present / own.rows if own.rows else None,
        "distinct_values": own.distinct,
        "commonest": [{"value": value, "count": count} for value, count in own.commonest],
        "approximate": ", ".join(approximate_figures(own)) or None,
    }
    if own.present and own.column.dtype.is_numeric():
        row |= {"minimum": float(own.least), "maximum": float(own.most)}
        row |= {name: own.sample.cast(FLOAT).quantile(at, "linear") for name, at in QUARTILES.items()}
    elif own.present and own.column.dtype in (pl.Date, pl.Datetime):
        row["earliest"], row["latest"] = pl.Series([own.least, own.most]).cast(TIME)
    return row


def profile(found: list[Summary]) -> pl.DataFrame:
    schema = dict(EXPORTED.schema) | {"commonest": pl.List(pl.Struct({"value": STRING, "count": INT}))}
    return pl.DataFrame(map(_row, found), schema).rename({"table_name": "table", "column_name": "column"})


def for_export(tables: Tables) -> pl.DataFrame:
    """Flat, and with names that SQL does not reserve."""
    rows = [_row(own) for own in all_summaries(tables)]
    for row in rows:
        row["commonest"] = json.dumps(row["commonest"], ensure_ascii=False)
    return pl.DataFrame(rows, EXPORTED.schema)
