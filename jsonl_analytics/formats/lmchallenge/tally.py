"""Takes one pass over the tokens for all the sums behind the metrics, by cluster."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.core.shuffle import BUCKET, Buckets
from jsonl_analytics.core.tables import Tables, in_log_order
from jsonl_analytics.formats.lmchallenge import fingerprint
from jsonl_analytics.formats.lmchallenge.definitions import (
    CHALLENGES,
    CLUSTER,
    MIN_USERS,
    RESULTS,
    terms_of_breakdowns,
)
from jsonl_analytics.frames import Frames, detached, eager
from jsonl_analytics.query.grouping import By, Keys, listed, map_rows_with_keys
from jsonl_analytics.stats import intervals, sums

MOST_CHARTED_USERS = 15
"""The messages of up to this many users are kept, for each user's interval. It is above `MIN_USERS`."""
_BUCKETS = 16
_COLUMNS = ("user_id", "message", "token", "target", "target_length", "selected", "candidate_count")
# The tokens that each fingerprint covers, and the sum that it is printed from.
_TERMS = {"tokens": "terms", "scored_tokens": "scored_terms"}


class Clusters:
    """This adds up partial sums by group and message. Messages are many, so they wait in buckets."""

    def __init__(self, keys: list[str]) -> None:
        self._keys = keys
        self._users = sums.Total([*keys, "user_id"])
        self._waiting: list[pl.DataFrame] = []
        self._aside = Buckets()

    def add(self, messages: pl.DataFrame) -> None:
        users = sums.coarsened(messages.drop("message"), [*self._keys, "user_id"])
        self._users.add(users)
        few = users.group_by(self._keys).len().filter(pl.col("len") <= MOST_CHARTED_USERS)
        self._waiting.append(messages.join(few, on=self._keys, how="semi", nulls_equal=True))
        if sum(frame.height for frame in self._waiting) > limits.MESSAGES_IN_MEMORY:
            self._put_aside()

    def _put_aside(self) -> None:
        messages = pl.concat(self._waiting, how="diagonal")
        buckets = messages.select(CLUSTER).hash_rows() % _BUCKETS
        self._aside.add(messages.with_columns(buckets.alias(BUCKET)))
        self._waiting = []

    @cached_property
    def users(self) -> pl.DataFrame:
        """Give the sums by group and user."""
        return self._users.result()

    def _whole_messages(self) -> Iterator[pl.DataFrame]:
        """Give the sums by group and message, a bucket at a time."""
        if self._aside.handles and self._waiting:
            self._put_aside()
        for frames in self._aside if self._aside.handles else [self._waiting]:
            # The empty frame brings the sums of any challenge that this bucket lacks.
            yield sums.total([*frames, self.users.clear()], self._keys + CLUSTER)

    def by_user(self) -> "Clusters":
        """Make each user a group, under the key `:user`. The run must have `MOST_CHARTED_USERS` at most."""
        clusters = Clusters([":user"])
        for messages in self._whole_messages():
            clusters.add(messages.drop(self._keys).with_columns(pl.col("user_id").alias(":user")))
        return clusters

    def errors(self, ratios: Mapping[str, tuple[pl.Expr, pl.Expr]]) -> pl.DataFrame:
        """Give `clustered_by` and `clusters` by group, with each ratio's `NAME:error` and `NAME:clusters`."""
        keys = self._keys
        totals = self.users.group_by(keys).agg(
            *(top.sum().alias(f"{name}:top") for name, (top, _) in ratios.items()),
            *(bottom.sum().alias(f"{name}:bottom") for name, (_, bottom) in ratios.items()),
            clustered_by=pl.when(pl.len() < MIN_USERS).then(pl.lit("message")).otherwise(pl.lit("user")),
        )
        terms = {"clusters": pl.len().cast(pl.Int64)}
        for name, (top, bottom) in ratios.items():
            shift = intervals.jackknife_shift(top, bottom, pl.col(f"{name}:top"), pl.col(f"{name}:bottom"))
            terms |= {f"{name}:error": (shift**2).sum(), f"{name}:clusters": (bottom > 0).sum()}

        def summed_shifts(clusters: pl.DataFrame, unit: str) -> pl.DataFrame:
            groups = totals.filter(clustered_by=unit)
            rows = clusters.join(groups, on=keys, nulls_equal=True, maintain_order="left")
            return rows.group_by(*keys, "clustered_by").agg(**terms)

        shifts = [summed_shifts(self.users, "user")]
        if "message" in totals["clustered_by"]:
            shifts += (summed_shifts(messages, "message") for messages in self._whole_messages())
        errors = {
            f"{name}:error": intervals.jackknife_error(pl.col(f"{name}:error"), pl.col(f"{name}:clusters"))
            for name in ratios
        }
        return pl.concat(shifts).group_by(*keys, "clustered_by").sum().with_columns(**errors)


class TokenSums(NamedTuple):
    keys: Keys
    clusters: Clusters
    groups: pl.DataFrame
    """These sums do not add up by cluster: messages, unselected tokens and the fingerprints' terms."""
    spreads: Frames
    """If asked for, these sum `words` and each challenge's bins, by `value` and over all groups."""


class _PartSums(NamedTuple):
    clusters: pl.DataFrame
    groups: list[pl.DataFrame]
    messages: pl.DataFrame
    spreads: Frames


def tally(tables: Tables, by: By = None, with_spreads: bool = False) -> TokenSums:
    # Runs are never pooled, so the run is always the first key.
    keys = Keys.of(["run", *listed(by)], tables)
    names = keys.names
    clusters, groups = Clusters(names), sums.Total(names)
    spreads: dict[str, sums.Total] = defaultdict(lambda: sums.Total(["value"]))
    messages: list[pl.DataFrame] = []
    tables = replace(tables, parts=[part for run in tables.runs() for part in in_log_order(run).parts])
    for part_sums in map_rows_with_keys(tables, keys, partial(_part_sums, names, with_spreads)):
        clusters.add(part_sums.clusters)
        groups.add(*part_sums.groups)
        for name, frame in part_sums.spreads.items():
            spreads[name].add(frame)
        messages.append(part_sums.messages)
        if len(messages) > 16:
            messages = [_joined_stretches(pl.concat(messages), names)]
    groups.add(_joined_stretches(pl.concat(messages), names).drop("first", "last"))
    return TokenSums(
        keys, clusters, groups.result(), {name: total.result() for name, total in spreads.items()}
    )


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
    groups = [unselected, _fingerprint_terms(clusters, words, keys, counts)]
    return _PartSums(clusters.drop(*numbers), groups, _message_counts(stretches, keys), spreads)


def _stretches(rows: pl.DataFrame, keys: list[str], values: dict[str, pl.Expr]) -> pl.DataFrame:
    """Sum each stretch of rows with equal keys, in order. That is faster than hashing."""
    changes = (pl.col(key).ne_missing(pl.col(key).shift()) for key in keys)
    opens = rows.select(pl.any_horizontal(*changes, pl.int_range(pl.len()) == 0)).to_series()
    totals = sums.of_part(rows.with_columns(_stretch=opens.cum_sum()), ["_stretch"], values, any_order=True)
    return rows.select(keys).filter(opens).hstack(totals.sort("_stretch").drop("_stretch"))


def _fingerprint_terms(
    messages: pl.DataFrame, words: pl.DataFrame, keys: list[str], counts: list[str]
) -> pl.DataFrame:
    of_messages = {
        _TERMS[count]: fingerprint.message_terms(messages, count, f"{count}:numbers") for count in counts
    }
    of_words = {_TERMS[count]: fingerprint.word_terms(words, count) for count in counts}
    both = pl.concat([messages.select(*keys, **of_messages), words.select(*keys, **of_words)])
    return sums.of_part(both, keys, {name: pl.col(name).cast(pl.Int64) for name in of_words})


def _message_counts(stretches: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    message = stretches.select(CLUSTER).hash_rows()
    return _joined_stretches(stretches.select(*keys, first=message, last=message, messages=sums.one()), keys)


def _joined_stretches(stretches: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Count the messages across stretches of rows, given each stretch's first and last message."""
    seams = (pl.col("first") == pl.col("last").shift()).sum()
    return detached(
        stretches.group_by(keys).agg(pl.first("first"), pl.last("last"), pl.sum("messages") - seams)
    )
