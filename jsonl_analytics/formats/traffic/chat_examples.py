"""Turns one captured chat into one fine-tuning example, by the rules of Mistral's validator."""

import hashlib
import re
from collections.abc import Container, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_128_digest

from jsonl_analytics.formats.traffic import shapes
from jsonl_analytics.formats.traffic.calls import Body, read_body
from jsonl_analytics.formats.traffic.digests import digest_after
from jsonl_analytics.formats.traffic.shapes import function_of, json_text, string
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.rows import JSON_FAULTS, decode_json
from jsonl_analytics.validation.rules import Row, mapping, objects

COMPLETE_REASONS = ("stop", "tool_calls")
DIGEST_BYTES = 16

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_CALL_ID = re.compile(r"[a-zA-Z0-9]{9}")
_encode = msgspec.json.Encoder().encode


class UnusableError(Exception):
    """The chat cannot be mended without changing what it teaches. The argument is the reason."""


class Example(NamedTuple):
    line: bytes
    mends: set[str]
    turns: bytes
    """Each answer has a digest of the messages up to it. End to end, they take a third of a list's memory."""
    ends_on_a_call: bool
    has_undefined_tools: bool


def example_of(raw_request: str | None, raw_response: str | None, unfinished: Container[int]) -> Example:
    """Make the example, or raise `UnusableError`. `unfinished` holds the log's `unfinished_exchanges`."""
    faults: list[Fault] = []
    request = read_body(raw_request, "request", faults).fields
    response = read_body(raw_response, "response", faults)
    chat, history = _Chat(), shapes.history_of(request)
    if len(history) < len(objects(request.get("messages"))):
        chat.mends.add("prefix_merged")
    if any(exchange in unfinished for exchange in _exchange_digests(history)):
        raise UnusableError("unfinished_history")
    for message in [*history, *_answer(response)]:
        chat.add(message)
    example = chat.finished(objects(request.get("tools")))
    if any(fault.code == "broken_stream" for fault in faults):
        raise UnusableError("unfinished")
    return example


def unfinished_exchanges(
    raw_request: str | None, raw_response: str | None, has_failed: bool
) -> Iterator[int]:
    """Give a digest of each answer of a call that broke off, by which a later history is known to hold it."""
    question = shapes.history_of(read_body(raw_request).fields)[-1:]
    for choice in objects(read_body(raw_response).fields.get("choices")):
        answer = shapes.choice_messages(choice)
        if answer and (has_failed or choice.get("finish_reason") not in COMPLETE_REASONS):
            yield from list(_exchange_digests(question + answer))[-1:]


def _exchange_digests(messages: list[Row]) -> Iterator[int]:
    """Digest each answer with only the message before it, as a client may have trimmed the history."""
    for before, message in pairwise([{}, *messages]):
        if message.get("role", "assistant") == "assistant":
            yield digest_after(digest_after(0, before), message)


def _answer(response: Body) -> list[Row]:
    """Give the messages of the first choice that ran to its end."""
    choices = objects(response.fields.get("choices"))
    ends = COMPLETE_REASONS if response.streamed else (*COMPLETE_REASONS, None)
    for choice in choices:
        if choice.get("finish_reason") in ends and (messages := shapes.choice_messages(choice)):
            return [{"role": "assistant"} | message for message in messages]
    raise UnusableError("unfinished" if choices else "no_answer")


class _Chat:
    """A chat takes in captured messages, and mends or refuses each."""

    def __init__(self) -> None:
        self.mends: set[str] = set()
        self._messages: list[Row] = []
        self._call_ids: set[str] = set()
        self._unanswered: list[tuple[Any, str]] = []
        """Each tool call that awaits its result has its captured id and its written id here."""

    def add(self, message: Row) -> None:
        role = shapes.role_of(message)
        if self._unanswered and role != "tool":
            raise UnusableError("unmatched_tool_call")
        said, thought, attachments = shapes.split_content(message.get("content"))
        kinds = {string(chunk.get("type")) for chunk in attachments}
        if thought:
            self.mends.add("thinking_dropped")
        if role == "assistant" and kinds and kinds <= {"reference", "tool_reference"}:
            self.mends.add("references_dropped")
        elif kinds - ({"image_url"} if role == "user" else set()):
            raise UnusableError("unsupported_content")
        if role == "system":
            self._add_system(said)
        elif role == "assistant":
            self._add_assistant(message, said)
        elif role == "tool":
            self._add_result(message, said)
        elif role != "user":
            raise UnusableError("unknown_role")
        elif attachments:
            chunks = (chunk for chunk in shapes.chunks(message["content"]) if chunk.get("type") != "thinking")
            self._messages.append({"role": "user", "content": list(map(_user_chunk, chunks))})
        elif said:
            self._messages.append({"role": "user", "content": said})
        else:
            raise UnusableError("empty_message")

    def finished(self, captured_tools: list[Row]) -> Example:
        self._require_user_message()
        if self._messages[-1]["role"] != "assistant":
            raise UnusableError("no_answer")
        tools = list(map(self._tool, captured_tools))
        defined = {tool["function"]["name"] for tool in tools}
        calls = (call for message in self._messages for call in message.get("tool_calls", ()))
        called = {call["function"]["name"] for call in calls}
        turns, digest = [], b""
        for message in self._messages:
            digest = xxh3_128_digest(digest + _encode(message))
            if message["role"] == "assistant":
                turns.append(digest)
        line = _encode({"messages": self._messages} | ({"tools": tools} if tools else {})) + b"\n"
        ends_on_a_call = "tool_calls" in self._messages[-1]
        return Example(line, self.mends, b"".join(turns), ends_on_a_call, not called <= defined)

    def _require_user_message(self) -> None:
        if not any(message["role"] == "user" for message in self._messages):
            raise UnusableError("no_user_message")

    def _add_system(self, said: str | None) -> None:
        if not said:
            self.mends.add("empty_system_dropped")
        elif not self._messages:
            self._messages.append({"role": "system", "content": said})
        elif self._messages[-1]["role"] == "system":
            self._messages[-1]["content"] += f"\n\n{said}"
            self.mends.add("system_messages_merged")
        else:
            raise UnusableError("late_system_message")

    def _add_assistant(self, message: Row, said: str | None) -> None:
        self._require_user_message()
        if calls := [self._call(call) for call in objects(message.get("tool_calls"))]:
            self._messages.append({"role": "assistant", "tool_calls": calls})
            if said:
                self.mends.add("text_beside_calls_dropped")
        elif said and said.strip():
            self._messages.append({"role": "assistant", "content": said})
        else:
            raise UnusableError("empty_message")

    def _call(self, call: Row) -> Row:
        name, captured = function_of(call).get("name"), function_of(call).get("arguments")
        arguments = json_text(captured) or "{}"
        try:
            decode_json(arguments)
        except JSON_FAULTS:
            raise UnusableError("invalid_tool_call") from None
        if not _NAME.fullmatch(string(name) or ""):
            raise UnusableError("invalid_tool_call")
        if arguments != captured:
            self.mends.add("arguments_made_text")
        call_id = string(call.get("id")) or ""
        while not _CALL_ID.fullmatch(call_id) or call_id in self._call_ids:
            # From its place alone, so that the same chat gives the same line.
            taken = call_id if call_id in self._call_ids else ""
            call_id = hashlib.sha256(f"{len(self._call_ids)}{taken}".encode()).hexdigest()[:9]
            self.mends.add("call_id_replaced")
        self._call_ids.add(call_id)
        self._unanswered.append((call.get("id"), call_id))
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}

    def _add_result(self, message: Row, said: str | None) -> None:
        captured_id = message.get("tool_call_id")
        is_implied = captured_id is None and len(self._unanswered) == 1
        call = next((call for call in self._unanswered if is_implied or call[0] == captured_id), None)
        if call is None:
            raise UnusableError("unmatched_tool_call")
        if not said:
            raise UnusableError("empty_message")
        self._unanswered.remove(call)
        self._messages.append({"role": "tool", "content": said, "tool_call_id": call[1]})

    def _tool(self, tool: Row) -> Row:
        function = function_of(tool)
        parameters = function.get("parameters") or {"type": "object", "properties": {}}
        if not _NAME.fullmatch(string(function.get("name")) or "") or not _is_schema(_encode(parameters)):
            raise UnusableError("invalid_tool_definition")
        if function.get("description") is None or function.get("parameters") is None:
            self.mends.add("tool_definition_completed")
        definition = {
            "name": function["name"],
            "description": string(function.get("description")) or "",
            "parameters": parameters,
        }
        return {"type": "function", "function": definition}


def _user_chunk(chunk: Row) -> Row:
    if chunk.get("type") != "image_url":
        return {"type": "text", "text": string(chunk.get("text")) or ""}
    if url := string(chunk.get("image_url")) or string(mapping(chunk.get("image_url")).get("url")):
        return {"type": "image_url", "image_url": {"url": url}}
    raise UnusableError("unsupported_content")


@lru_cache(maxsize=1024)
def _is_schema(encoded: bytes) -> bool:
    from jsonschema import Draft7Validator, SchemaError  # Slow to import.

    parameters = decode_json(encoded)
    try:
        Draft7Validator.check_schema(parameters)
    except (SchemaError, RecursionError):
        return False
    return isinstance(parameters, dict)
