"""The fine-tuning example that each call gives, or the reason why it gives none."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
import polars as pl
from xxhash import xxh3_128_digest

from jsonl_analytics.formats.mistral.analysis.cost import MODEL
from jsonl_analytics.formats.mistral.bodies.body import read_body
from jsonl_analytics.formats.mistral.chat_examples import Example, UnusableError, unfinished_exchanges
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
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
