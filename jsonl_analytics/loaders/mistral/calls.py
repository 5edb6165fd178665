"""What a call was: its endpoint, its failure and its usage."""

from typing import Any

from jsonl_analytics.loaders.mistral.bodies import json_text
from jsonl_analytics.loaders.mistral.shapes import is_error, mapping, objects, string
from jsonl_analytics.validation.issues import Fault, quote
from jsonl_analytics.validation.rows import Row

_MAX_COUNT = 10**12
_BY_MODEL_NAME = {
    "embed": "embeddings",
    "moderation": "moderation",
    "classif": "classification",
    "tts": "speech",
}


def endpoint_of(request: Row, response: Row, model: str | None) -> str:
    """The request decides wherever it can, so that a failed call keeps its endpoint."""
    if "inputs" in request:
        return "conversations"
    if "messages" in request:
        return "agents" if request.get("agent_id") else "chat"
    if "prompt" in request:
        return "fim"
    if "document" in request:
        return "ocr"
    if "file" in request or "file_url" in request or "file_id" in request:
        return "transcription"
    by_response = _endpoint_of_response(response)
    if by_response or "input" not in request:
        return by_response or "unknown"
    if "voice" in request or "voice_id" in request:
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


def failure_of(response: Row) -> tuple[bool, str | None, str | None, str | None]:
    """Whether the call failed, and the error's type, code and message."""
    error = mapping(response.get("stream_error")) or response
    if not is_error(error):
        return False, None, None, None
    error = mapping(error.get("error")) or error
    said = error.get("message") or error.get("detail") or error.get("error")
    kind = string(error.get("type")) or ("validation_error" if type(said) in (list, dict) else "unspecified")
    return True, kind, json_text(error.get("code")), json_text(said)


def usage_of(response: Row, faults: list[Fault]) -> list[Any]:
    """The counts, in the order of the `requests` table."""
    usage = response.get("usage")
    if type(usage) is not dict:
        if usage is not None:
            faults.append(Fault("unusable_count", "response.usage", f"{quote(usage)} is not an object"))
        usage = {}
    prompt = mapping(usage.get("prompt_tokens_details") or usage.get("prompt_token_details"))
    cached = prompt.get("cached_tokens")
    counts = {
        "prompt_tokens": usage.get("prompt_tokens"),
        "completion_tokens": usage.get("completion_tokens"),
        "total_tokens": usage.get("total_tokens"),
        "cached_tokens": cached
        or usage.get("num_cached_tokens")
        or _first(cached, usage.get("num_cached_tokens")),
        "reasoning_tokens": mapping(usage.get("completion_tokens_details")).get("reasoning_tokens"),
        "audio_tokens": prompt.get("audio_tokens"),
        "connector_tokens": usage.get("connector_tokens"),
        "pages_processed": mapping(response.get("usage_info")).get("pages_processed"),
    }
    seconds: Any = usage.get("prompt_audio_seconds")
    return [
        *(
            count
            if count is None or (type(count) is int and 0 <= count < _MAX_COUNT)
            else _odd(name, count, faults)
            for name, count in counts.items()
        ),
        float(seconds) if _is_amount(seconds) else None,
    ]


def _first(value: Any, otherwise: Any) -> Any:
    return otherwise if value is None else value


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < _MAX_COUNT


def _odd(name: str, count: Any, faults: list[Fault]) -> int | None:
    if _is_amount(count) and count == int(count):
        return int(count)
    message = f"{name} must be a whole number from 0 up, found {quote(count)}; it was read as null"
    faults.append(Fault("unusable_count", f"response.usage.{name}", message))
    return None
