"""Checks what is passed to an analysis, and gives what it works on."""

from collections.abc import Sequence
from typing import TypeGuard
from weakref import WeakSet

import polars as pl

from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.provenance import Provenance
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.stats.source import Source
from jsonl_analytics.tables.reading.of_frame import tables_of_frame
from jsonl_analytics.tables.tables import Tables

Data = Dataset | pl.DataFrame | pl.LazyFrame


def flattened(given: Sequence[Data | Sequence[Data]]) -> list[Data]:
    flat: list[Data] = []
    for own in given:
        flat += own if isinstance(own, Sequence) and not isinstance(own, str) else [own]
    return flat


def source_of(data: Data, format: str) -> Source:
    """What an analysis of this format works on."""
    main = FORMATS[format].main
    if isinstance(data, Dataset):
        return tables_of(data, format)
    if not isinstance(data, pl.DataFrame | pl.LazyFrame):
        raise UsageError(
            f"expected a dataset from read(), or its {main} table, and got {type(data).__name__}"
        )
    return _completed(data, format)


def _completed(data: pl.DataFrame | pl.LazyFrame, format: str) -> pl.LazyFrame:
    main = FORMATS[format].main
    if needed := _needed_columns(data, format):
        raise UsageError(
            f"the frame lacks {', '.join(needed)}; filter the {main} table, but keep its columns"
        )
    schema, given = FORMATS[format].tables[main].schema, data.collect_schema()
    return data.lazy().with_columns(
        pl.lit(None, schema[name]).alias(name) for name in schema if name not in given
    )


def _needed_columns(frame: pl.DataFrame | pl.LazyFrame, format: str) -> list[str]:
    """Analyses can do without text that they only pass on, but never without a column that they count."""
    declared, given = FORMATS[format].tables[FORMATS[format].main], frame.collect_schema()
    absent = {name: column for name, column in declared.columns.items() if name not in given}
    return [
        name
        for name, column in absent.items()
        if column.is_counted or not (column.is_text or column.is_recent)
    ]


def is_a_built_in_table(frame: object) -> TypeGuard[pl.DataFrame | pl.LazyFrame]:
    """A user's own records may have some of its columns, such as `record`, `file` and `line`."""
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return False
    return any(format.is_detected and not _needed_columns(frame, name) for name, format in FORMATS.items())


def format_of_table(frame: pl.DataFrame | pl.LazyFrame) -> str | None:
    """The format of whose first table the frame has most columns."""
    names = frame.collect_schema().names()
    for format in FORMATS.values():
        columns = format.tables[format.main].columns
        if "record" in names and 2 * len(columns.keys() & names) > len(columns):
            return format.name
    return None


def dataset_of(data: Data, format: str | None = None) -> Dataset:
    """For a report, which takes a frame of the first table too."""
    if isinstance(data, Dataset):
        return data
    if not isinstance(data, pl.DataFrame | pl.LazyFrame):
        hint = "; for a list, write *datasets" if isinstance(data, list) else ""
        raise UsageError(
            f"expected a dataset from read(), or its first table, and got {type(data).__name__}{hint}"
        )
    format = format or format_of_table(data)
    if format is None:
        raise UsageError("the frame is no dataset's first table; pass a frame of records to read() first")
    tables = tables_of_frame(_completed(data, format), FORMATS[format])
    return Dataset(tables, Provenance([], {}, {}), WeakSet())


def require_format(dataset: Dataset, format: str) -> None:
    if not isinstance(dataset, Dataset):
        raise UsageError(f"expected a dataset from read(), and got {type(dataset).__name__}")
    if not isinstance(dataset._as_read.format, type(FORMATS[format])):
        raise UsageError(f"{dataset._as_read.name} has the format {dataset.format}, where {format} is needed")


def tables_of(dataset: Dataset, format: str) -> Tables:
    require_format(dataset, format)
    return dataset._prepared
