"""Paths to datasets."""

import copy
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any
from weakref import WeakSet

from jsonl_analytics.api import provenance, schemas
from jsonl_analytics.api.applying import facts_given, with_options, with_questions
from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.files import Progress, read_files, runner_for
from jsonl_analytics.api.inputs import Readable, inputs_of, without_files
from jsonl_analytics.api.options import check_options
from jsonl_analytics.api.provenance import FactTable, PathLike
from jsonl_analytics.api.schemas import SchemaLike
from jsonl_analytics.api.stored_settings import with_stored_facts
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import staging
from jsonl_analytics.formats.registry import FORMATS, known_format
from jsonl_analytics.questions.ahead import check_questions
from jsonl_analytics.questions.sql_text import names_in
from jsonl_analytics.reporting.model import Passages
from jsonl_analytics.sources import chunks
from jsonl_analytics.stats.gates import strings_of
from jsonl_analytics.tables.declarations import VALUES
from jsonl_analytics.tables.reading import assembly
from jsonl_analytics.tables.reading.doubles import with_doubles_noted
from jsonl_analytics.tables.reading.options import ReadOptions
from jsonl_analytics.tables.reading.preview import possible_formats
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import json_for_editing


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
    schema: SchemaLike = None,
    since: str | date | None = None,
    until: str | date | None = None,
    model: str | Sequence[str] = (),
    tz: str | None = None,
) -> Dataset:
    """Read and validate files, folders, globs, archives or exports; `-` is standard input.

    A frame of Polars or pandas, or a list of dicts, is read as the records of a file.
    `format` overrides detection for a named file, and picks that format's files from a folder.
    `merge` pools files into one run, as its shards. `select` takes `lmc grep` patterns.
    `drop_repeats` leaves out Mistral requests that repeat an earlier one.
    `executor` is a Dask client, a Dask scheduler's address or a `concurrent.futures.Executor`.
    `tables` names the [optional tables](columns.md) to build: by default all, as an export needs them.
    A report needs none. `source_text` keeps what `write_jsonl` needs: by default, unless `tables` is given.
    `where` and `join` are as the methods of `Dataset`, and take one or several.
    `schema` reads any records, as the format `custom`: it is a JSON Schema's path, a dict or `"infer"`.
    `since`, `until` and `model` choose API calls; both ends are included. `tz` is the time zone of those
    dates, and of days and hours.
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
        schema=schema,
        since=since,
        until=until,
        model=model,
        tz=tz,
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
    schema: SchemaLike = None,
    since: str | date | None = None,
    until: str | date | None = None,
    model: str | Sequence[str] = (),
    tz: str | None = None,
    for_query: str | None = None,
    only_issues: bool = False,
    expect: str | None = None,
    apart_from: Dataset | None = None,
    processes: bool = False,
    progress: Progress | None = None,
) -> list[Dataset]:
    """As `read`, with a dataset for each format. They share their storage, so closing one closes all.

    `for_query` is SQL that will be run: it is checked first, and the tables that it names are built too.
    `only_issues` is for `validate`: it can be faster, and leaves no table but `issues` and `rejects`.
    `expect` names a format whose keys alone make a file one of its own, while other formats are read too.
    `apart_from` is a dataset whose files are not read again, unless there are no others.
    `processes` lets a large input be decoded in spawned processes, which import your main module again.
    `progress` is called with the bytes that are done and their total, which is 0 if it is not known.
    It starts again from 0 where the input is read twice, as for an inferred schema.
    """
    patterns, conditions = strings_of("select", select), strings_of("where", where)
    check_options(select=patterns, since=since, until=until, tz=tz)
    own_format = None if schema is None or schema == schemas.INFER else schemas.format_for(schema)
    options = ReadOptions(
        FORMATS,
        _wanted(tables, source_text, for_query) | (set() if only_issues else {VALUES}),
        chunks.CHUNK_BYTES,
        only_format=known_format(format),
        expected_format=known_format(expect),
        merge=merge,
    )
    if own_format:
        options = schemas.with_format(options, own_format)
    inputs = inputs_of(paths, [own_format] if own_format else FORMATS.values(), schema is not None)
    if apart_from is not None:
        inputs = without_files(inputs, apart_from._provenance.paths) or inputs
    schemas.check_format(schema, format, inputs)
    if own_format:
        schemas.require_same_schema(own_format, inputs)

    reading = provenance.Reading(inputs, format, own_format or schema)

    with ExitStack() as while_reading, ExitStack() as on_failure:
        runner = runner_for(executor, processes, inputs, while_reading)
        on_failure.callback(runner.close)
        runner.require_open()
        if schema == schemas.INFER and not all(source.is_folder for source in inputs):
            inputs = schemas.readable_twice(inputs, while_reading)
            own_format = schemas.format_for(schemas.inferred(inputs, options, runner, progress))
            options = schemas.with_format(options, own_format)

        all_facts = facts_given(join, options.formats.values())
        # An export is quick to open, and may have joined columns that no format declares.
        if (all_facts or conditions or for_query) and not any(source.is_folder for source in inputs):
            check_questions(possible_formats(inputs, options), all_facts, conditions, for_query)

        files, used, exports = read_files(inputs, options, runner, progress)
        while_reading.close()  # Any worker processes go, with their memory.
        found = assembly.classify_files(files, runner)
        all_tables = [with_doubles_noted(own, used) for own in assembly.assemble(found, runner, merge)]
        if only_issues:
            all_tables = list(map(_with_only_issues, all_tables))
        origin = replace(provenance.of_inputs(used, exports, found.skipped), reading=reading)
        if merge:
            origin = origin.with_setting("merge", True)
        if own_format:
            origin = origin.with_setting("schema", schemas.in_words(schema))
            origin = replace(origin, paths=[*origin.paths, *own_format.documents.paths])
        unloaded: WeakSet[Passages] = WeakSet()
        datasets = [Dataset(*with_stored_facts(own, origin), unloaded) for own in all_tables]
        datasets = with_options(datasets, select=patterns or None, drop_repeats=drop_repeats or None)
        datasets = with_options(
            datasets, tz=tz, since=since, until=until, model=strings_of("model", model) or None
        )
        datasets = with_questions(datasets, all_facts, conditions)
        on_failure.pop_all()
    return datasets


def _with_only_issues(tables: Tables) -> Tables:
    left_out = tables.format.public_tables.keys() - {"issues", "rejects"}
    return replace(tables, parts=[replace(part, unwanted=part.unwanted | left_out) for part in tables.parts])


def _wanted(tables: Collection[str] | None, source_text: bool | None, query: str | None) -> frozenset[str]:
    known = dict.fromkeys(name for format in FORMATS.values() for name in format.public_tables)
    wanted = frozenset(known if tables is None else strings_of("tables", tables))
    if unknown := [name for name in wanted if not any(own.may_have(name) for own in FORMATS.values())]:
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
    """A JSON Schema that accepts every record of the inputs. With `format` alone, that format's own schema.

    `output` is a file to write it to, laid out for editing. The other options are as in `read_all`.
    """
    if bool(paths) == bool(format):
        raise UsageError("give the logs to infer a schema from, or else --format NAME")
    inputs = inputs_of(paths, (), has_schema=True)
    if format:
        known_format(format)
        if not FORMATS[format].is_detected:
            raise UsageError(f"{format} has no schema of its own; give the logs to infer one from")
        schema = copy.deepcopy(FORMATS[format].schema)
    else:
        with ExitStack() as stack:
            runner = stack.enter_context(closing(runner_for(executor, processes, inputs, stack)))
            schema = schemas.inferred(inputs, ReadOptions(FORMATS, (), chunks.CHUNK_BYTES), runner, None)
    if output is not None:
        with staging.new_file(Path(output), [source.path for source in inputs if source.path]) as file:
            file.write(f"{json_for_editing(schema)}\n".encode())
    return schema
