import json
import re
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import MistralRequestValidatorV3, ValidationMode
from support import EXTRACT, PRICES, chat, rows_of, shared, tables, write

import jsonl_analytics as ja
from jsonl_analytics.loaders.mistral import chat_stream, streams

RECORDED = "data/mistral/recorded.jsonl"
ENDPOINTS = {
    36: "embeddings",
    37: "embeddings",
    38: "ocr",
    39: "speech",
    41: "transcription",
    42: "transcription",
}
ENDPOINTS |= {46: "fim", 47: "fim", 48: "agents", 55: "moderation"} | dict.fromkeys(
    range(49, 53), "conversations"
)


def test_recorded_traffic():
    logs = ja.read(shared(RECORDED))
    totals = (
        "requests",
        "prompt_tokens",
        "completion_tokens",
        "total_tokens",
        "usage_coverage",
        "streamed_requests",
    )
    assert ja.mistral.usage(logs).select(totals).row(0) == (55, 4912, 1869, 8000, 50 / 55, 9)
    found = tables(logs)
    assert found["requests"]["endpoint"].to_list() == [ENDPOINTS.get(line, "chat") for line in range(1, 56)]
    assert found["requests"].filter("failed")["line"].to_list() == [43, 44, 45]
    assert logs.issues.select("line", "code").rows() == [(40, "repeated_request")]
    assert ja.mistral.usage(ja.read(shared(RECORDED), drop_repeats=True))["requests"][0] == 54
    answer = found["messages"].filter(record=35, side="response").row(0, named=True)
    assert answer["content"].isdigit() and len(answer["thinking"]) > 50
    fragmented = found["tool_calls"].filter(record=53)
    assert [type(json.loads(text)) for text in fragmented["arguments"]] == [dict] * 3


def stream(*deltas, end="\n\n"):
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append(
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": {"total_tokens": 7}}
    )
    return "".join(f"data: {json.dumps(event, ensure_ascii=False)}{end}" for event in events) + "data: [DONE]"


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


def test_costs_come_out_the_same_to_the_last_digit_each_time():
    logs = ja.read(EXTRACT)
    first, *others = (ja.mistral.usage(logs, "day", prices=PRICES) for _ in range(5))
    assert first["cost"].sum() > 0 and all(map(first.equals, others))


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


def test_soft_faults_are_warnings_and_nulls(tmp_path):
    rows = [
        chat(0, date="03/04/2026", model=None),
        chat(1, usage={"prompt_tokens": "12", "completion_tokens": 3.0, "total_tokens": -1}),
        chat(2) | {"response": stream({"content": "a"})[:-30]},
        {"model": "m", "request_date": 1772366400, "request": None},
    ]
    logs = ja.read(write(tmp_path / "log", rows))
    codes = [
        "missing_model",
        "unreadable_date",
        "unusable_count",
        "unusable_count",
        "broken_stream",
        "no_body",
    ]
    assert logs.issues["code"].to_list() == codes
    assert logs["requests"].select("prompt_tokens", "completion_tokens").collect().row(1) == (None, 3)


def test_base64_stays_out_of_text_and_unknown_shapes_are_kept(tmp_path):
    uri = "data:image/png;base64," + "QUJD" * 99
    image = [
        {
            "role": "user",
            "content": [{"type": "text", "text": f"see {uri}"}, {"type": "image_url", "image_url": uri}],
        }
    ]
    rows = [
        chat(messages=image) | {"file_mapping": {uri: "f"}},
        chat() | {"request": {"new": 1}, "response": {"odd": uri}},
    ]
    found = tables(ja.read(write(tmp_path / "log", rows)))
    assert json.loads(found.pop("bodies")["raw_response"][1]) == {"odd": uri}
    assert not any("QUJD" in str(frame.rows()) for frame in found.values())
    assert found["requests"]["endpoint"].to_list() == ["chat", "unknown"]


KEYS = "messages choices message delta content usage tool_calls function name type outputs inputs input text thinking index id object error detail finish_reason prompt_tokens role tools"  # noqa: E501
VALUES = st.recursive(
    st.sampled_from(
        [None, True, 0, 2**70, 1.5, "", "text", "thinking", "user", "error", "function.call", "stop"]
    ),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
)
BODIES = st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=4)


@settings(max_examples=15, phases=[Phase.generate])
@given(st.lists(st.tuples(BODIES, BODIES), min_size=10, max_size=20))
def test_bodies_of_any_shape_are_accepted(tmp_path_factory, pairs):
    rows = [chat()]
    for request, response in pairs:
        rows += [
            chat() | {"request": request, "response": r} for r in (response, f"data: {json.dumps(response)}")
        ]
        rows += [
            chat(messages=[request, response]),
            chat(answer=response),
            chat() | {"response": stream(request, response)},
        ]
    logs = ja.read(write((folder := tmp_path_factory.mktemp("shapes")) / "log", rows))
    assert tables(logs)["requests"].height == len(rows)
    assert ja.mistral.write_finetune(logs, folder / "out")["requests"][0] == len(validated(folder / "out"))


def test_files_are_checked_against_the_assets():
    logs = ja.read(EXTRACT)
    statuses = dict(logs["files"].group_by("status").len().collect().rows())
    assert (statuses["missing"], statuses["unreferenced"], logs.skipped_files) == (1, 1, {})
    assert statuses["present"] >= 1


def test_percentiles_and_days(tmp_path):
    rows = [chat(n, f"2026-03-01T23:30:00-0{n % 2}:00", usage={"total_tokens": n}) for n in range(1, 101)]
    logs = ja.read(write(tmp_path / "log", rows))
    assert ja.mistral.percentiles(logs).select("p50", "p99", "maximum", "mean").rows() == [
        (50, 99, 100, 50.5)
    ]
    assert ja.mistral.largest(logs, limit=2)["line"].to_list() == [100, 99]
    assert ja.mistral.usage(logs, "day")["total_tokens"].to_list() == [2550, 2500]
    late = logs["requests"].filter(pl.col("request_date") > datetime(2026, 3, 2, tzinfo=UTC))
    assert ja.mistral.usage(late)["requests"][0] == 50


def validated(path):
    examples = rows_of(path)
    for example in examples:
        MistralRequestValidatorV3(ValidationMode.finetuning).validate_request(
            ChatCompletionRequest(**example)
        )
    return examples


@pytest.mark.parametrize("source", [lambda: EXTRACT, lambda: shared(RECORDED)])
def test_fine_tuning_data_passes_mistrals_validator(tmp_path, source):
    logs = ja.read(source())
    counts = ja.mistral.write_finetune(logs, tmp_path / "out")
    examples = validated(tmp_path / "out")
    assert len({json.dumps(example) for example in examples}) == counts["requests"][0] > logs.accepted / 2
    assert counts.filter(pl.col("outcome") != "mended")["requests"].sum() == logs.accepted


def test_fine_tuning_filters_and_mends(cli, tmp_path):
    call = {
        "role": "assistant",
        "content": "wait",
        "tool_calls": [{"id": "call_1", "function": {"name": "f", "arguments": {}}}],
    }
    history = [
        {"role": "user", "content": "a"},
        call,
        {"role": "tool", "tool_call_id": "call_1", "content": "b"},
    ]
    rows = [
        chat(messages=history),
        chat(1, "2026-03-02T00:00:00Z"),
        chat(2, model="other"),
        chat(messages=history[:2]),
    ]
    words = ("export", write(tmp_path / "log", rows), "--to", "finetune", "-o", tmp_path / "out")
    result = cli(*words, "--model", "m", "--until", "2026-03-01")
    ((_, asked, answered, _),) = (example["messages"] for example in validated(tmp_path / "out"))
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"]
    assert re.findall(r"skipped +(\w+)", result.out) == [
        "other_model",
        "outside_dates",
        "unmatched_tool_call",
    ]
    assert cli(*words).code == 2
