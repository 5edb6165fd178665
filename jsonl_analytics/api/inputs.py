"""What `read` is given, as inputs: paths, and records that are already in Python."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jsonl_analytics.api.arguments import is_a_built_in_table
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import manifest
from jsonl_analytics.sources import records
from jsonl_analytics.sources.paths import Input, expand, real_path
from jsonl_analytics.tables.format import Format

Readable = Any
"""A path, a frame of Polars or pandas, or a list of paths or of dicts."""


def inputs_of(given: Iterable[Readable], formats: Collection[Format], has_schema: bool) -> list[Input]:
    found: list[str | os.PathLike[str] | Input] = []
    in_memory = 0
    for item in _flattened(given):
        if isinstance(item, str | os.PathLike):
            found.append(item)
            continue
        in_memory += 1
        name = "records" if in_memory == 1 else f"records {in_memory}"
        data = records.json_lines(_records(item, formats, has_schema), name)
        found.append(Input(None, name, size=len(data), data=data))
    return expand(found, manifest.is_export)


def without_files(inputs: list[Input], paths: Iterable[Path]) -> list[Input]:
    known = set(map(real_path, paths))
    return [source for source in inputs if source.path is None or real_path(source.path) not in known]


def _flattened(given: Iterable[Readable]) -> Iterator[Readable]:
    """Paths, frames, and lists of records."""
    for item in given:
        if isinstance(item, str | os.PathLike) or records.is_frame(item):
            yield item
        elif isinstance(item, Mapping | bytes) or not isinstance(item, Iterable):
            raise UsageError(f"read() takes paths, a frame or a list of dicts, and got {type(item).__name__}")
        else:
            items = list(item)
            are_records = any(isinstance(inner, Mapping) for inner in items)
            yield from [items] if are_records else _flattened(items)


def _records(item: Readable, formats: Collection[Format], has_schema: bool) -> Iterable[Any]:
    if isinstance(item, list):
        return item
    if is_a_built_in_table(item) and not has_schema:
        raise UsageError(
            "the frame is a dataset's table, not records; pass it straight to report() or an analysis"
        )

    @cache
    def allows_null(path: tuple[str, ...]) -> bool:
        return any(format.allows_null(path) for format in formats)

    return records.records_of_frame(item, allows_null)
