"""Adds the events of a stream up to the body that the same call would give unstreamed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, json

from jsonl_analytics.formats.traffic import anthropic, gemini
from jsonl_analytics.formats.traffic.shapes import as_chat, decode_object, index, is_error, string
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.rows import JSON_FAULTS
from jsonl_analytics.validation.rules import Row, mapping, objects

_FIELD = re.compile(r"[\w-]*+(?::|$)")
_JSON_LIST = re.compile(r"\s*+\[\s*+\{")
_LONGEST_EVENT = 800  # Too short to nest deep enough to do harm.
_CARRIED_KEYS = ("id", "model", "conversation_id", "service_tier")
_FINAL_RESPONSE_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_FINAL_EVENTS = (
    *_FINAL_RESPONSE_EVENTS,
    "conversation.response.done",
    "transcription.done",
    "speech.audio.done",
)
_UNFINISHED = {"error": {"type": "unfinished_stream", "message": "the stream stops before its end"}}


class _Delta(Struct, gc=False):
    content: str | list[Any] | None = None
    tool_calls: list[Any] | None = None
    role: Literal["assistant"] | None = None
    index: None = None
    tool_call_id: None = None


class _Update(Struct, gc=False):
    delta: _Delta
    index: Literal[0] = 0
    finish_reason: str | None = None
    message: None = None


class _Event(Struct, gc=False):
    """Only these fields of a plain chat stream's event matter. Any other event fails to decode."""

    id: str
    model: str
    choices: tuple[_Update]
    usage: Row | None = None
    conversation_id: UnsetType = UNSET
    service_tier: UnsetType = UNSET
    x_groq: UnsetType = UNSET


_decode_events = json.Decoder(_Event).decode_lines


def read_stream(text: str, field: str, faults: list[Fault]) -> Row | None:
    """Give the body that a stream adds up to, or None if the text is no stream or has no readable event."""
    if _JSON_LIST.match(text):  # Gemini streams one, unless it is asked for server-sent events.
        events = objects((decode_object(f'{{"events": {text}}}', field, faults) or {}).get("events"))
        return assemble(events) if any(map(gemini.is_response, events)) else None
    if not _is_stream(text):
        return None
    summary = as_one_event(text)
    events = [summary] if summary else list(_events(text, field, faults))
    return assemble(events, _has_end_mark(text)) if events else None


def _is_stream(text: str) -> bool:
    """Only comments and fields stand before a stream's first event, which is not so in prose about one."""
    if text.startswith("data: {"):
        return True
    if "data:" not in text:
        return False
    for line in _lines(text):
        if line.startswith("data:") and line[5:].lstrip().startswith(("{", "[")):
            return True
        if line.strip() and not _FIELD.match(line):
            return False
    return False


def _lines(stream: str) -> list[str]:
    # Not splitlines: that also splits at U+2028, which may stand inside a string.
    return stream.lstrip("\ufeff \t").replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _has_end_mark(stream: str) -> bool:
    before, mark, _ = stream.rpartition("[DONE]")
    return bool(mark) and before.rstrip(" ").endswith(("\ndata:", "\rdata:"))


def as_one_event(stream: str) -> Row | None:
    """Sum up a plain chat stream in one event, or give None for any other stream.

    This is the fast path: most of an event repeats the one before, and the typed decoder skips that.
    """
    lines = f"\n{stream}".replace("\ndata: [DONE]", "").split("\ndata:")
    try:
        events = None if max(map(len, lines)) > _LONGEST_EVENT else _decode_events("\n".join(lines))
    except JSON_FAULTS:
        return None
    if not events:
        return None
    content: list[Any] = []
    fragments: list[Any] = []
    usage = reason = None
    for event in events:
        (update,) = event.choices
        usage, reason = event.usage or usage, update.finish_reason or reason
        if (piece := update.delta.content) is not None:
            content += piece if type(piece) is list else (piece,)
        fragments += update.delta.tool_calls or ()
    choice = {"index": 0, "finish_reason": reason, "delta": {"content": content, "tool_calls": fragments}}
    return {"id": event.id, "model": event.model, "usage": usage, "choices": [choice]}


def _events(stream: str, field: str, faults: list[Fault]) -> Iterator[Row]:
    broken = 0
    for lines in _data_of_each_event(stream):
        if len(lines) > 1 and (event := decode_object("".join(lines), field, faults)) is not None:
            yield event
            continue
        # Some writers leave out the blank lines between events.
        for line in lines:
            if "{" not in line and "}" not in line:
                continue  # A ping, or an empty event.
            if (event := decode_object(line, field, faults)) is not None:
                yield event
            else:
                broken += 1
    if broken:
        faults.append(Fault("broken_stream", field, f"{broken} of the stream's events could not be read"))


def _data_of_each_event(stream: str) -> Iterator[list[str]]:
    """A blank line ends an event. Comments and fields other than `data` say nothing of the body."""
    data: list[str] = []
    for line in [*_lines(stream), ""]:
        if line.startswith("data:") and line[5:].strip() != "[DONE]":
            data.append(line[5:].removeprefix(" "))
        elif data and not line.strip():
            yield data
            data = []


def assemble(events: list[Row], has_end_mark: bool = False) -> Row:
    """Add the events up to a body. If the stream failed or broke off, the key `failure` tells how."""
    kinds = [string(event.get("type")) or "" for event in events]
    if any(kind.startswith("response.") for kind in kinds):
        body = as_chat(_responses_api_body(events, kinds))
    elif any(kind in anthropic.STREAM_EVENTS for kind in kinds):
        body = anthropic.stream_as_chat(events)
    elif "choices" not in events[0] and any(map(gemini.is_response, events)):
        body = gemini.stream_as_chat(events)
    else:
        body = _added_up(events, kinds)
    if errors := [event for event in events if is_error(event)]:
        return body | {"failure": errors[-1]}
    has_ended = has_end_mark or any(kind in _FINAL_EVENTS for kind in kinds)
    has_a_reason = any(choice["finish_reason"] for choice in body.get("choices", ()))
    is_of_a_known_kind = not body.keys().isdisjoint(("choices", "outputs", "object", "text", "audio_data"))
    if is_of_a_known_kind and not (has_ended or has_a_reason):
        return {"failure": _UNFINISHED} | body
    return body


def _responses_api_body(events: list[Row], kinds: list[str]) -> Row:
    """A final event holds the whole response. Without one, the deltas say how far it got."""
    response: Row = {"object": "response"}
    items: dict[int, Row] = {}
    pieces: dict[int, list[str]] = {}
    for event, kind in zip(events, kinds, strict=True):
        at = index(event.get("output_index"), 0)
        response |= mapping(event.get("response"))
        if kind in _FINAL_RESPONSE_EVENTS:
            return {"status": kind.removeprefix("response.")} | response
        if kind.startswith("response.output_item."):
            items[at], pieces[at] = mapping(event.get("item")), []
        elif kind.endswith(".delta"):
            pieces.setdefault(at, []).append(string(event.get("delta")) or "")
    output = []
    for at in sorted(pieces):
        item, text = items.get(at, {}), "".join(pieces[at])
        key = "arguments" if item.get("type") == "function_call" else "content"
        output.append(item | {key: text} if text else item)
    return response | {"output": output}


def _added_up(events: list[Row], kinds: list[str]) -> Row:
    body: Row = {}
    latest: Row = {}
    usage = None
    choices: dict[int, _Choice] = defaultdict(_Choice)
    outputs: dict[tuple[int, str], Row] = {}
    spoken: list[str] = []
    for event, kind in zip(events, kinds, strict=True):
        if type(updates := event.get("choices")) is list:
            for update in objects(updates):
                choices[index(update.get("index"), 0)].add(update)
        elif is_error(event):
            continue
        elif kind.startswith(("message.", "function.", "tool.", "agent.")):
            _add_output(outputs, event, kind)
            event = {"model": event.get("model") or latest.get("model")}
        elif kind.startswith("conversation."):
            body["object"] = "conversation.response"
        elif kind.startswith("transcription."):
            body["segments"] = []
            if kind == "transcription.done":
                spoken.clear()
            if kind in ("transcription.done", "transcription.text.delta"):
                spoken.append(string(event.get("text")) or "")
        elif kind.startswith("speech."):
            body["audio_data"] = ""
        usage = event.get("usage") or mapping(event.get("x_groq")).get("usage") or usage
        latest.update(event)
    body |= {key: latest[key] for key in _CARRIED_KEYS if key in latest} | {"usage": usage}
    if latest.get("object") == "text_completion":
        body["object"] = latest["object"]
    if "segments" in body:
        body["text"] = "".join(spoken)
    if choices:
        body["choices"] = [{"index": at} | choices[at].finished() for at in sorted(choices)]
    if outputs:
        body["outputs"] = [entry | _function(entry) for entry in outputs.values()]
    return body


def _add_output(outputs: dict[tuple[int, str], Row], event: Row, kind: str) -> None:
    kind = kind.rpartition(".")[0]
    new: Row = {"type": kind, "content": [], "id": event.get("id"), "tool_call_id": event.get("tool_call_id")}
    entry = outputs.setdefault((index(event.get("output_index"), 0), f"{kind} {event.get('id')}"), new)
    _add_content(entry["content"], event.get("content"))
    _add_fragment(entry, event)


class _Choice:
    def __init__(self) -> None:
        self._reason = None
        self._by_index: dict[int, _Message] = defaultdict(_Message)
        self._current: _Message | None = None

    def add(self, update: Row) -> None:
        self._reason = update.get("finish_reason") or self._reason
        plain = {"content": update["text"]} if "text" in update else None
        if type(delta := update.get("delta") or update.get("message") or plain) is dict:
            self._current = self._message_of(delta)
            self._current.add(delta)

    def _message_of(self, delta: Row) -> "_Message":
        """A delta with its own index, or with a new role, starts another message."""
        at = delta.get("index")
        if type(at) is not int:
            if self._current and self._current.is_continued_by(delta):
                return self._current
            at = max(self._by_index, default=-1) + 1
        return self._by_index[at]

    def finished(self) -> Row:
        messages = [self._by_index[at].finished() for at in sorted(self._by_index)] or [_Message().finished()]
        said = {"message": messages[0]} if len(messages) == 1 else {"messages": messages}
        return {"finish_reason": self._reason} | said


class _Message:
    def __init__(self) -> None:
        self.role: str | None = None
        self.tool_call_id: str | None = None
        self._content: list[Any] = []
        self._calls: list[Row] = []
        self._by_index: dict[int, Row] = {}

    def is_continued_by(self, delta: Row) -> bool:
        role, call_id = delta.get("role"), delta.get("tool_call_id")
        has_the_same_role = not role or role == (self.role or "assistant")
        return has_the_same_role and (not call_id or self.tool_call_id in (None, call_id))

    def add(self, delta: Row) -> None:
        self.role = self.role or string(delta.get("role"))
        self.tool_call_id = self.tool_call_id or string(delta.get("tool_call_id"))
        _add_content(self._content, delta.get("content"))
        for fragment in objects(delta.get("tool_calls")):
            _add_fragment(self._call_of(fragment), mapping(fragment.get("function")))

    def _call_of(self, fragment: Row) -> Row:
        slot = index(fragment.get("index"), 0)
        call_id = fragment.get("id") if fragment.get("id") != "null" else None
        call = self._by_index.get(slot)
        if call is None and self._calls and not call_id and not mapping(fragment.get("function")).get("name"):
            call = self._calls[-1]
        # Whole calls sometimes all have index 0. A new id tells them from fragments.
        elif call is None or (call_id and call["id"] and call_id != call["id"]):
            call = self._by_index[slot] = {"id": None}
            self._calls.append(call)
        call["id"] = call["id"] or call_id
        return call

    def finished(self) -> Row:
        calls = [{"id": call["id"], "function": _function(call)} for call in self._calls]
        message = {"role": self.role or "assistant", "content": self._content, "tool_calls": calls}
        return message | {"tool_call_id": self.tool_call_id} if self.tool_call_id else message


def _add_content(pieces: list[Any], content: Any) -> None:
    """Content switches between string and list in mid-stream. A list may hold both."""
    if type(content) is list:
        pieces += content
    elif content is not None:
        pieces.append(content)


def _add_fragment(call: Row, fragment: Row) -> None:
    call["name"] = call.get("name") or fragment.get("name")
    if fragment.get("arguments") is not None:
        call.setdefault("fragments", []).append(fragment["arguments"])


def _function(call: Row) -> Row:
    """Arguments come as pieces of text, or whole as an object."""
    fragments = call.get("fragments", [])
    if wholes := [fragment for fragment in fragments if type(fragment) is not str]:
        return {"name": call.get("name"), "arguments": wholes[-1]}
    return {"name": call.get("name"), "arguments": "".join(fragments) if fragments else None}
