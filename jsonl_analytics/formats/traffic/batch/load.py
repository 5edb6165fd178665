"""Turns the lines of a job into halves of requests, and the halves that have met into tables."""

from collections.abc import Collection, Iterator
from operator import itemgetter, not_

import msgspec
import polars as pl
from xxhash import xxh3_128_hexdigest

from jsonl_analytics.core.declarations import BOOL, INT, ISSUES, PROVENANCE, STRING, Column, Table, text
from jsonl_analytics.core.ingest import source_table
from jsonl_analytics.core.part import Part
from jsonl_analytics.formats.traffic.batch.lines import MADE_ID, in_common_shape
from jsonl_analytics.formats.traffic.calls import failure_of, read_body
from jsonl_analytics.formats.traffic.load import tables_of_calls
from jsonl_analytics.formats.traffic.shapes import string
from jsonl_analytics.formats.traffic.tables import REQUESTS
from jsonl_analytics.frames import Frames, by_record, eager
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rows import decode_json
from jsonl_analytics.validation.rules import Row, mapping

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
HAS_A_MADE_ID = pl.col("custom_id").str.starts_with(MADE_ID).fill_null(False)

_BY_URL = {
    "/chat/completions": "chat",
    "/fim/completions": "fim",
    "/completions": "completions",
    "/images/generations": "images",
    "/responses": "responses",
    "/embeddings": "embeddings",
    "/moderations": "moderation",
    "/classifications": "classification",
    "/ocr": "ocr",
    "/transcriptions": "transcription",
}
# Google numbers its errors from 1.
_RPC_CODES = (
    *("CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS"),
    *("PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE"),
    *("UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED"),
)
_KEYS = ("custom_id", "body", "response", "error")
_ENVELOPE_KEYS = {"status_code", "body"}
_FAULTS = {"record": INT, "code": STRING, "field": STRING, "message": STRING}
_FAILURE_COLUMNS = ("failed", "error_type", "error_code", "error_message")
# The job may name the model, and a failure has no date.
_USUAL_IN_A_JOB = ("missing_model", "missing_date")
_encode = msgspec.json.Encoder().encode


def load(ledger: Ledger, wanted: Collection[str]) -> Frames:
    columns: dict[str, list[object]] = {
        name: [] for name in HALVES.columns if name not in ("file", "call_hash")
    }
    for records, lines, logged in ledger.batches():
        rows = list(map(in_common_shape, logged))
        columns["record"] += records
        columns["line"] += lines
        columns["custom_id"] += map(_id_of, rows)
        columns["is_input"] += map(not_, map(is_result, rows))
        columns["has_failed"] += (is_result(row) and _has_failed(row) for row in rows)
        columns["json"] += map(bytes.decode, map(_encode, rows))
    halves = pl.DataFrame(columns, {name: HALVES.schema[name] for name in columns})
    may_be_rejected = halves.filter("is_input")["record"].to_list() if "rejects" in wanted else []
    return {"_halves": halves, "_source": source_table(ledger, may_be_rejected)}


def _id_of(line: Row) -> str | None:
    custom_id = line.get("custom_id")
    return custom_id if isinstance(custom_id, str | None) else str(int(custom_id))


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
    if not isinstance(response, dict) or (response and _ENVELOPE_KEYS.isdisjoint(response)):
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
    pairs = _side_by_side(staying, arriving)
    job = _JobColumns()
    faults: list[tuple[object, ...]] = []

    def note(record: int, _: int, record_faults: list[Fault]) -> None:
        for fault in record_faults:
            if fault.code not in _USUAL_IN_A_JOB:
                faults.append((record, fault.code, fault.field, fault.message))

    # Lines are decoded only as they are asked for, since a whole piece would take many times its size.
    calls = zip(pairs["record"].to_list(), pairs["line"].to_list(), job.calls_of(pairs), strict=True)
    wanted = part.format.tables.keys() - part.unwanted
    frames = tables_of_calls(calls, note, itemgetter("extra"), wanted)
    if pairs.height:
        frames["requests"] = job.added_to(frames["requests"], pairs)
    successes = pairs.filter(~pl.col("has_failed")).select("record", "result_record", "result_line")
    body_issues = pl.DataFrame(faults, _FAULTS, orient="row").join(
        successes, on="record", maintain_order="left"
    )
    return frames | {"_body_issues": body_issues.select(*BODY_ISSUES.columns)}


def _side_by_side(staying: pl.DataFrame, arriving: pl.DataFrame) -> pl.DataFrame:
    """Give a row for each request. Its `file` and `line` are those of its input line, if it has one."""
    halves = staying.with_columns(destination="record")
    if arriving.height:
        halves = pl.concat([halves, arriving.select(halves.columns)])
    inputs = halves.filter("is_input").select("destination", "file", "line", "custom_id", sent="json")
    results = halves.filter(~pl.col("is_input")).select(
        "destination",
        "has_failed",
        "call_hash",
        pl.col("record", "file", "line", "custom_id").name.prefix("result_"),
        received="json",
    )
    pairs = staying.select("record")
    for side in (inputs, results):
        pairs = pairs.join(side, left_on="record", right_on="destination", how="left", maintain_order="left")
    places = (pl.coalesce(name, f"result_{name}") for name in ("file", "line", "custom_id"))
    return pairs.with_columns(places)


class _JobColumns:
    """This turns pairs into the rows of an extract, and keeps what only a job says of each request.

    `added_to` needs all of `calls_of` to have been used up.
    """

    def __init__(self) -> None:
        self._statuses: list[int | None] = []
        self._hashes: list[str] = []
        self._urls: list[str | None] = []
        self._failures: list[Row] = []

    def calls_of(self, pairs: pl.DataFrame) -> Iterator[Row]:
        texts = pl.col("sent", "received").cast(pl.Binary)
        rows = pairs.select(texts, "record", "file", "result_file", "has_failed", "call_hash").iter_rows()
        for sent_text, received_text, record, file, result_file, has_failed, stored_hash in rows:
            received: Row = decode_json(received_text) if received_text else {}
            sent: Row = decode_json(sent_text) if sent_text else received
            envelope = received.get("response") or {}
            request, response, status = sent.get("body"), envelope.get("body"), envelope.get("status_code")
            fields = read_body(response).fields

            self._statuses.append(None if status is None else int(status))
            self._urls.append(string(sent.get("url")))
            if has_failed:
                self._failures.append({"record": record} | _failure_of(received, fields))
            # Only a result that is there twice is a repeat. Two jobs may well send the same line.
            if not received_text:
                identity = f"{file}:{record}".encode()
            elif received.get("id") or fields.get("id"):
                identity = received_text
            else:
                identity = received_text + result_file.encode()
            self._hashes.append(stored_hash or xxh3_128_hexdigest(identity))

            if not response and received.get("error"):
                response = {"error": received["error"]}
            created = fields.get("created") or received.get("processed_time")
            yield {
                "model": (request and string(request.get("model"))) or string(fields.get("model")),
                "request": request,
                "response": response,
                "request_date": created if type(created) in (int, float, str) else None,
                "extra": _extra_json(sent | received, envelope),
            }

    def added_to(self, requests: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
        """A failure that the job reports overrides the body's. A URL names an endpoint that is in doubt."""
        schema = {name: REQUESTS.schema[name] for name in ("record", *_FAILURE_COLUMNS)}
        failures = by_record(pairs, pl.DataFrame(self._failures, schema))
        failed = failures["failed"].fill_null(False)
        url = pl.lit(pl.Series(self._urls, dtype=STRING)).str.strip_chars_end("/")
        by_url = (pl.when(url.str.ends_with(ending)).then(pl.lit(name)) for ending, name in _BY_URL.items())
        known_endpoint = pl.when(~pl.col("endpoint").is_in(["unknown", "fim"])).then("endpoint")
        return requests.with_columns(
            *pairs.select("file", "custom_id", "result_file", "result_line"),
            *(pl.when(failed).then(failures[name]).otherwise(name).alias(name) for name in _FAILURE_COLUMNS),
            status_code=pl.Series(self._statuses, dtype=INT),
            answered=pairs["received"].is_not_null(),
            call_hash=pl.Series(self._hashes, dtype=STRING),
            endpoint=pl.coalesce(known_endpoint, *by_url, "endpoint"),
            service_tier=pl.lit("batch"),
        )


def _extra_json(both_lines: Row, envelope: Row) -> str | None:
    for key in _KEYS:
        both_lines.pop(key, None)
    if not envelope.keys() <= _ENVELOPE_KEYS:
        both_lines["response"] = {key: envelope[key] for key in envelope if key not in _ENVELOPE_KEYS}
    return _encode(both_lines).decode() if both_lines else None


def _failure_of(result: Row, body: Row) -> Row:
    if error := result.get("error"):
        described = mapping(error) or {"message": error}
        kind = string(described.get("type")) or string(described.get("code"))
        if type(code := described.get("code")) is int and 0 < code <= len(_RPC_CODES):
            kind = kind or _RPC_CODES[code - 1]
        return failure_of({"error": described | {"type": kind}})
    failure = {"failed": True} | failure_of(body)
    if failure.get("error_type") in (None, "unspecified"):
        status = _status_of(result)
        failure["error_type"] = f"http_{status}" if _has_a_bad_status(result) else "empty_response"
    return failure
