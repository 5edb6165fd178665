"""The tables that input lines and results give once they have met."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import msgspec
import polars as pl
from xxhash import xxh3_128_hexdigest

from jsonl_analytics.formats.batch.halves import BODY_ISSUES, has_a_bad_status, has_failed, status_of
from jsonl_analytics.formats.mistral.bodies import calls
from jsonl_analytics.formats.mistral.bodies.body import json_text, read_body
from jsonl_analytics.formats.mistral.bodies.shapes import mapping, string
from jsonl_analytics.formats.mistral.load import tables_of_calls
from jsonl_analytics.formats.mistral.tables import REQUESTS
from jsonl_analytics.frames import Frames
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.rows import decode_json
from jsonl_analytics.validation.rules import Row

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

_encode = msgspec.json.Encoder().encode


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
