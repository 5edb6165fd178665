"""One pass over the tokens, for all the sums behind the metrics and the profile."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.formats.lmchallenge.analysis import fingerprint
from jsonl_analytics.formats.lmchallenge.analysis.clusters import Clusters
from jsonl_analytics.formats.lmchallenge.analysis.definitions import (
    ALIASES,
    CHALLENGES,
    CLUSTER,
    RESULTS,
    terms_of_breakdowns,
)
from jsonl_analytics.frames import Frames, detached, eager
from jsonl_analytics.stats import sums
from jsonl_analytics.stats.grouping import Keys, each_part, listed
from jsonl_analytics.stats.source import Source
from jsonl_analytics.tables.format import By
from jsonl_analytics.tables.log_order import in_log_order
from jsonl_analytics.tables.tables import Tables

_COLUMNS = ("user_id", "message", "token", "target", "target_length", "selected", "candidate_count")
# The tokens that each fingerprint covers, and the sum that it is printed from.
_TERMS = {"tokens": "terms", "scored_tokens": "scored_terms"}


class Tally(NamedTuple):
    keys: Keys
    clusters: Clusters
    groups: pl.DataFrame
    """What does not add up by cluster: messages, unselected tokens and the fingerprints' terms."""
    spreads: Frames
    """If asked for: `words`, and each challenge's tokens by bin. Both by `value`, over all groups."""


class _PartSums(NamedTuple):
    """What one part adds."""

    clusters: pl.DataFrame
    groups: list[pl.DataFrame]
    messages: pl.DataFrame
    spreads: Frames


def tally(source: Source, by: By = None, with_spreads: bool = False) -> Tally:
    # Runs are never pooled, so the run is always the first key.
    keys = Keys.of(["run", *listed(by)], source, ALIASES)
    names = keys.names
    clusters, groups = Clusters(names), sums.Total(names)
    spreads: dict[str, sums.Total] = defaultdict(lambda: sums.Total(["value"]))
    messages: list[pl.DataFrame] = []
    if isinstance(source, Tables):
        source = replace(source, parts=[part for run in source.runs() for part in in_log_order(run).parts])
    for own in each_part(source, keys, partial(_part_sums, names, with_spreads)):
        clusters.add(own.clusters)
        groups.add(*own.groups)
        for name, frame in own.spreads.items():
            spreads[name].add(frame)
        messages.append(own.messages)
        if len(messages) > 16:
            messages = [_joined_stretches(pl.concat(messages), names)]
    groups.add(_joined_stretches(pl.concat(messages), names).drop("first", "last"))
    return Tally(keys, clusters, groups.result(), {n: total.result() for n, total in spreads.items()})


def _part_sums(keys: list[str], with_spreads: bool, tokens: pl.LazyFrame) -> _PartSums:
    rows = eager(tokens.select(*keys, *_COLUMNS, *RESULTS))
    unselected = sums.of_part(rows.select(keys).filter(~rows["selected"]), keys, {"unselected": sums.one()})
    rows = rows.filter("selected")
    is_carried = rows.select(**{name: challenge.carried.any() for name, challenge in CHALLENGES.items()})
    carried = {name: challenge for name, challenge in CHALLENGES.items() if is_carried[name][0]}

    values = {name: value for challenge in carried.values() for name, value in challenge.values.items()}
    values |= {"tokens": sums.one(), "characters": pl.col("target_length")}
    if "reranking" in carried:
        values["max_candidates"] = pl.col("candidate_count")
    counts = [name for name in _TERMS if name in values]
    numbers = {f"{name}:numbers": pl.col("token") * values[name] for name in counts}
    stretches = _stretches(rows, keys + CLUSTER, values | numbers)
    clusters = sums.coarsened(stretches, keys + CLUSTER)
    by_word = [*counts, *terms_of_breakdowns(carried)] if with_spreads else counts
    words = sums.of_part(rows, [*keys, "target"], {name: values[name] for name in by_word}, any_order=True)

    spreads = {}
    if with_spreads:
        spreads["words"] = words.drop(keys).rename({"target": "value"})
        for name, challenge in carried.items():
            bins = rows.select(value=pl.when(challenge.carried).then(challenge.bin)).drop_nulls()
            spreads[name] = sums.of_part(bins, ["value"], {"tokens": sums.one()}, any_order=True)
    groups = [unselected, _terms(clusters, words, keys, counts)]
    return _PartSums(clusters.drop(*numbers), groups, _messages(stretches, keys), spreads)


def _stretches(rows: pl.DataFrame, keys: list[str], values: dict[str, pl.Expr]) -> pl.DataFrame:
    """Partial sums of each stretch of rows with equal keys, in order. That is faster than hashing."""
    changes = (pl.col(key).ne_missing(pl.col(key).shift()) for key in keys)
    opens = rows.select(pl.any_horizontal(*changes, pl.int_range(pl.len()) == 0)).to_series()
    found = sums.of_part(rows.with_columns(_stretch=opens.cum_sum()), ["_stretch"], values, any_order=True)
    return rows.select(keys).filter(opens).hstack(found.sort("_stretch").drop("_stretch"))


def _terms(messages: pl.DataFrame, words: pl.DataFrame, keys: list[str], counts: list[str]) -> pl.DataFrame:
    of_messages = {_TERMS[n]: fingerprint.message_terms(messages, n, f"{n}:numbers") for n in counts}
    of_words = {_TERMS[n]: fingerprint.word_terms(words, n) for n in counts}
    both = pl.concat([messages.select(*keys, **of_messages), words.select(*keys, **of_words)])
    return sums.of_part(both, keys, {name: pl.col(name).cast(pl.Int64) for name in of_words})


def _messages(stretches: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    message = stretches.select(CLUSTER).hash_rows()
    return _joined_stretches(stretches.select(*keys, first=message, last=message, messages=sums.one()), keys)


def _joined_stretches(stretches: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Count the messages across stretches of rows, given each stretch's first and last message."""
    seams = (pl.col("first") == pl.col("last").shift()).sum()
    return detached(
        stretches.group_by(keys).agg(pl.first("first"), pl.last("last"), pl.sum("messages") - seams)
    )
