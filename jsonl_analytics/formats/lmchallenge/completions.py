"""What the lists of completions come to for each token."""

import polars as pl

from jsonl_analytics.formats.lmchallenge.tables import COMPLETION_CHOICES
from jsonl_analytics.frames import parents_of


def with_completions(tokens: pl.LazyFrame, hits: pl.LazyFrame, carried: pl.Expr) -> pl.LazyFrame:
    """`hits` has `record`, `prefix_length` and `target` of each list that offers the rest of the target."""
    saved = (pl.col("target").str.len_chars().cast(pl.Int64) - pl.col("prefix_length")).clip(0)
    earliest = hits.select("record", saved=saved).group_by("record").max()
    return (
        tokens.join(earliest, on="record", how="left", maintain_order="left")
        .with_columns(
            completed=pl.when(carried).then(pl.col("saved").is_not_null()),
            characters_completed=pl.when(carried).then(pl.col("saved").fill_null(0)),
        )
        .drop("saved")
    )


def suggestions(lists: pl.DataFrame, entries: pl.Series) -> pl.DataFrame:
    ranks = pl.int_ranges(1, pl.col("completion").list.len() + 1)
    filled = lists.with_columns(completion=entries.gather(lists["entry"]))
    return filled.with_columns(rank=ranks).explode("rank", "completion")


def with_completion_results(tokens: pl.DataFrame, lists: pl.DataFrame, entries: pl.Series) -> pl.DataFrame:
    lists = lists.hstack(parents_of(lists, tokens.select("record", "target")))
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
    ranked = tokens.lazy().join(ranks.lazy(), on="record", how="left", maintain_order="left")
    return with_completions(ranked, hits.lazy(), pl.col("has_completions")).collect(engine="in-memory")
