"""The `requests` table, a column at a time.

Python's cost is in its calls. So each column is one pass over some rows, mostly inside `map`,
and only the rare row, such as a failure, is looked at alone.
"""

import re
from collections.abc import Callable, Iterator
from itertools import compress, count
from typing import Any

import msgspec
import xxhash

from jsonl_analytics.formats.traffic import calls, dates, shapes
from jsonl_analytics.formats.traffic.calls import Body, json_text, read_body
from jsonl_analytics.formats.traffic.messages import (
    digests,
    function_of,
    history_of,
    response_messages,
    system_prompt,
)
from jsonl_analytics.formats.traffic.shapes import mapping, objects, string
from jsonl_analytics.formats.traffic.tables import THREADED_ENDPOINTS
from jsonl_analytics.validation.issues import Fault, quote
from jsonl_analytics.validation.rules import Row, pluck

Values = list[Any]

_MAX_COUNT = 10**12
_JSON_START = re.compile(r'\s*+\[?\s*+\{\s*+"')
_NONE = type(None)
_EMPTY: Row = {}
_pack = msgspec.msgpack.Encoder(order="sorted").encode


def _strings(rows: list[Row], key: str) -> Values:
    values = pluck(rows, key)
    return values if set(map(type, values)) <= {str, _NONE} else list(map(string, values))


def _mappings(rows: list[Row], key: str) -> list[Row]:
    return [value if type(value) is dict else _EMPTY for value in pluck(rows, key)]


def _either(first: Values, second: Values) -> Values:
    return [one or (one if other is None else other) for one, other in zip(first, second, strict=True)]


def _where(values: Values) -> Iterator[int]:
    return compress(count(), values)


def _packed_digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(_pack(value))


def _digest(value: object) -> str:
    """Blind to key order and spacing. Exports store it, so it must never change."""
    try:
        return _packed_digest(value)
    except OverflowError:  # An integer beyond 64 bits.
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(value, order="sorted"))


class Calls:
    """Some accepted rows. `note` is told of each fault, with the index of its row."""

    def __init__(self, rows: list[Row], note: Callable[[int, Fault], None]) -> None:
        self._rows, self._note = rows, note
        self.sent, self.sent_texts = self._bodies("request")
        self.received, self.received_texts = self._bodies("response")

    def _bodies(self, side: str) -> tuple[list[Row], dict[int, Body]]:
        """Every body as an object, and what became of those that came as strings or in another shape."""
        fields, texts = _mappings(self._rows, side), {}
        for at, value in enumerate(pluck(self._rows, side)):
            if type(value) is str or (side == "response" and shapes.is_response(fields[at])):
                faults: list[Fault] = []
                texts[at] = read_body(value, side, faults)
                fields[at] = texts[at].fields
                for fault in faults:
                    self._note(at, fault)
        return fields, texts

    def columns(self) -> dict[str, Values]:
        sent, received = self.sent, self.received
        models, moments = self._models(), self._dates()
        streamed = [False] * len(models)
        for at, body in self.received_texts.items():
            streamed[at] = body.streamed
        ids = _strings(received, "id")
        endpoints = list(map(calls.endpoint_of, sent, received, models))
        return {
            "request_date": moments,
            "model": models,
            "request_model": _strings(sent, "model"),
            "endpoint": endpoints,
            "streamed": streamed,
            **self._outcomes(endpoints),
            **self._usage(),
            "response_id": ids,
            "conversation_id": self._conversations(endpoints),
            "agent_id": _strings(sent, "agent_id"),
            "metadata": [None if value is None else json_text(value) for value in pluck(sent, "metadata")],
            "is_repeat": [False] * len(models),
            **self._digests(moments, ids),
            **self._billing(endpoints),
            **self._transcripts(endpoints),
            "previous_response_id": _strings(sent, "previous_response_id"),
            "answered": [True] * len(models),
        }

    def _conversations(self, endpoints: list[str]) -> Values:
        ids = _either(_strings(self.received, "conversation_id"), _strings(self.sent, "conversation_id"))
        for at in _where([endpoint == "responses" for endpoint in endpoints]):
            ids[at] = ids[at] or shapes.conversation_of(self.sent[at])
        return ids

    def _transcripts(self, endpoints: list[str]) -> dict[str, Values]:
        prompts: Values = [None] * len(endpoints)
        turns, answers = list(prompts), list(prompts)
        for at in _where([endpoint in THREADED_ENDPOINTS for endpoint in endpoints]):
            history = history_of(self.sent[at])
            prompts[at] = system_prompt(history)
            turns[at], answers[at] = digests(history, self.received[at])
        return {"system_prompt": prompts, "history_hashes": turns, "answer_hashes": answers}

    def _billing(self, endpoints: list[str]) -> dict[str, Values]:
        usage = _mappings(self.received, "usage")
        tiers = _either(_strings(usage, "service_tier"), _strings(self.received, "service_tier"))
        extras = list(map(bool, pluck(usage, "connectors")))
        for at in _where([endpoint != "chat" for endpoint in endpoints]):
            extras[at] = calls.uses_extras(self.sent[at], self.received[at])
        return {"service_tier": tiers, "uses_extras": extras}

    def _models(self) -> Values:
        models = pluck(self._rows, "model")
        for at in _where([not model for model in models]):
            models[at] = None
            self._note(at, Fault("missing_model", "model", "the row names no model"))
        return models

    def _dates(self) -> Values:
        given = pluck(self._rows, "request_date")
        moments = [None if value is None else dates.to_utc(value) for value in given]
        for at in _where([moment is None for moment in moments]):
            if given[at] is None:
                self._note(at, Fault("missing_date", "request_date", "the row has no date"))
            else:
                message = (
                    f"{quote(given[at])} is ambiguous or no date, so it is null; use ISO 8601 or epoch time"
                )
                self._note(at, Fault("unreadable_date", "request_date", message))
        return moments

    def _outcomes(self, endpoints: list[str]) -> dict[str, Values]:
        received, size = self.received, len(self.received)
        only = [
            c[0] if type(c) is list and len(c) == 1 and type(c[0]) is dict else _EMPTY
            for c in pluck(received, "choices")
        ]
        reasons, messages = _strings(only, "finish_reason"), _mappings(only, "message")
        columns: dict[str, Values] = {
            "response_model": _strings(received, "model"),
            "finish_reason": reasons,
            "truncated": [reason in calls.TRUNCATIONS if reason else None for reason in reasons],
            "failed": [False] * size,
            "tool_call_count": [0] * size,
            **{name: [None] * size for name in ("error_type", "error_code", "error_message", "tool_names")},
        }
        # For a response of one message, only its tool calls remain.
        for at in _where(pluck(messages, "tool_calls")):
            if names := _tool_names(messages[at]):
                columns["tool_call_count"][at], columns["tool_names"][at] = len(names), json_text(names)
        signs = zip(messages, pluck(received, "failure"), reasons, strict=True)
        for at in _where([not message or failure or reason == "error" for message, failure, reason in signs]):
            for name, value in _outcome(received[at]).items():
                columns[name][at] = value
            self._check_response(at, endpoints[at])
        return columns

    def _check_response(self, at: int, endpoint: str) -> None:
        """Without these warnings, a writer that changed would only lower the totals."""
        given, fields = self._rows[at].get("response"), self.received[at]
        if given is None or given == "":
            self._note(at, Fault("missing_response", "response", "the row has no response, so no usage"))
        elif at in self.received_texts and self.received_texts[at].text is not None:
            if _JSON_START.match(given):
                message = f"{quote(given)} starts as JSON and is no whole object, so it has no usage"
                self._note(at, Fault("unknown_response", "response", message))
        elif not calls.has_known_shape(fields, endpoint):
            message = f"a response with the keys {quote(list(fields))} fits no known shape"
            self._note(at, Fault("unknown_response", "response", message))

    def _usage(self) -> dict[str, Values]:
        given, usage = pluck(self.received, "usage"), _mappings(self.received, "usage")
        for at in _where([own is not None and type(own) is not dict for own in given]):
            self._note(at, Fault("unusable_count", "response.usage", f"{quote(given[at])} is not an object"))
        prompt = _either(_mappings(usage, "prompt_tokens_details"), _mappings(usage, "prompt_token_details"))
        counts = {
            **{name: pluck(usage, name) for name in ("prompt_tokens", "completion_tokens", "total_tokens")},
            "cached_tokens": _either(pluck(prompt, "cached_tokens"), pluck(usage, "num_cached_tokens")),
            "reasoning_tokens": pluck(_mappings(usage, "completion_tokens_details"), "reasoning_tokens"),
            "audio_tokens": pluck(prompt, "audio_tokens"),
            "connector_tokens": pluck(usage, "connector_tokens"),
            "pages": pluck(_mappings(self.received, "usage_info"), "pages_processed"),
        }
        totals = zip(counts["prompt_tokens"], counts["total_tokens"], counts["pages"], strict=True)
        for at in _where([total == (None, None, None) for total in totals]):
            self._check_for_renamed_usage(at)
        seconds = [
            float(s) if s is not None and _is_amount(s) else None
            for s in pluck(usage, "prompt_audio_seconds")
        ]
        return {name: self._counts(name, values) for name, values in counts.items()} | {
            "audio_seconds": seconds
        }

    def _check_for_renamed_usage(self, at: int) -> None:
        response = self.received[at]
        if mapping(response.get("usage")).get("completion_tokens") is not None:
            return
        for key in [key for key in response if "usage" in key.lower()]:
            if names := [name for name, n in mapping(response[key]).items() if "token" in name.lower() and n]:
                message = f"counts stand under {quote(names)}, where none are expected, so the usage is null"
                self._note(at, Fault("unusable_count", f"response.{key[:60]}", message))

    def _counts(self, name: str, values: Values) -> Values:
        if set(map(type, values)) <= {int, _NONE}:
            known = set(values) - {None} or {0}
            if min(known) >= 0 and max(known) < _MAX_COUNT:
                return values
        for at in _where([value is not None for value in values]):
            value = values[at]
            values[at] = int(value) if _is_amount(value) and value == int(value) else None
            if values[at] is None:
                message = f"a count must be a whole number from 0 up, found {quote(value)}, so it is null"
                self._note(at, Fault("unusable_count", f"response.usage.{name}", message))
        return values

    def _as_captured(self, side: str, fields: list[Row], texts: dict[int, Body]) -> Values:
        bodies: Values = list(fields)
        for at, body in texts.items():
            if body.streamed or body.text is not None:
                bodies[at] = self._rows[at][side]
            else:
                bodies[at] = body.original or body.fields
        return bodies

    def _digests(self, moments: Values, ids: Values) -> dict[str, Values]:
        dates = _either(moments, pluck(self._rows, "request_date"))
        sent = self._as_captured("request", self.sent, self.sent_texts)
        received = self._as_captured("response", self.received, self.received_texts)
        try:
            # Each request is packed only once.
            packed = list(map(msgspec.Raw, map(_pack, sent)))
            return _both_digests(_packed_digest, dates, packed, received, ids)
        except OverflowError:
            return _both_digests(_digest, dates, sent, received, ids)


def _both_digests(
    digest: Callable[[object], str], dates: Values, sent: Values, received: Values, ids: Values
) -> dict[str, Values]:
    return {
        "content_hash": list(map(digest, zip(dates, sent, received, strict=True))),
        "call_hash": [digest(pair) if pair[1] else None for pair in zip(sent, ids, strict=True)],
    }


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < _MAX_COUNT


def _tool_names(message: Row) -> list[str | None]:
    return [string(function_of(call).get("name")) for call in objects(message.get("tool_calls"))]


def _outcome(response: Row) -> dict[str, Any]:
    found = calls.failure_of(response)
    if reasons := [string(choice.get("finish_reason")) for choice in objects(response.get("choices"))]:
        found["finish_reason"] = reasons[0]
        found["truncated"] = not calls.TRUNCATIONS.isdisjoint(reasons) if any(reasons) else None
    tools = []
    for _, message in response_messages(response):
        if "model" in message and not response.get("model"):
            found["response_model"] = string(message["model"])
        tools += _tool_names(message)
    return found | {"tool_call_count": len(tools), "tool_names": json_text(tools)} if tools else found
