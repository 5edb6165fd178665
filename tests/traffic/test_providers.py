"""Anthropic, Gemini and Vertex, in extracts and in batch jobs."""

import json

import pytest
from support import rows_of, write

import jsonl_analytics as ja

COUNTS = ("prompt_tokens", "cached_tokens", "cache_write_tokens", "completion_tokens", "reasoning_tokens")
QUESTION = {"role": "user", "content": "Weather?"}
ASKED = {"contents": [{"role": "user", "parts": [{"text": "Weather?"}]}]}


def extract(*calls):
    return ja.read(
        [
            {
                "model": "m",
                "request_date": f"2026-03-02T10:00:0{at}Z",
                "request": request,
                "response": response,
            }
            for at, (request, response) in enumerate(calls)
        ]
    )


def column(logs, *names, table="requests"):
    return logs[table].select(names).collect().rows()


def chat(**usage):
    return {"choices": [{"message": {"content": "Sun."}, "finish_reason": "stop"}], "usage": usage}


def claude(content=({"type": "text", "text": "Sun."},), stop="end_turn", **usage):
    usage = {"input_tokens": 10, "output_tokens": 5} | usage
    return {"type": "message", "model": "m", "content": list(content), "stop_reason": stop, "usage": usage}


def gemini(parts=({"text": "Sun."},), finish="STOP", **usage):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "finishReason": finish}
    return {"modelVersion": "m", "candidates": [candidate], "usageMetadata": {"promptTokenCount": 10} | usage}


def stream(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def test_counts_mean_the_same_in_every_dialect():
    details = {"completion_tokens_details": {"reasoning_tokens": 3}}
    expected = [
        (chat(prompt_tokens=10, completion_tokens=5, total_tokens=18, **details), (10, None, None, 8, 3)),
        (chat(prompt_tokens=10, completion_tokens=5, total_tokens=15, **details), (10, None, None, 5, 3)),
        (chat(prompt_tokens=10, completion_tokens=5, prompt_cache_hit_tokens=4), (10, 4, None, 5, None)),
        (chat(prompt_tokens=10, completion_tokens=5, cache_creation_input_tokens=4), (10, None, 4, 5, None)),
        (claude(cache_read_input_tokens=20, cache_creation_input_tokens=30), (60, 20, 30, 5, None)),
        (
            gemini(candidatesTokenCount=5, thoughtsTokenCount=3, toolUsePromptTokenCount=2),
            (12, None, None, 8, 3),
        ),
        (gemini(candidatesTokenCount=5, thoughtsTokenCount=3, totalTokenCount=15), (10, None, None, 5, 3)),
        ({"usage_metadata": {"prompt_token_count": 10, "thoughts_token_count": 3}}, (10, None, None, 3, 3)),
    ]
    logs = extract(*(({"messages": [QUESTION]}, response) for response, _ in expected))
    assert column(logs, *COUNTS) == [counts for _, counts in expected]
    assert ja.validate(logs, strict=True)


@pytest.mark.parametrize(
    "response",
    [
        claude(server_tool_use={"web_search_requests": 1}),
        claude(iterations=[{"type": "compaction"}]),
        gemini(promptTokensDetails=[{"modality": "AUDIO", "tokenCount": 4}]),
        chat(prompt_tokens=1, completion_tokens=1, num_sources_used=2),
        {"object": "response", "status": "completed", "output": [{"type": "web_search_call"}]},
    ],
)
def test_what_is_billed_apart_is_flagged(response):
    plain = claude(
        server_tool_use={"web_search_requests": 0}, iterations=[{"type": "message"}], speed="standard"
    )
    assert column(extract((ASKED, response), (ASKED, plain)), "uses_extras") == [(True,), (False,)]


def test_tool_calls_make_one_thread_with_either_provider():
    use = {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "Oslo"}}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "9"}]}
    call = {"functionCall": {"name": "weather", "args": {"city": "Oslo"}}}
    answer = {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": {"c": 9}}}]}
    system = {"systemInstruction": {"parts": [{"text": "Be brief."}]}}
    for logs in (
        extract(
            ({"system": "Be brief.", "messages": [QUESTION]}, claude([use], "tool_use")),
            (
                {
                    "system": "Be brief.",
                    "messages": [QUESTION, {"role": "assistant", "content": [use]}, result],
                },
                claude(stop="max_tokens"),
            ),
        ),
        extract(
            (system | ASKED, gemini([{"text": "Hm.", "thought": True}, call])),
            (
                system | {"contents": [*ASKED["contents"], {"role": "model", "parts": [call]}, answer]},
                gemini(finish="MAX_TOKENS"),
            ),
        ),
    ):
        assert column(logs, "thread", "system_prompt", "finish_reason", "truncated", "tool_names") == [
            (1, "Be brief.", "tool_calls", False, '["weather"]'),
            (1, "Be brief.", "length", True, None),
        ]
        roles = [role for record, role in column(logs, "record", "role", table="messages") if record == 2]
        assert roles == ["system", "user", "assistant", "tool", "assistant"]
        assert set(column(logs, "arguments", table="tool_calls")) == {('{"city":"Oslo"}',)}


def test_streams_add_up_to_their_bodies():
    events = [
        {"type": "message_start", "message": claude([], None, output_tokens=1, cache_read_input_tokens=7)},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"text": piece}} for piece in ("Su", "n.")),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"input_tokens": None, "output_tokens": 5},
        },
    ]
    pieces = [gemini([{"text": "Su"}], None), gemini([{"text": "n."}], candidatesTokenCount=5)]
    responses = (stream(*events), stream(*events[:-1]), stream(*pieces), json.dumps(pieces))
    logs = extract(*((ASKED, response) for response in responses))
    assert column(logs, "prompt_tokens", "completion_tokens", "error_type") == [
        *((17, 5, None), (17, 1, "unfinished_stream")),
        *((10, 5, None), (10, 5, None)),
    ]
    assert [
        text for side, text in column(logs, "side", "content", table="messages") if side == "response"
    ] == ["Sun."] * 4


def test_a_prompt_is_not_always_fim():
    prompt = {"prompt": "A cat"}
    responses = ({"choices": [{"text": "sat"}]}, {"created": 1, "data": [{"b64_json": "AA"}]}, chat())
    assert column(extract(*((prompt, one) for one in responses)), "endpoint") == [
        ("completions",),
        ("images",),
        ("fim",),
    ]


def test_vertex_results_meet_inputs_without_ids_and_can_be_sent_again(tmp_path):
    other = {"contents": [{"role": "user", "parts": [{"text": "Other"}]}]}
    write(tmp_path / "input.jsonl", [{"request": request} for request in (ASKED, ASKED, other, ASKED)])
    echoed = {"contents": [{"parts": [{"fileData": None, "text": "Weather?"}], "role": "user"}]}
    done = {"status": "", "processed_time": "2026-03-02T10:00:00Z", "request": echoed}
    failed = done | {"status": "Bad request", "request": other, "response": {}}
    results = [failed, *(done | {"response": gemini() | {"responseId": name}} for name in "ab")]
    write(tmp_path / "predictions.jsonl", results)
    job = ja.read(tmp_path)
    assert ja.validate(job, strict=True)
    assert column(job, "answered", "failed") == [(True, False), (True, False), (True, True), (False, False)]
    ja.read(tmp_path / "predictions.jsonl", where="failed").write_jsonl(tmp_path / "again.jsonl")
    assert rows_of(tmp_path / "again.jsonl") == [{"request": other}]
    job.where("failed OR NOT answered").write_jsonl(tmp_path / "both.jsonl")
    assert rows_of(tmp_path / "both.jsonl") == [{"request": other}, {"request": ASKED}]


def test_late_vertex_results_meet_equal_prompts_by_their_settings(tmp_path):
    job, store = tmp_path / "job", tmp_path / "store"
    job.mkdir()
    write(job / "in.jsonl", [{"request": ASKED | {"generation_config": {"top_p": p}}} for p in (1, 1, 0.5)])
    ja.append(job, folder=store)
    results = [
        {"status": status, "request": ASKED | {"generationConfig": {"topP": p}}, "response": response}
        for p, status, response in ((0.5, "Bad", {}), (1.0, "", gemini()), (1.0, "", gemini(finish="OTHER")))
    ]
    write(job / "predictions.jsonl", results)
    ja.append(job, folder=store)
    assert column(ja.read(store), "answered", "failed") == [(True, False), (True, False), (True, True)]


def test_lines_without_any_id_stay_apart(tmp_path):
    write(tmp_path / "input.jsonl", [{"body": {"model": "m", "input": [at]}} for at in range(2)])
    write(
        tmp_path / "output.jsonl",
        [{"response": {"status_code": 200, "body": chat() | {"id": name}}} for name in "ab"],
    )
    job = ja.read(tmp_path)
    assert ja.validate(job) and column(job, "answered") == [(False,), (False,), (True,), (True,)]


def test_late_results_from_anthropic_meet_an_export(tmp_path):
    job, store = tmp_path / "job", tmp_path / "store"
    job.mkdir()
    write(
        job / "requests.jsonl",
        [{"custom_id": name, "params": {"model": "m", "messages": [QUESTION]}} for name in "ab"],
    )
    ja.append(job, folder=store)
    results = {"a": {"type": "succeeded", "message": claude()}, "b": {"type": "expired"}}
    write(job / "results.jsonl", [{"custom_id": name, "result": result} for name, result in results.items()])
    ja.append(job, folder=store)
    assert column(ja.read(store), "custom_id", "total_tokens", "error_type") == [
        ("a", 15, None),
        ("b", None, "expired"),
    ]
