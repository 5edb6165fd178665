"""Gives the bodies and messages of every endpoint the shapes that chat uses.

Nothing guarantees a body's shape, so a value of the wrong type is read as if it were absent.
A reshaped response has any error under `failure`. It has `is_billed_for_more` if its usage lacks something.
"""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from jsonl_analytics import limits
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.rows import JSON_FAULTS, decode_json, is_too_deep, repaired
from jsonl_analytics.validation.rules import Row, mapping, objects, pluck

Values = list[Any]

MAX_COUNT = 10**12
_EMPTY: Row = {}
_ERROR_TYPES = ("error", "conversation.response.error")
# The Responses API has these names for what chat has.
_TEXT_KEYS = {
    **dict.fromkeys(("input_text", "output_text", "reasoning_text", "summary_text"), "text"),
    "refusal": "refusal",
}
_BUILT_IN_TOOLS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call")


def string(value: Any) -> str | None:
    return value if type(value) is str else None


def mappings(rows: list[Row], key: str) -> list[Row]:
    return [value if type(value) is dict else _EMPTY for value in pluck(rows, key)]


def either(first: Values, second: Values) -> Values:
    """Take the second value where the first is missing or zero."""
    return [one or (one if other is None else other) for one, other in zip(first, second, strict=True)]


def is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < MAX_COUNT


def index(value: Any, default: int) -> int:
    return value if type(value) is int and 0 <= value < 2**31 else default


def json_text(value: Any) -> str | None:
    """Give a string or None as it is, and anything else as JSON."""
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def decode_object(text: str, field: str, faults: list[Fault]) -> Row | None:
    """Give the object that the text holds, if it holds one. Any repair is added to `faults`."""
    try:
        value = decode_json(text)
    except JSON_FAULTS:
        try:
            value = repaired(json.loads(text), faults, (field,))
        except JSON_FAULTS:
            return None
    may_be_too_deep = len(text) >= 2 * limits.MAX_RECORD_DEPTH
    if type(value) is not dict or (may_be_too_deep and is_too_deep(value, text.encode())):
        return None
    return value


def is_error(body: Row) -> bool:
    if body.get("choices") or body.get("outputs"):
        return False
    if body.get("object") in ("error", "Error") or body.get("type") in _ERROR_TYPES:
        return True
    return is_from_a_gateway(body) or bool(body.get("detail") or body.get("error"))


def is_from_a_gateway(body: Row) -> bool:
    return type(body.get("message")) is str and body.keys() <= {"message", "request_id"}


def request_messages(request: Row) -> list[Row]:
    if request.get("messages") is not None:
        return objects(request["messages"])
    if (inputs := request.get("inputs")) is not None or (inputs := request.get("input")) is not None:
        instructions = string(request.get("instructions"))
        system: list[Row] = [{"role": "system", "content": instructions}] if instructions else []
        return system + list(_input_messages(inputs))
    if request.get("prompt") is not None:
        return list(_input_messages([request["prompt"], request.get("suffix")]))
    return [] if request.get("document") is None else [{"role": "user", "content": request["document"]}]


def _input_messages(inputs: Any) -> Iterator[Row]:
    for item in inputs if type(inputs) is list else [inputs]:
        if type(item) is str:
            yield {"role": "user", "content": item}
        elif type(item) is dict:
            yield from objects(item["messages"]) if "messages" in item else [_entry_as_message(item, "user")]
        elif type(item) is list:
            yield from _input_messages(item)


def history_of(request: Row) -> list[Row]:
    """Give a request's messages without a closing prefix, which the answer repeats."""
    history = request_messages(request)
    return history[:-1] if history and history[-1].get("prefix") is True else history


def response_messages(response: Row) -> list[tuple[int | None, Row]]:
    """Give each message of a response after the index of its choice."""
    if "choices" in response:
        messages: list[tuple[int | None, Row]] = []
        for at, choice in enumerate(objects(response["choices"])):
            number = index(choice.get("index"), at)
            for message in choice_messages(choice):
                messages.append((number, message))
        return messages
    if "outputs" in response:
        return [(None, _entry_as_message(entry, "assistant")) for entry in objects(response["outputs"])]
    texts = [page.get("markdown") for page in objects(response.get("pages"))] or [response.get("text")]
    return [(None, {"role": "assistant", "content": text}) for text in texts if type(text) is str]


def choice_messages(choice: Row) -> list[Row]:
    message = choice.get("message")
    if type(message) is dict:
        return [message]
    if type(choice.get("text")) is str:
        return [{"role": "assistant", "content": choice["text"]}]
    return objects(choice.get("messages"))


def role_of(message: Row) -> str | None:
    """`developer` is OpenAI's newer name for `system`."""
    role = string(message.get("role"))
    return "system" if role == "developer" else role


def function_of(call: Row) -> Row:
    return mapping(call.get("function"))


def chunks(content: Any) -> list[Row]:
    """Give content as a list of chunks, whether it is a string, one chunk or several."""
    items = content if type(content) is list else [content]
    as_chunks = ({"type": "text", "text": item} if type(item) is str else item for item in items)
    return [chunk for chunk in as_chunks if type(chunk) is dict]


def split_content(content: Any) -> tuple[str | None, str | None, list[Row]]:
    """Give a message's text, its thinking, and the chunks that are neither."""
    if content is None or type(content) is str:
        return content, None, []
    if type(content) is list and set(map(type, content)) <= {str}:  # The pieces of a stream.
        return "".join(content), None, []
    said, thought, attachments = [], [], []
    for chunk in chunks(content):
        kind = chunk.get("type", "text")
        if kind == "text":
            said.append(string(chunk.get("text")) or "")
        elif kind == "thinking":
            thought.append(split_content(chunk.get("thinking"))[0] or "")
        else:
            attachments.append(chunk)
    return "".join(said), "".join(thought) or None, attachments


def is_from_responses_api(body: Row) -> bool:
    return body.get("object") == "response" or ("status" in body and type(body.get("output")) is list)


def as_chat(response: Row) -> Row:
    """Reshape a response of the Responses API."""
    items = objects(response.get("output"))
    messages = [_item_as_message(item, "assistant") for item in items]
    choice = {"index": 0, "finish_reason": _finish_reason(response, messages), "messages": messages}
    chat = {key: response.get(key) for key in ("id", "model", "service_tier", "usage")}
    chat |= {"object": "response", "created": response.get("created_at"), "choices": [choice]}
    chat["is_billed_for_more"] = any(item.get("type") in _BUILT_IN_TOOLS for item in items)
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


def _entry_as_message(entry: Row, role: str) -> Row:
    """Reshape an entry of the Conversations API, or else an item of the Responses API."""
    kind = entry.get("type")
    if kind in ("function.call", "tool.execution"):
        call = {"id": entry.get("tool_call_id") or entry.get("id"), "function": entry}
        return {"role": "assistant", "tool_calls": [call]}
    if kind == "function.result":
        return {"role": "tool", "content": entry.get("result"), "tool_call_id": entry.get("tool_call_id")}
    if kind == "agent.handoff":
        return {"role": "assistant", "content": [entry]}
    return _item_as_message(entry, role)


def _item_as_message(item: Row, role: str) -> Row:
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
    return list(map(_as_chat_chunk, chunks(content))) if type(content) is list else content


def _as_chat_chunk(chunk: Row) -> Row:
    key = _TEXT_KEYS.get(string(chunk.get("type")) or "")
    return {"type": "text", "text": chunk.get(key)} if key else chunk
