"""Chooses among the completed chats of some traffic, and writes them as Mistral fine-tuning JSONL."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from itertools import chain
from typing import IO, NamedTuple

import polars as pl
from xxhash import xxh3_128_digest

from jsonl_analytics.core.declarations import INT, STRING
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import staging
from jsonl_analytics.formats.traffic import chat_examples
from jsonl_analytics.formats.traffic.chat_examples import DIGEST_BYTES, Example, UnusableError
from jsonl_analytics.formats.traffic.cost import MODEL
from jsonl_analytics.frames import eager
from jsonl_analytics.redacting.texts import Redactor, in_words
from jsonl_analytics.sources.stores import Location

Outcomes = Iterator[tuple[int, int, Example | str]]
"""Each call has its record, its thread, and either its example or the reason to skip it."""

_COUNTS = ("requests", "repeating_a_prefix", "ending_on_a_call", "with_undefined_tools", "held_out")
_SCHEMA = {"outcome": STRING, "reason": STRING, **dict.fromkeys(_COUNTS, INT), "validation_file": STRING}


class ChatChoice(NamedTuple):
    models: Sequence[str]
    since: datetime | None
    before: datetime | None
    whole_threads: bool


def write_finetune(
    tables: Tables,
    target: Location,
    choice: ChatChoice,
    holdout: float | None,
    overwrite: bool,
    inputs: Collection[Location],
    redact: bool,
) -> pl.DataFrame:
    validation = None
    tally, redactor = _Tally(), Redactor()
    with ExitStack() as stack:
        training_file = validation_file = stack.enter_context(staging.new_file(target, inputs, overwrite))
        if holdout:
            validation = target.with_name(f"{target.name.removesuffix('.jsonl')}.validation.jsonl")
            validation_file = stack.enter_context(staging.new_file(validation, inputs, overwrite))
        outcomes_of = partial(_outcomes, choice, _unfinished_exchanges(tables))
        longest = _longest_of_each_thread(tables, outcomes_of) if choice.whole_threads else None
        held_out = _held_out_threads(tables, holdout) if holdout else set()
        for outcomes in tables.stream(lambda part: list(outcomes_of(part))):
            lines: dict[IO[bytes], list[bytes]] = defaultdict(list)
            for record, thread, outcome in outcomes:
                if isinstance(outcome, str):
                    tally.skipped[outcome] += 1
                elif longest is not None and record not in longest:
                    tally.skipped["part_of_a_thread"] += 1
                elif tally.has(outcome):
                    tally.skipped["same_example"] += 1
                else:
                    tally.add(outcome, thread in held_out)
                    lines[validation_file if thread in held_out else training_file].append(outcome.line)
            for file, of_file in lines.items():
                file.writelines(
                    redactor.texts(pl.Series(of_file).cast(STRING)).cast(pl.Binary) if redact else of_file
                )
        if not tally.written["requests"]:
            causes = ", ".join(f"{count:,} {reason}" for reason, count in tally.skipped.most_common())
            raise UsageError(f"no chat to write, so {target} was left alone; skipped: {causes}")
    if redact:
        warnings.warn(in_words(redactor.counts), stacklevel=1)
    return tally.frame(validation)


def share_in(holdout: object) -> float:
    text, share = str(holdout).strip(), math.nan
    with suppress(ValueError):
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 < share < 1:
        raise UsageError(f"--holdout takes a share above 0% and below 100%, such as 10%, not {holdout!r}")
    return share


def _unfinished_exchanges(tables: Tables) -> set[int]:
    """Search the whole log, since a filter may leave out the call that broke off and keep the next."""
    has_other_reason = ~pl.col("finish_reason").is_in(chat_examples.COMPLETE_REASONS)

    def exchanges(part: Part) -> set[int]:
        suspects = part["requests"].filter(pl.col("truncated") | pl.col("failed") | has_other_reason)
        digests: set[int] = set()
        for has_failed, request, response in _with_bodies(suspects, part, "failed").iter_rows():
            digests.update(chat_examples.unfinished_exchanges(request, response, has_failed))
        return digests

    return set().union(*(tables.unfiltered or tables).stream(exchanges))


def _outcomes(choice: ChatChoice, unfinished: set[int], part: Part) -> Outcomes:
    def outcome(request: str | None, response: str | None) -> Example | str:
        try:
            example = chat_examples.example_of(request, response, unfinished)
        except UnusableError as error:
            return str(error)
        if choice.whole_threads and example.has_undefined_tools:
            return "undefined_tool"
        return "ends_on_a_call" if choice.whole_threads and example.ends_on_a_call else example

    requests = part["requests"].with_columns(reason=_reason_to_skip(choice))
    calls = _with_bodies(requests, part, "record", "thread", "reason")
    for record, thread, reason, request, response in calls.iter_rows():
        yield record, thread, reason or outcome(request, response)


def _reason_to_skip(choice: ChatChoice) -> pl.Expr:
    date = pl.col("request_date")
    tests = {
        "other_model": ~MODEL.is_in(choice.models) if choice.models else pl.lit(False),
        "outside_dates": (date < choice.since if choice.since else pl.lit(False))
        | (date >= choice.before if choice.before else pl.lit(False)),
        "not_a_chat": pl.col("endpoint") != "chat",
        "failed": pl.col("failed"),
        "no_answer": ~pl.col("answered"),
        "repeat": pl.col("is_repeat"),
    }
    # A row without a model or a date cannot be shown to pass a filter on it.
    return pl.coalesce(pl.when(test.fill_null(True)).then(pl.lit(reason)) for reason, test in tests.items())


def _with_bodies(requests: pl.LazyFrame, part: Part, *columns: str) -> pl.DataFrame:
    rows = requests.join(part["bodies"], on="record", maintain_order="left")
    return eager(rows.select(*columns, "raw_request", "raw_response"))


def _longest_of_each_thread(tables: Tables, outcomes_of: Callable[[Part], Outcomes]) -> set[int]:
    """Give the record of each thread's example with most answers. The later call wins a tie."""

    def lengths(part: Part) -> list[tuple[int, int, int]]:
        return [
            (thread, len(outcome.turns), record)
            for record, thread, outcome in outcomes_of(part)
            if isinstance(outcome, Example)
        ]

    best: dict[int, tuple[int, int]] = {}
    for thread, length, record in chain.from_iterable(tables.stream(lengths)):
        best[thread] = max((length, record), best.get(thread, (0, 0)))
    return {record for _, record in best.values()}


def _held_out_threads(tables: Tables, share: float) -> set[int]:
    """Draw by a digest of a thread's first call: it holds as the log grows, and look-alikes share it."""
    length = pl.col("history_hashes").str.len_bytes().fill_null(0)
    digest = pl.col("answer_hashes").str.head(8).str.to_integer(base=16)

    def first_calls(calls: pl.LazyFrame) -> pl.LazyFrame:
        return calls.sort("length", "digest").unique("thread", keep="first")

    def of_part(part: Part) -> pl.LazyFrame:
        return first_calls(part["requests"].select("thread", length=length, digest=digest).drop_nulls())

    threads = first_calls((tables.unfiltered or tables).gather(of_part).lazy()).collect()
    return set(threads.filter(pl.col("digest") < share * 2**32)["thread"])


class _Tally:
    def __init__(self) -> None:
        self.written, self.mended, self.skipped = Counter[str](), Counter[str](), Counter[str]()
        self._line_digests: set[bytes] = set()
        self._turns: list[bytes] = []

    def has(self, example: Example) -> bool:
        return xxh3_128_digest(example.line) in self._line_digests

    def add(self, example: Example, is_held_out: bool) -> None:
        self._line_digests.add(xxh3_128_digest(example.line))
        self._turns.append(example.turns)
        self.mended.update(example.mends)
        self.written["requests"] += 1
        self.written["ending_on_a_call"] += example.ends_on_a_call
        self.written["with_undefined_tools"] += example.has_undefined_tools
        self.written["held_out"] += is_held_out

    def frame(self, validation: Location | None) -> pl.DataFrame:
        written = {"outcome": "written", **self.written, "repeating_a_prefix": self._repeating_a_prefix()}
        rows = [written | {"validation_file": validation and str(validation)}]
        for outcome, counts in (("mended", self.mended), ("skipped", self.skipped)):
            for reason, count in sorted(counts.items()):
                rows.append({"outcome": outcome, "reason": reason, "requests": count})
        return pl.DataFrame(rows, _SCHEMA)

    def _repeating_a_prefix(self) -> int:
        """Count the examples that start with the whole of another."""
        wholes = {turns[-DIGEST_BYTES:] for turns in self._turns}
        count = 0
        for turns in self._turns:
            starts = range(0, len(turns) - DIGEST_BYTES, DIGEST_BYTES)
            count += any(turns[at : at + DIGEST_BYTES] in wholes for at in starts)
        return count
