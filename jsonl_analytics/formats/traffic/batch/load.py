"""Turns the lines of a job into halves of requests, and the halves that have met into tables."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import polars as pl
from xxhash import xxh3_128_hexdigest

from jsonl_analytics.core.declarations import BOOL, INT, ISSUES, PROVENANCE, STRING, Column, Table, text
from jsonl_analytics.core.ingest import source_table
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic import calls
from jsonl_analytics.formats.traffic.calls import json_text, read_body
from jsonl_analytics.formats.traffic.load import tables_of_calls
from jsonl_analytics.formats.traffic.shapes import mapping, string
from jsonl_analytics.formats.traffic.tables import REQUESTS
from jsonl_analytics.frames import Frames, eager
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rows import decode_json
from jsonl_analytics.validation.rules import Row

HALVES = Table(
    "One row a line, until it is paired.",
    PROVENANCE
    | {
        "custom_id": Column(STRING, "Its id."),
        "is_input": Column(BOOL, "It has no result of its own."),
        "has_failed": Column(BOOL, "It has an error, a bad status or an empty body."),
        "json": text("The line."),
        "call_hash": Column(
            STRING, "That of a result from an export, whose line is not the same to the byte."
        ),
    },
)
BODY_ISSUES = Table(
    "What pairing found, for `reconcile` to list with the record concerned, which may be in another part.",
    {"its_record": Column(INT, "That record."), "its_line": Column(INT, "Its line.")}
    | ISSUES.some("code", "field", "message"),
)
TABLES = {"_halves": HALVES, "_body_issues": BODY_ISSUES}

_encode = msgspec.json.Encoder().encode


def is_result(line: Row) -> bool:
    return line.get("response") is not None or line.get("error") is not None


def status_of(line: Row) -> int | None:
    status = mapping(line.get("response")).get("status_code")
    return None if status is None else int(status)


def has_a_bad_status(line: Row) -> bool:
    """A status of 0 is that of a call that never reached the server."""
    status = status_of(line)
    return status is not None and not 200 <= status < 300


def has_failed(line: Row) -> bool:
    return bool(line.get("error")) or has_a_bad_status(line) or _has_an_empty_body(line)


def _has_an_empty_body(line: Row) -> bool:
    response = line.get("response")
    if not isinstance(response, dict) or (response and response.keys().isdisjoint(("status_code", "body"))):
        return False
    body = response.get("body")
    return body.strip() in ("", "{}", "null") if isinstance(body, str) else not body


def _id_of(line: Row) -> str:
    given = line["custom_id"]
    return given if isinstance(given, str) else str(int(given))


def load(ledger: Ledger, wanted: Collection[str]) -> Frames:
    halves = HALVES.frame(
        [
            (record, line, _id_of(row), not is_result(row), has_failed(row), _encode(row).decode())
            for batch in ledger.batches()
            for record, line, row in zip(*batch, strict=True)
        ],
        without=["file", "call_hash"],
    )
    may_be_rejected = halves.filter("is_input")["record"].to_list() if "rejects" in wanted else []
    return {"_halves": halves, "_source": source_table(ledger, may_be_rejected)}


_BY_URL = {
    "/chat/completions": "chat",
    "/fim/completions": "fim",
    "/responses": "responses",
    "/embeddings": "embeddings",
    "/moderations": "moderation",
    "/classifications": "classification",
    "/ocr": "ocr",
    "/transcriptions": "transcription",
}
_KEYS = ("custom_id", "body", "response", "error")
_FAILURE_COLUMNS = ("failed", "error_type", "error_code", "error_message")
# The job may name the model, and a failure has no date.
_USUAL_IN_A_JOB = ("missing_model", "missing_date")

IS_A_LONE_RESULT = pl.col("file").eq_missing(pl.col("result_file")) & pl.col("line").eq_missing(
    pl.col("result_line")
)


class _Request:
    """An input line, its result, or both."""

    def __init__(self, own: dict[str, Any], result: dict[str, Any] | None) -> None:
        self.own, self.result = own, result
        self.sent: Row = decode_json(own["json"])
        self.received: Row = {}
        if result is not None:
            self.received = self.sent if result is own else decode_json(result["json"])
        self.body = mapping(self.received.get("response")).get("body")
        self.fields = read_body(self.body, "", []).fields

    def as_a_call(self) -> Row:
        request, response, created = self.sent.get("body"), self.body, self.fields.get("created")
        if not response and self.received.get("error"):
            response = {"error": self.received["error"]}
        return {
            "model": string(mapping(request).get("model")) or string(self.fields.get("model")),
            "request": request,
            "response": response,
            "request_date": created if type(created) in (int, float, str) else None,
            "extra": json_text(self._unknown_keys() or None),
        }

    def _unknown_keys(self) -> Row:
        found = {key: value for key, value in (self.sent | self.received).items() if key not in _KEYS}
        envelope = mapping(self.received.get("response"))
        if beside_the_body := {key: envelope[key] for key in envelope if key not in ("body", "status_code")}:
            found["response"] = beside_the_body
        return found

    def _failure(self) -> dict[str, Any]:
        if error := self.received.get("error"):
            described = mapping(error) or {"message": error}
            kind = string(described.get("type")) or string(described.get("code"))
            return calls.failure_of({"error": described | {"type": kind}})
        if has_failed(self.received):
            found = {"failed": True} | calls.failure_of(self.fields)
            if found.get("error_type") in (None, "unspecified"):
                status = status_of(self.received)
                found["error_type"] = (
                    f"http_{status}" if has_a_bad_status(self.received) else "empty_response"
                )
            return found
        return {}

    def _call_hash(self) -> str:
        """Only a result that is there twice is a repeat. Two jobs may well send the same line."""
        if self.result and self.result["call_hash"]:
            return str(self.result["call_hash"])
        line = _encode(self.received) if self.result else f"{self.own['file']}:{self.own['record']}".encode()
        if self.result and not (self.received.get("id") or self.fields.get("id")):
            line += self.result["file"].encode()
        return xxh3_128_hexdigest(line)

    def columns(self) -> dict[str, Any]:
        url = (string(self.sent.get("url")) or "").rstrip("/")
        return self._failure() | {
            "file": self.own["file"],
            "custom_id": self.own["custom_id"],
            "status_code": status_of(self.received),
            "answered": self.result is not None,
            "call_hash": self._call_hash(),
            "result_file": self.result and self.result["file"],
            "result_line": self.result and self.result["line"],
            "endpoint": next((name for ending, name in _BY_URL.items() if url.endswith(ending)), None),
        }


def _request_of(own: dict[str, Any], arrived: dict[str, Any] | None) -> _Request:
    if own["is_input"]:
        return _Request(own, arrived)
    return _Request(arrived or own, own)


def tables_of(halves: pl.DataFrame, arriving: pl.DataFrame, wanted: Collection[str]) -> Frames:
    """Each arriving line has its other half as its `destination`."""
    by_destination = {row["destination"]: row for row in arriving.iter_rows(named=True)}
    own_columns: list[dict[str, Any]] = []
    result_of: dict[int, dict[str, Any]] = {}
    found: list[tuple[object, ...]] = []

    # Lines are decoded only as they are asked for, since a whole piece would take many times its size.
    def each_call() -> Iterator[tuple[int, int, Row]]:
        for own in halves.iter_rows(named=True):
            request = _request_of(own, by_destination.get(own["record"]))
            own_columns.append(request.columns())
            if request.result:
                result_of[own["record"]] = request.result
            yield own["record"], request.own["line"], request.as_a_call()

    def note(record: int, _: int, faults: Iterable[Fault]) -> None:
        result = result_of.get(record)
        for fault in faults:
            if result and not result["has_failed"] and fault.code not in _USUAL_IN_A_JOB:
                found.append((result["record"], result["line"], fault.code, fault.field, fault.message))

    frames = tables_of_calls(each_call(), note, lambda call: call["extra"], wanted)
    if halves.height:
        frames["requests"] = _with_own_columns(frames["requests"], own_columns)
    return frames | {"_body_issues": BODY_ISSUES.frame(found)}


def _with_own_columns(requests: pl.DataFrame, rows: list[dict[str, Any]]) -> pl.DataFrame:
    names = ("file", "custom_id", "status_code", "answered", "call_hash", "result_file", "result_line")
    own = pl.DataFrame(
        rows, {name: REQUESTS.schema[name] for name in (*names, *_FAILURE_COLUMNS, "endpoint")}
    )
    failed = own["failed"].fill_null(False)
    is_unknown = pl.col("endpoint") == "unknown"
    return requests.with_columns(
        *own.select(names),
        *(pl.when(failed).then(own[name]).otherwise(name).alias(name) for name in _FAILURE_COLUMNS),
        endpoint=pl.when(is_unknown).then(own["endpoint"].fill_null("unknown")).otherwise("endpoint"),
        service_tier=pl.lit("batch"),
    )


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
