"""Turns records and frames that are already in Python into the JSON Lines that they stand for."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import polars as pl

from jsonl_analytics.errors import UsageError

AllowsNull = Callable[[tuple[str, ...]], bool]
"""The function takes the keys that lead to a value, and tells whether null has a meaning there."""


def is_frame(data: object) -> bool:
    """Recognise a frame of Polars, or of pandas, which need not be installed."""
    return isinstance(data, pl.DataFrame | pl.LazyFrame) or hasattr(data, "itertuples")


def rows_of_frame(frame: Any) -> Iterable[dict[str, Any]]:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect().iter_rows(named=True)
    if not frame.columns.is_unique:
        raise UsageError("the frame has two columns of one name; rename one")
    if any(frame.index.names):
        frame = frame.reset_index(drop=not frame.columns.intersection(frame.index.names).empty)
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def records_of_frame(frame: Any, allows_null: AllowsNull) -> Iterator[Any]:
    """Give the rows without the nulls that have no meaning, as a frame cannot tell them from absent keys."""

    def without_nulls(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, list):
            return [without_nulls(item, path) for item in value]
        if not isinstance(value, dict):
            return without_nulls(value.tolist(), path) if hasattr(value, "tolist") else value
        kept = (key for key, item in value.items() if item is not None or allows_null((*path, key)))
        return {key: without_nulls(value[key], (*path, key)) for key in kept}

    return (without_nulls(row, ()) for row in rows_of_frame(frame))


def json_lines(records: Iterable[Any], name: str) -> bytes:
    """Encode the records. NaN and lone surrogates are written as they are, for validation to find."""
    encode = json.JSONEncoder(default=_as_json).encode
    lines = bytearray()
    for number, record in enumerate(records, 1):
        try:
            lines += f"{encode(record)}\n".encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"{name}:{number}: {error}") from None
    return bytes(lines)


def _as_json(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, UUID):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        return value.tolist()
    raise TypeError(f"JSON has no value of the type {type(value).__name__}")
