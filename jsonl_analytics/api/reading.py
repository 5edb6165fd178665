"""Paths to datasets."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from typing import Any
from weakref import WeakSet

from jsonl_analytics.api import provenance
from jsonl_analytics.api.applying import facts_given, with_options, with_questions
from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.inputs import Readable, inputs_of
from jsonl_analytics.api.options import check_options
from jsonl_analytics.api.provenance import FactTable
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports.read import read_export
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.questions.ahead import check_questions
from jsonl_analytics.questions.sql_text import names_in
from jsonl_analytics.reporting.model import Passages
from jsonl_analytics.sources import chunks
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.stats.gates import strings_of
from jsonl_analytics.tables.reading import assembly
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.options import ReadOptions
from jsonl_analytics.tables.reading.preview import possible_formats
from jsonl_analytics.tables.reading.reader import Reader
from jsonl_analytics.tables.reading.remote import read_remotely
from jsonl_analytics.tables.running.runners import LocalRunner, Runner

Progress = Callable[[int, int], None]


def read(
    *paths: Readable,
    format: str | None = None,
    merge: bool = False,
    select: str | Sequence[str] = (),
    drop_repeats: bool = False,
    executor: Any = None,
    tables: Collection[str] | None = None,
    where: str | Sequence[str] = (),
    join: FactTable | Sequence[FactTable] = None,
    source_text: bool | None = None,
) -> Dataset:
    """Read and validate files, folders, globs, archives or exports; `-` is standard input.

    A frame of Polars or pandas, or a list of dicts, is read as the records of a file.
    `format` overrides detection for a named file, and picks that format's files from a folder.
    `merge` pools LM Challenge files into one run. `select` takes `lmc grep` patterns.
    `drop_repeats` leaves out Mistral requests that repeat an earlier one.
    `executor` is a Dask client, a Dask scheduler's address or a `concurrent.futures.Executor`.
    `tables` names the [optional tables](columns.md) to build: by default all, as an export needs them.
    A report needs none. `source_text` keeps what `write_jsonl` needs: by default, unless `tables` is given.
    `where` and `join` are as the methods of `Dataset`, and take one or several.
    """
    datasets = read_all(
        *paths,
        format=format,
        merge=merge,
        select=select,
        drop_repeats=drop_repeats,
        executor=executor,
        tables=tables,
        where=where,
        join=join,
        source_text=source_text,
    )
    if len(datasets) > 1:
        datasets[0].close()
        formats = ", ".join(dataset.format for dataset in datasets)
        raise UsageError(f"the input mixes formats ({formats}); choose one with format=")
    return datasets[0]


def read_all(
    *paths: Readable,
    format: str | None = None,
    merge: bool = False,
    select: str | Sequence[str] = (),
    drop_repeats: bool = False,
    executor: Any = None,
    tables: Collection[str] | None = None,
    where: str | Sequence[str] = (),
    join: FactTable | Sequence[FactTable] = None,
    source_text: bool | None = None,
    for_query: str | None = None,
    expect: str | None = None,
    processes: bool = False,
    progress: Progress | None = None,
) -> list[Dataset]:
    """As `read`, with a dataset for each format. They share their storage, so closing one closes all.

    `for_query` is SQL that will be run: it is checked first, and the tables that it names are built too.
    `expect` names a format whose keys alone make a file one of its own, while other formats are read too.
    `processes` lets a large input be decoded in spawned processes, which import your main module again.
    `progress` is called with the bytes that are done and their total, which is 0 if it is not known.
    It starts again from 0 in the rare case that the input has to be read twice.
    """
    patterns, conditions = strings_of("select", select), strings_of("where", where)
    check_options(select=patterns)
    options = ReadOptions(
        FORMATS,
        _wanted(tables, source_text, for_query),
        chunks.CHUNK_BYTES,
        only_format=_known(format),
        expected_format=_known(expect),
        merge=merge,
    )
    inputs, all_facts = inputs_of(paths, options.formats.values()), facts_given(join)
    # An export is quick to open, and may have joined columns that no format declares.
    if (all_facts or conditions or for_query) and not any(source.is_folder for source in inputs):
        check_questions(possible_formats(inputs, options), all_facts, conditions, for_query)
    with ExitStack() as while_reading, ExitStack() as on_failure:
        runner = _runner(executor, processes, sum(source.size or 0 for source in inputs), while_reading)
        on_failure.callback(runner.close)
        runner.require_open()
        files, used = _read_files(inputs, options, runner, progress)
        all_tables, skipped = assembly.assemble(files, runner, merge)
        origin = provenance.of_inputs(used, skipped)
        if merge:
            origin = origin.with_setting("merge", True)
        unloaded: WeakSet[Passages] = WeakSet()
        datasets = [Dataset(own, origin, unloaded) for own in all_tables]
        datasets = with_options(datasets, select=patterns or None, drop_repeats=drop_repeats or None)
        datasets = with_questions(datasets, all_facts, conditions)
        on_failure.pop_all()
    return datasets


def _known(format: str | None) -> str | None:
    if format is not None and format not in FORMATS:
        raise UsageError(f"unknown format {format!r}; use one of {', '.join(FORMATS)}")
    return format


def _wanted(tables: Collection[str] | None, source_text: bool | None, query: str | None) -> frozenset[str]:
    known = dict.fromkeys(name for format in FORMATS.values() for name in format.public_tables)
    wanted = frozenset(known if tables is None else strings_of("tables", tables))
    if unknown := wanted - known.keys():
        raise UsageError(f"no format has the table {min(unknown)!r}; use some of {', '.join(known)}")
    if source_text or (source_text is None and tables is None):
        wanted |= {"_lines"}
    return wanted | (names_in(query or "") & known.keys())


def _runner(executor: Any, processes: bool, input_bytes: int, while_reading: ExitStack) -> Runner:
    if executor is None and processes:
        from jsonl_analytics.tables.running.processes import pool_when_it_pays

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


def _read_files(
    inputs: list[Input], options: ReadOptions, runner: Runner, progress: Progress | None
) -> tuple[list[File], list[Input]]:
    """Also gives the inputs that held a log."""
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
    if any(source.size is None and not (source.within or source.is_folder) for source in inputs):
        options = replace(options, shares_chunks=False)
    files: list[File] = []
    used = []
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
                files += read_export(source.path, source.name, runner, options)
                used.append(source)
    if options.shares_chunks and assembly.needs_files_apart(files):
        return _read_files(inputs, replace(options, shares_chunks=False), runner, progress)
    return files, used
