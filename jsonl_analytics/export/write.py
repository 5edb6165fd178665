"""Writes an export: one folder a table, and a manifest."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import polars as pl

from jsonl_analytics.analysis.registry import Prices
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.errors import InputError, OutputError
from jsonl_analytics.export import manifest, staging
from jsonl_analytics.export.manifest import Group, InputEntry, Manifest, PartEntry, StoredFile, TableEntry
from jsonl_analytics.export.spreadsheet import CsvTable
from jsonl_analytics.export.tables import Tables
from jsonl_analytics.loaders.format import Part, Table
from jsonl_analytics.version import __version__

Files = defaultdict[str, list[StoredFile]]


@dataclass(frozen=True)
class Export:
    target: Path
    storage: str
    overwrite: bool
    has_text: bool
    prices: Prices = None
    settings: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


def check_target(target: Path, overwrite: bool) -> None:
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    if not manifest.is_export(target):
        raise OutputError(
            f"{target}: exists and is not an export, so even --overwrite leaves it; choose another target"
        )
    if not overwrite:
        raise OutputError(f"{target}: already exists; pass --overwrite (overwrite=True) to replace it")
    try:
        tables = manifest.load(target, str(target)).tables
    except InputError as error:
        raise OutputError(f"{error}; it is not replaced") from None
    ours = {manifest.NAME, *(file.path for table in tables.values() for file in table.files)}
    for path in (
        path.relative_to(target) for path in target.rglob("*") if path.is_symlink() or not path.is_dir()
    ):
        if path.as_posix() not in ours and path.name not in (".DS_Store", "Thumbs.db"):
            raise OutputError(f"{target}: {path} is not part of the export, and would be lost; move it first")


def write(corpora: Sequence[Corpus], export: Export, inputs: Collection[Path]) -> Manifest:
    check_target(export.target, export.overwrite)
    salt = None if export.has_text else secrets.token_bytes(16)
    sides = [(corpus, Tables(corpus.format.name, salt)) for corpus in corpora]
    declared = {name: table for _, tables in sides for name, table in tables.declared.items()}
    with staging.new_folder(export.target, inputs) as folder:
        for name in declared:
            (folder / name).mkdir()
        files, entries = (_write_csv if export.storage == "csv" else _write_parquet)(
            folder, sides, declared, export.prices
        )
        record = Manifest(
            format=manifest.MARK,
            format_version=manifest.FORMAT_VERSION,
            tool_version=__version__,
            storage=export.storage,
            has_text=export.has_text,
            settings=export.settings,
            inputs=entries,
            skipped_files=export.skipped,
            tables={name: TableEntry.of(table, files[name]) for name, table in declared.items()},
        )
        with (folder / manifest.NAME).open("wb") as file:
            file.write(record.encoded())
            staging.flush(file)
        check_target(export.target, export.overwrite)  # A long export gives others time to write there.
    return record


def _inputs(corpus: Corpus, groups: Sequence[Group | None]) -> Iterator[InputEntry]:
    pairs = zip(corpus.groups(), groups, strict=True)
    for _, same in groupby(pairs, lambda pair: (pair[0][0].placement.file, pair[0][0].placement.name)):
        own = list(same)
        refs = tuple(ref for some, _ in own for ref in some)
        first, counts = refs[0], replace(corpus, refs=refs).counts
        yield InputEntry(
            file=first.placement.file,
            origin=first.origin,
            name=first.placement.name,
            format=corpus.format.name,
            first_record=first.placement.first_record,
            records=counts.records,
            rejected=counts.rejected,
            groups=[group for _, group in own if group],
        )


def _write_parquet(
    folder: Path, sides: list[tuple[Corpus, Tables]], declared: dict[str, Table], prices: Prices
) -> tuple[Files, list[InputEntry]]:
    from jsonl_analytics.export.parquet import ParquetFile  # pyarrow is slow to import.

    files: Files = defaultdict(list)
    entries: list[InputEntry] = []
    for corpus, tables in sides:
        stems = {f"{corpus.format.name}-{at:05d}": refs for at, refs in enumerate(corpus.groups())}
        tasks = (
            corpus.task(partial(_write_group, folder, stem, tables), refs) for stem, refs in stems.items()
        )
        groups = []
        for (written, heights), (stem, refs) in zip(corpus.runner.run(tasks), stems.items(), strict=True):
            parts = zip(refs, heights, strict=True)
            groups.append(
                Group(stem, [PartEntry(r.summary.records, r.summary.rejected, rows) for r, rows in parts])
            )
            for name, file in written.items():
                files[name].append(file)
        entries += _inputs(corpus, groups)
        for name, frame in tables.summaries(corpus, prices):
            with ParquetFile(folder, name, corpus.format.name, frame.schema) as summary:
                summary.write(frame)
                files[name].append(summary.finish())
    for name in (name for name in declared if not files[name]):
        with ParquetFile(folder, name, "empty", declared[name].schema) as empty:
            files[name].append(empty.finish())
    return files, entries


def _write_group(
    folder: Path, stem: str, tables: Tables, parts: Iterator[Part]
) -> tuple[dict[str, StoredFile], list[dict[str, int]]]:
    """Runs on a worker, which writes its own files."""
    from jsonl_analytics.export.parquet import ParquetFile

    if not folder.is_dir():
        raise OutputError(f"a worker cannot see {folder.parent}; export to shared storage")
    files: dict[str, ParquetFile] = {}
    heights: list[dict[str, int]] = []
    with ExitStack() as stack:
        for part in parts:
            heights.append({})
            for name, frame in tables.of_part(part):
                if frame.height:
                    if name not in files:
                        files[name] = stack.enter_context(ParquetFile(folder, name, stem, frame.schema))
                    files[name].write(frame)
                    heights[-1][name] = frame.height
        return {name: file.finish() for name, file in files.items()}, heights


def _write_csv(
    folder: Path, sides: list[tuple[Corpus, Tables]], declared: dict[str, Table], prices: Prices
) -> tuple[Files, list[InputEntry]]:
    sheets = {name: CsvTable(folder, name, table.schema) for name, table in declared.items()}
    entries: list[InputEntry] = []
    for corpus, tables in sides:
        for frames in corpus.stream(partial(_frames_of, tables)):
            for name, frame in frames:
                sheets[name].write(frame)
        for name, frame in tables.summaries(corpus, prices):
            sheets[name].write(frame)
        entries += _inputs(corpus, [None] * len(corpus.groups()))
    return defaultdict(list, {name: sheet.finish() for name, sheet in sheets.items()}), entries


def _frames_of(tables: Tables, part: Part) -> list[tuple[str, pl.DataFrame]]:
    return list(tables.of_part(part))
