"""What a call was: its endpoint, and its failure."""

from typing import Any

from jsonl_analytics.formats.mistral.bodies import responses_api
from jsonl_analytics.formats.mistral.bodies.body import json_text
from jsonl_analytics.formats.mistral.bodies.messages import response_messages
from jsonl_analytics.formats.mistral.bodies.shapes import (
    is_error,
    is_from_a_gateway,
    mapping,
    objects,
    string,
)
from jsonl_analytics.validation.rules import Row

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
    if response.get("object") == "response" or responses_api.is_request(request):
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
