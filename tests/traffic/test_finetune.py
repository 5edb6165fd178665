"""Fine-tuning data, against Mistral's own validator."""

import json
import re

import polars as pl
import pytest
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import MistralRequestValidatorV3, ValidationMode
from support import EXTRACT, chat, rows_of, shared, write

import jsonl_analytics as ja

RECORDED = "data/mistral/recorded.jsonl"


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
