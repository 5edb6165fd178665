"""Pairs the rows of two runs a bounded bucket at a time, and accounts for the rows without a partner.

Runs with the same keys in the same order are paired in step. Any others are shuffled by key.
`Pairing` is the mechanism. `keys.py` uses it for rows that some keys tell apart.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import add
from typing import Any, NamedTuple, TypeVar

import polars as pl

from jsonl_analytics.core import shuffle
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import PARTS_IN_A_TASK, Tables, task_on
from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import eager
from jsonl_analytics.running.runners import LocalRunner
from jsonl_analytics.running.storage import Spill

T = TypeVar("T")

_NEARLY_ALL = 0.8


class Pairs(NamedTuple):
    """The two frames have the same height, and the rows at one index are partners."""

    baseline: pl.DataFrame
    candidate: pl.DataFrame


class Coverage(NamedTuple):
    """Coverage counts the accepted rows that every filter keeps."""

    paired: int = 0
    only_in_baseline: int = 0
    only_in_candidate: int = 0


class LoneRow(NamedTuple):
    description: str
    order: tuple[Any, ...] = ()
    """A refusal names the row with the lowest order, and among equals the first that was met."""


class PairCounts(NamedTuple):
    """A tally says how the rows paired up, in one bucket or in all."""

    paired: int = 0
    unpaired: int = 0
    coverage: Coverage = Coverage()
    example: LoneRow | None = None
    conflicting: int = 0
    """This many of the unpaired have a key that both runs use, but for different things."""

    def plus(self, other: "PairCounts") -> "PairCounts":
        examples = [example for example in (self.example, other.example) if example]
        return PairCounts(
            self.paired + other.paired,
            self.unpaired + other.unpaired,
            Coverage(*map(add, self.coverage, other.coverage)),
            min(examples, key=lambda example: example.order, default=None),
            self.conflicting + other.conflicting,
        )


class Outline(NamedTuple):
    """Two runs whose outlines match have the same keys in the same order."""

    starts: list[int]
    """Each part starts at one of these rows. The last entry is the number of rows."""
    digest: int
    """This sum of each key's hash times its row's number is the same however the rows are split."""

    @classmethod
    def of(cls, run: Tables, key: pl.Expr) -> "Outline":
        sums = list(run.stream(partial(_hash_sums, key)))
        starts = list(accumulate((rows for rows, _, _ in sums), initial=0))
        terms = zip(starts, sums, strict=False)
        return cls(starts, sum(start * plain + weighted for start, (_, plain, weighted) in terms))

    def matches(self, other: "Outline") -> bool:
        # Runs without rows go to the shuffle, where they still meet once.
        return 0 < self.starts[-1] == other.starts[-1] and self.digest == other.digest


class Side(NamedTuple):
    run: Tables
    columns: Sequence[pl.Expr]
    """Only these are taken from the main table. They must have the same names and types on both sides."""
    outline: Outline | None = None
    """Without an outline, the rows are always shuffled."""


Match = Callable[[pl.DataFrame, pl.DataFrame], tuple[Pairs, PairCounts]]
"""A match finds the partners among the two sides' rows of one bucket. It runs on a worker."""


class Pairing(ABC):
    """A pairing makes one pass over two runs. Rows with the same `bucket_key` meet in one call of `match`."""

    def __init__(self, baseline: Side, candidate: Side, bucket_key: pl.Expr, match: Match) -> None:
        self._sides, self._bucket_key, self._match = (baseline, candidate), bucket_key, match
        self.tally = PairCounts()

    def map(self, function: Callable[[Pairs], T]) -> Iterator[T]:
        """Call the function on each bucket's pairs. The tally is complete after the last result."""
        baseline, candidate = self._sides
        old, new = _narrowed(baseline, beside=candidate.run), _narrowed(candidate, beside=baseline.run)
        shuffle.require_same_executor(old, new)
        meet = partial(_on_pairs, self._match, function)
        if baseline.outline and candidate.outline and baseline.outline.matches(candidate.outline):
            buckets = _in_step(old, new, baseline.outline.starts, candidate.outline.starts, meet)
        else:
            buckets = shuffle.by_key(old, new, _main_table, self._bucket_key, meet)
        for result, tally in buckets:
            self.tally = self.tally.plus(tally)
            yield result

    def require_partners(self, common: bool) -> None:
        """Refuse runs with unpaired rows, unless the user asked for the common part and there is one."""
        if self.tally.example and not (common and self.tally.paired):
            raise UsageError(self.refusal(self.tally.example.description))

    @abstractmethod
    def refusal(self, example: str) -> str:
        """Say why the runs do not pair up, given the description of a row without a partner."""

    def common_hint(self) -> str:
        """Suggest `--common`. Where little is shared, the common part is seldom what was meant."""
        share = self.tally.paired / (self.tally.paired + self.tally.unpaired)
        if share >= _NEARLY_ALL:
            return "--common compares the common part"
        return (
            f"only {share:.0%} is in both. If one run stopped early, --common compares that "
            "part; if a file is one shard of a run, give the run's folder with --merge"
        )


def _main_table(part: Part) -> pl.LazyFrame:
    return part[part.format.main]


def _on_pairs(
    match: Match, function: Callable[[Pairs], T], baseline: pl.DataFrame, candidate: pl.DataFrame
) -> tuple[T, PairCounts]:
    pairs, tally = match(baseline, candidate)
    return function(pairs), tally


def _narrowed(side: Side, beside: Tables) -> Tables:
    run, columns = side.run, side.columns
    if run.runner.is_remote and beside.is_from_frame:
        run = _fetched(run)  # A frame's rows are not on the cluster, so the two meet at the client.
    return run.with_view(run.format.main, lambda part: _main_table(part).select(columns))


def _fetched(run: Tables) -> Tables:
    """Bring a run's main table from a cluster, part by part, to where it can be spilled."""
    main, spill, parts = run.format.main, Spill(), []
    for part, rows in zip(run.parts, run.stream(lambda part: eager(_main_table(part))), strict=True):
        frames, heights = {main: spill.hold(rows)}, {main: rows.height}
        parts.append(Part(run.format, frames, heights, part.segments, part.issue_counts))
    return replace(run, parts=parts, runner=LocalRunner())


def _hash_sums(key: pl.Expr, part: Part) -> tuple[int, int, int]:
    hashes = eager(_main_table(part).select(key.hash())).to_series().cast(pl.Int128)
    numbers = pl.int_range(1, len(hashes) + 1, eager=True)
    return len(hashes), int(hashes.sum()), int((hashes * numbers).sum())


def _in_step(
    old: Tables,
    new: Tables,
    old_starts: list[int],
    new_starts: list[int],
    function: Callable[[pl.DataFrame, pl.DataFrame], T],
) -> Iterator[T]:
    """Call the function on the same stretch of both runs' rows."""
    new.runner.require_open()
    tasks = []
    for at in range(0, len(old.parts), PARTS_IN_A_TASK):
        old_parts = old.parts[at : at + PARTS_IN_A_TASK]
        start, end = old_starts[at], old_starts[at + len(old_parts)]
        if start < end:
            first, last = bisect_right(new_starts, start) - 1, bisect_left(new_starts, end)
            meet = partial(_on_stretch, function, len(old_parts), start - new_starts[first])
            tasks.append(task_on([*old_parts, *new.parts[first:last]], meet))
    return old.runner.results(tasks)


def _on_stretch(
    function: Callable[[pl.DataFrame, pl.DataFrame], T], old_parts: int, skipped: int, parts: list[Part]
) -> T:
    frames = [eager(_main_table(part)) for part in parts]
    old = pl.concat(frames[:old_parts])
    return function(old, pl.concat(frames[old_parts:]).slice(skipped, old.height))
