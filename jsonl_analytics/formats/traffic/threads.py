"""Threads for a person to read. Each call adds only what the earlier ones have not shown."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.traffic import usage
from jsonl_analytics.formats.traffic.cost import table_currency, with_cost
from jsonl_analytics.formats.traffic.messages import digest_after
from jsonl_analytics.formats.traffic.periods import zone_of
from jsonl_analytics.reporting.model import MarkedText, MarkedWord
from jsonl_analytics.reporting.prose import money
from jsonl_analytics.validation.rules import Row
from jsonl_analytics.wording import counted, shortened, visible

_LONGEST_MESSAGE = 2000


class _Turn(NamedTuple):
    message: Row
    state: int
    """The digest of the conversation up to and including it."""


def laid_out(logs: Tables, prices: pl.DataFrame | None, worst: bool, limit: int | None) -> MarkedText:
    threads = usage.threads(logs, prices)
    if not threads.height:
        raise UsageError(f"{logs.name} has no chat call, and so no thread to show")
    if not worst:
        threads = threads.sort("first_request", "thread", nulls_last=True)
    threads = threads.slice(0, limit)

    is_shown = pl.col("thread").is_in(threads["thread"].implode())
    calls = logs.gather(lambda part: with_cost(part["requests"].filter(is_shown), prices))
    messages = _messages(logs, calls["record"])
    # Calls within one second are told apart by the length of their history.
    calls = calls.sort("request_date", pl.col("history_hashes").str.len_bytes(), "record")
    by_thread = calls.partition_by("thread", as_dict=True)
    shown = [
        (
            _heading(thread, table_currency(prices)),
            list(_words(logs, by_thread[(thread["thread"],)], messages)),
        )
        for thread in threads.iter_rows(named=True)
    ]
    return MarkedText([], shown)


def _messages(logs: Tables, records: pl.Series) -> dict[int, list[Row]]:
    is_wanted = pl.col("record").is_in(records.implode())
    rows = logs.gather(lambda part: part["messages"].filter(is_wanted)).to_dicts()
    by_place: dict[tuple[int, int], Row] = {
        (row["record"], row["position"]): row | {"tool_calls": []} for row in rows
    }
    for call in logs.gather(lambda part: part["tool_calls"].filter(is_wanted)).to_dicts():
        by_place[call["record"], call["message_position"]]["tool_calls"].append({"function": call})
    return {record: list(own) for record, own in groupby(by_place.values(), lambda row: row["record"])}


def _heading(thread: dict[str, Any], currency: str | None) -> str:
    facts = [counted(thread["requests"], "call"), *_size_and_cost(thread, currency)]
    if thread["cost"] is not None and thread["unpriced_requests"]:
        facts.append(f"{thread['unpriced_requests']:,} unpriced")
    return f"Thread {thread['thread']}: {', '.join(facts)}"


def _size_and_cost(row: dict[str, Any], currency: str | None = None) -> Iterator[str]:
    if row["total_tokens"] is not None:
        yield counted(row["total_tokens"], "token")
    if row["cost"] is not None:
        yield f"cost {money(row['cost'], currency)}"


def _words(logs: Tables, calls: pl.DataFrame, messages: dict[int, list[Row]]) -> Iterator[MarkedWord]:
    seen: set[int] = set()
    last_state = None
    for call in calls.iter_rows(named=True):
        sent, received = _turns(messages.get(call["record"], []))
        known = max((at + 1 for at, turn in enumerate(sent) if turn.state in seen), default=0)
        facts = [f"{call['file']}:{call['line']}", *filter(None, [call["model"]]), *_size_and_cost(call)]
        if call["request_date"]:
            facts.insert(0, call["request_date"].astimezone(zone_of(logs)).strftime("%Y-%m-%d %H:%M:%S %Z"))
        if call["is_repeat"]:
            facts.append("a repeat")
        elif known and call["history_hashes"] and sent[known - 1].state != last_state:
            facts.append(f"goes on from message {known}")
        yield MarkedWord("\n", visible(f"— {', '.join(facts)}"), "label")
        if call["is_repeat"]:
            continue
        for turn in sent[known:] + received:
            yield from _of_message(turn.message)
            seen.add(last_state := turn.state)
        yield from _of_outcome(call)


def _without_a_prefix(messages: list[Row]) -> list[Row]:
    """A request may end with the first words of the answer, which the response repeats."""
    for at, (last, answer) in enumerate(pairwise(messages)):
        is_last_sent = (last["side"], answer["side"]) == ("request", "response")
        if (
            is_last_sent
            and last["role"] == "assistant"
            and (answer["content"] or "").startswith(last["content"] or "")
        ):
            return messages[:at] + messages[at + 1 :]
    return messages


def _turns(messages: list[Row]) -> tuple[list[_Turn], list[_Turn]]:
    sent, received = [], []
    by_choice: dict[int | None, int] = {}
    state = 0
    for message in _without_a_prefix(messages):
        if message["side"] == "request":
            state = digest_after(state, message)
            sent.append(_Turn(message, state))
        else:
            choice = message["choice"]
            by_choice[choice] = digest_after(by_choice.get(choice, state), message)
            received.append(_Turn(message, by_choice[choice]))
    return sent, received


def _of_message(message: Row) -> Iterator[MarkedWord]:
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
    for call in (own["function"] for own in message["tool_calls"]):
        yield MarkedWord("\n", f"{role} calls:", "speaker")
        yield MarkedWord(
            " ", shortened(f"{call['name']}({call['arguments'] or ''})", _LONGEST_MESSAGE), "plain"
        )


def _of_outcome(call: dict[str, Any]) -> Iterator[MarkedWord]:
    if call["failed"]:
        cause = ": ".join(filter(None, [call["error_type"], call["error_message"]]))
        yield MarkedWord("\n", shortened(f"failed, {cause}", 300), "bad")
    elif call["truncated"]:
        yield MarkedWord("\n", "stopped at the length limit", "bad")
    elif call["answered"] is False:
        yield MarkedWord("\n", "unanswered", "bad")
