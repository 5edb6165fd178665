"""Turns what `read` is given into inputs, and reads those on a runner, logs and exports alike."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from jsonl_analytics.api.frames import is_a_built_in_table
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import LogSegment
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.exports import manifest, read
from jsonl_analytics.exports.read import Snapshot, formats_as_stored, read_export
from jsonl_analytics.reading import assembly
from jsonl_analytics.reading.files import File, ReadOptions
from jsonl_analytics.reading.reader import Reader, read_remotely
from jsonl_analytics.running.runners import LocalRunner, Runner
from jsonl_analytics.running.storage import no_room
from jsonl_analytics.sources import records
from jsonl_analytics.sources.paths import Input, expand, real_path, reason

Readable = Any
"""A path, a frame of Polars or pandas, or a list of paths or of dicts."""


def inputs_of(given: Iterable[Readable], formats: Collection[Format], has_schema: bool) -> list[Input]:
    found: list[str | os.PathLike[str] | Input] = []
    in_memory = 0
    for item in _flattened(given):
        if isinstance(item, str | os.PathLike):
            found.append(item)
            continue
        in_memory += 1
        name = "records" if in_memory == 1 else f"records {in_memory}"
        data = records.json_lines(_records(item, formats, has_schema), name)
        found.append(Input(None, name, size=len(data), data=data))
    return expand(found, manifest.is_export)


def without_files(inputs: list[Input], paths: Iterable[Path]) -> list[Input]:
    known = set(map(real_path, paths))
    return [source for source in inputs if source.path is None or real_path(source.path) not in known]


def _flattened(given: Iterable[Readable]) -> Iterator[Readable]:
    """Paths, frames, and lists of records."""
    for item in given:
        if isinstance(item, str | os.PathLike) or records.is_frame(item):
            yield item
        elif isinstance(item, Mapping | bytes) or not isinstance(item, Iterable):
            raise UsageError(f"read() takes paths, a frame or a list of dicts, and got {type(item).__name__}")
        else:
            items = list(item)
            are_records = any(isinstance(inner, Mapping) for inner in items)
            yield from [items] if are_records else _flattened(items)


def _records(item: Readable, formats: Collection[Format], has_schema: bool) -> Iterable[Any]:
    if isinstance(item, list):
        return item
    if is_a_built_in_table(item) and not has_schema:
        raise UsageError(
            "the frame is a dataset's table, not records; pass it straight to report() or an analysis"
        )

    @cache
    def allows_null(path: tuple[str, ...]) -> bool:
        return any(format.rules.allows_null(path) for format in formats)

    return records.records_of_frame(item, allows_null)


Progress = Callable[[int, int], None]


class ReadFiles(NamedTuple):
    files: list[File]
    used: list[Input]
    """The inputs that held a log."""
    exports: list[Snapshot]


def runner_for(executor: Any, processes: bool, inputs: list[Input], while_reading: ExitStack) -> Runner:
    if executor is None and processes:
        from jsonl_analytics.running.processes import pool_when_it_pays

        input_bytes = sum(source.size or 0 for source in inputs)
        return LocalRunner(while_reading.enter_context(pool_when_it_pays(input_bytes)))
    if executor is None or (isinstance(executor, Executor) and not hasattr(executor, "_client")):
        return LocalRunner(lambda _: executor)
    from jsonl_analytics.running import cluster

    if isinstance(executor, str):
        return cluster.connect(executor)
    client = getattr(executor, "_client", executor)  # Behind `Client.get_executor()`.
    if not hasattr(client, "scheduler_info"):
        raise UsageError(
            "executor= takes a Dask client, a scheduler's address or a concurrent.futures.Executor"
        )
    return cluster.ClusterRunner(client)


def read_files(
    inputs: list[Input], options: ReadOptions, runner: Runner, progress: Progress | None
) -> ReadFiles:
    total, done = sum(source.size or 0 for source in inputs), 0

    def advance(step: int) -> None:
        nonlocal done
        done += step
        if progress:
            progress(done, total)

    def read_logs(logs: list[Input], options: ReadOptions) -> list[File]:
        if runner.is_remote:
            return list(read_remotely(logs, options, runner, advance))
        return Reader(options, runner, advance).read(logs)

    # Shared chunks may call for a second reading, which a pipe cannot give.
    if any(source.is_pipe for source in inputs):
        options = replace(options, shares_chunks=False)
    files: list[File] = []
    used, exports = [], []
    for are_exports, same in groupby(inputs, lambda source: source.is_folder):
        sources = list(same)
        if not are_exports:
            logs = read_logs(sources, options)
            files += logs
            origins = {file.origin for file in logs if file.format}
            used += [source for source in sources if source.name in origins]
            continue
        for source in sources:
            if source.within or not source.path:
                # Beside the logs that it was made from, it would count them twice.
                files.append(
                    File(
                        LogSegment.of(source.name, source.name), skipped="it is an export; name it to read it"
                    )
                )
            else:
                exports.append(read.open_with_read_lock(source.path, source.name, holder=runner))
                files += _files_of_export(exports[-1], options, runner, keeps_numbers=not used)
                used.append(source)
    if options.shares_chunks and assembly.needs_files_apart(files):
        return read_files(inputs, replace(options, shares_chunks=False), runner, progress)
    return ReadFiles(files, used, exports)


def _files_of_export(
    export: Snapshot, options: ReadOptions, runner: Runner, keeps_numbers: bool
) -> list[File]:
    formats, only = formats_as_stored(export, options.formats), options.only_format
    others = [
        File(LogSegment.of(entry.file, entry.origin), skipped=f"its format is {entry.format}, not {only}")
        for entry in export.listing.inputs
        if only not in (None, entry.format)
    ]
    return others + read_export(
        export, formats, runner, lambda own: only in (None, own.format), keeps_numbers=keeps_numbers
    )


def readable_twice(inputs: list[Input], while_reading: ExitStack) -> list[Input]:
    """With what comes through a pipe kept in a temporary file."""
    found = []
    for source in inputs:
        if source.is_pipe:
            folder = while_reading.enter_context(tempfile.TemporaryDirectory(prefix="jsonl-analytics-"))
            source = _copied(source, Path(folder, "piped"))
        found.append(source)
    return found


def _copied(pipe: Input, path: Path) -> Input:
    with ExitStack() as stack:
        try:
            stream = stack.enter_context(pipe.path.open("rb")) if pipe.path else sys.stdin.buffer
        except OSError as error:
            raise InputError(f"{pipe.name}: {reason(error)}") from None
        try:
            with path.open("wb") as file:
                shutil.copyfileobj(stream, file)
        except OSError as error:
            raise no_room(error) from None
    return replace(pipe, path=path, size=path.stat().st_size)
