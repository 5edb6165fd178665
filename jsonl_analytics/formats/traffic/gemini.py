"""Gives the bodies of the Gemini API and of Vertex the shapes that chat uses.

The APIs write their keys in camel case, and the SDK's dumps in snake case.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from jsonl_analytics.formats.traffic.shapes import index, json_text, string
from jsonl_analytics.validation.rules import Row, mapping, objects

RESPONSE_KEYS = ("usageMetadata", "usage_metadata", "promptFeedback", "prompt_feedback")
_FINISH_REASONS = {"stop": "stop", "max_tokens": "length"}
_TIERS = {
    **dict.fromkeys(("unspecified", "traffic_type_unspecified", "on_demand"), "standard"),
    **{f"on_demand_{tier}": tier for tier in ("priority", "flex", "offpeak")},
}


def is_request(body: Row) -> bool:
    return type(body.get("contents")) in (list, dict, str)


def is_response(body: Row) -> bool:
    if not body.keys().isdisjoint(RESPONSE_KEYS):
        return True
    return "candidates" in body and any(
        "content" in candidate for candidate in objects(body.get("candidates"))
    )


def _in_camel_case(value: Any) -> Row:
    """Respell the outer keys only, as the inner ones may be the user's. A dump's nulls are dropped."""
    return {_camel_key(key): inner for key, inner in mapping(value).items() if inner is not None}


@lru_cache(maxsize=1024)
def _camel_key(key: str) -> str:
    first, *others = key.split("_")
    return first + "".join(map(str.capitalize, others))


def _as_list(value: Any) -> list[Any]:
    return value if type(value) is list else [] if value is None else [value]


def request_as_chat(body: Row) -> Row:
    request = _in_camel_case(body.get("config")) | _in_camel_case(body)
    messages: list[Row] = []
    for instruction in _as_list(request.get("systemInstruction")):
        messages += _messages_of(instruction, "system")
    for content in _as_list(request["contents"]):
        is_the_models = mapping(content).get("role") in ("model", "MODEL")
        messages += _messages_of(content, "assistant" if is_the_models else "user")
    tools = [
        {"type": "function", "function": _with_types_in_lower_case(function)}
        for tool in objects(request.get("tools"))
        for function in objects(_in_camel_case(tool).get("functionDeclarations"))
    ]
    return {
        "model": (string(request.get("model")) or "").removeprefix("models/") or None,
        "generation_config": request.get("generationConfig"),
        "messages": messages,
        "tools": tools,
        "metadata": request.get("labels"),
    }


def _with_types_in_lower_case(schema: Any) -> Any:
    """The SDK writes `OBJECT` where JSON Schema has `object`."""
    if type(schema) is not dict:
        return schema
    return {
        key: value.lower() if key == "type" and type(value) is str else _with_types_in_lower_case(value)
        for key, value in schema.items()
    }


def _messages_of(content: Any, role: str) -> Iterator[Row]:
    """Each function's response becomes a message of its own, before what else is said."""
    said: list[Row] = []
    calls: list[Row] = []
    has_results = False
    for item in _as_list(content.get("parts", content) if type(content) is dict else content):
        part = {"text": item} if type(item) is str else _in_camel_case(item)
        part.pop("role", None)
        if call := mapping(part.get("functionCall")):
            calls.append(
                {"id": call.get("id"), "function": {"name": call.get("name"), "arguments": call.get("args")}}
            )
        elif result := mapping(part.get("functionResponse")):
            has_results = True
            yield {
                "role": "tool",
                "content": json_text(result.get("response")),
                "tool_call_id": result.get("id"),
            }
        elif "text" in part:
            kind = "thinking" if part.get("thought") else "text"
            said.append({"type": kind, kind: part["text"]})
        elif kinds := [key for key, value in part.items() if type(value) is dict]:
            said.append({"type": kinds[0], "data": _in_camel_case(part[kinds[0]])})
    if said or calls or not has_results:
        yield {"role": role, "content": said} | ({"tool_calls": calls} if calls else {})


def response_as_chat(body: Row) -> Row:
    response = _in_camel_case(body)
    candidates = list(map(_in_camel_case, objects(response.get("candidates"))))
    usage = _in_camel_case(response.get("usageMetadata"))
    if "promptTokenCount" in usage:
        usage.setdefault("candidatesTokenCount", 0)  # The API omits zeros.
    tier = (string(usage.get("serviceTier")) or string(usage.get("trafficType")) or "").lower()
    searches = (_in_camel_case(one.get("groundingMetadata")).get("webSearchQueries") for one in candidates)
    chat = {
        "id": response.get("responseId"),
        "model": response.get("modelVersion"),
        "created": response.get("createTime"),
        "usage": usage or None,
        "service_tier": _TIERS.get(tier, tier) or None,
        "is_billed_for_more": any(searches),
    }
    if "embedding" in response:
        return chat | {"data": [{"embedding": None}]}
    feedback = _in_camel_case(response.get("promptFeedback"))
    if reason := feedback.get("blockReason"):
        error = {"type": "blocked_prompt", "code": reason, "message": feedback.get("blockReasonMessage")}
        chat["failure"] = {"error": error}
    return chat | {"choices": [_choice(at, candidate) for at, candidate in enumerate(candidates)]}


def _choice(at: int, candidate: Row) -> Row:
    *_, message = _messages_of(candidate.get("content"), "assistant")
    logged = (string(candidate.get("finishReason")) or "").lower()
    reason = _FINISH_REASONS.get(logged, logged) or None
    if reason == "stop" and "tool_calls" in message:
        reason = "tool_calls"
    return {"index": index(candidate.get("index"), at), "finish_reason": reason, "message": message}


def stream_as_chat(events: list[Row]) -> Row:
    """Each event is a response with a few more parts, and with the usage so far."""
    response: Row = {}
    candidates: dict[int, Row] = {}
    parts: dict[int, list[Any]] = {}
    for event in map(_in_camel_case, events):
        response |= event
        for candidate in map(_in_camel_case, objects(event.get("candidates"))):
            at = index(candidate.get("index"), 0)
            candidates[at] = candidates.get(at, {}) | candidate
            parts.setdefault(at, []).extend(_as_list(mapping(candidate.get("content")).get("parts")))
    whole = [candidates[at] | {"content": {"parts": parts[at]}} for at in sorted(candidates)]
    chat = response_as_chat(response | {"candidates": whole})
    # Until the stream ends, its usage may lack some of the output.
    chat["is_billed_for_more"] |= not all(candidate.get("finishReason") for candidate in whole)
    return chat
