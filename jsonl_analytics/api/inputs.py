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
from jsonl_analytics.exports import manifest
from jsonl_analytics.exports.read import StoredExport, formats_as_stored, open_for_reading, read_export
from jsonl_analytics.reading import assembly
from jsonl_analytics.reading.files import File, ReadOptions
from jsonl_analytics.reading.reader import read_logs
from jsonl_analytics.running.runners import LocalRunner, Runner
from jsonl_analytics.running.storage import writing_to_temporary_files
from jsonl_analytics.sources import records
from jsonl_analytics.sources.paths import Input, expand, real_path, reason
from jsonl_analytics.sources.stores import Location

Readable = Any
"""`read` takes a path, a frame of Polars or pandas, or a list of paths or of dicts."""
Progress = Callable[[int, int], None]


class ReadFiles(NamedTuple):
    files: list[File]
    used: list[Input]
    """These inputs held a log."""
    exports: list[StoredExport]


def inputs_of(arguments: Iterable[Readable], formats: Collection[Format], has_schema: bool) -> list[Input]:
    sources: list[str | os.PathLike[str] | Input] = []
    in_memory = 0
    for item in _flattened(arguments):
        if isinstance(item, str | os.PathLike):
            sources.append(item)
            continue
        in_memory += 1
        name = "records" if in_memory == 1 else f"records {in_memory}"
        data = records.json_lines(_records(item, formats, has_schema), name)
        sources.append(Input(None, name, size=len(data), data=data))
    return expand(sources, manifest.is_export)


def _flattened(arguments: Iterable[Readable]) -> Iterator[Readable]:
    """Give each path, frame and list of records, however the arguments nest them."""
    for item in arguments:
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


def without_files(inputs: list[Input], paths: Iterable[Location]) -> list[Input]:
    known = set(map(real_path, paths))
    return [source for source in inputs if source.path is None or real_path(source.path) not in known]


def readable_twice(inputs: list[Input], while_reading: ExitStack) -> list[Input]:
    """Keep what comes through a pipe in a temporary file."""
    return [_copied(source, while_reading) if source.is_pipe else source for source in inputs]


def _copied(pipe: Input, while_reading: ExitStack) -> Input:
    path = Path(while_reading.enter_context(tempfile.TemporaryDirectory(prefix="jsonl-analytics-")), "piped")
    with ExitStack() as stack:
        try:
            stream = stack.enter_context(pipe.path.open("rb")) if pipe.path else sys.stdin.buffer
        except OSError as error:
            raise InputError(f"{pipe.name}: {reason(error)}") from None
        with writing_to_temporary_files(), path.open("wb") as file:
            shutil.copyfileobj(stream, file)
    return replace(pipe, path=path, size=path.stat().st_size)


def runner_for(executor: Any, processes: bool, inputs: list[Input], while_reading: ExitStack) -> Runner:
    """Choose where the work runs. Closing `while_reading` ends any worker processes."""
    if executor is None and processes:
        from jsonl_analytics.running.processes import pool_when_it_pays

        input_bytes = sum(source.size or 0 for source in inputs)
        return LocalRunner(while_reading.enter_context(pool_when_it_pays(input_bytes)))
    if executor is None or (isinstance(executor, Executor) and not hasattr(executor, "_client")):
        return LocalRunner(lambda task: executor if task.text_bytes else None)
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

    # Shared chunks may call for a second reading, which a pipe cannot give.
    if any(source.is_pipe for source in inputs):
        options = replace(options, shares_chunks=False)
    files: list[File] = []
    used, exports = [], []
    for are_exports, neighbours in groupby(inputs, lambda source: source.is_folder):
        sources = list(neighbours)
        if not are_exports:
            logs = read_logs(sources, options, runner, advance)
            files += logs
            origins = {file.origin for file in logs if file.format}
            used += [source for source in sources if source.name in origins]
            continue
        for source in sources:
            if source.within or not source.path:
                # Beside the logs that it was made from, it would count them twice.
                segment = LogSegment.of(source.name, source.name)
                files.append(File(segment, skipped="it is an export; name it to read it"))
            else:
                exports.append(open_for_reading(source.path, source.name, holder=runner))
                files += _files_of_export(exports[-1], options, runner, keeps_numbers=not used)
                used.append(source)
    if options.shares_chunks and assembly.needs_files_apart(files):
        return read_files(inputs, replace(options, shares_chunks=False), runner, progress)
    return ReadFiles(files, used, exports)


def _files_of_export(
    export: StoredExport, options: ReadOptions, runner: Runner, keeps_numbers: bool
) -> list[File]:
    def is_wanted(log: LogSegment) -> bool:
        return options.only_format in (None, log.format)

    unwanted = [
        File(
            LogSegment.of(log.file, log.origin),
            skipped=f"its format is {log.format}, not {options.only_format}",
        )
        for log in export.manifest.inputs
        if not is_wanted(log)
    ]
    formats = formats_as_stored(export, options.formats)
    return unwanted + read_export(export, formats, runner, is_wanted, keeps_numbers=keeps_numbers)
