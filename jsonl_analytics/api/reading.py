"""Paths to datasets."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from jsonl_analytics.analysis.lmchallenge.selection import check_patterns
from jsonl_analytics.analysis.registry import ANALYSES
from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.provenance import PathLike, Provenance
from jsonl_analytics.engine import assembly
from jsonl_analytics.engine.files import LoadedFile, Options
from jsonl_analytics.engine.forks import require_live_threads
from jsonl_analytics.engine.runners import LocalRunner, Runner
from jsonl_analytics.errors import UsageError
from jsonl_analytics.export import manifest
from jsonl_analytics.export.read import read_export
from jsonl_analytics.loaders import registry
from jsonl_analytics.sources import chunks
from jsonl_analytics.sources.paths import Input, expand


@dataclass(frozen=True)
class Request:
    paths: Sequence[PathLike]
    format: str | None = None
    merge: bool = False
    select: Sequence[str] = ()
    drop_repeats: bool = False
    executor: Any = None
    expected_format: str | None = None
    """One for which the keys alone must fit."""
    keep_source: bool = True
    """Whether the on-demand tables can be asked for."""
    may_spawn: bool = False
    progress: Callable[[int], Callable[[int], None]] = lambda _total: lambda _done: None
    """Gets the input's size in bytes, and gives the function to tell of each step."""


def read(
    *paths: PathLike | Iterable[PathLike],
    format: str | None = None,
    merge: bool = False,
    select: str | Sequence[str] = (),
    drop_repeats: bool = False,
    executor: Any = None,
) -> Dataset:
    """Read and validate files, folders, globs, archives or exports; `-` is standard input.

    `format` overrides detection for a named file, and picks that format's files from a folder.
    `merge` pools LM Challenge files into one run. `select` takes `lmc grep` patterns.
    `drop_repeats` leaves out Mistral requests that repeat an earlier one.
    `executor` is a Dask client, a Dask scheduler's address or a `concurrent.futures.Executor`.
    """
    flat = [path for item in paths for path in ([item] if isinstance(item, str | os.PathLike) else item)]
    datasets = read_all(
        Request(flat, format, merge, [select] if isinstance(select, str) else select, drop_repeats, executor)
    )
    if len(datasets) > 1:
        datasets[0].close()
        raise UsageError(
            f"the input mixes formats ({', '.join(d.format for d in datasets)}); choose one with format="
        )
    return datasets[0]


def read_all(request: Request) -> list[Dataset]:
    """A dataset for each format. They share their storage, so closing one closes all."""
    if request.format is not None:
        registry.by_name(request.format)
    check_patterns(request.select)
    require_live_threads()
    inputs = expand(request.paths, manifest.is_export)
    size = sum(source.size for source in inputs)
    with ExitStack() as stack, ExitStack() as on_failure:
        runner = _runner(request, size, stack)
        on_failure.callback(runner.close)
        loaded = list(_load(inputs, runner, request, request.progress(size)))
        corpora, skipped = assembly.assemble(
            [file for _, files in loaded for file in files], runner, request.merge
        )
        used = [
            source.path for source, files in loaded if source.path and any(file.format_name for file in files)
        ]
        provenance = _with_stored(
            Provenance(used, skipped, {}),
            [source for source, files in loaded if any(file.format_name for file in files)],
        )
        if request.merge:
            provenance = provenance.with_setting("merge", "yes")
        datasets = [Dataset(corpus, provenance) for corpus in corpora]
        if request.select:
            datasets = where_it_applies(datasets, "select", lambda dataset: dataset.select(*request.select))
        if request.drop_repeats:
            datasets = where_it_applies(datasets, "drop_repeats", Dataset._without_repeats)
        on_failure.pop_all()
    return datasets


def _with_stored(provenance: Provenance, sources: list[Input]) -> Provenance:
    """Add what exports remember: the files that they skipped, and the settings built into their tables."""
    stored = {s.name: manifest.load(s.path, s.name) for s in sources if s.path and s.path.is_dir()}
    for export in stored.values():
        provenance = replace(provenance, skipped=export.skipped_files | provenance.skipped)
    for setting in ("merge", "select", "drop_repeats"):
        values = {
            name: export.settings[setting] for name, export in stored.items() if setting in export.settings
        }
        if len(values) == len(sources) and len(set(values.values())) == 1:
            provenance = provenance.with_setting(setting, next(iter(values.values())))
        elif values:
            described = ", ".join(f"{value} (in {name})" for name, value in values.items())
            provenance = provenance.with_setting(setting, described)
    return provenance


def where_it_applies(
    datasets: list[Dataset], option: str, change: Callable[[Dataset], Dataset]
) -> list[Dataset]:
    """Change the datasets whose analysis has this option. If none has, the first one says why not."""
    applies = [bool(getattr(ANALYSES[dataset.format], option)) for dataset in datasets]
    return [
        change(dataset) if own or not any(applies) else dataset
        for dataset, own in zip(datasets, applies, strict=True)
    ]


def _runner(request: Request, size: int, stack: ExitStack) -> Runner:
    executor = request.executor
    if executor is None and request.may_spawn:
        from jsonl_analytics.engine import processes

        return LocalRunner(stack.enter_context(processes.decoder(size)))
    if executor is None or (isinstance(executor, Executor) and not hasattr(executor, "_client")):
        return LocalRunner(lambda *_: executor)
    from jsonl_analytics.engine import cluster

    if isinstance(executor, str):
        return cluster.connect(executor)
    client = getattr(executor, "_client", executor)  # Behind `Client.get_executor()`.
    if not hasattr(client, "scheduler_info"):
        raise UsageError(
            "executor= takes a Dask client, a scheduler's address or a concurrent.futures.Executor"
        )
    return cluster.ClusterRunner(client)


def _load(
    inputs: list[Input], runner: Runner, request: Request, advance: Callable[[int], None]
) -> Iterator[tuple[Input, list[LoadedFile]]]:
    exports = [source for source in inputs if source.path and source.path.is_dir()]
    options = Options(request.format, request.keep_source, chunks.CHUNK_BYTES, request.expected_format)
    files = runner.read(
        [source for source in inputs if not (exports and source in exports)], options, advance
    )
    for source in inputs:
        if not source.path or source not in exports:
            yield source, next(files)
        elif source.within:
            # Beside the logs that it was made from, it would count them twice.
            yield (
                source,
                [LoadedFile(source.name, source.name, None, skipped="it is an export; name it to read it")],
            )
        else:
            yield source, list(read_export(source.path, source.name, runner, request.format))
