"""Builds the `requests` table, a column at a time.

Python's cost is in its calls. So each column is one pass over a batch of rows, mostly inside `map`,
and only the rare row, such as a failure, is looked at alone.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import compress, count
from typing import Any, NamedTuple

from jsonl_analytics.formats.traffic import calls, dates, dialects, shapes
from jsonl_analytics.formats.traffic.digests import call_digests, turn_digests
from jsonl_analytics.formats.traffic.shapes import (
    MAX_COUNT,
    Values,
    either,
    function_of,
    is_amount,
    json_text,
    mappings,
    string,
)
from jsonl_analytics.formats.traffic.tables import THREADED_ENDPOINTS, TOKEN_COLUMNS
from jsonl_analytics.validation.issues import Fault, quote
from jsonl_analytics.validation.rules import Row, mapping, objects, pluck

_TRUNCATIONS = {"length", "model_length", "max_messages", "reasoning_deadline_exceeded", "continuation"}
_JSON_START = re.compile(r'\s*+\[?\s*+\{\s*+"')
_NONE = type(None)
_EMPTY: Row = {}


class Bodies(NamedTuple):
    """The requests or the responses of a batch are held as one list for each member of `Body`."""

    fields: list[Row]
    captured: Values
    is_text: list[bool]
    streamed: list[bool]


class Calls:
    """A batch of accepted rows gives columns. `faults` gathers each warning after the index of its row."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.faults: list[tuple[int, Fault]] = []
        self.requests, self.responses = self._bodies("request"), self._bodies("response")
        self.models = self._models()
        self.endpoints = list(
            map(calls.endpoint_of, self.requests.fields, self.responses.fields, self.models)
        )

    def columns(self) -> dict[str, Values]:
        sent, received = self.requests.fields, self.responses.fields
        moments, ids, usage = self._moments(), _strings(received, "id"), mappings(received, "usage")
        counts = self._counts(usage)
        digested_dates = either(moments, pluck(self.rows, "request_date"))
        return {
            "request_date": moments,
            "model": self.models,
            "request_model": _strings(sent, "model"),
            "endpoint": self.endpoints,
            "streamed": self.responses.streamed,
            **self._outcomes(),
            **counts,
            "response_id": ids,
            "conversation_id": self._conversations(),
            "agent_id": _strings(sent, "agent_id"),
            "metadata": [None if value is None else json_text(value) for value in pluck(sent, "metadata")],
            "is_repeat": [False] * len(sent),
            **call_digests(digested_dates, self.requests.captured, self.responses.captured, ids),
            "service_tier": either(_strings(usage, "service_tier"), _strings(received, "service_tier")),
            "uses_extras": self._uses_extras(counts["uses_extras"]),
            **self._transcripts(),
            "previous_response_id": _strings(sent, "previous_response_id"),
            "answered": [True] * len(sent),
        }

    def _warn(self, at: int, code: str, field: str, message: str) -> None:
        self.faults.append((at, Fault(code, field, message)))

    def _bodies(self, side: str) -> Bodies:
        captured: Values = mappings(self.rows, side)
        fields = list(map(calls.in_chat_shape, captured))
        is_text, streamed = [False] * len(fields), [False] * len(fields)
        for at, value in enumerate(pluck(self.rows, side)):
            if type(value) is str:
                faults: list[Fault] = []
                fields[at], captured[at], is_text[at], streamed[at] = calls.read_body(value, side, faults)
                for fault in faults:
                    self.faults.append((at, fault))
        return Bodies(fields, captured, is_text, streamed)

    def _models(self) -> Values:
        models = pluck(self.rows, "model")
        for at in _where([not model for model in models]):
            models[at] = None
            self._warn(at, "missing_model", "model", "the row names no model")
        return models

    def _moments(self) -> Values:
        logged = pluck(self.rows, "request_date")
        moments = [None if value is None else dates.to_utc(value) for value in logged]
        for at in _where([moment is None for moment in moments]):
            if logged[at] is None:
                self._warn(at, "missing_date", "request_date", "the row has no date")
            else:
                cause = "is ambiguous or no date, so it is null; use ISO 8601 or epoch time"
                self._warn(at, "unreadable_date", "request_date", f"{quote(logged[at])} {cause}")
        return moments

    def _outcomes(self) -> dict[str, Values]:
        """Read every response as one message that did not fail, and then correct the exceptions."""
        received, size = self.responses.fields, len(self.rows)
        sole_choices = [
            choices[0] if type(choices) is list and len(choices) == 1 and type(choices[0]) is dict else _EMPTY
            for choices in pluck(received, "choices")
        ]
        reasons, messages = _strings(sole_choices, "finish_reason"), mappings(sole_choices, "message")
        columns: dict[str, Values] = {
            "response_model": _strings(received, "model"),
            "finish_reason": reasons,
            "truncated": [reason in _TRUNCATIONS if reason else None for reason in reasons],
            "failed": [False] * size,
            "tool_call_count": [0] * size,
            **{name: [None] * size for name in ("error_type", "error_code", "error_message", "tool_names")},
        }
        for at in _where(pluck(messages, "tool_calls")):
            if names := _tool_names(messages[at]):
                columns["tool_call_count"][at], columns["tool_names"][at] = len(names), json_text(names)
        signs = zip(messages, pluck(received, "failure"), reasons, strict=True)
        for at in _where([not message or failure or reason == "error" for message, failure, reason in signs]):
            for name, value in _outcome_of_any_response(received[at]).items():
                columns[name][at] = value
            self._check_response(at)
        return columns

    def _check_response(self, at: int) -> None:
        """Without these warnings, a writer that changed would only lower the totals."""
        logged, fields = self.rows[at].get("response"), self.responses.fields[at]
        if logged is None or logged == "":
            self._warn(at, "missing_response", "response", "the row has no response, so no usage")
        elif self.responses.is_text[at]:
            if _JSON_START.match(logged):
                message = f"{quote(logged)} starts as JSON and is no whole object, so it has no usage"
                self._warn(at, "unknown_response", "response", message)
        elif not calls.has_known_shape(fields, self.endpoints[at]):
            message = f"a response with the keys {quote(list(fields))} fits no known shape"
            self._warn(at, "unknown_response", "response", message)

    def _counts(self, usage: list[Row]) -> dict[str, Values]:
        logged = pluck(self.responses.fields, "usage")
        for at in _where([value is not None and type(value) is not dict for value in logged]):
            self._warn(at, "unusable_count", "response.usage", f"{quote(logged[at])} is not an object")
        counts = self._token_counts(usage)
        counts["pages"] = pluck(mappings(self.responses.fields, "usage_info"), "pages_processed")
        self._make_whole_or_null("pages", counts["pages"], range(len(usage)))
        counts["audio_seconds"] = [
            float(seconds) if seconds is not None and is_amount(seconds) else None
            for seconds in pluck(usage, "prompt_audio_seconds")
        ]
        return counts

    def _token_counts(self, usage: list[Row]) -> dict[str, Values]:
        columns: dict[str, Values] = {name: [None] * len(usage) for name in (*TOKEN_COLUMNS, "uses_extras")}
        spoken = list(map(dialects.dialect_of, usage))
        for name in dict.fromkeys(spoken):
            dialect, places = dialects.DIALECTS[name], list(_where([other == name for other in spoken]))
            counts = dialects.logged_counts(dialect, [usage[at] for at in places])
            totals = zip(
                counts["prompt_tokens"], counts["completion_tokens"], counts["total_tokens"], strict=True
            )
            for at in compress(places, [total == (None, None, None) for total in totals]):
                self._check_for_renamed_usage(at)
            for column in dialect.counts:
                self._make_whole_or_null(column, counts[column], places)
            dialects.make_inclusive(dialect, counts)
            for column in columns.keys() & counts.keys():
                if len(places) == len(usage):
                    columns[column] = counts[column]
                else:
                    for at, value in zip(places, counts[column], strict=True):
                        columns[column][at] = value
        return columns

    def _check_for_renamed_usage(self, at: int) -> None:
        response = self.responses.fields[at]
        for key in [key for key in response if "usage" in key.lower()]:
            if names := [name for name, n in mapping(response[key]).items() if "token" in name.lower() and n]:
                message = f"counts stand under {quote(names)}, where none are expected, so the usage is null"
                self._warn(at, "unusable_count", f"response.{key[:60]}", message)

    def _make_whole_or_null(self, name: str, values: Values, places: Sequence[int]) -> None:
        """`places` has the index of each value's row."""
        if set(map(type, values)) <= {int, _NONE}:
            numbers = set(values) - {None} or {0}
            if min(numbers) >= 0 and max(numbers) < MAX_COUNT:
                return
        for at in _where([value is not None for value in values]):
            value = values[at]
            values[at] = int(value) if is_amount(value) and value == int(value) else None
            if values[at] is None:
                message = f"a count must be a whole number from 0 up, found {quote(value)}, so it is null"
                self._warn(places[at], "unusable_count", f"response.usage.{name}", message)

    def _conversations(self) -> Values:
        sent, received = self.requests.fields, self.responses.fields
        ids = either(_strings(received, "conversation_id"), _strings(sent, "conversation_id"))
        for at in _where([endpoint == "responses" for endpoint in self.endpoints]):
            ids[at] = ids[at] or shapes.conversation_of(sent[at])
        return ids

    def _uses_extras(self, by_usage: Values) -> Values:
        sent, received = self.requests.fields, self.responses.fields
        uses_extras = list(by_usage)
        for at in _where(pluck(received, "is_billed_for_more")):
            uses_extras[at] = True
        for at in _where([endpoint != "chat" for endpoint in self.endpoints]):
            uses_extras[at] |= self.endpoints[at] == "images" or calls.uses_extras(sent[at], received[at])
        return uses_extras

    def _transcripts(self) -> dict[str, Values]:
        prompts: Values = [None] * len(self.rows)
        turns, answers = list(prompts), list(prompts)
        for at in _where([endpoint in THREADED_ENDPOINTS for endpoint in self.endpoints]):
            history = shapes.history_of(self.requests.fields[at])
            prompts[at] = _system_prompt(history)
            turns[at], answers[at] = turn_digests(history, self.responses.fields[at])
        return {"system_prompt": prompts, "history_hashes": turns, "answer_hashes": answers}


def _outcome_of_any_response(response: Row) -> dict[str, Any]:
    outcome = calls.failure_of(response)
    if reasons := [string(choice.get("finish_reason")) for choice in objects(response.get("choices"))]:
        outcome["finish_reason"] = reasons[0]
        outcome["truncated"] = not _TRUNCATIONS.isdisjoint(reasons) if any(reasons) else None
    tools = []
    for _, message in shapes.response_messages(response):
        if "model" in message and not response.get("model"):
            outcome["response_model"] = string(message["model"])
        tools += _tool_names(message)
    return outcome | {"tool_call_count": len(tools), "tool_names": json_text(tools)} if tools else outcome


def _tool_names(message: Row) -> list[str | None]:
    return [string(function_of(call).get("name")) for call in objects(message.get("tool_calls"))]


def _system_prompt(history: list[Row]) -> str | None:
    prompts = []
    for message in history:
        if shapes.role_of(message) != "system":
            break
        prompts.append(shapes.split_content(message.get("content"))[0] or "")
    return "\n\n".join(prompts) or None


def _strings(rows: list[Row], key: str) -> Values:
    values = pluck(rows, key)
    return values if set(map(type, values)) <= {str, _NONE} else list(map(string, values))


def _where(values: Values) -> Iterator[int]:
    """Give the indices of the values that are true."""
    return compress(count(), values)
