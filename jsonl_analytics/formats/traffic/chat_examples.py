"""One captured chat as one fine-tuning example, by the rules of Mistral's validator."""

import hashlib
import re
from collections.abc import Container, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

from jsonl_analytics.formats.traffic.calls import Body, json_text
from jsonl_analytics.formats.traffic.messages import (
    digest_after,
    function_of,
    history_of,
    response_messages,
    role_of,
    split_content,
)
from jsonl_analytics.formats.traffic.shapes import chunks, mapping, objects, string
from jsonl_analytics.validation.rows import JSON_FAULTS, decode_json
from jsonl_analytics.validation.rules import Row

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_CALL_ID = re.compile(r"[a-zA-Z0-9]{9}")


class UnusableError(Exception):
    """The chat cannot be mended without changing what it teaches. The argument is the reason."""


class Example:
    def __init__(self, request: Body, response: Body, unfinished: Container[int] = ()) -> None:
        """`unfinished` has the `exchange_digests` whose answers broke off."""
        self.mends: set[str] = set()
        self._messages: list[Row] = []
        self._unanswered: list[tuple[Any, str]] = []
        self._call_ids: set[str] = set()
        history = history_of(request.fields)
        if len(history) < len(objects(request.fields.get("messages"))):
            self.mends.add("prefix_merged")
        if any(exchange in unfinished for exchange in exchange_digests(history)):
            raise UnusableError("unfinished_history")
        for message in [*history, *_answer(response)]:
            self._add(message)
        if not any(message["role"] == "user" for message in self._messages):
            raise UnusableError("no_user_message")
        if self._messages[-1]["role"] != "assistant":
            raise UnusableError("no_answer")
        tools = [self._tool(tool) for tool in objects(request.fields.get("tools"))]
        self.line: Row = {"messages": self._messages} | ({"tools": tools} if tools else {})

    @property
    def ends_on_a_call(self) -> bool:
        return "tool_calls" in self._messages[-1]

    @property
    def has_undefined_tools(self) -> bool:
        defined = {tool["function"]["name"] for tool in self.line.get("tools", ())}
        calls = (call for message in self._messages for call in message.get("tool_calls", ()))
        return any(call["function"]["name"] not in defined for call in calls)

    def _add(self, message: Row) -> None:
        role = role_of(message)
        if self._unanswered and role != "tool":
            raise UnusableError("unmatched_tool_call")
        said, thought, others = split_content(message.get("content"))
        kinds = {string(chunk.get("type")) for chunk in others}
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
        elif said or others:
            content = (
                [_user_chunk(c) for c in chunks(message["content"]) if c.get("type") != "thinking"]
                if others
                else said
            )
            self._messages.append({"role": "user", "content": content})
        else:
            raise UnusableError("empty_message")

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
        if not any(earlier["role"] == "user" for earlier in self._messages):
            raise UnusableError("no_user_message")
        if calls := [self._call(call) for call in objects(message.get("tool_calls"))]:
            self._messages.append({"role": "assistant", "tool_calls": calls})
            self.mends.update(["text_beside_calls_dropped"] if said else [])
        elif said and said.strip():
            self._messages.append({"role": "assistant", "content": said})
        else:
            raise UnusableError("empty_message")

    def _call(self, call: Row) -> Row:
        name, given = function_of(call).get("name"), function_of(call).get("arguments")
        arguments = json_text(given) or "{}"
        try:
            decode_json(arguments)
        except JSON_FAULTS:
            raise UnusableError("invalid_tool_call") from None
        if not _NAME.fullmatch(string(name) or ""):
            raise UnusableError("invalid_tool_call")
        if arguments != given:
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
        given = message.get("tool_call_id")
        only = given is None and len(self._unanswered) == 1
        call = next((call for call in self._unanswered if only or call[0] == given), None)
        if call is None:
            raise UnusableError("unmatched_tool_call")
        if not said:
            raise UnusableError("empty_message")
        self._unanswered.remove(call)
        self._messages.append({"role": "tool", "content": said, "tool_call_id": call[1]})

    def _tool(self, tool: Row) -> Row:
        function = function_of(tool)
        parameters = function.get("parameters") or {"type": "object", "properties": {}}
        if not _NAME.fullmatch(string(function.get("name")) or "") or not _is_schema(json_text([parameters])):
            raise UnusableError("invalid_tool_definition")
        if function.get("description") is None or function.get("parameters") is None:
            self.mends.add("tool_definition_completed")
        definition = {
            "name": function["name"],
            "description": string(function.get("description")) or "",
            "parameters": parameters,
        }
        return {"type": "function", "function": definition}


def exchange_digests(messages: list[Row]) -> Iterator[int]:
    """A digest of each answer with the message before it. It holds where a client has trimmed the history."""
    for before, message in pairwise([{}, *messages]):
        if message.get("role", "assistant") == "assistant":
            yield digest_after(digest_after(0, before), message)


def unfinished_exchanges(request: Body, response: Body, has_failed: bool) -> Iterator[int]:
    question = history_of(request.fields)[-1:]
    for choice in objects(response.fields.get("choices")):
        if has_failed or choice.get("finish_reason") not in ("stop", "tool_calls"):
            answer = [message for _, message in response_messages({"choices": [choice]})]
            digests = list(exchange_digests(question + answer))
            if answer and digests:
                yield digests[-1]


def _answer(response: Body) -> list[Row]:
    """The messages of the first choice that ran to its end."""
    choices = objects(response.fields.get("choices"))
    ends = ("stop", "tool_calls") if response.streamed else ("stop", "tool_calls", None)
    for choice in choices:
        if choice.get("finish_reason") in ends and (found := response_messages({"choices": [choice]})):
            return [{"role": "assistant"} | message for _, message in found]
    raise UnusableError("unfinished" if choices else "no_answer")


def _user_chunk(chunk: Row) -> Row:
    if chunk.get("type") != "image_url":
        return {"type": "text", "text": string(chunk.get("text")) or ""}
    if url := string(chunk.get("image_url")) or string(mapping(chunk.get("image_url")).get("url")):
        return {"type": "image_url", "image_url": {"url": url}}
    raise UnusableError("unsupported_content")


@lru_cache(maxsize=1024)
def _is_schema(listed: str) -> bool:
    from jsonschema import Draft7Validator, SchemaError

    (parameters,) = decode_json(listed)
    try:
        Draft7Validator.check_schema(parameters)
    except (SchemaError, RecursionError):
        return False
    return isinstance(parameters, dict)
