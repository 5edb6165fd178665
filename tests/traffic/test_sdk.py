"""Streams and responses, against the parser and the models of Mistral's SDK."""

import json
from collections import defaultdict
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mistralai.client import models
from mistralai.client.utils.eventstreaming import stream_events
from support import DATA, chat, stream, tables

import jsonl_analytics as ja

TEXT = st.text('aé "\\\n\u2028:', max_size=4)
NOISE = st.sampled_from(["", ": ping", ":", "id: 7", "retry: 10", "unknown: field", "event: chunk"])
USAGE = {"prompt_tokens": 11, "completion_tokens": 5, "total_tokens": 16}


def by_the_sdk(text, model):
    response = SimpleNamespace(iter_bytes=lambda: iter([text.encode()]), close=lambda: None)
    return [event.data for event in stream_events(response, model.model_validate_json, "[DONE]")]


@st.composite
def chat_streams(draw):
    events = []
    for _ in range(draw(st.integers(1, 6))):
        delta = {"index": draw(st.integers(0, 1)), "content": draw(TEXT)}
        if draw(st.booleans()):
            at = draw(st.integers(0, 1))
            function = {"name": f"f{at}", "arguments": draw(TEXT)}
            delta["tool_calls"] = [{"index": at, "id": f"call{at}", "function": function}]
        events.append(
            {"choices": [{"index": draw(st.integers(0, 1)), "delta": delta, "finish_reason": None}]}
        )
    events[-1]["choices"][0]["finish_reason"] = "stop"
    events[-1]["usage"] = USAGE
    lines = []
    for event in events:
        data = json.dumps(
            {"id": "i", "model": "m"} | event, indent=draw(st.sampled_from([None, 0])), ensure_ascii=False
        )
        start = draw(st.sampled_from(["data:", "data: ", "data:  "]))
        lines += [draw(NOISE), *(start + line for line in data.split("\n")), draw(NOISE), ""]
    return draw(st.sampled_from(["", "\ufeff"])) + draw(st.sampled_from(["\n", "\r\n", "\r"])).join(
        [*lines, "data: [DONE]"]
    )


@settings(max_examples=25)
@given(st.lists(chat_streams(), min_size=3, max_size=3))
def test_reassembly_agrees_with_the_sdks_parser(streams):
    found = tables(ja.read([chat(n) | {"response": text} for n, text in enumerate(streams)]))
    assert found["issues"].is_empty() and not found["requests"]["failed"].any()
    for record, text in enumerate(streams, 1):
        said, arguments = defaultdict(str), defaultdict(str)
        chunks = by_the_sdk(text, models.CompletionEvent)
        for choice in (choice for chunk in chunks for choice in chunk.choices):
            said[choice.index, choice.delta.index] += choice.delta.content
            for call in choice.delta.tool_calls or ():
                arguments[choice.index, choice.delta.index, call.function.name] += call.function.arguments
        ours = found["messages"].filter(record=record, side="response")
        assert ours.select("choice", "content").rows() == [(key[0], said[key]) for key in sorted(said)]
        calls = found["tool_calls"].filter(record=record).select("name", "arguments").rows()
        assert sorted(calls) == sorted((key[2], value) for key, value in arguments.items())
        assert found["requests"]["total_tokens"][record - 1] == chunks[-1].usage.total_tokens


def named(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def one_call(request, response):
    logs = tables(
        ja.read([{"model": "m", "request_date": 1772366400, "request": request, "response": response}])
    )
    return logs["requests"].row(0, named=True), logs["messages"], logs["issues"]["code"].to_list()


def test_a_new_role_starts_a_message():
    deltas = {"role": "assistant", "content": "a"}, {"role": "tool", "content": "b"}, {"content": "c"}
    _, messages, _ = one_call({"messages": []}, stream(*deltas, {"role": "assistant", "content": "d"}))
    assert messages.select("role", "content").rows() == [
        ("assistant", "a"),
        ("tool", "bc"),
        ("assistant", "d"),
    ]


def test_a_handoff_whole_and_streamed():
    before, after = (
        {"previous_agent_id": "a", "previous_agent_name": "A"},
        {"next_agent_id": "b", "next_agent_name": "B"},
    )
    outputs = [{"type": "agent.handoff"} | before | after, {"type": "message.output", "content": "Hello"}]
    whole = {"object": "conversation.response", "conversation_id": "c", "outputs": outputs, "usage": USAGE}
    streamed = named(
        {"type": "conversation.response.started", "conversation_id": "c"},
        {"type": "agent.handoff.started", "id": "h"} | before,
        {"type": "agent.handoff.done", "id": "h"} | after,
        *(
            {"type": "message.output.delta", "id": "m", "output_index": 1, "content": own}
            for own in ("Hel", "lo")
        ),
        {"type": "conversation.response.done", "usage": USAGE},
    )
    assert (
        models.ConversationResponse.model_validate(whole)
        and len(by_the_sdk(streamed, models.ConversationEvents)) == 6
    )
    for response in (whole, streamed):
        row, messages, codes = one_call({"inputs": "Hi"}, response)
        assert (row["total_tokens"], row["response_id"], row["failed"], codes) == (16, None, False, [])
        assert messages.select("content", "attachments").rows()[1:] == [
            ("", "agent.handoff"),
            ("Hello", None),
        ]


RESPONSE = {
    **{"id": "r", "object": "response", "created_at": 1, "model": "m", "status": "completed"},
    **{"parallel_tool_calls": True, "tool_choice": "auto", "tools": []},
    "output": [
        {
            "type": "reasoning",
            "id": "t",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": "Hm"}],
        },
        {
            "type": "message",
            "id": "a",
            "status": "completed",
            "content": [{"type": "refusal", "refusal": "No"}],
        },
    ],
    "usage": {
        **{"input_tokens": 11, "output_tokens": 5, "total_tokens": 16},
        "input_tokens_details": {"cached_tokens": 3, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 2},
    },
}
INPUT = [
    {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
    {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "7"},
]


@pytest.mark.parametrize(
    "form", [dict, json.dumps, lambda whole: named({"type": "response.completed", "response": whole})]
)
def test_the_responses_api(form):
    request = {"model": "m", "input": INPUT, "instructions": "Be brief", "prompt": None}
    usage = models.CreateResponseResponse.model_validate(RESPONSE).usage
    assert models.CreateResponseRequest.model_validate(request)
    row, messages, codes = one_call(request, form(RESPONSE))
    assert (row["prompt_tokens"], row["cached_tokens"]) == (
        usage.input_tokens,
        usage.input_tokens_details.cached_tokens,
    )
    assert (row["endpoint"], row["finish_reason"], row["system_prompt"], codes) == (
        "responses",
        "stop",
        "Be brief",
        [],
    )
    assert messages.select("role", "content", "thinking").rows() == [
        *(("system", "Be brief", None), ("user", "Hi", None), ("assistant", None, None), ("tool", "7", None)),
        *(("assistant", "", "Hm"), ("assistant", "No", None)),
    ]


STARTED = {
    "type": "response.created",
    "response": RESPONSE | {"status": "in_progress", "output": [], "usage": None},
}
DELTA = {"type": "response.output_text.delta", "output_index": 0, "delta": "Goo"}


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        ({"choices": [{"message": {"content": "a"}, "finish_reason": "error"}]}, "generation_error"),
        ({"message": "Slow down"}, "gateway_error"),
        ("\n<!DOCTYPE html><title>502</title>", "html_page"),
        (stream({"content": "a"}).partition("\n\n")[0], "unfinished_stream"),
        (named({"type": "conversation.response.started", "conversation_id": "c"}), "unfinished_stream"),
        (named(STARTED, DELTA), "unfinished_stream"),
        (named(STARTED, {"type": "error", "message": "Oh", "code": "server_error"}), "error"),
        (RESPONSE | {"status": "failed", "error": {"code": "server_error", "message": "Oh"}}, "server_error"),
        (stream({"content": "a"}).partition("\n\n")[0] + "\n\ndata: [DONE]", None),
        (stream({"content": "[DONE]"}).partition("\n\n")[0], "unfinished_stream"),
        (named({"type": "transcription.done", "text": "a"}), None),
    ],
)
def test_each_failure_has_its_type(response, kind):
    row, _, codes = one_call({"messages": []}, response)
    assert (row["failed"], row["error_type"], codes) == (kind is not None, kind, [])


def test_a_stream_that_stops_keeps_its_text_and_one_of_no_known_kind_is_flagged():
    assert one_call({"input": "Hi"}, named(STARTED, DELTA))[1]["content"][-1] == "Goo"
    row, _, codes = one_call({"messages": []}, named({"type": "new.kind"}))
    assert (row["failed"], row["total_tokens"], codes) == (False, None, ["unknown_response"])


def test_the_content_hash_of_a_release_still_holds():
    stored = ja.read(DATA / "export-v1", format="mistral")
    rows = stored["requests"].join(stored["bodies"], on="record").collect().to_dicts()
    again = [
        {key: row[key] for key in ("model", "request_date")}
        | {"request": row["raw_request"], "response": row["raw_response"]}
        for row in rows
    ]
    assert ja.read(again)["requests"].collect()["content_hash"].to_list() == [
        row["content_hash"] for row in rows
    ]


def test_a_bare_chunk_of_input_is_the_users():
    _, messages, _ = one_call({"input": [{"type": "text", "text": "Hi"}]}, {"results": [{"categories": {}}]})
    assert messages.select("role", "content").rows() == [("user", "Hi")]
