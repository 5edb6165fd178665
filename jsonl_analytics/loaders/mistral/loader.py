"""Flattens the rows of an extract, and applies the rules that span them."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime

import msgspec
import polars as pl
import xxhash

from jsonl_analytics.loaders.format import (
    PROVENANCE,
    Findings,
    Format,
    Frames,
    Parts,
    checker,
    finding,
    gather,
    later_repeats,
)
from jsonl_analytics.loaders.mistral import calls, dates, tables
from jsonl_analytics.loaders.mistral.bodies import Body, json_text, read_body
from jsonl_analytics.loaders.mistral.messages import (
    function_of,
    request_messages,
    response_messages,
    split_content,
)
from jsonl_analytics.loaders.mistral.shapes import objects, string
from jsonl_analytics.sources.paths import ids_in_name
from jsonl_analytics.validation.issues import Fault, quote
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rows import Row, Rules

Rows = list[tuple[object, ...]]

_pack = msgspec.msgpack.Encoder(order="sorted").encode
_DATA_URI = r"(data:[\w/+.=;-]{0,100};base64,)[A-Za-z0-9+/=_-]+"
_BARE_BASE64 = re.compile(r"[A-Za-z0-9+/]{200,}={0,2}")


def _check_bodies(row: Row) -> Iterator[Fault]:
    if row.get("request") is None and row.get("response") is None:
        yield Fault("no_body", None, "the row has neither a request nor a response")


def _load(ledger: Ledger, with_children: bool) -> Frames:
    requests: Rows = []
    files: Rows = []
    messages: Rows = []
    tool_calls: Rows = []
    bodies: Rows = []
    for record, line, row in ledger.rows():
        faults: list[Fault] = []
        request = read_body(row.get("request"), "request", faults)
        response = read_body(row.get("response"), "response", faults)
        requests.append(
            (record, line, *_request_row(row, request, response, faults), ledger.rules.extra(row))
        )
        if mapped := row.get("file_mapping"):
            entries = enumerate(mapped.items())
            files += [(record, at, url, file_id, None, None) for at, (url, file_id) in entries if file_id]
        if with_children:
            _add_messages(record, _turns(row, request, response), messages, tool_calls)
            bodies.append((record, json_text(row.get("request")), json_text(row.get("response"))))
        if faults:
            ledger.note(record, line, faults)
    frames = {
        "requests": _without_base64(tables.REQUESTS.frame(requests, without=["file"]), "error_message"),
        "files": _without_base64(tables.FILES.frame(files), "url"),
    }
    if with_children:
        frames["messages"] = _without_base64(tables.MESSAGES.frame(messages), "content", "thinking")
        frames["tool_calls"] = _without_base64(tables.TOOL_CALLS.frame(tool_calls), "arguments")
        frames["bodies"] = tables.BODIES.frame(bodies)
    return frames


def _without_base64(frame: pl.DataFrame, *columns: str) -> pl.DataFrame:
    return frame.with_columns(pl.col(columns).str.replace_all(_DATA_URI, "${1}…"))


def _date_of(row: Row, faults: list[Fault]) -> datetime | None:
    given = row.get("request_date")
    if given is None:
        faults.append(Fault("missing_date", "request_date", "the row has no date"))
        return None
    if (date := dates.to_utc(given)) is None:
        message = f"{quote(given)} is ambiguous or no date, and was read as null; use ISO 8601 or epoch time"
        faults.append(Fault("unreadable_date", "request_date", message))
    return date


def _outcome(response: Row) -> tuple[list[str | None], list[str | None], object]:
    """The choices' finish reasons, the names of the tools called, and the model that a message names."""
    reasons, tools, model = [], [], None
    for choice in objects(response.get("choices")):
        reasons.append(string(choice.get("finish_reason")))
    for _, message in response_messages(response):
        model = model or message.get("model")
        if made := message.get("tool_calls"):
            tools += [string(function_of(call).get("name")) for call in objects(made)]
    return reasons, tools, model


def _request_row(row: Row, request: Body, response: Body, faults: list[Fault]) -> tuple[object, ...]:
    sent, received = request.fields, response.fields
    if not (model := row.get("model") or None):
        faults.append(Fault("missing_model", "model", "the row names no model"))
    date = _date_of(row, faults)
    reasons, tools, answer_model = _outcome(received)
    answer = row["response"] if response.streamed else received or response.text
    return (
        date,
        model,
        string(sent.get("model")),
        string(received.get("model") or answer_model),
        calls.endpoint_of(sent, received, model),
        response.streamed,
        *calls.failure_of(received),
        reasons[0] if reasons else None,
        ("length" in reasons or "model_length" in reasons) if any(reasons) else None,
        *calls.usage_of(received, faults),
        len(tools),
        json_text(tools) if tools else None,
        string(received.get("id")),
        string(received.get("conversation_id") or sent.get("conversation_id")),
        string(sent.get("agent_id")),
        json_text(sent["metadata"]) if "metadata" in sent else None,
        False,
        _digest([date or row.get("request_date"), sent or request.text, answer]),
    )


def _digest(value: object) -> str:
    """Blind to key order and spacing. Exports store it, so it must never change."""
    try:
        return xxhash.xxh3_128_hexdigest(_pack(value))
    except OverflowError:  # An integer beyond 64 bits.
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(value, order="sorted"))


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


def _reconcile(parts: Parts, assets: Mapping[str, str]) -> Findings:
    # Sixty-four bits of the digest tell rows apart, in far less memory.
    digest = pl.col("content_hash").hash()
    keys = gather(parts, lambda part: part["requests"].select(*PROVENANCE, digest))
    repeats = later_repeats(keys, "content_hash")
    message = pl.format("the call at {} has the same date, request and response", "earlier_place")
    mapped = gather(parts, lambda part: part["files"].filter(pl.col("status").is_null()).drop("url"))

    by_id = {file_id: name for within, name in assets.items() for file_id in ids_in_name(within)}
    mapped = mapped.with_columns(
        asset=pl.Series([by_id.get(file_id) for file_id in mapped["file_id"]], dtype=pl.String)
    ).with_columns(
        status=pl.when(pl.col("asset").is_null()).then(pl.lit("missing")).otherwise(pl.lit("present"))
    )
    used = set(mapped["file_id"])
    spare = [name for within, name in assets.items() if used.isdisjoint(ids_in_name(within))]
    # Assets are optional, so their absence is a fault only in an extract that has some.
    missing = mapped.filter(pl.col("asset").is_null() & bool(assets)).join(keys, on="record")
    absent = pl.format('no asset is named for the file id "{}"', pl.col("file_id").str.head(60))
    return Findings(
        [
            finding(repeats, "repeated_request", None, message),
            finding(
                missing.sort("record", "position").with_columns(earlier=None),
                "missing_asset",
                "file_mapping",
                absent,
            ),
        ],
        updates={
            "requests": repeats.select("record", is_repeat=pl.col("record").is_not_null()),
            "files": mapped.select("record", "position", "status", "asset"),
        },
        additions={
            "files": tables.FILES.frame([(None, None, None, None, "unreferenced", name) for name in spare])
        },
    )


def _is_record(row: Row) -> bool:
    if "request_date" in row:
        return "model" in row or "request" in row or "response" in row
    return "request" in row and ("response" in row or "model" in row)


FORMAT = Format(
    name="mistral",
    title="Mistral Data Capture",
    rules=Rules(checker("mistral"), _is_record, _check_bodies),
    tables={
        "requests": tables.REQUESTS,
        "messages": tables.MESSAGES,
        "tool_calls": tables.TOOL_CALLS,
        "files": tables.FILES,
        "bodies": tables.BODIES,
    },
    load=_load,
    reconcile=_reconcile,
    asset_ids=lambda frames: frames["files"]["file_id"].unique().to_list(),
    holds_gil=True,
)
