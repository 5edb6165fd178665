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
    error = mapping(response["stream_error"]) if "stream_error" in response else response
    if not is_error(error):
        return False, None, None, None
    error = mapping(error.get("error")) or error
    said = error.get("message") or error.get("detail") or error.get("error")
    kind = string(error.get("type")) or ("validation_error" if type(said) in (list, dict) else "unspecified")
    return True, kind, json_text(error.get("code")), json_text(said)


_COUNTS = (
    *("prompt_tokens", "completion_tokens", "total_tokens", "cached_tokens", "reasoning_tokens"),
    *("audio_tokens", "connector_tokens", "pages_processed"),
)


def usage_of(response: Row, faults: list[Fault]) -> list[Any]:
    """The counts, then the seconds of audio, in the order of the `requests` table."""
    usage = response.get("usage")
    if type(usage) is not dict:
        if usage is not None:
            faults.append(Fault("unusable_count", "response.usage", f"{quote(usage)} is not an object"))
        usage = {}
    get = usage.get
    prompt = mapping(get("prompt_tokens_details") or get("prompt_token_details"))
    cached, other_spelling = prompt.get("cached_tokens"), get("num_cached_tokens")
    counts = [
        get("prompt_tokens"),
        get("completion_tokens"),
        get("total_tokens"),
        cached if cached or other_spelling is None else other_spelling,
        mapping(get("completion_tokens_details")).get("reasoning_tokens"),
        prompt.get("audio_tokens"),
        get("connector_tokens"),
        mapping(response["usage_info"]).get("pages_processed") if "usage_info" in response else None,
    ]
    for at, count in enumerate(counts):
        if count is not None and (type(count) is not int or not 0 <= count < _MAX_COUNT):
            counts[at] = _odd(_COUNTS[at], count, faults)
    seconds = get("prompt_audio_seconds")
    counts.append(float(seconds) if seconds is not None and _is_amount(seconds) else None)
    return counts


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < _MAX_COUNT


def _odd(name: str, count: Any, faults: list[Fault]) -> int | None:
    if _is_amount(count) and count == int(count):
        return int(count)
    message = f"{name} must be a whole number from 0 up, found {quote(count)}; it was read as null"
    faults.append(Fault("unusable_count", f"response.usage.{name}", message))
    return None
