"""Reads on a cluster, where no text may pass through the client."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.sources.members import Advance
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.tables.part import with_frames, without_frames
from jsonl_analytics.tables.reading import ranges
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.options import ReadOptions
from jsonl_analytics.tables.reading.reader import Reader
from jsonl_analytics.tables.running.runners import LocalRunner, Runner, Task
from jsonl_analytics.tables.running.storage import Packed


def read_remotely(
    inputs: Sequence[Input], options: ReadOptions, runner: Runner, advance: Advance
) -> Iterator[File]:
    """Large plain files go out in ranges. A worker reads any others whole, some neighbours at a time."""
    batches = list(_batches(inputs, options))
    whole = runner.keep(
        Task(partial(_read_batch, some, options)) for in_ranges, some in batches if not in_ranges
    )
    for in_ranges, some in batches:
        if in_ranges:
            yield from Reader(options, runner, advance).read(some)
            continue
        files, handles = next(whole)
        for file in files:
            file.parts = with_frames(file.parts, [handles.pop(0) for _ in file.parts])
            yield file
        advance(sum(source.size or 0 for source in some))


def _batches(inputs: Sequence[Input], options: ReadOptions) -> Iterator[tuple[bool, list[Input]]]:
    for in_ranges, same in groupby(inputs, lambda source: ranges.plan(source, options) is not None):
        batch, size = [], 0
        for source in same:
            if source.size is None and not source.within:
                raise UsageError(f"{source.name}: workers cannot read a pipe; give a file on shared storage")
            batch.append(source)
            size += source.size or 0
            if not in_ranges and size > options.chunk_bytes:
                yield in_ranges, batch
                batch, size = [], 0
        if batch:
            yield in_ranges, batch


def _read_batch(inputs: list[Input], options: ReadOptions, _: object) -> tuple[list[File], list[Any]]:
    for source in inputs:
        if source.path and not os.path.lexists(source.path):
            raise InputError(f"{source.name}: a worker cannot see {source.path}; put it on shared storage")
    files = Reader(options, LocalRunner(hold=Packed.of, threads=1), lambda _: None).read(inputs)
    all_frames = []
    for file in files:
        file.parts, frames = without_frames(file.parts)
        all_frames += frames
    return files, all_frames
