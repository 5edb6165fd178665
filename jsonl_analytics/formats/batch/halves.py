"""The lines of a job, each half a request, until they are paired."""

from collections.abc import Collection

import msgspec

from jsonl_analytics.formats.mistral.bodies.shapes import mapping
from jsonl_analytics.frames import Frames
from jsonl_analytics.tables.declarations import BOOL, INT, ISSUES, PROVENANCE, STRING, Column, Table, text
from jsonl_analytics.tables.ingest import source_table
from jsonl_analytics.validation.ledger import Ledger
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
