"""What judges answered, without any gold labels."""

import polars as pl

from jsonl_analytics.frames import eager
from jsonl_analytics.stats import sums
from jsonl_analytics.stats.grouping import Keys, each_part
from jsonl_analytics.stats.source import Source
from jsonl_analytics.tables.format import By

COUNTS = {
    "answers": sums.one(),
    "yes_answers": pl.col("verdict") == "YES",
    "no_answers": pl.col("verdict") == "NO",
    "unreadable": pl.col("verdict").is_null(),
    "repeated": pl.col("is_repeat"),
    "needs_review": pl.col("needs_review"),
}


def answer_counts(source: Source, by: By = None) -> pl.DataFrame:
    keys = Keys.of(by, source, {})
    parts = each_part(source, keys, lambda rows: sums.of_part(eager(rows), keys.names, COUNTS))
    return keys.labelled(sums.total(parts, keys.names))
