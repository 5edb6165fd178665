"""Writes the completed chats of some traffic as Mistral fine-tuning JSONL."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import polars as pl
from xxhash import xxh3_128_digest

from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import staging
from jsonl_analytics.formats.mistral.examples import Usable, Wanted, outcomes, unfinished_answers
from jsonl_analytics.tables.declarations import INT, STRING
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables

Outcomes = Callable[[Part], Iterator[Usable | str]]
_DIGEST_BYTES = 16
_OF_THE_WRITTEN = ("repeating_a_prefix", "ending_on_a_call", "with_undefined_tools", "held_out")
_SCHEMA = {"outcome": STRING, "reason": STRING, "requests": INT}
_SCHEMA |= dict.fromkeys(_OF_THE_WRITTEN, INT) | {"validation_file": STRING}


def share_in(holdout: object) -> float:
    text, share = str(holdout).strip(), math.nan
    with suppress(ValueError):
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 < share < 1:
        raise UsageError(f"--holdout takes a share above 0% and below 100%, such as 10%, not {holdout!r}")
    return share


def _held_out_threads(tables: Tables, share: float) -> set[int]:
    """By a digest of the first call's exchange: it holds as the log grows, and look-alikes share it."""
    length = pl.col("history_hashes").str.len_bytes().fill_null(0)
    digest = pl.col("answer_hashes").str.head(8).str.to_integer(base=16)

    def first_calls(calls: pl.LazyFrame) -> pl.LazyFrame:
        return calls.sort("length", "digest").unique("thread", keep="first")

    def of_part(part: Part) -> pl.LazyFrame:
        return first_calls(part["requests"].select("thread", length=length, digest=digest).drop_nulls())

    found = first_calls((tables.unfiltered or tables).gather(of_part).lazy()).collect()
    return set(found.filter(pl.col("digest") < share * 2**32)["thread"])


def _longest_of_each_thread(tables: Tables, outcomes_of: Outcomes) -> set[int]:
    def lengths(part: Part) -> list[tuple[int, int, int]]:
        return [
            (own.thread, len(own.turns), own.record) for own in outcomes_of(part) if isinstance(own, Usable)
        ]

    best: dict[int, tuple[int, int]] = {}
    for found in tables.stream(lengths):
        for thread, turns, record in found:
            best[thread] = max((turns, record), best.get(thread, (0, 0)))
    return {record for _, record in best.values()}


class _Tally:
    def __init__(self) -> None:
        self.skipped, self.mended, self.of_the_written = Counter[str](), Counter[str](), Counter[str]()
        self.lines: set[bytes] = set()
        self._turns: list[bytes] = []
        """Each example's digests, end to end, which takes a third of the memory of a list."""

    def is_new(self, example: Usable) -> bool:
        return xxh3_128_digest(example.line) not in self.lines

    def add(self, example: Usable, is_held_out: bool) -> None:
        self.lines.add(xxh3_128_digest(example.line))
        self._turns.append(b"".join(example.turns))
        self.mended.update(example.mends)
        self.of_the_written["ending_on_a_call"] += example.ends_on_a_call
        self.of_the_written["with_undefined_tools"] += example.has_undefined_tools
        self.of_the_written["held_out"] += is_held_out

    def _repeating_a_prefix(self) -> int:
        wholes = {turns[-_DIGEST_BYTES:] for turns in self._turns}
        count = 0
        for turns in self._turns:
            starts = range(0, len(turns) - _DIGEST_BYTES, _DIGEST_BYTES)
            count += any(turns[at : at + _DIGEST_BYTES] in wholes for at in starts)
        return count

    def frame(self, validation: Path | None) -> pl.DataFrame:
        written = {"outcome": "written", "requests": len(self.lines), **self.of_the_written}
        written |= {
            "repeating_a_prefix": self._repeating_a_prefix(),
            "validation_file": validation and str(validation),
        }
        rows = [written]
        for outcome, counts in (("mended", self.mended), ("skipped", self.skipped)):
            rows += [
                {"outcome": outcome, "reason": reason, "requests": counts[reason]}
                for reason in sorted(counts)
            ]
        return pl.DataFrame(rows, _SCHEMA)


def write_finetune(
    tables: Tables,
    target: Path,
    wanted: Wanted,
    holdout: float | None,
    overwrite: bool,
    inputs: Collection[Path],
) -> pl.DataFrame:
    validation = (
        target.with_name(f"{target.name.removesuffix('.jsonl')}.validation.jsonl") if holdout else None
    )
    tally = _Tally()
    with ExitStack() as stack:
        training_file = validation_file = stack.enter_context(staging.new_file(target, inputs, overwrite))
        if validation:
            validation_file = stack.enter_context(staging.new_file(validation, inputs, overwrite))
        outcomes_of = partial(outcomes, wanted, unfinished_answers(tables))
        chosen = _longest_of_each_thread(tables, outcomes_of) if wanted.whole_threads else None
        held_out = _held_out_threads(tables, holdout) if holdout else set()
        for found in tables.stream(lambda part: list(outcomes_of(part))):
            for outcome in found:
                if isinstance(outcome, str):
                    tally.skipped[outcome] += 1
                elif chosen is not None and outcome.record not in chosen:
                    tally.skipped["part_of_a_thread"] += 1
                elif not tally.is_new(outcome):
                    tally.skipped["same_example"] += 1
                else:
                    is_held_out = outcome.thread in held_out
                    tally.add(outcome, is_held_out)
                    (validation_file if is_held_out else training_file).write(outcome.line)
        if not tally.lines:
            causes = ", ".join(f"{count:,} {reason}" for reason, count in tally.skipped.most_common())
            raise UsageError(f"no chat to write, so {target} was left alone; skipped: {causes}")
    return tally.frame(validation)
