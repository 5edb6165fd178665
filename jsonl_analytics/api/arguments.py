"""Checks what is passed to an analysis, and gives what it works on."""

import polars as pl

from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.registry import FORMATS
from jsonl_analytics.stats.grouping import Source
from jsonl_analytics.tables.tables import Tables

Data = Dataset | pl.DataFrame | pl.LazyFrame


def source_of(data: Data, format: str) -> Source:
    """What an analysis of this format works on."""
    main = FORMATS[format].main
    if isinstance(data, Dataset):
        return tables_of(data, format)
    if not isinstance(data, pl.DataFrame | pl.LazyFrame):
        raise UsageError(
            f"expected a dataset from read(), or its {main} table, and got {type(data).__name__}"
        )
    declared, given = FORMATS[format].tables[main], data.collect_schema()
    absent = {name: column for name, column in declared.columns.items() if name not in given}
    # Analyses can do without text that they only pass on, but never without a column that they count.
    needed = [name for name, c in absent.items() if c.is_counted or not (c.is_text or c.is_recent)]
    if needed:
        raise UsageError(
            f"the frame lacks {', '.join(needed)}; filter the {main} table, but keep its columns"
        )
    return data.lazy().with_columns(pl.lit(None, column.dtype).alias(name) for name, column in absent.items())


def tables_of(dataset: Dataset, format: str) -> Tables:
    if not isinstance(dataset, Dataset):
        raise UsageError(f"expected a dataset from read(), and got {type(dataset).__name__}")
    if dataset.format != format:
        raise UsageError(f"{dataset._as_read.name} has the format {dataset.format}, where {format} is needed")
    return dataset._prepared
