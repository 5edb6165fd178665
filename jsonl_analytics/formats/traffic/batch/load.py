"""Turns the lines of a job into halves of requests, and the halves that have met into tables."""

from collections.abc import Collection, Iterator
from typing import Any

import msgspec
import polars as pl
from xxhash import xxh3_128_hexdigest

from jsonl_analytics.core.declarations import BOOL, INT, ISSUES, PROVENANCE, STRING, Column, Table, text
from jsonl_analytics.core.ingest import source_table
from jsonl_analytics.core.part import Part
from jsonl_analytics.formats.traffic.calls import failure_of, read_body
from jsonl_analytics.formats.traffic.load import tables_of_calls
from jsonl_analytics.formats.traffic.shapes import json_text, mapping, string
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
        "custom_id": Column(STRING, "The line's id."),
        "is_input": Column(BOOL, "The line holds no result."),
        "has_failed": Column(BOOL, "The line has an error, a bad status or an empty body."),
        "json": text("The line."),
        "call_hash": Column(STRING, "The stored digest of an export's result, whose line is made anew."),
    },
)
BODY_ISSUES = Table(
    "One row a fault in a body, for `reconcile` to list with its result, which may be in another part.",
    {"result_record": Column(INT, "The result's record."), "result_line": Column(INT, "The result's line.")}
    | ISSUES.columns_named("code", "field", "message"),
)
IS_A_LONE_RESULT = pl.col("file").eq_missing(pl.col("result_file")) & pl.col("line").eq_missing(
    pl.col("result_line")
)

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
_JOB_COLUMNS = ("file", "custom_id", "status_code", "answered", "call_hash", "result_file", "result_line")
_FAILURE_COLUMNS = ("failed", "error_type", "error_code", "error_message")
# The job may name the model, and a failure has no date.
_USUAL_IN_A_JOB = ("missing_model", "missing_date")
_encode = msgspec.json.Encoder().encode


def load(ledger: Ledger, wanted: Collection[str]) -> Frames:
    halves = HALVES.frame(
        [
            (record, line, _id_of(row), not is_result(row), _has_failed(row), _encode(row).decode())
            for batch in ledger.batches()
            for record, line, row in zip(*batch, strict=True)
        ],
        without=["file", "call_hash"],
    )
    may_be_rejected = halves.filter("is_input")["record"].to_list() if "rejects" in wanted else []
    return {"_halves": halves, "_source": source_table(ledger, may_be_rejected)}


def _id_of(line: Row) -> str:
    custom_id = line["custom_id"]
    return custom_id if isinstance(custom_id, str) else str(int(custom_id))


def is_result(line: Row) -> bool:
    return line.get("response") is not None or line.get("error") is not None


def _has_failed(line: Row) -> bool:
    return bool(line.get("error")) or _has_a_bad_status(line) or _has_an_empty_body(line)


def _status_of(line: Row) -> int | None:
    status = mapping(line.get("response")).get("status_code")
    return None if status is None else int(status)


def _has_a_bad_status(line: Row) -> bool:
    """A status of 0 is that of a call that never reached the server."""
    status = _status_of(line)
    return status is not None and not 200 <= status < 300


def _has_an_empty_body(line: Row) -> bool:
    response = line.get("response")
    if not isinstance(response, dict) or (response and response.keys().isdisjoint(("status_code", "body"))):
        return False
    body = response.get("body")
    return body.strip() in ("", "{}", "null") if isinstance(body, str) else not body


def stored_halves(records: pl.Series, part: Part) -> pl.LazyFrame:
    """Make halves again of an export's unanswered lines and lone results, so that they can be paired."""
    requests = part["requests"].filter(pl.col("record").is_in(records.implode()))
    requests = requests.join(part["bodies"], on="record", maintain_order="left")
    return HALVES.frame(list(map(_stored_half, eager(requests).iter_rows(named=True)))).lazy()


def _stored_half(request: Row) -> tuple[object, ...]:
    place = request["record"], request["file"], request["line"], request["custom_id"]
    line = {"custom_id": request["custom_id"], **decode_json(request["extra"] or "{}")}
    if not request["answered"]:
        line["body"] = decode_json(request["raw_request"])
        return *place, True, request["failed"], _encode(line).decode(), None
    envelope = {"status_code": request["status_code"], "body": request["raw_response"]}
    line["response"] = envelope | line.get("response", {})
    if request["failed"]:
        line["error"] = {name: request[f"error_{name}"] for name in ("type", "code", "message")}
    return *place, False, request["failed"], _encode(line).decode(), request["call_hash"]


def tables_of_pairs(part: Part, staying: pl.DataFrame, arriving: pl.DataFrame) -> Frames:
    """Make a request of each half that stays, and of any half that has it as its `destination`."""
    by_destination = {half["destination"]: half for half in arriving.iter_rows(named=True)}
    job_rows: list[Row] = []
    results: dict[int, Row | None] = {}
    body_issues: list[tuple[object, ...]] = []

    # Lines are decoded only as they are asked for, since a whole piece would take many times its size.
    def each_call() -> Iterator[tuple[int, int, Row]]:
        for half in staying.iter_rows(named=True):
            request = _Request(half, by_destination.get(half["record"]))
            job_rows.append(request.job_columns())
            results[half["record"]] = request.result
            yield half["record"], request.main_half["line"], request.as_a_call()

    def note(record: int, _: int, faults: list[Fault]) -> None:
        result = results[record]
        for fault in faults:
            if result and not result["has_failed"] and fault.code not in _USUAL_IN_A_JOB:
                body_issues.append((result["record"], result["line"], fault.code, fault.field, fault.message))

    wanted = part.format.tables.keys() - part.unwanted
    frames = tables_of_calls(each_call(), note, lambda call: call["extra"], wanted)
    if staying.height:
        frames["requests"] = _with_job_columns(frames["requests"], job_rows)
    return frames | {"_body_issues": BODY_ISSUES.frame(body_issues)}


def _with_job_columns(requests: pl.DataFrame, job_rows: list[Row]) -> pl.DataFrame:
    """A failure that the job reports overrides the body's. A URL names an endpoint that is unknown."""
    names = (*_JOB_COLUMNS, *_FAILURE_COLUMNS, "endpoint")
    job = pl.DataFrame(job_rows, {name: REQUESTS.schema[name] for name in names})
    failed = job["failed"].fill_null(False)
    is_unknown = pl.col("endpoint") == "unknown"
    return requests.with_columns(
        *job.select(_JOB_COLUMNS),
        *(pl.when(failed).then(job[name]).otherwise(name).alias(name) for name in _FAILURE_COLUMNS),
        endpoint=pl.when(is_unknown).then(job["endpoint"]).otherwise("endpoint"),
        service_tier=pl.lit("batch"),
    )


class _Request:
    """A request is an input line, its result, or both. `main_half` is the input line if there is one."""

    def __init__(self, half: Row, other_half: Row | None) -> None:
        self.main_half = half if half["is_input"] else other_half or half
        self.result = other_half if half["is_input"] else half
        self.sent: Row = decode_json(self.main_half["json"])
        self.received: Row = {}
        if self.result is not None:
            self.received = self.sent if self.result is self.main_half else decode_json(self.result["json"])
        self.body = mapping(self.received.get("response")).get("body")
        self.fields = read_body(self.body).fields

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

    def job_columns(self) -> dict[str, Any]:
        url = (string(self.sent.get("url")) or "").rstrip("/")
        return self._failure() | {
            "file": self.main_half["file"],
            "custom_id": self.main_half["custom_id"],
            "status_code": _status_of(self.received),
            "answered": self.result is not None,
            "call_hash": self._call_hash(),
            "result_file": self.result and self.result["file"],
            "result_line": self.result and self.result["line"],
            "endpoint": next((name for ending, name in _BY_URL.items() if url.endswith(ending)), "unknown"),
        }

    def _unknown_keys(self) -> Row:
        unknown = {key: value for key, value in (self.sent | self.received).items() if key not in _KEYS}
        envelope = mapping(self.received.get("response"))
        if beside_the_body := {key: envelope[key] for key in envelope if key not in ("body", "status_code")}:
            unknown["response"] = beside_the_body
        return unknown

    def _failure(self) -> dict[str, Any]:
        if error := self.received.get("error"):
            described = mapping(error) or {"message": error}
            kind = string(described.get("type")) or string(described.get("code"))
            return failure_of({"error": described | {"type": kind}})
        if not _has_failed(self.received):
            return {}
        failure = {"failed": True} | failure_of(self.fields)
        if failure.get("error_type") in (None, "unspecified"):
            status = _status_of(self.received)
            failure["error_type"] = f"http_{status}" if _has_a_bad_status(self.received) else "empty_response"
        return failure

    def _call_hash(self) -> str:
        """Only a result that is there twice is a repeat. Two jobs may well send the same line."""
        if self.result is None:
            return xxh3_128_hexdigest(f"{self.main_half['file']}:{self.main_half['record']}".encode())
        if self.result["call_hash"]:
            return str(self.result["call_hash"])
        line = _encode(self.received)
        if not (self.received.get("id") or self.fields.get("id")):
            line += self.result["file"].encode()
        return xxh3_128_hexdigest(line)
