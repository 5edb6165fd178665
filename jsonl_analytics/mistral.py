"""Analyses of Mistral extracts. Each takes a dataset, or its `requests` table after any filter."""

import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from pathlib import Path

import polars as pl

from jsonl_analytics.api.arguments import Data, source_of, tables_of
from jsonl_analytics.api.dataset import Dataset
from jsonl_analytics.api.provenance import PathLike, PriceTable
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.mistral import finetune
from jsonl_analytics.formats.mistral.analysis import usage as measures
from jsonl_analytics.formats.mistral.dates import to_utc
from jsonl_analytics.formats.mistral.prices.table import price_table
from jsonl_analytics.tables.format import By

__all__ = ["breakdown", "largest", "percentiles", "usage", "write_finetune"]

_FORMAT = "mistral"


def __dir__() -> list[str]:
    return __all__


def usage(logs: Data, by: By = None, *, prices: PriceTable = None) -> pl.DataFrame:
    """Requests, tokens, failures and cost, overall or for each group.

    `by` is `hour`, `day`, `week`, `month`, `hour_of_day`, any column, key in `extra`, path such as
    `metadata.team` or expression, or a list of these.
    `prices` is a CSV or TOML file, or a frame with the same columns.
    """
    return measures.usage(source_of(logs, _FORMAT), by, price_table(prices))


def breakdown(logs: Data, by: By = None, *, of: str = "finish_reason") -> pl.DataFrame:
    """Counts and shares of each `finish_reason`, `error_type` or `tool`."""
    return measures.breakdown(source_of(logs, _FORMAT), by, of)


def percentiles(logs: Data, by: By = None) -> pl.DataFrame:
    """Exact percentiles of the prompt, completion and total tokens in a request."""
    return measures.percentiles(source_of(logs, _FORMAT), by)


def largest(logs: Data, *, limit: int = 10, prices: PriceTable = None) -> pl.DataFrame:
    """The calls with the most tokens, each with its file and line."""
    return measures.largest(source_of(logs, _FORMAT), limit, price_table(prices))


def write_finetune(
    logs: Dataset,
    file: PathLike,
    *,
    model: str | Sequence[str] = (),
    since: str | date | None = None,
    until: str | date | None = None,
    overwrite: bool = False,
) -> pl.DataFrame:
    """Write the completed chats as fine-tuning JSONL. Gives what was written, mended and skipped.

    `since` and `until` are dates or times, in UTC unless they say otherwise. Both ends are included.
    """
    before = _moment(until)
    if before:
        before += (
            timedelta(days=1)
            if re.fullmatch(r"\d{4}[/-]?\d\d[/-]?\d\d", str(until))
            else timedelta(microseconds=1)
        )
    wanted = finetune.Wanted([model] if isinstance(model, str) else list(model), _moment(since), before)
    return finetune.write_finetune(
        tables_of(logs, _FORMAT), Path(file), wanted, overwrite, logs._provenance.paths
    )


def _moment(given: str | date | None) -> datetime | None:
    if given is None:
        return None
    if (moment := to_utc(str(given))) is None or moment.year > 9000:
        raise UsageError(f"{given!r} is not a date; write it as 2026-03-01 or 2026-03-01T12:00:00Z")
    return moment
