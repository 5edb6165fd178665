"""Tells the shards of one run from the runs of several models, which must not be pooled."""

import polars as pl

from jsonl_analytics.formats.lmchallenge.analysis.definitions import CHALLENGES, CLUSTER
from jsonl_analytics.frames import detached, eager
from jsonl_analytics.stats.source import Source, each_batch, schema_of
from jsonl_analytics.tables.tables import Tables

_SAMPLED = pl.col("message") % 8 == 0
# Shards that each number their messages from 0 may share a short one by chance.
_MOST_BY_CHANCE = 0.2


def _messages(tokens: pl.LazyFrame) -> pl.DataFrame:
    """A model's logs of different challenges may be pooled, so the challenges count as part of the text."""
    carried = (challenge.carried.alias(name) for name, challenge in CHALLENGES.items())
    text = pl.struct(*CLUSTER, "token", "target", *carried).hash().bitwise_xor()
    messages = tokens.filter(_SAMPLED).group_by("file", *CLUSTER).agg(text=text, tokens=pl.len())
    return detached(eager(messages.drop(CLUSTER)))


def files_of_same_text(source: Source) -> tuple[str, str] | None:
    """Two files that hold results for the same messages, if there are any."""
    if "file" not in schema_of(source) or (isinstance(source, Tables) and len(source.files) == 1):
        return None
    messages = pl.concat(each_batch(source, _messages))
    shared = messages.filter(pl.col("file").n_unique().over("text") > 1)
    shares = shared.group_by("file").agg(shared=pl.sum("tokens"), text=pl.min("text"))
    shares = shares.join(messages.group_by("file").agg(pl.sum("tokens")), on="file")
    repeating = shares.filter(pl.col("shared") > _MOST_BY_CHANCE * pl.col("tokens")).sort("file")
    if not repeating.height:
        return None
    first, second = shared.filter(text=repeating["text"][0])["file"].unique().sort().head(2)
    return first, second
