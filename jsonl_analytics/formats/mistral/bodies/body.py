"""A request or a response, whether it is an object, JSON text, a stream of events or plain text."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from jsonl_analytics.formats.mistral.bodies import chat_stream, responses_api, streams
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.repair import repaired
from jsonl_analytics.validation.rows import JSON_FAULTS, decode_json, is_too_deep
from jsonl_analytics.validation.rules import Row

_OBJECT_START = re.compile(r"[\s\ufeff]*\{")
_PAGE = re.compile(
    r"[\s\ufeff]*+(?:<[?!][^>]*+>\s*+)*?<(?:!doctype html|html|head|body|title|h1)\b", re.IGNORECASE
)
_TITLE = re.compile(r"<(?:title|h1)>([^<]{0,200})", re.IGNORECASE)
_FIELD = re.compile(r"[\w-]*+(?::|$)")


class Body(NamedTuple):
    fields: Row
    """The object, or the object that a stream adds up to. Empty for text and for no body."""
    text: str | None = None
    streamed: bool = False
    original: Row | None = None
    """If `fields` has it in another shape."""


def read_body(value: Row | str | None, field: str, faults: list[Fault]) -> Body:
    if not isinstance(value, str):
        return _of_object(value or {})
    if _OBJECT_START.match(value):
        if (fields := _decode(value.removeprefix("\ufeff"), field, faults)) is not None:
            return _of_object(fields)
    elif _is_stream(value):
        whole = chat_stream.as_one_event(value)
        if events := [whole] if whole else list(_events(value, field, faults)):
            return Body(streams.assemble(events, _has_end_mark(value)), streamed=True)
    elif _PAGE.match(value):
        title = _TITLE.search(value)
        return Body({"error": {"type": "html_page", "message": title and title[1].strip()}}, value)
    return Body({}, value)


def _of_object(fields: Row) -> Body:
    if responses_api.is_response(fields):
        return Body(responses_api.as_chat(fields), original=fields)
    return Body(fields)


def _has_end_mark(stream: str) -> bool:
    before, mark, _ = stream.rpartition("[DONE]")
    return bool(mark) and before.rstrip(" ").endswith(("\ndata:", "\rdata:"))


def _is_stream(text: str) -> bool:
    """Whether only comments and fields stand before the first event, as they do not in prose about one."""
    if text.startswith("data: {"):
        return True
    if "data:" not in text:
        return False
    for line in _lines(text):
        if line.startswith("data:") and line[5:].lstrip().startswith(("{", "[")):
            return True
        if line.strip() and not _FIELD.match(line):
            return False
    return False


def _lines(stream: str) -> list[str]:
    # Not splitlines: that also splits at U+2028, which may stand inside a string.
    return stream.lstrip("\ufeff \t").replace("\r\n", "\n").replace("\r", "\n").split("\n")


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


def _data_lines(stream: str) -> Iterator[list[str]]:
    """Those of each event. A blank line ends one, and comments and other fields say nothing of the body."""
    data: list[str] = []
    for line in [*_lines(stream), ""]:
        if line.startswith("data:") and line[5:].strip() != "[DONE]":
            data.append(line[5:].removeprefix(" "))
        elif data and not line.strip():
            yield data
            data = []


def _events(stream: str, field: str, faults: list[Fault]) -> Iterator[Row]:
    broken = 0
    for lines in _data_lines(stream):
        if len(lines) > 1 and (event := _decode("".join(lines), field, faults)) is not None:
            yield event
            continue
        # Some writers leave out the blank lines between events.
        for line in lines:
            if not any(mark in line for mark in "{}"):
                continue  # A ping, or an empty event.
            if (event := _decode(line, field, faults)) is not None:
                yield event
            else:
                broken += 1
    if broken:
        faults.append(Fault("broken_stream", field, f"{broken} of the stream's events could not be read"))
