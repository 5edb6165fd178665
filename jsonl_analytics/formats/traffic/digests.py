"""Digests tell which calls are the same, and which continue another.

Exports store them, so they must never change.
"""

import struct
from collections.abc import Callable
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from jsonl_analytics.formats.traffic.shapes import function_of, response_messages, split_content
from jsonl_analytics.validation.rows import JSON_FAULTS, decode_json
from jsonl_analytics.validation.rules import Row, objects

_encode = msgspec.json.Encoder(order="sorted").encode
_eight_bytes = struct.Struct(">Q").pack
_pack = msgspec.msgpack.Encoder(order="sorted").encode


def call_digests(
    dates: list[Any], requests: list[Any], responses: list[Any], response_ids: list[str | None]
) -> dict[str, list[Any]]:
    """Give the columns `content_hash` and `call_hash`, which are blind to key order and spacing."""

    def columns(digest: Callable[[object], str], sent: list[Any]) -> dict[str, list[Any]]:
        return {
            "content_hash": list(map(digest, zip(dates, sent, responses, strict=True))),
            "call_hash": [digest(pair) if pair[1] else None for pair in zip(sent, response_ids, strict=True)],
        }

    try:
        # Both digests take in the request, which is packed only once.
        return columns(_packed_digest, list(map(msgspec.Raw, map(_pack, requests))))
    except OverflowError:
        return columns(_digest_of_any_value, requests)


def _packed_digest(value: object) -> str:
    return xxh3_128_hexdigest(_pack(value))


def _digest_of_any_value(value: object) -> str:
    try:
        return _packed_digest(value)
    except OverflowError:  # An integer beyond 64 bits.
        return xxh3_128_hexdigest(_encode(value))


def turn_digests(history: list[Row], response: Row) -> tuple[str | None, str | None]:
    """Digest the conversation after each answer in the history, and after each choice of the response."""
    digest, after_answers, is_answering = 0, [], False
    for message in history:
        was_answering, is_answering = is_answering, message.get("role") == "assistant"
        if was_answering and not is_answering:
            after_answers.append(digest)
        digest = digest_after(digest, message)
    if is_answering:
        after_answers.append(digest)
    by_choice: dict[int | None, int] = {}
    for choice, message in response_messages(response):
        by_choice[choice] = digest_after(by_choice.get(choice, digest), message)
    return _spelt(after_answers), _spelt(list(by_choice.values()))


def _spelt(digests: list[int]) -> str | None:
    return b"".join(map(_eight_bytes, digests)).hex(" ", 8) if digests else None


def digest_after(digest: int, message: Row) -> int:
    """Carry a conversation's digest on over one more message.

    Clients differ in how they send a message back, so thinking, ids and space around the text do not count.
    """
    role, said = message.get("role") or "assistant", message.get("content")
    if said is not None and type(said) is not str:
        said, _, attachments = split_content(said)
        if attachments and role != "assistant":
            digest = xxh3_64_intdigest(_encode(attachments), digest)
    if said and (text := said.strip()):
        digest = xxh3_64_intdigest(f"{role}:{text}".encode(), digest)
    if calls := message.get("tool_calls"):
        for function in map(function_of, objects(calls)):
            digest = xxh3_64_intdigest(_encode([function.get("name"), _arguments(function)]), digest)
    return digest


def _arguments(function: Row) -> Any:
    arguments = function.get("arguments") or {}
    try:
        return _encode(decode_json(arguments) if type(arguments) is str else arguments)
    except JSON_FAULTS:
        return arguments
