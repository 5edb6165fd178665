"""Streamed responses add up to whole ones."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import chat, stream, tables, write

import jsonl_analytics as ja
from jsonl_analytics.formats.traffic import streams
from jsonl_analytics.formats.traffic import streams as chat_stream


@pytest.mark.parametrize("end", ["\n\n", "\r\n\r\n", "\n: ping\n"])
def test_streams_are_reassembled(tmp_path, end):
    thinking = [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]
    calls = [
        {"id": "c", "function": {"name": "f", "arguments": '{"a'}},
        {"function": {"name": "", "arguments": '": 1}'}},
    ]
    deltas = [
        {"content": thinking},
        {"content": "data: a\u2028"},
        {"content": "b"},
        *({"tool_calls": [c]} for c in calls),
    ]
    found = tables(ja.read(write(tmp_path / "log", [chat() | {"response": stream(*deltas, end=end)}])))
    assert found["messages"].select("content", "thinking").row(1) == ("data: a\u2028b", "hm")
    assert found["tool_calls"].select("name", "arguments").rows() == [("f", '{"a": 1}')]
    assert found["requests"].select("total_tokens", "finish_reason", "tool_call_count").rows() == [
        (7, "stop", 1)
    ]


@pytest.mark.parametrize(
    "start",
    [": waiting\n\n" * 12, "trace: 7\n\n", "data:\n\n", "event: ping\ndata: keep-alive\n\n", "\ufeff"],
)
def test_a_stream_is_read_line_by_line(tmp_path, start):
    spread = "".join(
        f"data: {line}\n"
        for line in json.dumps({"choices": [{"delta": {"content": "a"}}]}, indent=1).split("\n")
    )
    logs = ja.read(
        write(tmp_path / "log", [chat() | {"response": f"{start}{spread}\n{stream({'content': 'b'})}"}])
    )
    assert logs.issues.is_empty() and logs["messages"].collect()["content"][1] == "ab"


def some_of(**fields):
    return st.fixed_dictionaries(
        {}, optional={key: st.sampled_from(values) for key, values in fields.items()}
    )


FRAGMENT = {"id": "c", "function": {"name": "f", "arguments": "{"}}
DELTA = some_of(content=[None, "", "a", ["b", {"type": "text", "text": "c"}]], tool_calls=[None, [FRAGMENT]])
UPDATE = st.builds(
    lambda delta, rest: {"delta": delta} | rest,
    DELTA,
    some_of(index=[0], finish_reason=[None, "stop", "length"]),
)
EVENT = st.builds(
    lambda update, rest: {"id": "i", "model": "m", "choices": [update]} | rest,
    UPDATE,
    some_of(model=["n"], usage=[None, {}, {"total_tokens": 1}, {"total_tokens": 2}]),
)


@given(st.lists(EVENT, min_size=1, max_size=5))
def test_a_chat_stream_as_one_event_adds_up_to_the_same(events):
    whole = chat_stream.as_one_event("".join(f"data: {json.dumps(event)}\n\n" for event in events))
    assert streams.assemble([whole]) == streams.assemble(events)
