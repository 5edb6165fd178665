"""Gives the lines of every provider's batch files the shape of Mistral's and OpenAI's.

An input line then has a `body`, and a result a `response` with its `body`, or an `error`.
"""

from functools import reduce

from jsonl_analytics.formats.traffic import anthropic, gemini, shapes
from jsonl_analytics.formats.traffic.calls import is_api_call, read_body
from jsonl_analytics.formats.traffic.digests import digest_after
from jsonl_analytics.formats.traffic.shapes import json_text
from jsonl_analytics.validation.rules import Row, leaves, mapping

MADE_ID = "request#"
"""A line without an id gets one from its request, which starts with this."""

_RESULT_TYPES = ("succeeded", "errored", "canceled", "expired")
_OF_A_VERTEX_RESULT = ("status", "processed_time", "response", "error")


def is_from_anthropic(line: Row) -> bool:
    if "custom_id" not in line or "body" in line or "response" in line:
        return False
    return (
        "messages" in mapping(line.get("params")) or mapping(line.get("result")).get("type") in _RESULT_TYPES
    )


def is_from_google(line: Row) -> bool:
    if "body" in line or "request_date" in line:
        return False
    request, response = mapping(line.get("request")), mapping(line.get("response"))
    is_googles = gemini.is_request(request) or gemini.is_response(response) or "anthropic_version" in request
    if "request" in line and not line.keys().isdisjoint(("response", "model")):
        # An extract has a request with its response too.
        is_a_result = "processed_time" in line or ("model" not in line and "status" in line)
        return is_googles and (is_a_result or "key" in line or "custom_id" in line)
    error = mapping(line.get("error") or line.get("status"))
    is_a_failure = len(line) == 2 and "key" in line and {"code", "message"} <= error.keys()
    return is_googles or is_a_failure or ("custom_id" in line and anthropic.is_response(response))


def is_a_call_without_an_id(line: Row) -> bool:
    if not line.keys() <= {"id", "method", "url", "body", "response", "error"}:
        return False
    request, response = mapping(line.get("body")), mapping(line.get("response")).get("body")
    is_an_input = not request.keys().isdisjoint(("messages", "input", "prompt", "document"))
    return is_an_input or (isinstance(response, dict | str) and is_api_call({}, read_body(response).fields))


def in_common_shape(line: Row) -> Row:
    if "body" not in line and "status_code" not in mapping(line.get("response")):
        if is_from_anthropic(line):
            line = _of_anthropic(line)
        elif "request" in line or "key" in line or is_from_google(line):
            line = _of_google(line)
    if line.get("custom_id") is None and (messages := _identity_of_request(line)):
        return line | {"custom_id": f"{MADE_ID}{reduce(digest_after, messages, 0):016x}"}
    return line


def _identity_of_request(line: Row) -> list[Row]:
    """Vertex may respell the request that it echoes, so only its messages and a few settings tell it."""
    request = read_body(mapping(line.get("body"))).fields
    settings = leaves([request.get(key) for key in ("model", "metadata", "generation_config")])
    spelt = sorted(
        (path.replace("_", "").lower(), f"{value:.6g}" if type(value) is float else str(value))
        for path, value in settings
        if value is not None
    )
    messages = shapes.request_messages(request)
    return [*messages, {"content": json_text(spelt)}] if messages else []


def _of_anthropic(line: Row) -> Row:
    common = {key: line[key] for key in line if key not in ("params", "result")}
    if type(line.get("params")) is dict:
        common["body"] = line["params"]
    result = mapping(line.get("result"))
    if result.get("type") == "succeeded":
        common["response"] = {"body": mapping(result.get("message"))}
    elif result:
        error = mapping(result.get("error"))
        common["error"] = mapping(error.get("error")) or error or {"type": result.get("type")}
    return common


def _of_google(line: Row) -> Row:
    if "body" in mapping(line.get("response")):
        return line
    common = {key: line[key] for key in line if key not in ("request", "response", "status")}
    if common.get("custom_id") is None and type(line.get("key")) in (str, int):
        common["custom_id"] = common.pop("key")
    if type(line.get("request")) is dict:
        common["body"] = line["request"]
    if line.get("response") is not None:
        common["response"] = {"body": line["response"]}
    status = line.get("status")
    if status and mapping(status).get("code") != 0 and not line.get("error") and not line.get("response"):
        common["error"] = status
    return common


def request_in_result(text: str) -> str | None:
    """Make an input line of a Vertex result, which echoes its request."""
    line = shapes.decode_object(text.removeprefix("\ufeff"), "", []) if '"request"' in text else None
    if line is None or type(line.get("request")) is not dict:
        return None
    return json_text({key: line[key] for key in line if key not in _OF_A_VERTEX_RESULT})
