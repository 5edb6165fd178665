"""Reads inputs into datasets, and infers a schema from them."""

import copy
from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from jsonl_analytics import limits
from jsonl_analytics.api import schemas
from jsonl_analytics.api.applying import (
    PathLike,
    require_known,
    settings_of,
    settings_of_exports,
    takes_options,
    with_stored_context,
    with_tables_read,
)
from jsonl_analytics.api.dataset import Dataset, Provenance, with_settings
from jsonl_analytics.api.inputs import (
    Progress,
    Readable,
    ReadFiles,
    inputs_of,
    read_files,
    readable_twice,
    runner_for,
    without_files,
)
from jsonl_analytics.api.schemas import ReadRequest, SchemaLike
from jsonl_analytics.core.capabilities import UserDefined
from jsonl_analytics.core.declarations import VALUES
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import staging
from jsonl_analytics.formats.registry import FORMATS, USER_DEFINED, known_format
from jsonl_analytics.query.sql import check_before_reading
from jsonl_analytics.query.sql_text import names_in
from jsonl_analytics.reading import assembly
from jsonl_analytics.reading.copies import with_doubles_noted
from jsonl_analytics.reading.detection import possible_formats
from jsonl_analytics.reading.files import ReadOptions
from jsonl_analytics.reporting.model import Passages
from jsonl_analytics.settings import JOIN, MERGE, WHERE, Settings, strings_of
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.sources.stores import location
from jsonl_analytics.wording import json_for_editing


@takes_options("read")
def read(
    *paths: Readable,
    format: str | None = None,
    schema: SchemaLike = None,
    executor: Any = None,
    tables: Collection[str] | None = None,
    source_text: bool | None = None,
    **options: Any,
) -> Dataset:
    """Read and validate some logs of one format, and return a `Dataset`.

    - `paths`: files, folders, globs, archives, exports or `s3://` addresses. `-` is standard input. A list of
      dicts, or a Polars or pandas frame, is read as the records of a file.
    - `format`: the format of a named file, in place of detection. In a folder it picks that format's files.
    - `schema`: reads any records. It is the path of a JSON Schema, a dict, or `"infer"`.
    - `where`, `join`, `select`: as the methods of `Dataset`. Each takes one value or a list.
    - `merge`: pools the files into one run.
    - `since`, `until`, `model`, `drop_repeats`: choose API calls. `tz` is the time zone of their days and
      hours.
    - `tables`: the optional tables to build. By default all are built; a report needs none.
    - `source_text`: keeps the lines for `write_jsonl`. It is on unless `tables` is given.
    - `executor`: a Dask client, a scheduler's address, or a `concurrent.futures.Executor`.

    >>> ja.read("data/samples/lmchallenge/bad-rows.we.jsonl").rejected
    5
    """
    require_known(options, "read")  # It takes none of the other arguments of `read_all`.
    datasets = read_all(
        *paths,
        format=format,
        schema=schema,
        executor=executor,
        tables=tables,
        source_text=source_text,
        processes=True,
        **options,
    )
    if len(datasets) > 1:
        datasets[0].close()
        formats = ", ".join(dataset.format for dataset in datasets)
        raise UsageError(f"the input mixes formats ({formats}); choose one with format=")
    return datasets[0]


@takes_options("read")
def read_all(
    *paths: Readable,
    format: str | None = None,
    schema: SchemaLike = None,
    executor: Any = None,
    tables: Collection[str] | None = None,
    source_text: bool | None = None,
    for_query: str | None = None,
    only_issues: bool = False,
    expect: str | None = None,
    apart_from: Dataset | None = None,
    processes: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> list[Dataset]:
    """Read logs of several formats, and return a dataset for each. Closing one dataset closes all.

    - `paths`, `format`, `schema`, `executor`, `tables`, `source_text` and the other options: as in `read`.
    - `for_query`: SQL that will be run. It is checked first, and the tables that it names are built.
    - `only_issues`: builds only `issues` and `rejects`, which is faster for `validate`.
    - `expect`: a format that is recognised by its keys alone, whatever their values.
    - `apart_from`: a dataset whose files are not read again, unless there are no other files.
    - `processes`: decodes a large input in worker processes, as `read` always does.
    - `progress`: a function that is called with the bytes done and their total, which is 0 if unknown.

    >>> [dataset.format for dataset in ja.read_all("data/samples/lean")]
    ['lean-verdicts', 'lean']
    """
    settings, resolved = settings_of(options, "read", "read_all"), schemas.resolve(schema)
    read_options = ReadOptions(
        FORMATS,
        _wanted(tables, source_text, for_query) | (set() if only_issues else {VALUES}),
        limits.CHUNK_BYTES,
        only_format=known_format(format),
        expected_format=known_format(expect),
        merge=MERGE in settings,
    )
    inputs = inputs_of(paths, schemas.formats_under(resolved), schema is not None)
    if apart_from is not None:
        inputs = without_files(inputs, apart_from._provenance.paths) or inputs
    schemas.check_format(schema is not None, format, inputs)
    if isinstance(resolved, UserDefined):
        schemas.require_same_schema(resolved, inputs)
    reading = ReadRequest(inputs, format, resolved)

    with ExitStack() as while_reading, ExitStack() as on_failure:
        runner = runner_for(executor, processes, inputs, while_reading)
        on_failure.callback(runner.close)
        runner.require_open()
        if resolved == schemas.INFER and not all(source.is_folder for source in inputs):
            inputs = readable_twice(inputs, while_reading)
            resolved = USER_DEFINED.inferred_from(schemas.survey(inputs, read_options, runner, progress))
        origin = Provenance(
            reading=reading, settings=Settings.of(setting for setting in settings if setting.option is MERGE)
        )
        if isinstance(resolved, UserDefined):
            read_options = schemas.with_format(read_options, resolved)
            origin = replace(
                origin,
                paths=resolved.schema_files,
                settings=schemas.with_schema_noted(origin.settings, schema),
            )
        settings = with_tables_read(settings, read_options.formats.values())
        _refuse_wrong_questions(inputs, read_options, settings, for_query)

        read = read_files(inputs, read_options, runner, progress)
        classified = assembly.classify_files(read.files, runner)
        all_tables = [
            with_doubles_noted(assembled, read.used)
            for assembled in assembly.assemble(classified, runner, read_options.merge)
        ]
        while_reading.close()  # Any worker processes go, with their memory.
        if only_issues:
            all_tables = list(map(_with_only_issues, all_tables))
        all_tables, emptied = _without_emptied_runs(all_tables)
        datasets = _datasets_of(all_tables, _with_inputs(origin, read, classified.skipped | emptied))
        datasets = with_settings(datasets, settings)
        on_failure.pop_all()
    return datasets


def _refuse_wrong_questions(
    inputs: list[Input], options: ReadOptions, settings: Settings, query: str | None
) -> None:
    all_facts, conditions = settings.get(JOIN) or [], settings.get(WHERE) or []
    # An export is quick to open, and may have joined columns that no format declares.
    if (all_facts or conditions or query) and not any(source.is_folder for source in inputs):
        check_before_reading(possible_formats(inputs, options), all_facts, conditions, query)


def _without_emptied_runs(all_tables: list[Tables]) -> tuple[list[Tables], dict[str, str]]:
    """Pass over what prunes have emptied, unless that is all. Name the logs that have rejected lines."""
    left = [kept for tables in all_tables if (kept := tables.without_emptied_runs()).parts]
    if not left:
        return all_tables, {}
    emptied = (run for tables in all_tables for run in tables.runs() if run.is_emptied)
    segments = (segment for run in emptied for part in run.parts for segment in part.segments)
    reason = "its records were pruned, and only rejected lines are left"
    return left, {segment.file: reason for segment in segments if segment.rejected}


def _with_inputs(origin: Provenance, read: ReadFiles, skipped: dict[str, str]) -> Provenance:
    """Add the inputs to the provenance.

    Exports remember the files that they skipped, and the settings that are built into their tables.
    """
    paths = [source.path for source in read.used if source.path]
    for export in read.exports:
        skipped = export.manifest.skipped_files | skipped
        paths += (export.folder / file for file in export.manifest.paths())
    settings = Settings.of([*settings_of_exports(read.exports, len(read.used)), *origin.settings])
    return Provenance([*paths, *origin.paths], skipped, settings, origin.reading, read.exports)


def _datasets_of(all_tables: list[Tables], origin: Provenance) -> list[Dataset]:
    unloaded: WeakSet[Passages] = WeakSet()
    datasets = []
    for tables in all_tables:
        tables, settings = with_stored_context(tables, origin.settings, origin.exports)
        datasets.append(Dataset(tables, replace(origin, settings=settings), unloaded))
    return datasets


def _with_only_issues(tables: Tables) -> Tables:
    left_out = tables.format.public_tables.keys() - {"issues", "rejects"}
    return replace(tables, parts=[replace(part, unwanted=part.unwanted | left_out) for part in tables.parts])


def _wanted(tables: Collection[str] | None, source_text: bool | None, query: str | None) -> frozenset[str]:
    known = dict.fromkeys(name for format in FORMATS.values() for name in format.public_tables)
    wanted = frozenset(known if tables is None else strings_of("tables", tables))
    if unknown := [name for name in wanted if name not in known and not USER_DEFINED.may_have_table(name)]:
        raise UsageError(f"no format has the table {min(unknown)!r}; use some of {', '.join(known)}")
    if source_text or (source_text is None and tables is None):
        wanted |= {"_lines"}
    return wanted | (names_in(query or "") & known.keys())


def infer_schema(
    *paths: Readable,
    format: str | None = None,
    output: PathLike | None = None,
    executor: Any = None,
    processes: bool = False,
) -> dict[str, Any]:
    """Return a JSON Schema that accepts every record of some logs.

    - `paths`, `executor`, `processes`: as in `read_all`.
    - `format`: returns the schema of that built-in format, in place of reading any logs.
    - `output`: a file to write the schema to, laid out for editing.

    >>> ja.infer_schema([{"score": 1}, {"score": 0.5}])["properties"]
    {'score': {'type': 'number'}}
    """
    if bool(paths) == bool(format):
        raise UsageError("give the logs to infer a schema from, or else --format NAME")
    inputs = inputs_of(paths, (), has_schema=True)
    if format:
        known_format(format)
        if not FORMATS[format].rules.is_detected:
            raise UsageError(f"{format} has no schema of its own; give the logs to infer one from")
        schema = copy.deepcopy(FORMATS[format].rules.schema)
    else:
        with ExitStack() as stack:
            runner = stack.enter_context(closing(runner_for(executor, processes, inputs, stack)))
            surveyed = schemas.survey(inputs, ReadOptions(FORMATS, (), limits.CHUNK_BYTES), runner, None)
            schema = USER_DEFINED.inferred_schema(surveyed)
    if output is not None:
        with staging.new_file(location(output), [source.path for source in inputs if source.path]) as file:
            file.write(f"{json_for_editing(schema)}\n".encode())
    return schema
