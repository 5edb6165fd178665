"""Reads bodies whose shape nothing guarantees, and gives the Responses API the shapes that chat uses."""

from typing import Any

from jsonl_analytics.validation.rules import Row


def string(value: Any) -> str | None:
    return value if type(value) is str else None


def mapping(value: Any) -> Row:
    return value if type(value) is dict else {}


def objects(value: Any) -> list[Row]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def index(value: Any, default: int) -> int:
    return value if type(value) is int and 0 <= value < 2**31 else default


def chunks(content: Any) -> list[Row]:
    """Content as a list of chunks, whether it is a string, one chunk or several."""
    items = content if type(content) is list else [content]
    as_chunks = ({"type": "text", "text": item} if type(item) is str else item for item in items)
    return [chunk for chunk in as_chunks if type(chunk) is dict]


def is_error(body: Row) -> bool:
    if body.get("choices") or body.get("outputs"):
        return False
    if body.get("object") in ("error", "Error") or body.get("type") in (
        "error",
        "conversation.response.error",
    ):
        return True
    return is_from_a_gateway(body) or bool(body.get("detail") or body.get("error"))


def is_from_a_gateway(body: Row) -> bool:
    return type(body.get("message")) is str and body.keys() <= {"message", "request_id"}


FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_REQUEST_KEYS = ("instructions", "previous_response_id", "max_output_tokens", "tools", "reasoning", "store")
_TEXT_KEYS = {
    **dict.fromkeys(("input_text", "output_text", "reasoning_text", "summary_text"), "text"),
    "refusal": "refusal",
}
_USAGE_KEYS = {
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "input_tokens_details": "prompt_tokens_details",
    "output_tokens_details": "completion_tokens_details",
}


def is_response(body: Row) -> bool:
    return body.get("object") == "response" or ("status" in body and type(body.get("output")) is list)


def is_request(body: Row) -> bool:
    """Other endpoints take `input` too, so a call with no more than that is told by its response."""
    return body.get("input") is not None and any(body.get(key) is not None for key in _REQUEST_KEYS)


def as_chat(response: Row) -> Row:
    messages = [as_message(item, "assistant") for item in objects(response.get("output"))]
    usage = response.get("usage")
    if type(usage) is dict:
        usage = {_USAGE_KEYS.get(key, key): value for key, value in usage.items()}
    choice = {"index": 0, "finish_reason": _finish_reason(response, messages), "messages": messages}
    chat = {key: response.get(key) for key in ("id", "model", "service_tier")}
    chat |= {"object": "response", "created": response.get("created_at"), "usage": usage, "choices": [choice]}
    if conversation := conversation_of(response):
        chat["conversation_id"] = conversation
    if response.get("error") or response.get("status") in ("failed", "cancelled"):
        error = mapping(response.get("error")) or {"message": response.get("error")}
        kind = error.get("type") or error.get("code") or response.get("status")
        chat["failure"] = {"error": error | {"type": kind}}
    return chat


def conversation_of(body: Row) -> str | None:
    return string(body.get("conversation")) or string(mapping(body.get("conversation")).get("id"))


def _finish_reason(response: Row, messages: list[Row]) -> str | None:
    if response.get("status") == "incomplete":
        reason = string(mapping(response.get("incomplete_details")).get("reason"))
        return "length" if reason == "max_output_tokens" else reason or "incomplete"
    if response.get("status") == "completed":
        return "tool_calls" if any("tool_calls" in message for message in messages) else "stop"
    return None


def as_message(item: Row, role: str) -> Row:
    kind = item.get("type")
    if kind == "function_call":
        return {"role": "assistant", "tool_calls": [{"id": item.get("call_id"), "function": item}]}
    if kind == "function_call_output":
        return {"role": "tool", "content": _content(item.get("output")), "tool_call_id": item.get("call_id")}
    if kind == "reasoning":
        thinking = _content(item.get("content") or item.get("summary"))
        return {"role": "assistant", "content": [{"type": "thinking", "thinking": thinking}]}
    if "content" not in item and kind is not None:
        # A bare chunk, or an item such as a search, which is listed by its type.
        return {"role": role, "content": _content([item])}
    return {"role": role} | item | {"content": _content(item.get("content"))}


def _content(content: Any) -> Any:
    if type(content) is not list:
        return content
    return [_text_or_as_it_is(part) for part in chunks(content)]


def _text_or_as_it_is(part: Row) -> Row:
    key = _TEXT_KEYS.get(string(part.get("type")) or "")
    return {"type": "text", "text": part.get(key)} if key else part


def response_of_events(events: list[Row]) -> Row:
    """A final event holds the whole response. Without one, the deltas say how far it got."""
    response: Row = {"object": "response"}
    items: dict[int, Row] = {}
    pieces: dict[int, list[str]] = {}
    for event in events:
        kind, at = string(event.get("type")) or "", index(event.get("output_index"), 0)
        response |= mapping(event.get("response"))
        if kind in FINAL_EVENTS:
            return {"status": kind.removeprefix("response.")} | response
        if kind.startswith("response.output_item."):
            items[at], pieces[at] = mapping(event.get("item")), []
        elif kind.endswith(".delta"):
            pieces.setdefault(at, []).append(string(event.get("delta")) or "")
    output = [_with_deltas(items.get(at, {}), "".join(pieces[at])) for at in sorted(pieces)]
    return response | {"output": output}


def _with_deltas(item: Row, text: str) -> Row:
    key = "arguments" if item.get("type") == "function_call" else "content"
    return item | {key: text} if text else item
