"""Digests of how far a conversation had got, by which a later call is found to continue an earlier one.

They see what a client sends back, and not how: thinking, ids, and space around the text do not count.
Exports store them, so they must never change.
"""

from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from jsonl_analytics.formats.mistral.bodies.messages import (
    function_of,
    request_messages,
    response_messages,
    role_of,
    split_content,
)
from jsonl_analytics.formats.mistral.bodies.shapes import objects
from jsonl_analytics.validation.rows import JSON_FAULTS, decode_json
from jsonl_analytics.validation.rules import Row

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
