"""A chunk of an extract as tables."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice

import polars as pl

from jsonl_analytics.formats.mistral import tables
from jsonl_analytics.formats.mistral.bodies import calls
from jsonl_analytics.formats.mistral.bodies.body import Body, json_text
from jsonl_analytics.formats.mistral.bodies.messages import (
    function_of,
    request_messages,
    response_messages,
    split_content,
)
from jsonl_analytics.formats.mistral.bodies.shapes import objects, string
from jsonl_analytics.formats.mistral.requests import Batch
from jsonl_analytics.frames import Frames, eager
from jsonl_analytics.tables.part import Part
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row

Rows = list[tuple[object, ...]]

_BATCH_ROWS = 96  # Few enough to stay in the processor's cache.
_BILLING_COLUMNS = ("service_tier", "uses_extras")
_DATA_URI = r"(data:[A-Za-z0-9_/+.=;-]{0,100};base64,)[A-Za-z0-9+/=_-]+"
_BARE_BASE64 = re.compile(r"[A-Za-z0-9+/]{200,}={0,2}")


def load(ledger: Ledger, wanted: Collection[str]) -> Frames:
    wants_messages = "messages" in wanted or "tool_calls" in wanted
    requests: dict[str, list[object]] = {name: [] for name in tables.REQUESTS.columns if name != "file"}
    files: Rows = []
    messages: Rows = []
    tool_calls: Rows = []
    bodies: Rows = []
    accepted = ledger.rows()
    while some := list(islice(accepted, _BATCH_ROWS)):
        records, lines, rows = map(list, zip(*some, strict=True))
        batch = Batch(rows, partial(_note, ledger, some))
        own = {"record": records, "line": lines, "extra": list(map(ledger.rules.extra, rows))}
        for name, values in (batch.columns() | own).items():
            requests[name] += values
        for at, (record, _, row) in enumerate(some):
            if mapped := row.get("file_mapping"):
                entries = enumerate(mapped.items())
                files += [(record, n, url, file_id, None, None) for n, (url, file_id) in entries if file_id]
            if wants_messages:
                request = batch.sent_texts.get(at) or Body(batch.sent[at])
                response = batch.received_texts.get(at) or Body(batch.received[at])
                _add_messages(record, _turns(row, request, response), messages, tool_calls)
            if "bodies" in wanted:
                bodies.append((record, json_text(row.get("request")), json_text(row.get("response"))))
    schema = {name: tables.REQUESTS.schema[name] for name in requests}
    return {
        "requests": _without_base64(pl.DataFrame(requests, schema=schema), "error_message"),
        "files": _without_base64(tables.FILES.frame(files), "url"),
        "messages": _without_base64(tables.MESSAGES.frame(messages), "content", "thinking"),
        "tool_calls": _without_base64(tables.TOOL_CALLS.frame(tool_calls), "arguments"),
        "bodies": tables.BODIES.frame(bodies),
    }


def _without_base64(frame: pl.DataFrame, *columns: str) -> pl.DataFrame:
    if frame.is_empty():
        return frame
    return frame.with_columns(pl.col(columns).str.replace_all(_DATA_URI, "${1}…"))


def _note(ledger: Ledger, rows: list[tuple[int, int, Row]], at: int, fault: Fault) -> None:
    ledger.note(rows[at][0], rows[at][1], [fault])


def _turns(row: Row, request: Body, response: Body) -> Iterator[tuple[str, int | None, Row]]:
    unknown = calls.endpoint_of(request.fields, response.fields, row.get("model")) == "unknown"
    sent = [(None, message) for message in request_messages(request.fields)]
    for side, body, messages in (
        ("request", request, sent),
        ("response", response, response_messages(response.fields)),
    ):
        yield from ((side, choice, message) for choice, message in messages)
        if body.text is not None or (unknown and not messages and row.get(side)):
            yield side, None, {"content": _BARE_BASE64.sub("…", json_text(row[side]) or "")}


def _add_messages(
    record: int, turns: Iterator[tuple[str, int | None, Row]], rows: Rows, call_rows: Rows
) -> None:
    for at, (side, choice, message) in enumerate(turns):
        content, thinking, others = split_content(message.get("content"))
        kinds = ",".join(string(chunk.get("type")) or "unknown" for chunk in others) or None
        role, answers = string(message.get("role")), string(message.get("tool_call_id"))
        rows.append((record, at, side, choice, role, content, thinking, kinds, answers))
        for position, call in enumerate(objects(message.get("tool_calls"))):
            name, arguments = string(function_of(call).get("name")), function_of(call).get("arguments")
            call_rows.append((record, at, position, side, string(call.get("id")), name, json_text(arguments)))


def restore(part: Part) -> Frames:
    """An export from before `service_tier` and `uses_extras` still has them in its bodies."""
    if not eager(part["requests"].select(pl.col("uses_extras").null_count())).item():
        return {}
    bodies = eager(part["bodies"].select(request="raw_request", response="raw_response"))
    billing = Batch(bodies.to_dicts(), note=lambda *_: None).columns()
    restored = (pl.Series(name, billing[name], tables.REQUESTS.schema[name]) for name in _BILLING_COLUMNS)
    return {"requests": eager(part["requests"]).with_columns(restored)}
