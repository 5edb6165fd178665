"""What judges answered, without any gold labels."""

import polars as pl

from jsonl_analytics.analysis import sums
from jsonl_analytics.analysis.grouping import By, Keys, Source, each_part, schema_of
from jsonl_analytics.loaders.format import eager

COUNTS = {
    "answers": sums.one(),
    "yes_answers": pl.col("verdict") == "YES",
    "no_answers": pl.col("verdict") == "NO",
    "unreadable": pl.col("verdict").is_null(),
    "repeated": pl.col("is_repeat"),
    "needs_review": pl.col("needs_review"),
}


def answer_counts(source: Source, by: By = None) -> pl.DataFrame:
    keys = Keys.of(by, schema_of(source), {})
    parts = each_part(source, keys, lambda rows: sums.partial(eager(rows), keys.names, COUNTS))
    return keys.labelled(sums.total(parts, keys.names))
