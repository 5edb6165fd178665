"""Lays threads out for a person to read. Each call adds only what the earlier ones have not shown."""

from collections.abc import Iterator
from datetime import tzinfo
from itertools import groupby, pairwise
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.traffic import usage
from jsonl_analytics.formats.traffic.cost import prices_of, table_currency, with_cost
from jsonl_analytics.formats.traffic.digests import digest_after
from jsonl_analytics.formats.traffic.selection import zone_of
from jsonl_analytics.reporting.model import MarkedText, MarkedWord
from jsonl_analytics.reporting.prose import money
from jsonl_analytics.validation.rules import Row
from jsonl_analytics.wording import counted, shortened, visible

_LONGEST_MESSAGE = 2000


class _Turn(NamedTuple):
    message: Row
    digest: int
    """The digest covers the conversation up to and including the message."""


def laid_out(tables: Tables, worst: bool, limit: int | None) -> MarkedText:
    threads, prices = usage.threads(tables), prices_of(tables)
    if not threads.height:
        raise UsageError(f"{tables.name} has no chat call, and so no thread to show")
    if not worst:
        threads = threads.sort("first_request", "thread", nulls_last=True)
    threads = threads.slice(0, limit)

    is_shown = pl.col("thread").is_in(threads["thread"].implode())
    calls = tables.gather(lambda part: with_cost(part["requests"].filter(is_shown), prices))
    messages = _messages_by_record(tables, calls["record"])
    # Calls within one second are told apart by the length of their history.
    calls = calls.sort("request_date", pl.col("history_hashes").str.len_bytes(), "record")
    by_thread = calls.partition_by("thread", as_dict=True)
    shown = []
    for thread in threads.iter_rows(named=True):
        words = _thread_words(by_thread[(thread["thread"],)], messages, zone_of(tables))
        shown.append((_heading(thread, table_currency(prices)), list(words)))
    return MarkedText([], shown)


def _messages_by_record(tables: Tables, records: pl.Series) -> dict[int, list[Row]]:
    is_wanted = pl.col("record").is_in(records.implode())
    rows = tables.gather(lambda part: part["messages"].filter(is_wanted)).to_dicts()
    by_place: dict[tuple[int, int], Row] = {
        (row["record"], row["position"]): row | {"tool_calls": []} for row in rows
    }
    for call in tables.gather(lambda part: part["tool_calls"].filter(is_wanted)).to_dicts():
        by_place[call["record"], call["message_position"]]["tool_calls"].append({"function": call})
    return {record: list(group) for record, group in groupby(by_place.values(), lambda row: row["record"])}


def _heading(thread: Row, currency: str | None) -> str:
    details = [counted(thread["requests"], "call"), *_size_and_cost(thread, currency)]
    if thread["cost"] is not None and thread["unpriced_requests"]:
        details.append(f"{thread['unpriced_requests']:,} unpriced")
    return f"Thread {thread['thread']}: {', '.join(details)}"


def _size_and_cost(row: Row, currency: str | None = None) -> Iterator[str]:
    if row["total_tokens"] is not None:
        yield counted(row["total_tokens"], "token")
    if row["cost"] is not None:
        yield f"cost {money(row['cost'], currency)}"


def _thread_words(calls: pl.DataFrame, messages: dict[int, list[Row]], zone: tzinfo) -> Iterator[MarkedWord]:
    seen: set[int] = set()
    last_digest = None
    for call in calls.iter_rows(named=True):
        sent, received = _turns(messages.get(call["record"], []))
        already_shown = max((at + 1 for at, turn in enumerate(sent) if turn.digest in seen), default=0)
        details = [f"{call['file']}:{call['line']}", *filter(None, [call["model"]]), *_size_and_cost(call)]
        if call["request_date"]:
            details.insert(0, call["request_date"].astimezone(zone).strftime("%Y-%m-%d %H:%M:%S %Z"))
        if call["is_repeat"]:
            details.append("a repeat")
        elif already_shown and call["history_hashes"] and sent[already_shown - 1].digest != last_digest:
            details.append(f"goes on from message {already_shown}")
        yield MarkedWord("\n", visible(f"— {', '.join(details)}"), "label")
        if call["is_repeat"]:
            continue
        for turn in sent[already_shown:] + received:
            yield from _message_words(turn.message)
            seen.add(last_digest := turn.digest)
        yield from _outcome_words(call)


def _turns(messages: list[Row]) -> tuple[list[_Turn], list[_Turn]]:
    sent, received = [], []
    by_choice: dict[int | None, int] = {}
    digest = 0
    for message in _without_a_prefix(messages):
        if message["side"] == "request":
            digest = digest_after(digest, message)
            sent.append(_Turn(message, digest))
        else:
            choice = message["choice"]
            by_choice[choice] = digest_after(by_choice.get(choice, digest), message)
            received.append(_Turn(message, by_choice[choice]))
    return sent, received


def _without_a_prefix(messages: list[Row]) -> list[Row]:
    """A request may end with the first words of the answer, which the response repeats."""
    for at, (last, answer) in enumerate(pairwise(messages)):
        ends_the_request = (last["side"], answer["side"]) == ("request", "response")
        is_repeated = (answer["content"] or "").startswith(last["content"] or "")
        if ends_the_request and last["role"] == "assistant" and is_repeated:
            return messages[:at] + messages[at + 1 :]
    return messages


def _message_words(message: Row) -> Iterator[MarkedWord]:
    role = visible(message["role"] or message["side"])
    if message["choice"]:
        role += f" (choice {message['choice'] + 1})"
    said = (message["content"] or "").strip()
    if message["attachments"]:
        said = f"{said} [{message['attachments']}]".strip()
    if said:
        cut = said[:_LONGEST_MESSAGE] + "…" if len(said) > _LONGEST_MESSAGE else said
        first, *more = cut.split("\n")
        yield MarkedWord("\n", f"{role}:", "speaker")
        yield MarkedWord(" ", visible(first), "plain")
        yield from (MarkedWord("\n", f"  {visible(line)}", "plain") for line in more)
    for call in (entry["function"] for entry in message["tool_calls"]):
        yield MarkedWord("\n", f"{role} calls:", "speaker")
        spelt = f"{call['name']}({call['arguments'] or ''})"
        yield MarkedWord(" ", shortened(spelt, _LONGEST_MESSAGE), "plain")


def _outcome_words(call: Row) -> Iterator[MarkedWord]:
    if call["failed"]:
        cause = ": ".join(filter(None, [call["error_type"], call["error_message"]]))
        yield MarkedWord("\n", shortened(f"failed, {cause}", 300), "bad")
    elif call["truncated"]:
        yield MarkedWord("\n", "stopped at the length limit", "bad")
    elif call["answered"] is False:
        yield MarkedWord("\n", "unanswered", "bad")
