"""Gives the messages and tool calls of a call in the shape that chat uses, and their digests.

They see what a client sends back, and not how: thinking, ids, and space around the text do not count.
Exports store them, so they must never change.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from jsonl_analytics.formats.traffic import shapes
from jsonl_analytics.formats.traffic.shapes import chunks, index, mapping, objects, string
from jsonl_analytics.validation.rows import JSON_FAULTS, decode_json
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
    return shapes.as_message(entry, role)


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


_encode = msgspec.json.Encoder(order="sorted").encode


def history_of(request: Row) -> list[Row]:
    history = request_messages(request)
    is_repeated_by_the_answer = bool(history) and history[-1].get("prefix") is True
    return history[:-1] if is_repeated_by_the_answer else history


def digest_after(state: int, message: Row) -> int:
    """The digest of a conversation that goes on with this message."""
    role, said = message.get("role") or "assistant", message.get("content")
    if said is not None and type(said) is not str:
        said, _, others = split_content(said)
        if others and role != "assistant":
            state = xxh3_64_intdigest(_encode(others), state)
    if said and (text := said.strip()):
        state = xxh3_64_intdigest(f"{role}:{text}".encode(), state)
    if calls := message.get("tool_calls"):
        for function in map(function_of, objects(calls)):
            state = xxh3_64_intdigest(_encode([function.get("name"), _arguments(function)]), state)
    return state


def _arguments(function: Row) -> Any:
    arguments = function.get("arguments") or {}
    try:
        return _encode(decode_json(arguments) if type(arguments) is str else arguments)
    except JSON_FAULTS:
        return arguments


def digests(history: list[Row], response: Row) -> tuple[str | None, str | None]:
    """After each of the assistant's turns in the history, and after each choice of the response."""
    state, turns, is_answering = 0, [], False
    for message in history:
        was_answering, is_answering = is_answering, message.get("role") == "assistant"
        if was_answering and not is_answering:
            turns.append(state)
        state = digest_after(state, message)
    if is_answering:
        turns.append(state)
    by_choice: dict[int | None, int] = {}
    for choice, message in response_messages(response):
        by_choice[choice] = digest_after(by_choice.get(choice, state), message)
    return _spelt(turns), _spelt(list(by_choice.values()))


def _spelt(states: list[int]) -> str | None:
    return " ".join(map("{:016x}".format, states)) or None


def system_prompt(history: list[Row]) -> str | None:
    prompts = []
    for message in history:
        if role_of(message) != "system":
            break
        prompts.append(split_content(message.get("content"))[0] or "")
    return "\n\n".join(prompts) or None
