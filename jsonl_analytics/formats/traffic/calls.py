"""Reads a request or a response in any form, and tells the endpoint and the failure of a call."""

import re
from typing import Any, NamedTuple

from jsonl_analytics.formats.traffic import anthropic, gemini, shapes
from jsonl_analytics.formats.traffic.shapes import json_text, string
from jsonl_analytics.formats.traffic.streams import read_stream
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.rules import Row, mapping, objects

_OBJECT_START = re.compile(r"[\s\ufeff]*\{")
_HTML_PAGE = re.compile(
    r"[\s\ufeff]*+(?:<[?!][^>]*+>\s*+)*?<(?:!doctype html|html|head|body|title|h1)\b", re.IGNORECASE
)
_COMPLETION_MODEL = re.compile("gpt|davinci|babbage|instruct")
_TITLE = re.compile(r"<(?:title|h1)>([^<]{0,200})", re.IGNORECASE)
_INPUT_KEYS = ("input", "inputs", "prompt", "document", "file", "file_url", "file_id")
_RESPONSES_KEYS = ("instructions", "previous_response_id", "max_output_tokens", "tools", "reasoning", "store")
_SIGNS_OF_OTHER_SHAPES = {"object", "output", "content", "contents", "candidates", *gemini.RESPONSE_KEYS}
_BY_MODEL_NAME = {
    "embed": "embeddings",
    "moderation": "moderation",
    "classif": "classification",
    "tts": "speech",
}


class Body(NamedTuple):
    fields: Row
    """The body is given here in chat's shape, with a stream added up. Plain text has no fields."""
    captured: Row | str
    """Digests take the body in this form: the object before any reshaping, or else the text."""
    is_text: bool = False
    streamed: bool = False


def read_body(value: Row | str | None, field: str = "", faults: list[Fault] | None = None) -> Body:
    """Read an object, its JSON text, a stream or other text. What is wrong with it is added to `faults`."""
    if not isinstance(value, str):
        return Body(in_chat_shape(value or {}), value or {})
    faults = [] if faults is None else faults
    if _OBJECT_START.match(value):
        if (fields := shapes.decode_object(value.removeprefix("\ufeff"), field, faults)) is not None:
            return Body(in_chat_shape(fields), fields)
    elif (fields := read_stream(value, field, faults)) is not None:
        return Body(fields, value, streamed=True)
    elif _HTML_PAGE.match(value):
        title = _TITLE.search(value)
        return Body(
            {"error": {"type": "html_page", "message": title and title[1].strip()}}, value, is_text=True
        )
    return Body({}, value, is_text=True)


def in_chat_shape(body: Row) -> Row:
    """Reshape a request or a response of any API. One that needs no change is given back itself."""
    if "messages" in body and "choices" not in body:
        return anthropic.request_as_chat(body) if anthropic.is_request(body) else body
    if "choices" in body or _SIGNS_OF_OTHER_SHAPES.isdisjoint(body):
        return body
    if shapes.is_from_responses_api(body):
        return shapes.as_chat(body)
    if anthropic.is_response(body):
        return anthropic.response_as_chat(body)
    if gemini.is_response(body):
        return gemini.response_as_chat(body)
    return gemini.request_as_chat(body) if gemini.is_request(body) else body


def endpoint_of(request: Row, response: Row, model: str | None) -> str:
    """The request decides wherever it can, so that a failed call keeps its endpoint."""
    if request.get("inputs") is not None:
        return "conversations"
    if request.get("messages") is not None:
        return "agents" if request.get("agent_id") else "chat"
    if response.get("object") == "response":
        return "responses"
    # Other endpoints take `input` too, so a call with no more than that is told by its response.
    if request.get("input") is not None and any(request.get(key) is not None for key in _RESPONSES_KEYS):
        return "responses"
    if request.get("prompt") is not None:
        return _endpoint_of_a_prompt(request, response, _model_name(request, model))
    if request.get("document") is not None:
        return "ocr"
    if any(request.get(key) is not None for key in ("file", "file_url", "file_id")):
        return "transcription"
    by_response = _endpoint_of_response(response)
    if by_response or request.get("input") is None:
        return by_response or "unknown"
    if request.get("voice") or request.get("voice_id"):
        return "speech"
    name = _model_name(request, model)
    return next((endpoint for hint, endpoint in _BY_MODEL_NAME.items() if hint in name), "unknown")


def _model_name(request: Row, model: str | None) -> str:
    return (model or string(request.get("model")) or "").lower()


def _endpoint_of_a_prompt(request: Row, response: Row, name: str) -> str:
    by_response = _endpoint_of_response(response)
    if by_response in ("completions", "images"):
        return by_response
    if by_response or request.get("suffix") is not None:
        return "fim"
    if "size" in request or "image" in name or "dall-e" in name:
        return "images"
    return "completions" if _COMPLETION_MODEL.search(name) else "fim"


def _endpoint_of_response(response: Row) -> str | None:
    if response.get("object") == "conversation.response" or "conversation_id" in response:
        return "conversations"
    if "choices" in response:
        has_text = any("text" in choice for choice in objects(response["choices"]))
        return "completions" if has_text or response.get("object") == "text_completion" else "chat"
    if "pages" in response:
        return "ocr"
    if "text" in response and ("segments" in response or "language" in response):
        return "transcription"
    if any("embedding" in item for item in objects(response.get("data"))):
        return "embeddings"
    if "created" in response and any(
        "b64_json" in item or "url" in item for item in objects(response.get("data"))
    ):
        return "images"
    for result in objects(response.get("results")):
        if "categories" in result or "category_scores" in result:
            return "moderation"
        if any("scores" in mapping(target) for target in result.values()):
            return "classification"
    return "speech" if "audio_data" in response else None


def has_known_shape(response: Row, endpoint: str) -> bool:
    if failure_of(response) or response.get("object") == "response":
        return True
    if "choices" in response:
        return response["choices"] == [] or bool(shapes.response_messages(response))
    if endpoint == "transcription" and "text" in response:
        return True
    return _endpoint_of_response(response) is not None


def is_api_call(request: Row, response: Row) -> bool:
    """Tell whether the bodies are those of a model's API, and not of any server."""
    if type(request.get("messages")) is list or _endpoint_of_response(response):
        return True
    return "model" in request and any(key in request for key in _INPUT_KEYS)


def uses_extras(request: Row, response: Row) -> bool:
    """Tell whether the call used built-in tools or OCR annotations, which have prices of their own."""
    if request.get("document_annotation_format") or request.get("bbox_annotation_format"):
        return True
    if response.get("document_annotation"):
        return True
    return any(entry.get("type") == "tool.execution" for entry in objects(response.get("outputs")))


def failure_of(response: Row) -> dict[str, Any]:
    """Give the columns of `requests` that tell of a failure, or nothing if there was none."""
    error = mapping(response.get("failure")) or response
    if not shapes.is_error(error):
        reasons = [choice.get("finish_reason") for choice in objects(response.get("choices"))]
        return {"failed": True, "error_type": "generation_error"} if "error" in reasons else {}
    if shapes.is_from_a_gateway(error):
        error = error | {"type": "gateway_error"}
    error = mapping(error.get("error")) or error
    said = error.get("message") or error.get("detail") or error.get("error")
    kind = string(error.get("type")) or string(error.get("status"))  # The second is Google's.
    kind = kind or ("validation_error" if type(said) in (list, dict) else "unspecified")
    return {
        "failed": True,
        "error_type": kind,
        "error_code": json_text(error.get("code")),
        "error_message": json_text(said),
    }
