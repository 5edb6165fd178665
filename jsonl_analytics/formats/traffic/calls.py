"""Reads a request or a response in any form, and tells the endpoint and the failure of a call."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from jsonl_analytics.formats.traffic import shapes, streams
from jsonl_analytics.formats.traffic.messages import response_messages
from jsonl_analytics.formats.traffic.shapes import is_error, is_from_a_gateway, mapping, objects, string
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
        whole = streams.as_one_event(value)
        if events := [whole] if whole else list(_events(value, field, faults)):
            return Body(streams.assemble(events, _has_end_mark(value)), streamed=True)
    elif _PAGE.match(value):
        title = _TITLE.search(value)
        return Body({"error": {"type": "html_page", "message": title and title[1].strip()}}, value)
    return Body({}, value)


def _of_object(fields: Row) -> Body:
    if shapes.is_response(fields):
        return Body(shapes.as_chat(fields), original=fields)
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


TRUNCATIONS = {"length", "model_length"}

_INPUT_KEYS = ("input", "inputs", "prompt", "document", "file", "file_url", "file_id")
_BY_MODEL_NAME = {
    "embed": "embeddings",
    "moderation": "moderation",
    "classif": "classification",
    "tts": "speech",
}


def endpoint_of(request: Row, response: Row, model: str | None) -> str:
    """The request decides wherever it can, so that a failed call keeps its endpoint."""
    if request.get("inputs") is not None:
        return "conversations"
    if request.get("messages") is not None:
        return "agents" if request.get("agent_id") else "chat"
    if response.get("object") == "response" or shapes.is_request(request):
        return "responses"
    if request.get("prompt") is not None:
        return "fim"
    if request.get("document") is not None:
        return "ocr"
    if any(request.get(key) is not None for key in ("file", "file_url", "file_id")):
        return "transcription"
    by_response = _endpoint_of_response(response)
    if by_response or request.get("input") is None:
        return by_response or "unknown"
    if request.get("voice") or request.get("voice_id"):
        return "speech"
    name = (model or string(request.get("model")) or "").lower()
    return next((endpoint for hint, endpoint in _BY_MODEL_NAME.items() if hint in name), "unknown")


def _endpoint_of_response(response: Row) -> str | None:
    if response.get("object") == "conversation.response" or "conversation_id" in response:
        return "conversations"
    if "choices" in response:
        return "chat"
    if "pages" in response:
        return "ocr"
    if "text" in response and ("segments" in response or "language" in response):
        return "transcription"
    if any("embedding" in item for item in objects(response.get("data"))):
        return "embeddings"
    for result in objects(response.get("results")):
        if "categories" in result or "category_scores" in result:
            return "moderation"
        if any("scores" in mapping(target) for target in result.values()):
            return "classification"
    return "speech" if "audio_data" in response else None


def has_known_shape(response: Row, endpoint: str) -> bool:
    if failure_of(response):
        return True
    if response.get("object") == "response":
        return True
    if "choices" in response:
        return response["choices"] == [] or bool(response_messages(response))
    if endpoint == "transcription" and "text" in response:
        return True
    return _endpoint_of_response(response) is not None


def is_api_call(request: Row, response: Row) -> bool:
    """Whether the bodies are those of a model's API, and not of any server."""
    if type(request.get("messages")) is list or _endpoint_of_response(response):
        return True
    return "model" in request and any(key in request for key in _INPUT_KEYS)


def uses_extras(request: Row, response: Row) -> bool:
    """Whether the call used built-in tools or OCR annotations, which have prices of their own."""
    if mapping(response.get("usage")).get("connectors"):
        return True
    if request.get("document_annotation_format") or request.get("bbox_annotation_format"):
        return True
    if response.get("document_annotation"):
        return True
    return any(entry.get("type") == "tool.execution" for entry in objects(response.get("outputs")))


def failure_of(response: Row) -> dict[str, Any]:
    """The `requests` columns that tell of a failure. Empty if there was none."""
    error = mapping(response.get("failure")) or response
    if not is_error(error):
        has_failed = any(
            choice.get("finish_reason") == "error" for choice in objects(response.get("choices"))
        )
        return {"failed": True, "error_type": "generation_error"} if has_failed else {}
    if is_from_a_gateway(error):
        error = error | {"type": "gateway_error"}
    error = mapping(error.get("error")) or error
    said = error.get("message") or error.get("detail") or error.get("error")
    kind = string(error.get("type")) or ("validation_error" if type(said) in (list, dict) else "unspecified")
    return {
        "failed": True,
        "error_type": kind,
        "error_code": json_text(error.get("code")),
        "error_message": json_text(said),
    }
