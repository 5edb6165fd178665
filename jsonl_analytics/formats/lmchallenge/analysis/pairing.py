"""Pairs the tokens of two runs by their position in the text, whatever their order in the files."""

import json
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge.analysis.definitions import CLUSTER, RESULTS
from jsonl_analytics.formats.lmchallenge.analysis.shards import files_of_same_text
from jsonl_analytics.frames import eager
from jsonl_analytics.stats.differences import common_hint
from jsonl_analytics.stats.source import Source, schema_of
from jsonl_analytics.tables import shuffle
from jsonl_analytics.tables.tables import Tables

T = TypeVar("T")

_POSITION = [*CLUSTER, "token"]
# Some whole messages that stand together in a log.
_NEARBY = pl.struct("user_id", pl.col("message") // 32)
_COLUMNS = ["record", "line", *_POSITION, "character", "target", "selected", *RESULTS]


class Pairs(NamedTuple):
    """Two frames of equal height, in which row i is the same token. Messages are whole."""

    baseline: pl.DataFrame
    candidate: pl.DataFrame


class _Bucket(NamedTuple, Generic[T]):
    result: T
    paired: int
    unpaired: int
    other_targets: int
    """Positions that both runs have, with different words."""
    first_difference: dict[str, Any] | None


class Pairing:
    def __init__(self, baseline: Source, candidate: Source, common: bool) -> None:
        self.names = single_run(baseline, "baseline"), single_run(candidate, "candidate")
        self.paired = self.unpaired = self._other_targets = 0
        self.baseline, self._candidate = baseline, candidate
        self._common = common

    @property
    def is_other_text(self) -> bool:
        """Then the tokens that pair do so by chance, as where both have "the" in the same place."""
        return self._other_targets > self.paired

    def map(
        self,
        function: Callable[[Pairs], T],
        more_columns: Collection[str] = (),
        may_share_nothing: bool = False,
    ) -> Iterator[T]:
        """Use every result before trusting any: different text is refused at the end."""
        work = partial(_pair, function)
        baseline, candidate = self.baseline, self._candidate
        more = {name: schema_of(baseline)[name] for name in more_columns if name not in _COLUMNS}

        def columns_of(tokens: pl.LazyFrame) -> pl.LazyFrame:
            # Only the baseline's are used, so the candidate may lack them.
            present = tokens.collect_schema()
            for name, dtype in more.items():
                if present.get(name) != dtype:
                    tokens = tokens.with_columns(pl.lit(None, dtype).alias(name))
            return tokens.select(*_COLUMNS, *more)

        if isinstance(baseline, Tables) and isinstance(candidate, Tables):
            buckets = shuffle.by_key(
                baseline, candidate, lambda part: columns_of(part["tokens"]), _NEARBY, work
            )
        else:
            frames = (
                side.scan("tokens") if isinstance(side, Tables) else side for side in (baseline, candidate)
            )
            buckets = iter([work(*(eager(columns_of(frame)) for frame in frames))])
        self.paired = self.unpaired = self._other_targets = 0
        differences = []
        for bucket in buckets:
            self.paired += bucket.paired
            self.unpaired += bucket.unpaired
            self._other_targets += bucket.other_targets
            differences += [bucket.first_difference] if bucket.first_difference else []
            yield bucket.result
        if differences and not (self._common and (self.paired or may_share_nothing)):
            first = min(differences, key=lambda row: (row["order"], row["record"] is None))
            raise UsageError(f"the runs are of different text: {self._describe(first)}; {self._hint()}")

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


def single_run(side: Source, role: str) -> str:
    """Its name."""
    if isinstance(side, Tables):
        names = [run.name for run in side.runs()]
    else:
        names = side.select(pl.col("run").unique()).collect()["run"].to_list() or [role]
    rivals = files_of_same_text(side)
    if rivals and len(names) > 1:
        raise UsageError(
            f"the {role} holds {len(names)} runs of the same text, such as {' and '.join(rivals)}; give one"
        )
    if rivals:
        raise UsageError(
            f"the {role} pools {' and '.join(rivals)}, which are runs of the same text and not shards of "
            "one run; compare them unpooled"
        )
    if len(names) > 1:
        raise UsageError(
            f"the {role} holds {len(names)} runs; give one or, if they are all one model's, pool them "
            "with --merge (merge=True)"
        )
    return names[0]


def _pair(function: Callable[[Pairs], T], baseline: pl.DataFrame, candidate: pl.DataFrame) -> _Bucket[T]:
    first, unpaired, other_targets = None, 0, 0
    text = [*_POSITION, "target"]
    if not baseline.select(text).equals(candidate.select(text)):
        # A position that is there twice pairs its first with the first, and its second with the second.
        left, right = (
            side.select("record", "line", *text, turn=pl.int_range(pl.len()).over(_POSITION)).with_row_index(
                "row"
            )
            for side in (baseline, candidate)
        )
        both = left.join(right, on=[*_POSITION, "turn"], how="full", coalesce=True, nulls_equal=True)
        same = (pl.col("target") == pl.col("target_right")).fill_null(False)
        odd = both.filter(~same).with_columns(order=pl.coalesce("record", "record_right"))
        if unpaired := odd.height:
            first = odd.sort("order", pl.col("record").is_null()).row(0, named=True)
        other_targets = odd.drop_nulls(["record", "record_right"]).height
        both = both.filter(same).sort("row")
        baseline, candidate = baseline[both["row"]], candidate[both["row_right"]]
    shared: dict[str, pl.Series | pl.Expr] = {
        "selected": baseline["selected"] & candidate["selected"],
        "selected_alone": pl.col("selected"),
        "target_length": pl.col("target").str.len_chars(),
    }
    pairs = Pairs(baseline.with_columns(**shared), candidate.with_columns(**shared))
    return _Bucket(function(pairs), baseline.height, unpaired, other_targets, first)
