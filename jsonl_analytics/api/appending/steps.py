"""An append, step by step."""

import warnings
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.api import schemas, stored_settings
from jsonl_analytics.api.appending.settings import Settings, settings_for
from jsonl_analytics.api.appending.stored_facts import tables_of_facts
from jsonl_analytics.api.files import Progress, read_files
from jsonl_analytics.api.provenance import PriceTable, Reading
from jsonl_analytics.errors import OutputError, UsageError
from jsonl_analytics.exports import manifest, snapshot, staging, write
from jsonl_analytics.exports.growth import new_files, outcomes
from jsonl_analytics.exports.growth.plan import AppendPlan
from jsonl_analytics.exports.growth.texts import Texts
from jsonl_analytics.exports.read import formats_as_stored
from jsonl_analytics.exports.shaping import declared_tables, outdated_tables
from jsonl_analytics.exports.snapshot import Snapshot
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.sources import chunks
from jsonl_analytics.sources.paths import Input, real_path
from jsonl_analytics.tables.declarations import VALUES
from jsonl_analytics.tables.quality import require_records
from jsonl_analytics.tables.reading.assembly import ClassifiedFiles, no_log_error
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.options import ReadOptions
from jsonl_analytics.tables.running.runners import Runner


class Appended(NamedTuple):
    """What an append did.

    `logs` has a row for each `file`: its `outcome` (`added`, `grown`, `skipped` or `failed`), its new
    `records`, how many of them were `rejected`, and a `detail` in words. A file that failed could not be
    read to its end, and Python gets a warning too. `tables` has the rows that each table has now.
    `notes` are as from `Dataset.notes`, about what was added. `changed` is false if nothing was written.
    """

    logs: pl.DataFrame
    tables: pl.DataFrame
    notes: list[str]
    changed: bool


class Workers(NamedTuple):
    runner: Runner
    while_reading: ExitStack
    """Closing it ends any worker processes."""
    progress: Progress | None = None


def append_logs(
    reading: Reading,
    given: dict[str, Any],
    prices: PriceTable,
    target: Path,
    workers: Workers,
    formats: Collection[str] = tuple(FORMATS),
) -> Appended:
    """`given` has the options by name. Logs of other than these formats are left out."""
    runner, while_reading, progress = workers
    inputs = schemas.readable_twice(_without_exports(reading.inputs, target), while_reading)
    with staging.sole_writer(target):
        stored = _opened(target)
        options = _read_options(reading, inputs, stored, workers, formats)
        settings = settings_for(stored, given, prices, options.formats)
        options = replace(options, merge="merge" in settings.options)

        def read(by_plan: ReadOptions) -> list[File]:
            return read_files(inputs, by_plan, runner, progress).files

        new, plan = new_files.read_new(Texts(inputs, runner), options, stored, read, formats)
        while_reading.close()
        if not new.logs and not plan.skipped:
            raise no_log_error(new)
        for file in (file for file in new.files if file.has_failed):
            warnings.warn(f"{file.name} could not be read to its end; fetch it again", stacklevel=1)
        if stored and not new.logs and not settings.changes:
            return Appended(outcomes.of_files(new, plan, []), stored.listing.row_counts(), [], changed=False)

        all_tables = new_files.with_stored(
            new, plan, stored, options, runner, _needs_all(stored, settings, new)
        )
        all_tables = settings.applied(all_tables)
        all_tables = [tables.format.prepare(tables) for tables in all_tables]
        all_tables = [tables.format.as_exported(tables) for tables in all_tables]
        require_records(*all_tables)
        # The stored parts cannot be read once the new export has taken their place.
        notes = [*settings.changes, *outcomes.notes(all_tables)]
        to_write = _export_of(target, stored, settings, new, plan)
        written = write.write(all_tables, to_write, [source.path for source in inputs if source.path])
        return Appended(outcomes.of_files(new, plan, all_tables), written.row_counts(), notes, changed=True)


def _without_exports(inputs: Sequence[Input], target: Path) -> list[Input]:
    for source in inputs:
        if source.is_folder and not source.within:
            raise UsageError(
                f"{source.name}: an append takes logs, and this is an export; give it their logs"
            )
    return [
        own for own in inputs if not (own.path and own.is_folder and real_path(own.path) == real_path(target))
    ]


def _opened(target: Path) -> Snapshot | None:
    if manifest.is_export(target):
        return snapshot.open_unlocked(target, str(target))
    if not write.is_free(target):
        raise OutputError(
            f"{target}: exists and is not an export, so nothing is added to it; choose another target"
        )
    return None


def _read_options(
    reading: Reading, inputs: list[Input], stored: Snapshot | None, workers: Workers, names: Collection[str]
) -> ReadOptions:
    formats = formats_as_stored(stored, FORMATS) if stored else FORMATS
    wanted = {VALUES, *(name for format in FORMATS.values() for name in format.public_tables)}
    options = ReadOptions(
        formats, wanted, chunks.CHUNK_BYTES, only_format=reading.format, is_for_an_append=True
    )
    if all(FORMATS[name].is_detected for name in names):  # Datasets that were read without a schema.
        return options
    return schemas.for_append(options, reading.schema, inputs, stored, workers.runner, workers.progress)


def _needs_all(stored: Snapshot | None, settings: Settings, new: ClassifiedFiles) -> bool:
    """Whether stored runs and formats that gain no record must be read too."""
    if not stored or settings.changes:
        return True
    if any(outdated_tables(stored, declared_tables(format)) for format in settings.stored_formats):
        return True
    # A condition or a join need only fit one format, which takes all of them to tell.
    names = {own.name for own in settings.stored_formats} | {
        log.format.name for log in new.logs if log.format
    }
    return len(names) > 1 and not settings.options.keys().isdisjoint({"where", "join"})


def _export_of(
    target: Path, stored: Snapshot | None, settings: Settings, new: ClassifiedFiles, plan: AppendPlan
) -> write.Export:
    unlisted = {*plan.skipped, *new.unreadable, *new.read_names}
    skipped = (stored.listing.skipped_files if stored else {}) | new.skipped
    return write.Export(
        target,
        settings.in_words,
        stored_settings.as_json(settings.options),
        {name: why for name, why in skipped.items() if name not in unlisted},
        more_tables=tables_of_facts(settings.options.get("join", ())),
        covered_logs=[*(stored.listing.covered_logs if stored else ()), *plan.covered],
        earlier=stored,
    )
