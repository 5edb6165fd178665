"""Appends logs to an export, in the four steps of `_append_logs`.

1. `api/append_settings.py` settles the options.
2. `exports/append_plan.py` finds what is new, and reads it.
3. `exports/append.py` puts that after the stored parts.
4. `exports/write.py` writes the result, as for any export.
"""

import warnings
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.api import schemas
from jsonl_analytics.api.append_settings import AppendSettings, append_settings, tables_of_facts
from jsonl_analytics.api.applying import (
    PathLike,
    applies_to,
    settings_of,
    takes_options,
    with_redaction,
    with_tables_read,
)
from jsonl_analytics.api.inputs import Progress, Readable, inputs_of, read_files, readable_twice, runner_for
from jsonl_analytics.api.schemas import ReadRequest, SchemaLike
from jsonl_analytics.core.capabilities import Reconciling, prepared, priced
from jsonl_analytics.core.declarations import VALUES
from jsonl_analytics.core.quality import require_records
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError, OutputError, UsageError
from jsonl_analytics.exports import manifest, staging, write
from jsonl_analytics.exports.append import notes_on_new_records, outcomes_of_files, with_stored
from jsonl_analytics.exports.append_plan import AppendPlan, Planner, look_into
from jsonl_analytics.exports.read import StoredExport, formats_as_stored, open_unlocked
from jsonl_analytics.exports.redact import all_redacted, with_linking_ids_redacted
from jsonl_analytics.exports.shaping import declared_tables, outdated_tables
from jsonl_analytics.formats.options import DROP_REPEATS
from jsonl_analytics.formats.registry import FORMATS, known_format
from jsonl_analytics.reading.assembly import ClassifiedFiles, no_log_error
from jsonl_analytics.reading.files import File, ReadOptions
from jsonl_analytics.running.runners import Runner
from jsonl_analytics.settings import JOIN, MERGE, REDACT, WHERE, Settings
from jsonl_analytics.sources.paths import Input, real_path
from jsonl_analytics.sources.signatures import probe, sizes_by_opening
from jsonl_analytics.sources.stores import location
from jsonl_analytics.stats.gates import rejection_limit, require_all_read, require_few_rejected


class Appended(NamedTuple):
    """The result of `append`.

    - `logs`: a row for each `file`, with its `outcome` (`added`, `grown`, `skipped` or `failed`), its new
      `records`, how many were `rejected` or `left_out` by a filter, and a `detail` in words.
    - `tables`: the number of rows that each table has now.
    - `notes`: remarks on what was added. `changed` is false if nothing was written.
    """

    logs: pl.DataFrame
    tables: pl.DataFrame
    notes: list[str]
    changed: bool


class _Workers(NamedTuple):
    runner: Runner
    while_reading: ExitStack
    """Closing it ends any worker processes."""
    progress: Progress | None = None


@takes_options("read", "export")
def append(
    *paths: Readable,
    folder: PathLike,
    format: str | None = None,
    schema: SchemaLike = None,
    max_rejected: int | str | None = None,
    redact: bool = False,
    executor: Any = None,
    processes: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Appended:
    """Add to a Parquet export whatever it lacks of some logs, and return an `Appended`.

    - `paths`, `format`, `schema`, `executor`, `processes`, `progress` and the other options: as in
      `read_all`. An append reuses the options saved with the export. Passing a different value is an error,
      except for `prices` and `join`, which then apply to the stored rows too.
    - `folder`: the export. It is made if there is none.
    - `max_rejected`, `redact`: as in `Dataset.write_parquet`. Only the new records are judged.

    >>> ja.append("data/samples/threads", folder="warehouse").logs["outcome"].to_list()
    ['added']
    """
    rejection_limit(max_rejected)
    target = staging.require_local(location(folder), "an append")
    asked, resolved = settings_of(options, "read", "export", "append"), schemas.resolve(schema)
    formats = schemas.formats_under(resolved)
    asked = schemas.with_schema_noted(with_tables_read(asked, formats), schema)
    asked = asked.with_value(REDACT, True) if redact else asked
    reading = ReadRequest(inputs_of(paths, formats, schema is not None), known_format(format), resolved)
    with ExitStack() as while_reading:
        runner = runner_for(executor, processes, list(reading.inputs), while_reading)
        with closing(runner):
            workers = _Workers(runner, while_reading, progress)
            return _append_logs(reading, asked, target, workers, FORMATS, max_rejected)


def append_datasets(
    all_tables: Sequence[Tables],
    readings: Sequence[ReadRequest | None],
    settings: Settings,
    target: Path,
    max_rejected: int | str | None,
) -> pl.DataFrame:
    """Append the logs of some datasets. They are read again, as only the text tells what is new in them."""
    reading = readings[0]
    if reading is None or any(other is not reading for other in readings):
        raise UsageError("append=True takes datasets from one read(); append the others one at a time")
    if pipe := next((source for source in reading.inputs if source.is_pipe), None):
        raise UsageError(f"{pipe.name}: a pipe cannot be read again; hand it to ja.append()")
    for tables in all_tables:
        _require_same_logs(tables, reading)
    formats = [tables.format.name for tables in all_tables]
    with ExitStack() as while_reading:
        workers = _Workers(all_tables[0].runner, while_reading)
        return _append_logs(reading, settings, target, workers, formats, max_rejected).tables


def _require_same_logs(tables: Tables, reading: ReadRequest) -> None:
    """Refuse a log that has changed since it was read. Growth is allowed."""
    segments = (segment for part in tables.new_only().parts for segment in part.segments)
    signatures = {segment.file: segment.signature for segment in segments if segment.signature}
    look = partial(probe, sizes=sizes_by_opening(signatures.values()))
    probes = look_into(reading.inputs, tables.runner, look)
    for file, signature in signatures.items():
        if file not in probes or signature.whole not in probes[file].following:
            raise InputError(
                f"{file}: an append reads it again, and it has changed or gone since it was read"
            )


def _append_logs(
    reading: ReadRequest,
    asked: Settings,
    target: Path,
    workers: _Workers,
    formats: Collection[str],
    max_rejected: int | str | None,
) -> Appended:
    """Run the four steps. Logs of any other than these formats are left out."""
    runner, while_reading, _ = workers
    inputs = readable_twice(_without_exports(reading.inputs, target), while_reading)
    with staging.sole_writer(target):
        # Step 1: hold what is asked for against what the export stores.
        export = _opened(target)
        options = _read_options(reading, inputs, export, workers, formats)
        settings = append_settings(asked, export, options.formats)
        options = replace(options, merge=MERGE in settings.in_force)

        # Step 2: decode only what the export lacks.
        read = partial(_read_only_formats, formats, inputs, workers)
        planner = Planner(inputs, options, export, runner, read, settings.as_stored)
        new, plan = planner.read_new(), planner.plan
        if not new.logs and not plan.skipped:
            raise no_log_error(new)
        _heed_unread_files(new, export, is_gated=max_rejected is not None)
        if export and not new.logs and not settings.changes:
            logs = outcomes_of_files(new, plan, [], [])
            return Appended(logs, export.manifest.row_counts(), [], changed=False)
        if export:
            by_plan = replace(options, known_logs=plan.known_logs)
            if wider := schemas.widened(by_plan, inputs, new.logs, export, runner, settings.redacts):
                options = replace(options, formats={**options.formats, wider.name: wider})
                new = planner.read_by_plan(options)

        # Step 3: put the new parts after the stored ones, and treat both as any export does.
        if settings.redacts:
            for log in new.logs:
                log.parts = list(map(with_linking_ids_redacted, log.parts))
        assembled = with_stored(
            new, plan, export, options, runner, _must_read_all_stored(export, settings, new)
        )
        while_reading.close()  # Any worker processes go, with their memory.
        _judge_new_records(assembled, settings.in_force, max_rejected)
        all_tables = [priced(prepared(tables)) for tables in settings.applied_to(assembled)]
        require_records(*all_tables, may_be_pruned=True)
        # The stored parts cannot be read once the new export has taken their place.
        notes = [*settings.changes, *notes_on_new_records(all_tables)]
        logs = outcomes_of_files(new, plan, assembled, all_tables)
        to_store = settings.in_force
        if settings.redacts:
            all_tables, on_redaction = all_redacted(all_tables)
            notes, to_store = notes + on_redaction, with_redaction(to_store)

        # Step 4: write what is new or has changed, and link the other files.
        to_write = _what_to_write(target, export, to_store, new, plan)
        written = write.write(all_tables, to_write, [source.path for source in inputs if source.path])
        return Appended(logs, written.row_counts(), notes, changed=True)


def _heed_unread_files(new: ClassifiedFiles, export: StoredExport | None, is_gated: bool) -> None:
    if is_gated:  # A file that an earlier append skipped is no part of this night.
        skipped_before = export.manifest.skipped_files if export else {}
        files = (file for file in new.files if file.has_failed or file.name not in skipped_before)
        require_all_read((file.name, fault.code, fault.message) for file in files for fault in file.faults)
    for file in (file for file in new.files if file.has_failed):
        warnings.warn(f"{file.name} could not be read to its end; fetch it again", stacklevel=1)


def _judge_new_records(assembled: list[Tables], settings: Settings, max_rejected: int | str | None) -> None:
    new = [tables.new_only() for tables in assembled]
    repeats = 0
    for tables in new:
        if DROP_REPEATS in settings and applies_to(DROP_REPEATS, [tables.format]):
            repeats += sum(
                tables.counts.warnings[code] for code in Reconciling.of(tables.format).repeat_warnings
            )
    require_few_rejected(new, max_rejected, repeats)


def _read_only_formats(
    formats: Collection[str], inputs: list[Input], workers: _Workers, options: ReadOptions
) -> list[File]:
    files = read_files(inputs, options, workers.runner, workers.progress).files
    for file in files:
        if file.format and file.format.name not in formats:
            file.format, file.parts = None, []
    return files


def _without_exports(inputs: Sequence[Input], target: Path) -> list[Input]:
    """Refuse an export that was named, and pass over the target if it lies in a folder of logs."""
    logs = []
    for source in inputs:
        if source.is_folder and not source.within:
            raise UsageError(
                f"{source.name}: an append takes logs, and this is an export; give it their logs"
            )
        if not (source.path and source.is_folder and real_path(source.path) == real_path(target)):
            logs.append(source)
    return logs


def _opened(target: Path) -> StoredExport | None:
    if manifest.is_export(target):
        return open_unlocked(target, str(target))
    if not write.is_free(target):
        raise OutputError(
            f"{target}: exists and is not an export, so nothing is added to it; choose another target"
        )
    return None


def _read_options(
    reading: ReadRequest,
    inputs: list[Input],
    export: StoredExport | None,
    workers: _Workers,
    names: Collection[str],
) -> ReadOptions:
    formats = formats_as_stored(export, FORMATS) if export else FORMATS
    wanted = {VALUES, *(name for format in FORMATS.values() for name in format.public_tables)}
    options = ReadOptions(
        formats, wanted, limits.CHUNK_BYTES, only_format=reading.format, is_for_an_append=True
    )
    if all(FORMATS[name].rules.is_detected for name in names):  # The datasets were read without a schema.
        return options
    return schemas.for_append(options, reading.schema, inputs, export, workers.runner, workers.progress)


def _must_read_all_stored(
    export: StoredExport | None, settings: AppendSettings, new: ClassifiedFiles
) -> bool:
    """Tell whether stored runs and formats that gain no record must be read too."""
    if not export or settings.changes:
        return True
    if any(outdated_tables(export, declared_tables(format)) for format in settings.stored_formats):
        return True
    # A condition or a join need only fit one format, which takes all of them to tell.
    formats = [*settings.stored_formats, *(log.format for log in new.logs if log.format)]
    has_questions = WHERE in settings.in_force or JOIN in settings.in_force
    return has_questions and len({format.name for format in formats}) > 1


def _what_to_write(
    target: Path, export: StoredExport | None, settings: Settings, new: ClassifiedFiles, plan: AppendPlan
) -> write.WritePlan:
    unlisted = {*plan.skipped, *new.unreadable, *new.read_names}
    skipped = (export.manifest.skipped_files if export else {}) | new.skipped
    return write.WritePlan(
        target,
        settings,
        {name: why for name, why in skipped.items() if name not in unlisted},
        more_tables=tables_of_facts(settings.get(JOIN) or ()),
        covered_logs=[*(export.manifest.covered_logs if export else ()), *plan.covered],
        earlier=export,
    )
