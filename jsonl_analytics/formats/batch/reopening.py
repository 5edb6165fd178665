"""The requests of an export that new lines belong to, as halves again."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import polars as pl

from jsonl_analytics.formats.batch.halves import HALVES
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.rows import decode_json


def reopened(tables: Tables, records: pl.Series) -> Tables:
    """With a table of halves in each stored part that has some of these records."""
    if not any(part.export for part in tables.parts):
        return tables
    parts = []
    for part in tables.parts:
        own = records.filter(records.is_between(part.first_record, part.end_record, closed="left"))
        if part.export and len(own):
            with_halves = replace(part, heights=part.heights | {"_halves": len(own)})
            parts.append(with_halves.with_view("_halves", partial(_halves, own.cast(pl.Int64))))
        else:
            parts.append(part)
    return replace(tables, parts=parts)


def _halves(records: pl.Series, part: Part) -> pl.LazyFrame:
    rows = part["requests"].filter(pl.col("record").is_in(records.implode()))
    requests = eager(rows.join(part["bodies"], on="record", maintain_order="left"))
    return HALVES.frame(list(_rows(requests))).lazy()


def _rows(requests: pl.DataFrame) -> Iterator[tuple[object, ...]]:
    for own in requests.iter_rows(named=True):
        place = own["record"], own["file"], own["line"], own["custom_id"]
        line = msgspec.json.encode(_line(own)).decode()
        yield *place, not own["answered"], own["failed"], line, own["call_hash"] if own["answered"] else None


def _line(request: dict[str, Any]) -> dict[str, Any]:
    line = {"custom_id": request["custom_id"], **decode_json(request["extra"] or "{}")}
    if not request["answered"]:
        return line | {"body": decode_json(request["raw_request"])}
    envelope = {"status_code": request["status_code"], "body": request["raw_response"]}
    line["response"] = envelope | line.get("response", {})
    if request["failed"]:
        line["error"] = {name: request[f"error_{name}"] for name in ("type", "code", "message")}
    return line
