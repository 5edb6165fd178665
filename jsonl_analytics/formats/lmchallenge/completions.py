"""What the lists of completions come to for each token."""

import polars as pl

from jsonl_analytics.formats.lmchallenge.tables import COMPLETION_CHOICES
from jsonl_analytics.frames import by_record


def with_completions(tokens: pl.DataFrame, hits: pl.DataFrame, carried: pl.Expr) -> pl.DataFrame:
    """`hits` has `record` and `prefix_length` of each list that offers the rest of the target."""
    earliest = by_record(tokens, hits.group_by("record").agg(pl.min("prefix_length")))["prefix_length"]
    saved = (pl.col("target_length").cast(pl.Int64) - earliest).clip(0).fill_null(0)
    return tokens.with_columns(
        completed=pl.when(carried).then(earliest.is_not_null()),
        characters_completed=pl.when(carried).then(saved),
    )


def suggestions(lists: pl.DataFrame, entries: pl.Series) -> pl.DataFrame:
    ranks = pl.int_ranges(1, pl.col("completion").list.len() + 1)
    filled = lists.with_columns(completion=entries.gather(lists["entry"]))
    return filled.with_columns(rank=ranks).explode("rank", "completion")


def with_completion_results(tokens: pl.DataFrame, lists: pl.DataFrame, entries: pl.Series) -> pl.DataFrame:
    lists = lists.hstack(by_record(lists, tokens.select("record", "target")))
    predictions = lists.filter(pl.col("prefix_length") == 0)
    used = predictions.select(pl.col("entry").unique())
    ranks = predictions.join(
        suggestions(used, entries), left_on=["entry", "target"], right_on=["entry", "completion"]
    )
    ranks = ranks.select("record", "rank")
    rest = lists["target"].str.slice(lists["prefix_length"])
    choices = (
        entries.list.get(at, null_on_oob=True).gather(lists["entry"]) for at in range(COMPLETION_CHOICES)
    )
    hits = lists.filter(pl.any_horizontal(choice == rest for choice in choices))
    return with_completions(tokens.hstack(by_record(tokens, ranks)), hits, pl.col("has_completions"))
