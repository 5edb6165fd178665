"""`schema=`: reads under the user's own schema, or under one that is inferred."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from jsonl_analytics.api.inputs import Progress, read_files
from jsonl_analytics.core.capabilities import UserDefined
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.quality import require_records
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import manifest
from jsonl_analytics.exports.read import StoredExport, read_export
from jsonl_analytics.formats.registry import FORMATS, USER_DEFINED
from jsonl_analytics.reading import assembly
from jsonl_analytics.reading.files import File, ReadOptions
from jsonl_analytics.reading.numbering import numbered
from jsonl_analytics.running.runners import Runner
from jsonl_analytics.settings import SCHEMA, Setting, Settings
from jsonl_analytics.sources.paths import Input

INFER = "infer"
SchemaLike = str | os.PathLike[str] | Mapping[str, Any] | None
ResolvedSchema = UserDefined | str | None
"""The format that a schema gives, or `INFER`, or None without a schema."""

_NAME = USER_DEFINED.name


def resolve(schema: SchemaLike) -> ResolvedSchema:
    return schema if schema is None or schema == INFER else USER_DEFINED.for_schema(schema)


def formats_under(schema: ResolvedSchema) -> list[Format]:
    return [schema] if isinstance(schema, UserDefined) else list(FORMATS.values())


def with_schema_noted(settings: Settings, schema: SchemaLike) -> Settings:
    if schema is None:
        return settings
    return settings.with_setting(Setting(SCHEMA, "a dict" if isinstance(schema, Mapping) else str(schema)))


def with_format(options: ReadOptions, format: UserDefined) -> ReadOptions:
    return replace(options, formats={**options.formats, format.name: format}, only_format=format.name)


def check_format(has_schema: bool, format: str | None, inputs: list[Input]) -> None:
    if has_schema and format not in (None, _NAME):
        raise UsageError(f"--schema reads the input as the format {_NAME}; leave out --format {format}")
    if not has_schema and format == _NAME and not all(source.is_folder for source in inputs):
        raise UsageError(f"the format {_NAME} needs --schema FILE or --schema infer")


def require_same_schema(format: UserDefined, inputs: list[Input]) -> None:
    """An export is not validated again, so it must not seem to have passed another schema."""
    for source in inputs:
        if source.path and source.is_folder and not source.within:
            _require_schema_of(manifest.load(source.path, source.name), source.name, format)


def _require_schema_of(export: manifest.Manifest, name: str, format: UserDefined) -> None:
    stored = export.definitions.get(format.name)
    if stored and not format.has_schema_of(stored):
        raise UsageError(f"{name}: the export holds another schema; leave out --schema")


def for_append(
    options: ReadOptions,
    schema: ResolvedSchema,
    inputs: list[Input],
    export: StoredExport | None,
    runner: Runner,
    progress: Progress | None,
) -> ReadOptions:
    """Put the schema of an append into the options.

    A stored schema governs. Beside other formats, it takes the logs that have none of those.
    """
    if export and _NAME in export.manifest.definitions:
        if isinstance(schema, UserDefined):
            _require_schema_of(export.manifest, export.name, schema)
        has_no_other = all(entry.format == _NAME for entry in export.manifest.inputs)
        if schema or options.only_format == _NAME or (has_no_other and not options.only_format):
            check_format(True, options.only_format, inputs)
            return replace(options, only_format=_NAME)
        options = replace(options, fallback_format=_NAME)
    check_format(schema is not None, options.only_format, inputs)
    if schema == INFER:
        schema = USER_DEFINED.inferred_from(survey(inputs, options, runner, progress))
    return with_format(options, schema) if isinstance(schema, UserDefined) else options


def widened(
    options: ReadOptions,
    inputs: list[Input],
    new: list[File],
    export: StoredExport,
    runner: Runner,
    redacts: bool,
) -> UserDefined | None:
    """Give the stored format, widened for the new logs, or None if they leave it as it is."""
    stored = options.formats[_NAME]
    origins = {log.origin for log in new if log.format and log.format.name == _NAME}
    if not (origins and isinstance(stored, UserDefined) and stored.is_inferred):
        return None

    def read_stored() -> Tables:
        files = read_export(export, options.formats, runner, lambda log: log.format == _NAME)
        return numbered(files, runner, merge=False)

    surveying = replace(options, formats={**options.formats, _NAME: stored.surveyor()}, wanted_tables=())
    files = read_files([source for source in inputs if source.name in origins], surveying, runner, None).files
    logs = [
        log for log in assembly.classify_files(files, runner).logs if log.format and log.format.name == _NAME
    ]
    wider = stored.widened(numbered(logs, runner, merge=False), read_stored, redacts)
    return None if wider is stored else wider


def survey(inputs: list[Input], options: ReadOptions, runner: Runner, progress: Progress | None) -> Tables:
    """Survey the logs among the inputs, for a schema to be inferred."""
    options = replace(with_format(options, USER_DEFINED.surveyor()), wanted_tables=())
    logs = [source for source in inputs if not source.is_folder]
    if inputs and not logs:
        raise UsageError(f"{inputs[0].name}: an export has no source text; its manifest holds its schema")
    files = read_files(logs, options, runner, progress).files
    (surveyed,) = assembly.assemble(assembly.classify_files(files, runner), runner, merge=False)
    require_records(surveyed)
    return surveyed


class ReadRequest(NamedTuple):
    """This is what it takes to read some logs, or to read a dataset's logs again."""

    inputs: Sequence[Input]
    format: str | None
    schema: ResolvedSchema
