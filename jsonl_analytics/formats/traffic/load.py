"""Turns calls into the tables of traffic."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice

import polars as pl

from jsonl_analytics.core.part import Part
from jsonl_analytics.formats.traffic import shapes
from jsonl_analytics.formats.traffic.requests import Calls
from jsonl_analytics.formats.traffic.shapes import function_of, json_text, string
from jsonl_analytics.formats.traffic.tables import (
    BODIES,
    FILES,
    MESSAGES,
    REQUESTS,
    TOKEN_COLUMNS,
    TOOL_CALLS,
)
from jsonl_analytics.frames import Frames, eager
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row, objects

Rows = list[tuple[object, ...]]

_BATCH_ROWS = 96  # Few enough to stay in the processor's cache.
_DATA_URI = r"(data:[A-Za-z0-9_/+.=;-]{0,100};base64,)[A-Za-z0-9+/=_-]+"
_BARE_BASE64 = re.compile(r"[A-Za-z0-9+/]{200,}={0,2}")


def load(ledger: Ledger, wanted: Collection[str]) -> Frames:
    accepted = chain.from_iterable(zip(*batch, strict=True) for batch in ledger.batches(_BATCH_ROWS))
    return tables_of_calls(accepted, ledger.note, ledger.rules.extra, wanted)


def tables_of_calls(
    accepted: Iterator[tuple[int, int, Row]],
    note: Callable[[int, int, list[Fault]], None],
    extra: Callable[[Row], str | None],
    wanted: Collection[str],
) -> Frames:
    """`accepted` gives a record, a line and an extract's row. `note` takes a record, a line and faults."""
    requests: dict[str, list[object]] = defaultdict(list)
    files: Rows = []
    messages: Rows = []
    tool_calls: Rows = []
    bodies: Rows = []
    while batch := list(islice(accepted, _BATCH_ROWS)):
        records, lines, rows = map(list, zip(*batch, strict=True))
        calls = Calls(rows)
        columns = calls.columns() | {"record": records, "line": lines, "extra": list(map(extra, rows))}
        for name, values in columns.items():
            requests[name] += values
        for at, fault in calls.faults:
            note(records[at], lines[at], [fault])
        for at, (record, _, row) in enumerate(batch):
            if mapped := row.get("file_mapping"):
                entries = enumerate(mapped.items())
                files += [(record, n, url, file_id, None, None) for n, (url, file_id) in entries if file_id]
            if "messages" in wanted or "tool_calls" in wanted:
                _add_messages(record, _messages_of(calls, at), messages, tool_calls)
            if "bodies" in wanted:
                bodies.append((record, json_text(row.get("request")), json_text(row.get("response"))))
    schema = {name: REQUESTS.schema[name] for name in requests}
    return {
        "requests": _without_base64(pl.DataFrame(requests, schema=schema), "error_message", "system_prompt"),
        "files": _without_base64(FILES.frame(files), "url"),
        "messages": _without_base64(MESSAGES.frame(messages), "content", "thinking"),
        "tool_calls": _without_base64(TOOL_CALLS.frame(tool_calls), "arguments"),
        "bodies": BODIES.frame(bodies),
    }


def _messages_of(calls: Calls, at: int) -> Iterator[tuple[str, int | None, Row]]:
    """Give each message after its side and its choice. A body of unknown shape is one message."""
    row, is_unknown = calls.rows[at], calls.endpoints[at] == "unknown"
    sent = [(None, message) for message in shapes.request_messages(calls.requests.fields[at])]
    received = shapes.response_messages(calls.responses.fields[at])
    for side, bodies, messages in (
        ("request", calls.requests, sent),
        ("response", calls.responses, received),
    ):
        yield from ((side, choice, message) for choice, message in messages)
        if bodies.is_text[at] or (is_unknown and not messages and row.get(side)):
            yield side, None, {"content": _BARE_BASE64.sub("…", json_text(row[side]) or "")}


def _add_messages(
    record: int, messages: Iterator[tuple[str, int | None, Row]], message_rows: Rows, call_rows: Rows
) -> None:
    for at, (side, choice, message) in enumerate(messages):
        content, thinking, attachments = shapes.split_content(message.get("content"))
        kinds = ",".join(string(chunk.get("type")) or "unknown" for chunk in attachments) or None
        role, call_id = shapes.role_of(message), string(message.get("tool_call_id"))
        message_rows.append((record, at, side, choice, role, content, thinking, kinds, call_id))
        for position, call in enumerate(objects(message.get("tool_calls"))):
            name, arguments = string(function_of(call).get("name")), function_of(call).get("arguments")
            call_rows.append((record, at, position, side, string(call.get("id")), name, json_text(arguments)))


def _without_base64(frame: pl.DataFrame, *columns: str) -> pl.DataFrame:
    if frame.is_empty():
        return frame
    return frame.with_columns(pl.col(columns).str.replace_all(_DATA_URI, "${1}…"))


def restore(part: Part) -> Frames:
    """Work out from its bodies the columns that an older export lacks."""
    gaps = pl.sum_horizontal(pl.col("uses_extras", "answered").null_count())
    if not eager(part["requests"].select(gaps)).item():
        return {}
    requests = eager(part["requests"])
    bodies = eager(part["bodies"].select(request="raw_request", response="raw_response"))
    columns = Calls(bodies.hstack(requests.select("model")).to_dicts()).columns()
    # A new count would not fit the stored ones.
    recent = [name for name in columns if REQUESTS.columns[name].is_recent and name not in TOKEN_COLUMNS]
    restored = (pl.Series(name, columns[name], REQUESTS.schema[name]) for name in recent)
    return {"requests": requests.with_columns(restored)}
