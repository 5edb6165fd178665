"""Writes the completed chats of an extract as Mistral fine-tuning JSONL."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import staging
from jsonl_analytics.formats.mistral.bodies.body import read_body
from jsonl_analytics.formats.mistral.chat_examples import Example, UnusableError
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.declarations import INT, STRING
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.issues import Fault


class Wanted(NamedTuple):
    models: Sequence[str]
    since: datetime | None
    before: datetime | None


def _reason_to_skip(wanted: Wanted) -> pl.Expr:
    date = pl.col("request_date")
    tests = {
        "other_model": ~pl.col("model").is_in(wanted.models) if wanted.models else pl.lit(False),
        "outside_dates": (date < wanted.since if wanted.since else pl.lit(False))
        | (date >= wanted.before if wanted.before else pl.lit(False)),
        "not_a_chat": pl.col("endpoint") != "chat",
        "failed": pl.col("failed"),
        "repeat": pl.col("is_repeat"),
    }
    # A row without a model or a date cannot be shown to pass a filter on it.
    return pl.coalesce(pl.when(test.fill_null(True)).then(pl.lit(reason)) for reason, test in tests.items())


def _examples(wanted: Wanted, part: Part) -> tuple[list[tuple[bytes, set[str]]], Counter[str]]:
    rows = (
        part["requests"]
        .with_columns(reason=_reason_to_skip(wanted))
        .join(part["bodies"], on="record", maintain_order="left")
    )
    lines, skipped = [], Counter[str]()
    for reason, request, response in eager(rows.select("reason", "raw_request", "raw_response")).iter_rows():
        faults: list[Fault] = []
        try:
            if reason:
                raise UnusableError(reason)
            example = Example(read_body(request, "request", faults), read_body(response, "response", faults))
            if any(fault.code == "broken_stream" for fault in faults):
                raise UnusableError("unfinished")
            lines.append((msgspec.json.encode(example.line) + b"\n", example.mends))
        except UnusableError as error:
            skipped[str(error)] += 1
    return lines, skipped


def write_finetune(
    tables: Tables, target: Path, wanted: Wanted, overwrite: bool, inputs: Collection[Path]
) -> pl.DataFrame:
    seen: set[bytes] = set()
    skipped, mended = Counter[str](), Counter[str]()
    with staging.new_file(target, inputs, overwrite) as file:
        for lines, reasons in tables.stream(partial(_examples, wanted)):
            skipped += reasons
            for line, mends in lines:
                if (digest := hashlib.blake2b(line, digest_size=16).digest()) in seen:
                    skipped["same_example"] += 1
                else:
                    seen.add(digest)
                    mended.update(mends)
                    file.write(line)
        if not seen:
            causes = ", ".join(f"{count:,} {reason}" for reason, count in skipped.most_common())
            raise UsageError(f"no chat to write, so {target} was left alone; skipped: {causes}")
    rows = [("written", None, len(seen))]
    counted = [
        (outcome, *item)
        for outcome, found in (("mended", mended), ("skipped", skipped))
        for item in sorted(found.items())
    ]
    return pl.DataFrame(
        [*rows, *counted], schema={"outcome": STRING, "reason": STRING, "requests": INT}, orient="row"
    )
