"""Flattens the rows of an extract, and applies the rules that span them."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice

import polars as pl

from jsonl_analytics.loaders.format import (
    PROVENANCE,
    Findings,
    Format,
    Frames,
    Part,
    Parts,
    checker,
    eager,
    finding,
    gather,
    later_repeats,
)
from jsonl_analytics.loaders.mistral import calls, tables
from jsonl_analytics.loaders.mistral.bodies import Body, json_text, read_body
from jsonl_analytics.loaders.mistral.messages import (
    function_of,
    request_messages,
    response_messages,
    split_content,
)
from jsonl_analytics.loaders.mistral.requests import Batch
from jsonl_analytics.loaders.mistral.shapes import objects, string
from jsonl_analytics.sources.paths import ids_in_name
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rows import Row, Rules

Rows = list[tuple[object, ...]]

_BATCH_ROWS = 96  # Few enough to stay in the processor's cache.
_BILLING_COLUMNS = ("service_tier", "uses_extras")
_MISTRAL_MODEL = re.compile("[sx]tral", re.IGNORECASE)  # Mistral, Codestral, Mixtral, Pixtral, Voxtral.
_DATA_URI = r"(data:[\w/+.=;-]{0,100};base64,)[A-Za-z0-9+/=_-]+"
_BARE_BASE64 = re.compile(r"[A-Za-z0-9+/]{200,}={0,2}")


def _check_bodies(row: Row) -> tuple[Fault, ...]:
    if row.get("request") is None and row.get("response") is None:
        return (Fault("no_body", None, "the row has neither a request nor a response"),)
    return ()


def _load(ledger: Ledger, with_children: bool) -> Frames:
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
            if with_children:
                request = batch.sent_texts.get(at) or Body(batch.sent[at])
                response = batch.received_texts.get(at) or Body(batch.received[at])
                _add_messages(record, _turns(row, request, response), messages, tool_calls)
                bodies.append((record, json_text(row.get("request")), json_text(row.get("response"))))
    schema = {name: tables.REQUESTS.schema[name] for name in requests}
    frames = {
        "requests": _without_base64(pl.DataFrame(requests, schema=schema), "error_message"),
        "files": _without_base64(tables.FILES.frame(files), "url"),
    }
    if with_children:
        frames["messages"] = _without_base64(tables.MESSAGES.frame(messages), "content", "thinking")
        frames["tool_calls"] = _without_base64(tables.TOOL_CALLS.frame(tool_calls), "arguments")
        frames["bodies"] = tables.BODIES.frame(bodies)
    return frames


def _without_base64(frame: pl.DataFrame, *columns: str) -> pl.DataFrame:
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


def _repeats(parts: Parts) -> pl.DataFrame:
    # Sixty-four bits of the digest find the suspects, in far less memory than whole rows take.
    short = pl.col("content_hash").hash()
    digests = gather(parts, lambda part: part["requests"].select(short)).to_series().sort()
    suspects = digests.filter(digests == digests.shift()).unique().implode()
    rows = gather(
        parts, lambda p: p["requests"].filter(short.is_in(suspects)).select(*PROVENANCE, "content_hash")
    )
    return later_repeats(rows, "content_hash")


def _reconcile(parts: Parts, assets: Mapping[str, str]) -> Findings:
    repeats = _repeats(parts)
    message = pl.format("the call at {} has the same date, request and response", "earlier_place")

    def unresolved(part: Part) -> pl.LazyFrame:
        files = part["files"].filter(pl.col("status").is_null()).drop("url")
        return files.join(part["requests"].select("record", "line"), on="record", maintain_order="left")

    mapped = gather(parts, unresolved)
    by_id = {file_id: name for within, name in assets.items() for file_id in ids_in_name(within)}
    mapped = mapped.with_columns(
        asset=pl.Series([by_id.get(file_id) for file_id in mapped["file_id"]], dtype=pl.String)
    ).with_columns(
        status=pl.when(pl.col("asset").is_null()).then(pl.lit("missing")).otherwise(pl.lit("present"))
    )
    used = set(mapped["file_id"])
    spare = [name for within, name in assets.items() if used.isdisjoint(ids_in_name(within))]
    # Assets are optional, so their absence is a fault only in an extract that has some.
    missing = mapped.filter(pl.col("asset").is_null() & bool(assets))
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


def _is_typical(row: Row) -> bool:
    """Any server's log has a request and a response."""
    model = string(row.get("model"))
    if model and ("request_date" in row or _MISTRAL_MODEL.search(model)):
        return "request" in row or "response" in row
    request, response = (_fields_of(row.get(side)) for side in ("request", "response"))
    return calls.is_api_call(request, response)


def _fields_of(body: object) -> Row:
    return read_body(body, "", []).fields if isinstance(body, str | dict) else {}


def _restore(part: Part) -> Frames:
    """An export from before `service_tier` and `uses_extras` still has them in its bodies."""
    if not eager(part["requests"].select(pl.col("uses_extras").null_count())).item():
        return {}
    bodies = eager(part["bodies"].select(request="raw_request", response="raw_response"))
    billing = Batch(bodies.to_dicts(), note=lambda *_: None).columns()
    restored = (pl.Series(name, billing[name], tables.REQUESTS.schema[name]) for name in _BILLING_COLUMNS)
    return {"requests": eager(part["requests"]).with_columns(restored)}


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
    is_typical=_is_typical,
    restore=_restore,
    asset_ids=lambda frames: frames["files"]["file_id"].unique().to_list(),
    holds_gil=True,
)
