"""Reads the usual stream in one call: whole `data:` lines that each add to a chat's only choice.

Most of an event repeats the one before, and the typed decoder builds only what is declared here.
"""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, json

from jsonl_analytics.validation.rows import JSON_FAULTS
from jsonl_analytics.validation.rules import Row

_LONGEST_EVENT = 800  # Too short to nest deep enough to do harm.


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
    id: str
    model: str
    choices: tuple[_Update]
    usage: Row | None = None
    conversation_id: UnsetType = UNSET
    service_tier: UnsetType = UNSET


_decode_lines = json.Decoder(_Event).decode_lines


def as_one_event(stream: str) -> Row | None:
    """An event that says what the whole stream says. None for any other kind of stream."""
    lines = f"\n{stream}".replace("\ndata: [DONE]", "").split("\ndata:")
    try:
        events = None if max(map(len, lines)) > _LONGEST_EVENT else _decode_lines("\n".join(lines))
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
