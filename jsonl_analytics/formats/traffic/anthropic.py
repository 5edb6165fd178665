"""Gives the bodies of Anthropic's Messages API the shapes that chat uses."""

from collections.abc import Iterator
from typing import Any

from jsonl_analytics.formats.traffic.shapes import chunks, index, string
from jsonl_analytics.validation.rules import Row, mapping, objects

STREAM_EVENTS = ("message_start", "message_delta", "content_block_start", "content_block_delta")

_TOOL_BLOCKS = ("tool_use", "tool_result")
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "model_length",
}


def is_request(body: Row) -> bool:
    """Tell whether a request with `messages` has anything that chat would spell in another way."""
    if "system" in body or (
        "tools" in body and any("input_schema" in tool for tool in objects(body["tools"]))
    ):
        return True
    for message in body["messages"] if type(body["messages"]) is list else ():
        content = message.get("content") if type(message) is dict else None
        if type(content) is list and any(block.get("type") in _TOOL_BLOCKS for block in objects(content)):
            return True
    return False


def is_response(body: Row) -> bool:
    return type(body.get("content")) is list and (body.get("type") == "message" or "stop_reason" in body)


def request_as_chat(request: Row) -> Row:
    messages: list[Row] = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    for message in objects(request["messages"]):
        messages += _messages_of(message)
    return request | {"messages": messages, "tools": list(map(_tool, objects(request.get("tools"))))}


def _tool(tool: Row) -> Row:
    if "input_schema" not in tool:
        return tool
    function = {key: tool[key] for key in ("name", "description") if key in tool}
    return {"type": "function", "function": function | {"parameters": tool["input_schema"]}}


def response_as_chat(response: Row) -> Row:
    reason = string(response.get("stop_reason"))
    *_, message = _messages_of({"role": "assistant", "content": response.get("content")})
    choice = {"index": 0, "finish_reason": _FINISH_REASONS.get(reason or "", reason), "message": message}
    return {key: response.get(key) for key in ("id", "model", "usage")} | {"choices": [choice]}


def _messages_of(message: Row) -> Iterator[Row]:
    """Each tool result becomes a message of its own, before what else the user says."""
    if type(message.get("content")) is not list:
        yield message
        return
    blocks = chunks(message["content"])
    results = [block for block in blocks if block.get("type") == "tool_result"]
    for result in results:
        yield {"role": "tool", "content": result.get("content"), "tool_call_id": result.get("tool_use_id")}
    calls = [
        {"id": block.get("id"), "function": {"name": block.get("name"), "arguments": block.get("input")}}
        for block in blocks
        if block.get("type") == "tool_use"
    ]
    others = [block for block in blocks if block.get("type") not in _TOOL_BLOCKS]
    if others or calls or not results:
        yield message | {"content": others} | ({"tool_calls": calls} if calls else {})


def stream_as_chat(events: list[Row]) -> Row:
    message: Row = {}
    usage: Row = {}
    blocks: dict[int, Row] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for event in events:
        at, delta = index(event.get("index"), 0), mapping(event.get("delta"))
        message |= mapping(event.get("message"))
        counts: Any = event.get("usage") or mapping(event.get("message")).get("usage")
        usage |= {name: count for name, count in mapping(counts).items() if count is not None}
        if event.get("type") == "message_delta":
            message |= delta
        elif event.get("type") == "content_block_start":
            blocks[at] = mapping(event.get("content_block"))
        for key, field in (("text", "text"), ("thinking", "thinking"), ("partial_json", "input")):
            if piece := string(delta.get(key)):
                pieces.setdefault((at, field), []).append(piece)
    for (at, field), texts in pieces.items():
        block = blocks.setdefault(at, {"type": field})
        block[field] = (string(block.get(field)) or "") + "".join(texts)
    content = [blocks[at] for at in sorted(blocks)] or message.get("content")
    chat = response_as_chat(message | {"content": content, "usage": usage or None})
    # Until the stream ends, its usage lacks the output.
    return chat | {"is_billed_for_more": not message.get("stop_reason")}
