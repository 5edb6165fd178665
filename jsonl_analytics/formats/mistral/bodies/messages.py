"""The messages and tool calls of a call, for every endpoint, in the shape that chat uses."""

from collections.abc import Iterator
from typing import Any

from jsonl_analytics.formats.mistral.bodies import responses_api
from jsonl_analytics.formats.mistral.bodies.shapes import chunks, index, mapping, objects, string
from jsonl_analytics.validation.rules import Row


def request_messages(request: Row) -> list[Row]:
    if request.get("messages") is not None:
        return objects(request["messages"])
    if (inputs := request.get("inputs")) is not None or (inputs := request.get("input")) is not None:
        instructions = string(request.get("instructions"))
        system: list[Row] = [{"role": "system", "content": instructions}] if instructions else []
        return system + list(_inputs(inputs))
    if request.get("prompt") is not None:
        return list(_inputs([request["prompt"], request.get("suffix")]))
    return [] if request.get("document") is None else [{"role": "user", "content": request["document"]}]


def _inputs(value: Any) -> Iterator[Row]:
    for item in value if type(value) is list else [value]:
        if type(item) is str:
            yield {"role": "user", "content": item}
        elif type(item) is dict:
            yield from objects(item["messages"]) if "messages" in item else [_entry(item, "user")]
        elif type(item) is list:
            yield from _inputs(item)


def _entry(entry: Row, role: str) -> Row:
    """An entry of a conversation or an item of the Responses API, as a message."""
    if entry.get("type") in ("function.call", "tool.execution"):
        call = {"id": entry.get("tool_call_id") or entry.get("id"), "function": entry}
        return {"role": "assistant", "tool_calls": [call]}
    if entry.get("type") == "function.result":
        return {"role": "tool", "content": entry.get("result"), "tool_call_id": entry.get("tool_call_id")}
    if entry.get("type") == "agent.handoff":
        return {"role": "assistant", "content": [entry]}
    return responses_api.as_message(entry, role)


def response_messages(response: Row) -> list[tuple[int | None, Row]]:
    """Each message, with the index of its choice."""
    if "choices" in response:
        found: list[tuple[int | None, Row]] = []
        for at, choice in enumerate(objects(response["choices"])):
            if type(message := choice.get("message")) is dict:
                found.append((index(choice.get("index"), at), message))
            else:
                found += [(index(choice.get("index"), at), one) for one in objects(choice.get("messages"))]
        return found
    if "outputs" in response:
        return [(None, _entry(entry, "assistant")) for entry in objects(response["outputs"])]
    texts = [page.get("markdown") for page in objects(response.get("pages"))] or [response.get("text")]
    return [(None, {"role": "assistant", "content": text}) for text in texts if type(text) is str]


def split_content(content: Any) -> tuple[str | None, str | None, list[Row]]:
    """The answer text, the thinking, and the chunks that are neither."""
    if content is None or type(content) is str:
        return content, None, []
    if type(content) is list and set(map(type, content)) <= {str}:  # The pieces of a stream.
        return "".join(content), None, []
    said, thought, others = [], [], []
    for chunk in chunks(content):
        kind = chunk.get("type", "text")
        if kind == "text":
            said.append(string(chunk.get("text")) or "")
        elif kind == "thinking":
            thought.append(split_content(chunk.get("thinking"))[0] or "")
        else:
            others.append(chunk)
    return "".join(said), "".join(thought) or None, others


def function_of(call: Row) -> Row:
    return mapping(call.get("function"))


def role_of(message: Row) -> str | None:
    """`developer` is OpenAI's newer name for `system`."""
    role = string(message.get("role"))
    return "system" if role == "developer" else role
