"""A copy of a log, with the rows and the marks that `lmc grep` gives."""

import json
from collections.abc import Iterator
from functools import partial

import polars as pl

from jsonl_analytics.formats.lmchallenge.analysis.definitions import CLUSTER
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables

_MARK = r'("select"\s*:\s*)(?:true|false)'


def marked_lines(run: Tables, keep: str) -> Iterator[pl.Series]:
    is_narrowed = "patterns" in run.facts or run.unfiltered is not None
    batches = run.stream(partial(_lines, is_narrowed))
    if keep == "message":
        batches = _selected_messages(batches)
    for rows in batches:
        yield rows["text"].filter(rows["selected"]) if keep == "token" else rows["text"]


def _lines(is_narrowed: bool, part: Part) -> pl.DataFrame:
    rows = part.with_lines(*CLUSTER, "selected", "extra")
    if is_narrowed:
        rows = rows.with_columns(_marked(rows))
    return rows.drop("extra")


def _marked(rows: pl.DataFrame) -> pl.Series:
    """The rest of each line stays as it was written."""
    text, selected = pl.col("text"), pl.col("selected").cast(pl.String)
    replaced = pl.when("selected").then(text).otherwise(text.str.replace_all(_MARK, "${1}false"))
    added = pl.concat_str(text.str.strip_suffix("}"), pl.lit(', "select": '), selected, pl.lit("}"))
    lines = rows.select(text=pl.when(text.str.contains(_MARK)).then(replaced).otherwise(added)).to_series()
    # Where an unknown key holds a `select` of its own, only a parser can tell the two apart.
    doubtful = rows["extra"].str.contains('select"', literal=True).arg_true()
    rewritten = [
        json.dumps(json.loads(line) | {"select": is_selected})
        for line, is_selected in rows[doubtful].select("text", "selected").rows()
    ]
    return lines.scatter(doubtful, pl.Series(rewritten, dtype=pl.String))


def _selected_messages(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """A message is a stretch of rows, and the last one of a batch may go on in the next."""
    stretch = pl.struct(CLUSTER).rle_id()
    unfinished: list[pl.DataFrame] = []
    for batch in batches:
        rows = pl.concat([*unfinished, batch])
        is_last = stretch == stretch.max()
        unfinished = [rows.filter(is_last)]
        yield rows.filter(~is_last & pl.col("selected").any().over(stretch))
    yield from (rows for rows in unfinished if rows["selected"].any())
