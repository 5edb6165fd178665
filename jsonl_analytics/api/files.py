"""Reads the inputs on a runner, logs and exports alike."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import snapshot
from jsonl_analytics.exports.read import formats_as_stored, read_export
from jsonl_analytics.exports.snapshot import Snapshot
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.tables.reading import assembly
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.options import ReadOptions
from jsonl_analytics.tables.reading.reader import Reader
from jsonl_analytics.tables.reading.remote import read_remotely
from jsonl_analytics.tables.running.runners import LocalRunner, Runner

Progress = Callable[[int, int], None]


class Found(NamedTuple):
    files: list[File]
    used: list[Input]
    """The inputs that held a log."""
    exports: list[Snapshot]


def runner_for(executor: Any, processes: bool, inputs: list[Input], while_reading: ExitStack) -> Runner:
    if executor is None and processes:
        from jsonl_analytics.tables.running.processes import pool_when_it_pays

        input_bytes = sum(source.size or 0 for source in inputs)
        return LocalRunner(while_reading.enter_context(pool_when_it_pays(input_bytes)))
    if executor is None or (isinstance(executor, Executor) and not hasattr(executor, "_client")):
        return LocalRunner(lambda _: executor)
    from jsonl_analytics.tables.running import cluster

    if isinstance(executor, str):
        return cluster.connect(executor)
    client = getattr(executor, "_client", executor)  # Behind `Client.get_executor()`.
    if not hasattr(client, "scheduler_info"):
        raise UsageError(
            "executor= takes a Dask client, a scheduler's address or a concurrent.futures.Executor"
        )
    return cluster.ClusterRunner(client)


def read_files(inputs: list[Input], options: ReadOptions, runner: Runner, progress: Progress | None) -> Found:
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
                files.append(File(source.name, source.name, skipped="it is an export; name it to read it"))
            else:
                exports.append(snapshot.open_with_read_lock(source.path, source.name, holder=runner))
                files += _files_of_export(exports[-1], options, runner, keeps_numbers=not used)
                used.append(source)
    if options.shares_chunks and assembly.needs_files_apart(files):
        return read_files(inputs, replace(options, shares_chunks=False), runner, progress)
    return Found(files, used, exports)


def _files_of_export(
    export: Snapshot, options: ReadOptions, runner: Runner, keeps_numbers: bool
) -> list[File]:
    formats, only = formats_as_stored(export, options.formats), options.only_format
    others = [
        File(entry.file, entry.origin, skipped=f"its format is {entry.format}, not {only}")
        for entry in export.listing.inputs
        if only not in (None, entry.format)
    ]
    return others + read_export(
        export, formats, runner, lambda own: only in (None, own.format), keeps_numbers=keeps_numbers
    )
