"""Pairs the tokens of two runs by their position in the text, whatever their order in the files."""

import json
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from operator import add
from typing import Any, Generic, NamedTuple, TypeVar

import polars as pl

from jsonl_analytics.comparing.gate import Coverage
from jsonl_analytics.comparing.in_step import Outline, outline_of, row_by_row
from jsonl_analytics.comparing.standings import common_hint
from jsonl_analytics.core import shuffle
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge.definitions import CHALLENGES, CLUSTER, RESULTS
from jsonl_analytics.frames import detached, eager

_SAMPLED = pl.col("message") % 8 == 0
# Shards that each number their messages from 0 may share a short one by chance.
_MOST_BY_CHANCE = 0.2


def _messages(tokens: pl.LazyFrame) -> pl.DataFrame:
    """A model's logs of different challenges may be pooled, so the challenges count as part of the text."""
    carried = (challenge.carried.alias(name) for name, challenge in CHALLENGES.items())
    text = pl.struct(*CLUSTER, "token", "target", *carried).hash().bitwise_xor()
    messages = tokens.filter(_SAMPLED).group_by("file", *CLUSTER).agg(text=text, tokens=pl.len())
    return detached(eager(messages.drop(CLUSTER)))


def files_of_same_text(source: Tables) -> tuple[str, str] | None:
    """Two files that hold results for the same messages, if there are any."""
    if len(source.files) == 1 and not source.is_from_frame:
        return None
    messages = pl.concat(source.map_rows(_messages))
    shared = messages.filter(pl.col("file").n_unique().over("text") > 1)
    shares = shared.group_by("file").agg(shared=pl.sum("tokens"), text=pl.min("text"))
    shares = shares.join(messages.group_by("file").agg(pl.sum("tokens")), on="file")
    repeating = shares.filter(pl.col("shared") > _MOST_BY_CHANCE * pl.col("tokens")).sort("file")
    if not repeating.height:
        return None
    first, second = shared.filter(text=repeating["text"][0])["file"].unique().sort().head(2)
    return first, second


T = TypeVar("T")

_POSITION = [*CLUSTER, "token"]
_TEXT = [*_POSITION, "target"]
# Some whole messages that stand together in a log.
_NEARBY = pl.struct("user_id", pl.col("message") // 32)
_COLUMNS = ["record", "line", *_POSITION, "character", "target", "selected", *RESULTS]


class Pairs(NamedTuple):
    """Two frames of equal height, in which row i is the same token."""

    baseline: pl.DataFrame
    candidate: pl.DataFrame


class _Bucket(NamedTuple, Generic[T]):
    result: T
    paired: int
    unpaired: int
    other_targets: int
    """Positions that both runs have, with different words."""
    first_difference: dict[str, Any] | None
    coverage: Coverage
    """In selected tokens."""


class Side:
    """One run, with what need be found out only once however often it is paired."""

    def __init__(self, source: Tables, role: str) -> None:
        self.source, self.name = source, single_run(source, role)

    @cached_property
    def outline(self) -> Outline:
        return outline_of(self.source, pl.struct(*_TEXT))


class Pairing:
    def __init__(self, baseline: Side, candidate: Side, common: bool) -> None:
        self._sides, self._common = (baseline, candidate), common
        self.baseline, self.names = baseline.source, (baseline.name, candidate.name)
        self.paired = self.unpaired = self._other_targets = 0
        self.coverage = Coverage(0, 0, 0)

    @property
    def is_other_text(self) -> bool:
        """Then the tokens that pair do so by chance, as where both have "the" in the same place."""
        return self._other_targets > self.paired

    def map(
        self,
        function: Callable[[Pairs], T],
        more_columns: Collection[str] = (),
        *,
        whole_messages: bool = False,
        may_share_nothing: bool = False,
    ) -> Iterator[T]:
        """Use every result before trusting any: different text is refused at the end."""
        more = {name: self.baseline.schema[name] for name in more_columns if name not in _COLUMNS}
        buckets = self._buckets(function, partial(_with_columns, more), whole_messages)
        self.paired = self.unpaired = self._other_targets = 0
        self.coverage = Coverage(0, 0, 0)
        differences = []
        for bucket in buckets:
            self.paired += bucket.paired
            self.unpaired += bucket.unpaired
            self._other_targets += bucket.other_targets
            self.coverage = Coverage(*map(add, self.coverage, bucket.coverage))
            differences += [bucket.first_difference] if bucket.first_difference else []
            yield bucket.result
        if differences and not (self._common and (self.paired or may_share_nothing)):
            first = min(differences, key=lambda row: (row["order"], row["record"] is None))
            raise UsageError(f"the runs are of different text: {self._describe(first)}; {self._hint()}")

    def _buckets(
        self, function: Callable[[Pairs], T], narrowed: Callable[[pl.LazyFrame], pl.LazyFrame], whole: bool
    ) -> Iterator[_Bucket[T]]:
        old, new = (side.source for side in self._sides)

        def tokens(part: Part) -> pl.LazyFrame:
            return narrowed(part["tokens"])

        shuffle.require_same_executor(old, new)
        left, right = (None if whole else side.outline for side in self._sides)
        if left and right and left.matches(right):
            return row_by_row((old, new), (left, right), tokens, partial(_pair_in_step, function))
        return shuffle.by_key(old, new, tokens, _NEARBY, partial(_pair, function))

    def _hint(self) -> str:
        if not self.paired:
            return "no token is in both"
        if self.is_other_text:
            return "most words differ, so run both models on one text"
        return common_hint(self.paired, self.unpaired)

    def _describe(self, row: dict[str, Any]) -> str:
        def side(name: str, end: str) -> str:
            if row[f"record{end}"] is None:
                return f"{name} has no such token"
            return (
                f"{name}:{row[f'line{end}']} has {json.dumps(row[f'target{end}'][:60], ensure_ascii=False)}"
            )

        user = json.dumps(row["user_id"], ensure_ascii=False)
        place = f"user {user}, message {row['message']}, token {row['token']}"
        return f"at {place}, {side(self.names[0], '')} and {side(self.names[1], '_right')}"


def single_run(side: Tables, role: str) -> str:
    """Its name."""
    names = [run.name for run in side.runs()] if side.counts.records or not side.is_from_frame else [role]
    rivals = files_of_same_text(side)
    if rivals and len(names) > 1:
        raise UsageError(
            f"the {role} holds {len(names)} runs of the same text, such as {' and '.join(rivals)}; give one"
        )
    if rivals:
        raise UsageError(
            f"the {role} pools {' and '.join(rivals)}, which are runs of the same text and not shards of "
            "one run; give each model's files as a path of its own"
        )
    if len(names) > 1:
        raise UsageError(
            f"the {role} holds {len(names)} runs; give one or, if they are all one model's, pool them "
            "with --merge (merge=True)"
        )
    return names[0]


def _with_columns(more: dict[str, pl.DataType], tokens: pl.LazyFrame) -> pl.LazyFrame:
    # Only the baseline's are used, so the candidate may lack them.
    present = tokens.collect_schema()
    for name, dtype in more.items():
        if present.get(name) != dtype:
            tokens = tokens.with_columns(pl.lit(None, dtype).alias(name))
    return tokens.select(*_COLUMNS, *more)


def _pair(function: Callable[[Pairs], T], baseline: pl.DataFrame, candidate: pl.DataFrame) -> _Bucket[T]:
    if baseline.select(_TEXT).equals(candidate.select(_TEXT)):
        return _pair_in_step(function, baseline, candidate)
    # A position that is there twice pairs its first with the first, and its second with the second.
    turn = pl.int_range(pl.len()).over(_POSITION)
    left, right = (
        side.select("record", "line", *_TEXT, turn=turn).with_row_index("row")
        for side in (baseline, candidate)
    )
    both = left.join(right, on=[*_POSITION, "turn"], how="full", coalesce=True, nulls_equal=True)
    same = (pl.col("target") == pl.col("target_right")).fill_null(False)
    odd = both.filter(~same).with_columns(order=pl.coalesce("record", "record_right"))
    both = both.filter(same).sort("row")
    bucket = _pair_in_step(function, baseline[both["row"]], candidate[both["row_right"]])
    only_in_baseline = int(baseline["selected"].sum()) - bucket.coverage.paired
    only_in_candidate = int(candidate["selected"].sum()) - int(
        candidate["selected"].gather(both["row_right"]).sum()
    )
    return bucket._replace(
        unpaired=odd.height,
        coverage=Coverage(bucket.coverage.paired, only_in_baseline, only_in_candidate),
        other_targets=odd.drop_nulls(["record", "record_right"]).height,
        first_difference=odd.sort("order", pl.col("record").is_null()).row(0, named=True)
        if odd.height
        else None,
    )


def _pair_in_step(
    function: Callable[[Pairs], T], baseline: pl.DataFrame, candidate: pl.DataFrame
) -> _Bucket[T]:
    shared: dict[str, pl.Series | pl.Expr] = {
        "selected": baseline["selected"] & candidate["selected"],
        ":selected_alone": pl.col("selected"),
        "target_length": baseline["target"].str.len_chars(),
    }
    pairs = Pairs(baseline.with_columns(**shared), candidate.with_columns(**shared))
    coverage = Coverage(int(baseline["selected"].sum()), 0, 0)
    return _Bucket(function(pairs), baseline.height, 0, 0, None, coverage)
