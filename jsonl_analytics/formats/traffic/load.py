"""A chunk of an extract as tables."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice

import polars as pl

from jsonl_analytics.core.part import Part
from jsonl_analytics.formats.traffic import calls, tables
from jsonl_analytics.formats.traffic.calls import Body, json_text
from jsonl_analytics.formats.traffic.messages import (
    function_of,
    request_messages,
    response_messages,
    role_of,
    split_content,
)
from jsonl_analytics.formats.traffic.requests import Calls
from jsonl_analytics.formats.traffic.shapes import objects, string
from jsonl_analytics.frames import Frames, eager
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row

Rows = list[tuple[object, ...]]

Note = Callable[[int, int, Iterable[Fault]], None]
"""Takes a record, a line and the faults."""
_BATCH_ROWS = 96  # Few enough to stay in the processor's cache.
_DATA_URI = r"(data:[A-Za-z0-9_/+.=;-]{0,100};base64,)[A-Za-z0-9+/=_-]+"
_BARE_BASE64 = re.compile(r"[A-Za-z0-9+/]{200,}={0,2}")


def load(ledger: Ledger, wanted: Collection[str]) -> Frames:
    accepted = chain.from_iterable(zip(*batch, strict=True) for batch in ledger.batches(_BATCH_ROWS))
    return tables_of_calls(accepted, ledger.note, ledger.rules.extra, wanted)


def tables_of_calls(
    accepted: Iterator[tuple[int, int, Row]],
    note: Note,
    extra: Callable[[Row], str | None],
    wanted: Collection[str],
) -> Frames:
    """Each call comes after its record and line, in the shape of an extract's row."""
    wants_messages = "messages" in wanted or "tool_calls" in wanted
    requests: dict[str, list[object]] = defaultdict(list)
    files: Rows = []
    messages: Rows = []
    tool_calls: Rows = []
    bodies: Rows = []
    while some := list(islice(accepted, _BATCH_ROWS)):
        records, lines, rows = map(list, zip(*some, strict=True))
        calls_here = Calls(rows, partial(_note, note, some))
        own = {"record": records, "line": lines, "extra": list(map(extra, rows))}
        for name, values in (calls_here.columns() | own).items():
            requests[name] += values
        for at, (record, _, row) in enumerate(some):
            if mapped := row.get("file_mapping"):
                entries = enumerate(mapped.items())
                files += [(record, n, url, file_id, None, None) for n, (url, file_id) in entries if file_id]
            if wants_messages:
                request = calls_here.sent_texts.get(at) or Body(calls_here.sent[at])
                response = calls_here.received_texts.get(at) or Body(calls_here.received[at])
                _add_messages(record, _turns(row, request, response), messages, tool_calls)
            if "bodies" in wanted:
                bodies.append((record, json_text(row.get("request")), json_text(row.get("response"))))
    schema = {name: tables.REQUESTS.schema[name] for name in requests}
    return {
        "requests": _without_base64(pl.DataFrame(requests, schema=schema), "error_message", "system_prompt"),
        "files": _without_base64(tables.FILES.frame(files), "url"),
        "messages": _without_base64(tables.MESSAGES.frame(messages), "content", "thinking"),
        "tool_calls": _without_base64(tables.TOOL_CALLS.frame(tool_calls), "arguments"),
        "bodies": tables.BODIES.frame(bodies),
    }


def _without_base64(frame: pl.DataFrame, *columns: str) -> pl.DataFrame:
    if frame.is_empty():
        return frame
    return frame.with_columns(pl.col(columns).str.replace_all(_DATA_URI, "${1}…"))


def _note(note: Note, rows: list[tuple[int, int, Row]], at: int, fault: Fault) -> None:
    note(rows[at][0], rows[at][1], [fault])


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
        role, answers = role_of(message), string(message.get("tool_call_id"))
        rows.append((record, at, side, choice, role, content, thinking, kinds, answers))
        for position, call in enumerate(objects(message.get("tool_calls"))):
            name, arguments = string(function_of(call).get("name")), function_of(call).get("arguments")
            call_rows.append((record, at, position, side, string(call.get("id")), name, json_text(arguments)))


def restore(part: Part) -> Frames:
    """An export from before the recent columns still has them in its bodies."""
    if not eager(
        part["requests"].select(pl.sum_horizontal(pl.col("uses_extras", "answered").null_count()))
    ).item():
        return {}
    requests = eager(part["requests"])
    bodies = eager(part["bodies"].select(request="raw_request", response="raw_response"))
    found = Calls(bodies.hstack(requests.select("model")).to_dicts(), note=lambda *_: None).columns()
    recent = {name: own for name, own in tables.REQUESTS.columns.items() if own.is_recent and name in found}
    return {
        "requests": requests.with_columns(
            pl.Series(name, found[name], own.dtype) for name, own in recent.items()
        )
    }
