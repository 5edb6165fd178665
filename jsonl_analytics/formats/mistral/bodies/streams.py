"""Adds the events of a stream up to the body that the same call would give unstreamed."""

from typing import Any

from jsonl_analytics.formats.mistral.bodies.shapes import index, is_error, mapping, objects, string
from jsonl_analytics.validation.rules import Row

_CARRIED = ("id", "model", "conversation_id", "service_tier")


def assemble(events: list[Row]) -> Row:
    body: Row = {}
    latest: Row = {}
    usage = None
    choices: dict[int, Row] = {}
    outputs: dict[tuple[int, str], Row] = {}
    for event in events:
        if type(updates := event.get("choices")) is list:
            for update in updates:
                if type(update) is dict:
                    _add_choice(choices, update)
        elif is_error(event):
            body["stream_error"] = event
            continue
        elif (kind := string(event.get("type")) or "").startswith(("message.", "function.", "tool.")):
            _add_output(outputs, event, kind)
            event = {"model": event.get("model") or latest.get("model")}
        elif kind.startswith("conversation."):
            body["object"] = "conversation.response"
        elif kind.startswith("transcription."):
            said = string(event.get("text")) or ""
            if kind == "transcription.done":
                body["text"] = said
            else:
                body["text"] = body.get("text", "") + (said if kind == "transcription.text.delta" else "")
            body["segments"] = []
        elif kind.startswith("speech."):
            body["audio_data"] = ""
        usage = event.get("usage") or usage
        latest.update(event)
    body |= {key: latest[key] for key in _CARRIED if key in latest} | {"usage": usage}
    if choices:
        body["choices"] = [_finished(choices[at]) for at in sorted(choices)]
    if outputs:
        body["outputs"] = list(outputs.values())
    return body


def _add_content(pieces: list[Any], content: Any) -> None:
    """Content switches between string and list in mid-stream. A list may hold both."""
    if type(content) is list:
        pieces += content
    elif content:
        pieces.append(content)


def _add_choice(choices: dict[int, Row], update: Row) -> None:
    at = update.get("index")
    choice = choices.get(at) if type(at) is int else None
    if choice is None:
        at = index(at, 0)
        choice = choices.setdefault(at, {"index": at, "content": [], "calls": [], "open": {}})
    if reason := update.get("finish_reason"):
        choice["finish_reason"] = reason
    if type(delta := update.get("delta") or update.get("message")) is not dict:
        return
    if type(content := delta.get("content")) is str:
        choice["content"].append(content)
    else:
        _add_content(choice["content"], content)
    for fragment in objects(delta["tool_calls"]) if "tool_calls" in delta else ():
        slot, function = index(fragment.get("index"), 0), mapping(fragment.get("function"))
        call_id = fragment.get("id") if fragment.get("id") != "null" else None
        call = choice["open"].get(slot)
        # Whole calls sometimes all have index 0. A new id tells them from fragments.
        if call is None or (call_id and call["id"] and call_id != call["id"]):
            call = choice["open"][slot] = {"id": None, "function": {}}
            choice["calls"].append(call)
        call["id"] = call["id"] or call_id
        _add_call(call["function"], function)


def _add_call(call: Row, fragment: Row) -> None:
    call["name"] = call.get("name") or fragment.get("name")
    so_far, more = call.get("arguments"), fragment.get("arguments")
    if more is not None:
        call["arguments"] = so_far + more if type(so_far) is str and type(more) is str else more


def _finished(choice: Row) -> Row:
    message = {"role": "assistant", "content": choice["content"], "tool_calls": choice["calls"]}
    return {"index": choice["index"], "finish_reason": choice.get("finish_reason"), "message": message}


def _add_output(outputs: dict[tuple[int, str], Row], event: Row, kind: str) -> None:
    kind = kind.rpartition(".")[0]
    new: Row = {"type": kind, "content": [], "id": event.get("id"), "tool_call_id": event.get("tool_call_id")}
    entry = outputs.setdefault((index(event.get("output_index"), 0), f"{kind} {event.get('id')}"), new)
    _add_content(entry["content"], event.get("content"))
    _add_call(entry, event)
