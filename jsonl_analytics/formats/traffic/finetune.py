"""Writes the completed chats of some traffic as Mistral fine-tuning JSONL."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl
from xxhash import xxh3_128_digest

from jsonl_analytics.core.declarations import INT, STRING
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import staging
from jsonl_analytics.formats.traffic.calls import read_body
from jsonl_analytics.formats.traffic.chat_examples import Example, UnusableError, unfinished_exchanges
from jsonl_analytics.formats.traffic.cost import MODEL
from jsonl_analytics.frames import eager
from jsonl_analytics.validation.issues import Fault

_encode = msgspec.json.Encoder().encode


class Wanted(NamedTuple):
    models: Sequence[str]
    since: datetime | None
    before: datetime | None
    whole_threads: bool


def _reason_to_skip(wanted: Wanted) -> pl.Expr:
    date = pl.col("request_date")
    tests = {
        "other_model": ~MODEL.is_in(wanted.models) if wanted.models else pl.lit(False),
        "outside_dates": (date < wanted.since if wanted.since else pl.lit(False))
        | (date >= wanted.before if wanted.before else pl.lit(False)),
        "not_a_chat": pl.col("endpoint") != "chat",
        "failed": pl.col("failed"),
        "no_answer": ~pl.col("answered"),
        "repeat": pl.col("is_repeat"),
    }
    # A row without a model or a date cannot be shown to pass a filter on it.
    return pl.coalesce(pl.when(test.fill_null(True)).then(pl.lit(reason)) for reason, test in tests.items())


class Usable(NamedTuple):
    record: int
    thread: int
    line: bytes
    mends: set[str]
    turns: list[bytes]
    """A digest of the messages up to each answer."""
    ends_on_a_call: bool
    has_undefined_tools: bool


def _with_bodies(requests: pl.LazyFrame, part: Part, *columns: str) -> pl.DataFrame:
    rows = requests.join(part["bodies"], on="record", maintain_order="left")
    return eager(rows.select(*columns, "raw_request", "raw_response"))


def unfinished_answers(tables: Tables) -> frozenset[int]:
    """Of the whole log, since a filter may leave out the call that broke off and keep the next."""

    def of_part(part: Part) -> set[int]:
        has_other_reason = ~pl.col("finish_reason").is_in(["stop", "tool_calls"])
        suspects = part["requests"].filter(pl.col("truncated") | pl.col("failed") | has_other_reason)
        found: set[int] = set()
        for failed, request, response in _with_bodies(suspects, part, "failed").iter_rows():
            found.update(
                unfinished_exchanges(read_body(request, "", []), read_body(response, "", []), failed)
            )
        return found

    return frozenset().union(*(tables.unfiltered or tables).stream(of_part))


def outcomes(wanted: Wanted, unfinished: frozenset[int], part: Part) -> Iterator[Usable | str]:
    """For each call, its example or the reason to skip it."""
    requests = part["requests"].with_columns(reason=_reason_to_skip(wanted))
    for record, thread, reason, request, response in _with_bodies(
        requests, part, "record", "thread", "reason"
    ).iter_rows():
        try:
            yield reason or _usable(record, thread, _example(request, response, unfinished, wanted))
        except UnusableError as error:
            yield str(error)


def _example(
    request: str | None, response: str | None, unfinished: frozenset[int], wanted: Wanted
) -> Example:
    faults: list[Fault] = []
    example = Example(
        read_body(request, "request", faults), read_body(response, "response", faults), unfinished
    )
    if any(fault.code == "broken_stream" for fault in faults):
        raise UnusableError("unfinished")
    if wanted.whole_threads and example.has_undefined_tools:
        raise UnusableError("undefined_tool")
    if wanted.whole_threads and example.ends_on_a_call:
        raise UnusableError("ends_on_a_call")
    return example


def _usable(record: int, thread: int, example: Example) -> Usable:
    turns, digest = [], b""
    for message in example.line["messages"]:
        digest = xxh3_128_digest(digest + _encode(message))
        if message["role"] == "assistant":
            turns.append(digest)
    line = _encode(example.line) + b"\n"
    return Usable(
        record, thread, line, example.mends, turns, example.ends_on_a_call, example.has_undefined_tools
    )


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
