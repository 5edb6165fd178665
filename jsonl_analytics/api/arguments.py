"""Checks what is passed to an analysis, and gives what it works on."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

import polars as pl

from jsonl_analytics.api.dataset import Dataset, Provenance
from jsonl_analytics.api.frames import format_of_frame, tables_of_frame
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.registry import FORMATS

Data = Dataset | pl.DataFrame | pl.LazyFrame


def flattened(arguments: Sequence[Any]) -> list[Any]:
    flat: list[Any] = []
    for argument in arguments:
        flat += argument if isinstance(argument, Sequence) and not isinstance(argument, str) else [argument]
    return flat


def tables_for_analysis(data: Data, format: str) -> Tables:
    """Give the tables that an analysis of this format works on, from a dataset or from a frame."""
    main = FORMATS[format].main
    if isinstance(data, Dataset):
        return tables_of(data, format)
    if not isinstance(data, pl.DataFrame | pl.LazyFrame):
        raise UsageError(
            f"expected a dataset from read(), or its {main} table, and got {type(data).__name__}"
        )
    return tables_of_frame(data, FORMATS[format], keeps_types=True)


def dataset_of(data: Data, format: str | None = None) -> Dataset:
    """Give the dataset that a report works on, from a dataset or from a frame of its main table."""
    if isinstance(data, Dataset):
        return data
    if not isinstance(data, pl.DataFrame | pl.LazyFrame):
        hint = "; for a list, write *datasets" if isinstance(data, list) else ""
        raise UsageError(
            f"expected a dataset from read(), or its first table, and got {type(data).__name__}{hint}"
        )
    format = format or format_of_frame(data)
    if format is None:
        raise UsageError("the frame is no dataset's first table; pass a frame of records to read() first")
    tables = tables_of_frame(data, FORMATS[format], keeps_types=False)
    if not tables.counts.records:
        raise UsageError("the frame has no rows")
    return Dataset(tables, Provenance(), WeakSet())


def require_format(dataset: Dataset, format: str) -> None:
    if not isinstance(dataset, Dataset):
        raise UsageError(f"expected a dataset from read(), and got {type(dataset).__name__}")
    if not isinstance(dataset._as_read.format, type(FORMATS[format])):
        raise UsageError(f"{dataset._as_read.name} has the format {dataset.format}, where {format} is needed")


def tables_of(dataset: Dataset, format: str) -> Tables:
    require_format(dataset, format)
    return dataset._prepared
