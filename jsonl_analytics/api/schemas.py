"""`schema=`: a format from the user's own schema, or from one that is inferred."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from jsonl_analytics.api.files import Progress, read_files
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.exports import manifest
from jsonl_analytics.exports.snapshot import Snapshot
from jsonl_analytics.formats.custom.format import Custom
from jsonl_analytics.formats.custom.inference.drafting import schema_of
from jsonl_analytics.formats.custom.inference.survey import Survey, all_seen
from jsonl_analytics.formats.custom.schema.documents import documents_of
from jsonl_analytics.sources.paths import Input, reason
from jsonl_analytics.tables.quality import require_records
from jsonl_analytics.tables.reading import assembly
from jsonl_analytics.tables.reading.options import ReadOptions
from jsonl_analytics.tables.running.runners import Runner
from jsonl_analytics.tables.running.storage import no_room
from jsonl_analytics.validation.schema import Schema

INFER = "infer"
SchemaLike = str | os.PathLike[str] | Mapping[str, Any] | None


def format_for(schema: object) -> Custom:
    from jsonl_analytics.formats.custom.schema.planning import layout_of  # Its library is slow to import.

    documents = documents_of(schema)
    return Custom(documents, *layout_of(documents))


def in_words(schema: SchemaLike) -> str:
    return "a dict" if isinstance(schema, Mapping) else str(schema)


def with_format(options: ReadOptions, format: Custom) -> ReadOptions:
    return replace(options, formats={**options.formats, format.name: format}, only_format=format.name)


def check_format(schema: SchemaLike, format: str | None, inputs: list[Input]) -> None:
    if schema is not None and format not in (None, Custom.name):
        raise UsageError(f"--schema reads the input as the format {Custom.name}; leave out --format {format}")
    if schema is None and format == Custom.name and not all(map(_is_export, inputs)):
        raise UsageError(f"the format {Custom.name} needs --schema FILE or --schema infer")


def _is_export(source: Input) -> bool:
    return source.is_folder


def require_same_schema(format: Custom, inputs: list[Input]) -> None:
    """An export is not validated again, so it must not seem to have passed another schema."""
    for source in inputs:
        if source.path and _is_export(source) and not source.within:
            _require_schema_of(manifest.load(source.path, source.name), source.name, format)


def _require_schema_of(export: manifest.Manifest, name: str, format: Custom) -> None:
    own, stored = format.definition(), export.definitions.get(format.name)
    if stored and any(stored.get(key) != own[key] for key in ("schema", "references")):
        raise UsageError(f"{name}: the export holds another schema; leave out --schema")


def for_append(
    options: ReadOptions,
    schema: Custom | str | None,
    inputs: list[Input],
    export: Snapshot | None,
    runner: Runner,
    progress: Progress | None,
) -> ReadOptions:
    """A stored schema governs. Beside other formats, it takes the logs that have none of those."""
    if export and Custom.name in export.listing.definitions:
        if isinstance(schema, Custom):
            _require_schema_of(export.listing, export.name, schema)
        has_no_other = all(entry.format == Custom.name for entry in export.listing.inputs)
        if schema or options.only_format == Custom.name or (has_no_other and not options.only_format):
            check_format(INFER, options.only_format, inputs)
            return replace(options, only_format=Custom.name)
        options = replace(options, fallback_format=Custom.name)
    check_format(INFER if schema else None, options.only_format, inputs)
    if schema == INFER:
        schema = format_for(inferred(inputs, options, runner, progress))
    return with_format(options, schema) if isinstance(schema, Custom) else options


def readable_twice(inputs: list[Input], while_reading: ExitStack) -> list[Input]:
    """With what comes through a pipe kept in a temporary file."""
    found = []
    for source in inputs:
        if source.is_pipe:
            folder = while_reading.enter_context(tempfile.TemporaryDirectory(prefix="jsonl-analytics-"))
            source = _copied(source, Path(folder, "piped"))
        found.append(source)
    return found


def _copied(pipe: Input, path: Path) -> Input:
    with ExitStack() as stack:
        try:
            stream = stack.enter_context(pipe.path.open("rb")) if pipe.path else sys.stdin.buffer
        except OSError as error:
            raise InputError(f"{pipe.name}: {reason(error)}") from None
        try:
            with path.open("wb") as file:
                shutil.copyfileobj(stream, file)
        except OSError as error:
            raise no_room(error) from None
    return replace(pipe, path=path, size=path.stat().st_size)


def inferred(inputs: list[Input], options: ReadOptions, runner: Runner, progress: Progress | None) -> Schema:
    """From the logs among the inputs."""
    options = replace(with_format(options, Survey()), wanted_tables=())
    logs = [source for source in inputs if not _is_export(source)]
    if inputs and not logs:
        raise UsageError(f"{inputs[0].name}: an export has no source text; its manifest holds its schema")
    files = read_files(logs, options, runner, progress).files
    (surveyed,) = assembly.assemble(assembly.classify_files(files, runner), runner, merge=False)
    require_records(surveyed)
    return schema_of(all_seen(surveyed))
