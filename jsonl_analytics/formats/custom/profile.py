"""Summarises each column of every table, in bounded memory.

Counts and extremes are exact. In a long table the rest comes from a sample, which the records' numbers
choose, and from a sketch of the smallest hashes.
"""

import json
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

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
    """The sample has values of the column, or their lengths if they are text."""
    commonest: list[tuple[str, int]] = field(default_factory=list)

    @property
    def is_string(self) -> bool:
        return self.column.dtype == pl.String


class _Survey(NamedTuple):
    extremes: pl.DataFrame
    """Each part has a row, with the count, the least and the most of each column."""
    sample: pl.DataFrame
    sketch: pl.DataFrame
    """Its one row has the smallest hashes of each column."""


def all_summaries(tables: Tables, has_text: bool = True) -> list[Summary]:
    summaries = []
    for name, table in tables.format.tables.items():
        if not table.is_optional and tables.has_table(name):
            summaries += _summaries_of(tables, name)
    for summary in summaries:
        if summary.column.is_text and not has_text:
            summary.commonest = []
    return [summary for summary in summaries if summary.present or summary.name != "extra"]


def _summaries_of(tables: Tables, table: str) -> list[Summary]:
    declared = tables.format.tables[table].columns
    rows = int(tables.gather(lambda part: part[table].select(pl.len().cast(INT))).to_series().sum())
    sampled_rows = min(limits.MAX_PROFILED_ROWS, limits.MAX_PROFILED_CELLS // len(declared))
    summaries = [
        Summary(table, name, column, rows, rows > sampled_rows)
        for name, column in declared.items()
        if name not in place_columns(table) and not column.dtype.is_nested()
    ]
    place = pl.col("record") if table == tables.format.main else pl.struct("record", "position")
    is_in_sample = place.hash() % max(rows, 1) < sampled_rows
    for at in range(0, len(summaries), _COLUMNS_IN_A_PASS):
        _summarise(tables, table, summaries[at : at + _COLUMNS_IN_A_PASS], is_in_sample)
    return summaries


def _summarise(tables: Tables, table: str, summaries: list[Summary], is_in_sample: pl.Expr) -> None:
    survey = reduce(_merged, tables.map(partial(_first_pass, table, summaries, is_in_sample)))
    candidates = {summary.name: _fill_in(summary, survey) for summary in summaries}
    _count_candidates(tables, table, summaries, candidates)


def _first_pass(table: str, summaries: list[Summary], is_in_sample: pl.Expr, part: Part) -> _Survey:
    """Survey a part. Text goes by its hash and its length, so that none of it is held."""
    values, extremes, sketches = [], [], []
    for summary in summaries:
        name, value = summary.name, pl.col(summary.name)
        values.append(pl.when(value.is_not_null()).then(value.hash()).alias(f"hash:{name}"))
        values.append(value.str.len_chars() if summary.is_string else value)
        extremes += [
            value.count().cast(INT).alias(f"count:{name}"),
            value.min().alias(f"least:{name}"),
            value.max().alias(f"most:{name}"),
        ]
        hashes = pl.col(f"hash:{name}")
        sketches.append(_smallest(hashes if summary.is_sampled else hashes.head(0)))
    rows = eager(part[table].select(*values, is_in_sample.alias(":sampled")))
    return _Survey(rows.select(extremes), rows.filter(":sampled"), rows.select(sketches))


def _merged(survey: _Survey, other: _Survey) -> _Survey:
    extremes, sample, sketches = (pl.concat(pair) for pair in zip(survey, other, strict=True))
    return _Survey(extremes, sample, sketches.select(_smallest(pl.all().explode())))


def _smallest(hashes: pl.Expr) -> pl.Expr:
    return hashes.drop_nulls().unique().bottom_k(SKETCH_HASHES).implode()


def _fill_in(summary: Summary, survey: _Survey) -> pl.Series:
    """Fill in all but `commonest`, and give the hashes of the commonest values in the sample."""
    name, extremes = summary.name, survey.extremes
    summary.present = int(extremes[f"count:{name}"].sum())
    summary.least, summary.most = extremes[f"least:{name}"].min(), extremes[f"most:{name}"].max()
    summary.sample = survey.sample[name].drop_nulls()
    hashes = survey.sample.select(hash=f"hash:{name}").drop_nulls()
    counts = hashes.group_by("hash", maintain_order=True).len()
    summary.distinct = counts.height
    if summary.is_sampled:
        summary.distinct = min(_distinct(survey.sketch[f"hash:{name}"][0]), summary.present)
    if summary.distinct > MOST_COMMON:
        counts = counts.filter(pl.col("len") > 1)
    return counts.sort("len", descending=True, maintain_order=True)["hash"].head(MOST_COMMON)


def _distinct(smallest: pl.Series) -> int:
    """Hashes are spread evenly, so the range that the smallest cover tells how many there are."""
    if len(smallest) < SKETCH_HASHES:
        return len(smallest)
    return round((SKETCH_HASHES - 1) * 2**64 / int(smallest.sort()[-1]))


def _count_candidates(
    tables: Tables, table: str, summaries: list[Summary], candidates: dict[str, pl.Series]
) -> None:
    """Fill in `commonest` by a second pass, so that the counts are exact."""
    counted = [summary for summary in summaries if len(candidates[summary.name])]
    if not counted:
        return

    def counts(summary: Summary) -> pl.Expr:
        value = pl.col(summary.name)
        matches = value.filter(value.is_not_null() & value.hash().is_in(candidates[summary.name].implode()))
        pairs = matches.alias("value").value_counts(name="count")
        if summary.is_string:
            # Copied, as a few strings would keep all the text of their part in memory.
            pairs = pairs.struct.with_fields(pl.field("value") + "")
        return pairs.implode().alias(summary.name)

    of_parts = tables.gather(lambda part: part[table].select(map(counts, counted)))
    for summary in counted:
        rows = of_parts[summary.name].explode().drop_nulls().struct.unnest()
        rows = rows.group_by("value").sum().sort(-pl.col("count").cast(INT), "value")
        texts = rows["value"].cast(pl.String).str.head(_LONGEST_VALUE)
        summary.commonest = list(zip(texts, rows["count"], strict=True))


def profile(summaries: list[Summary]) -> pl.DataFrame:
    schema = dict(EXPORTED.schema) | {"commonest": pl.List(pl.Struct({"value": STRING, "count": INT}))}
    return pl.DataFrame(map(_row, summaries), schema).rename({"table_name": "table", "column_name": "column"})


def for_export(tables: Tables) -> pl.DataFrame:
    """Give the profile as a flat table, with names that SQL does not reserve."""
    rows = list(map(_row, all_summaries(tables)))
    for row in rows:
        row["commonest"] = json.dumps(row["commonest"], ensure_ascii=False)
    return pl.DataFrame(rows, EXPORTED.schema)


def _row(summary: Summary) -> dict[str, Any]:
    row = {
        "table_name": summary.table,
        "column_name": summary.name,
        "path": summary.column.path,
        "type": type_of(summary.column),
        "present": summary.present,
        "share_present": summary.present / summary.rows if summary.rows else None,
        "distinct_values": summary.distinct,
        "commonest": [{"value": value, "count": count} for value, count in summary.commonest],
        "approximate": ", ".join(approximate_figures(summary)) or None,
    }
    if summary.present and summary.column.dtype.is_numeric():
        row |= {"minimum": float(summary.least), "maximum": float(summary.most)}
        row |= {name: summary.sample.cast(FLOAT).quantile(at, "linear") for name, at in QUARTILES.items()}
    elif summary.present and summary.column.dtype in (pl.Date, pl.Datetime):
        row["earliest"], row["latest"] = pl.Series([summary.least, summary.most]).cast(TIME)
    return row


def type_of(column: Column) -> str:
    if column.is_json:
        return "json"
    if column.dtype.is_numeric():
        return "integer" if column.dtype.is_integer() else "number"
    return "timestamp" if column.dtype == pl.Datetime else str(column.dtype).lower()


def approximate_figures(summary: Summary) -> list[str]:
    figures = []
    if summary.is_sampled and summary.distinct >= SKETCH_HASHES:
        figures.append("distinct values")
    if (
        summary.present
        and summary.column.dtype.is_integer()
        and max(-summary.least, summary.most) > LARGEST_EXACT_FLOAT
    ):
        figures += ["range", "quartiles"]
    elif summary.is_sampled and summary.present and summary.column.dtype.is_numeric():
        figures.append("quartiles")
    if summary.is_sampled and summary.commonest and len(summary.commonest) < summary.distinct:
        figures.append("choice of commonest values")
    return figures
