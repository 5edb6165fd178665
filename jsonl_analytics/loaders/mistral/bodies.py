"""A request or a response, whether it is an object, JSON text, a stream of events or plain text."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from jsonl_analytics.loaders.mistral import chat_stream, streams
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.repair import repaired
from jsonl_analytics.validation.rows import JSON_FAULTS, Row, decode_json, is_too_deep

_OBJECT_START = re.compile(r"[\s\ufeff]*\{")
_STREAM_START = re.compile(r"[\s\ufeff]*(?:(?:event|id|retry)?:[^\r\n]*\s+){0,9}data: ?[\[{]")


class Body(NamedTuple):
    fields: Row
    """The object, or the object that a stream adds up to. Empty for text and for no body."""
    text: str | None = None
    streamed: bool = False


def read_body(value: Row | str | None, field: str, faults: list[Fault]) -> Body:
    if not isinstance(value, str):
        return Body(value or {})
    if _OBJECT_START.match(value):
        if (fields := _decode(value.removeprefix("\ufeff"), field, faults)) is not None:
            return Body(fields)
    elif _STREAM_START.match(value):
        whole = chat_stream.as_one_event(value)
        if events := [whole] if whole else list(_events(value, field, faults)):
            return Body(streams.assemble(events), streamed=True)
    return Body({}, value)


def json_text(value: Any) -> str | None:
    """A string as it is, and anything else as JSON."""
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def _decode(text: str, field: str, faults: list[Fault]) -> Row | None:
    try:
        value = decode_json(text)
    except JSON_FAULTS:
        try:
            value = repaired(json.loads(text), faults, (field,))
        except JSON_FAULTS:
            return None
    return (
        value if type(value) is dict and (len(text) < 400 or not is_too_deep(value, text.encode())) else None
    )


def _events(stream: str, field: str, faults: list[Fault]) -> Iterator[Row]:
    held, broken = "", 0
    # Not splitlines: that also splits at U+2028, which may stand inside a string.
    for line in stream.lstrip("\ufeff").replace("\r", "\n").split("\n"):
        if not line.startswith("data:") or (data := line[5:].strip()) == "[DONE]":
            continue
        if (event := _decode(data, field, faults)) is not None:
            broken, held = broken + bool(held), ""
            yield event
        elif held and data.endswith("}") and (event := _decode(held + data, field, faults)) is not None:
            held = ""  # One event may take several data lines.
            yield event
        else:
            held += data
    if broken := broken + bool(held):
        faults.append(Fault("broken_stream", field, f"{broken} of the stream's events could not be read"))
