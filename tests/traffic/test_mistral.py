import json
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import EXTRACT, chat, rows_of, shared, stream, tables, write
from test_finetune import validated

import jsonl_analytics as ja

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


def test_soft_faults_are_warnings_and_nulls(tmp_path):
    rows = [
        chat(0, date="03/04/2026", model=None),
        chat(0, date=10**400),
        chat(1, usage={"prompt_tokens": "12", "completion_tokens": 3.0, "total_tokens": -1}),
        chat(2) | {"response": stream({"content": "a"})[:-30]},
        {"model": "m", "request_date": 1772366400, "request": None},
    ]
    logs = ja.read(write(tmp_path / "log", rows))
    codes = [
        "missing_model",
        "unreadable_date",
        "unreadable_date",
        "unusable_count",
        "unusable_count",
        "broken_stream",
        "no_body",
    ]
    assert logs.issues["code"].to_list() == codes
    assert logs["requests"].select("prompt_tokens", "completion_tokens").collect().row(2) == (None, 3)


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


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_a_developer_message_is_a_system_message(tmp_path):
    call = chat(messages=[{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Hi"}])
    logs = ja.read([call])
    assert logs["messages"].collect()["role"].to_list() == ["system", "user", "assistant"]
    ja.mistral.write_finetune(logs, "train.jsonl")
    assert rows_of(tmp_path / "train.jsonl")[0]["messages"][0] == {"role": "system", "content": "Be brief."}
