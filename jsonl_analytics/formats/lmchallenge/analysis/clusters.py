"""The clusters behind the intervals: users, or messages in a group that has too few users."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import polars as pl

from jsonl_analytics.formats.lmchallenge.analysis.definitions import CLUSTER, MIN_USERS
from jsonl_analytics.stats import intervals, sums
from jsonl_analytics.tables.shuffle import Buckets

MESSAGES_IN_MEMORY = 100_000
_BUCKETS = 16


class Clusters:
    """Takes partial sums by group and message. Messages are many, so they are put aside in buckets."""

    def __init__(self, keys: list[str]) -> None:
        self._keys = keys
        self._users = sums.Total([*keys, "user_id"])
        self._waiting: list[pl.DataFrame] = []
        self._aside = Buckets(CLUSTER, _BUCKETS)

    def add(self, messages: pl.DataFrame) -> None:
        users = sums.coarsened(messages.drop("message"), [*self._keys, "user_id"])
        self._users.add(users)
        few = users.group_by(self._keys).len().filter(pl.col("len") < MIN_USERS)
        self._waiting.append(messages.join(few, on=self._keys, how="semi", nulls_equal=True))
        if sum(frame.height for frame in self._waiting) > MESSAGES_IN_MEMORY:
            self._put_aside()

    def _put_aside(self) -> None:
        self._aside.add(pl.concat(self._waiting, how="diagonal"))
        self._waiting = []

    @cached_property
    def users(self) -> pl.DataFrame:
        """The sums by group and user."""
        return self._users.result()

    def _messages(self) -> Iterator[pl.DataFrame]:
        """Whole messages, some at a time."""
        if self._aside and self._waiting:
            self._put_aside()
        for frames in self._aside or [self._waiting]:
            # The empty frame brings the sums of any challenge that this bucket lacks.
            yield sums.total([*frames, self.users.clear()], self._keys + CLUSTER)

    def errors(self, ratios: Mapping[str, tuple[pl.Expr, pl.Expr]]) -> pl.DataFrame:
        """By group: `clustered_by`, `clusters`, and each ratio's `NAME:error` and `NAME:clusters`."""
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

        def spread(clusters: pl.DataFrame, unit: str) -> pl.DataFrame:
            own = totals.filter(clustered_by=unit)
            rows = clusters.join(own, on=keys, nulls_equal=True, maintain_order="left")
            return rows.group_by(*keys, "clustered_by").agg(**terms)

        spreads = [spread(self.users, "user")]
        if "message" in totals["clustered_by"]:
            spreads += (spread(messages, "message") for messages in self._messages())
        errors = {
            f"{name}:error": intervals.jackknife_error(pl.col(f"{name}:error"), pl.col(f"{name}:clusters"))
            for name in ratios
        }
        return pl.concat(spreads).group_by(*keys, "clustered_by").sum().with_columns(**errors)
