import gzip
import json
import os
import sys
from pathlib import Path

import pytest

import jsonl_analytics as ja

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "data" / "samples"
DATA = ROOT / "tests" / "data"
EXTRACT, PRICES = SAMPLES / "mistral" / "extract.zip", SAMPLES / "mistral" / "prices.csv"
GOLD = SAMPLES / "lean" / "problems.jsonl"
JUDGES = sorted((SAMPLES / "lean").glob("judge-*.jsonl"))
COMMAND = [sys.executable, "-m", "jsonl_analytics"]
with_unpriced_calls = pytest.mark.filterwarnings("ignore:.*(The cost leaves out|has no price)")


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def shared(path):
    """Reference data that may not be committed."""
    found = ROOT.parent / "shared" / path
    if not found.exists():
        unavailable(f"the reference data ../shared/{path} is absent")
    return found


def log(name):
    return SAMPLES / "lmchallenge" / f"{name}.jsonl.gz"


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        return [json.loads(line) for line in lines]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


def token(number=0, target="word", user="ann", message=0, **payload):
    place = {"user": user, "message": message, "token": number, "character": 5 * number}
    return place | {"target": target} | (payload or {"logp": -1.5})


def chat(number=0, date="2026-03-01T12:00:00Z", model="m", answer=None, usage=None, **request):
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": answer or {"role": "assistant", "content": "Hi"},
    }
    counts = usage or {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return {
        "model": model,
        "request_date": date,
        "request": {"messages": [{"role": "user", "content": f"Hello {number}"}]} | request,
        "response": {"choices": [choice], "usage": counts},
    }


def tables(dataset):
    return {name: dataset[name].collect() for name in dataset.tables}


def assert_same_tables(first, second):
    from polars.testing import assert_frame_equal

    assert first.tables == second.tables
    for left, right in zip(tables(first).values(), tables(second).values(), strict=True):
        assert_frame_equal(left, right, check_exact=True)


def close(expected):
    return {name: v if isinstance(v, str) else pytest.approx(v, rel=1e-9) for name, v in expected.items()}


def stream(*deltas, end="\n\n"):
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append(
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": {"total_tokens": 7}}
    )
    return "".join(f"data: {json.dumps(event, ensure_ascii=False)}{end}" for event in events) + "data: [DONE]"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored(folder, table):
    """As a BI tool sees it."""
    import polars as pl

    rows = pl.read_parquet(folder / table / "*.parquet")
    return rows.sort("record", maintain_order=True) if "record" in rows else rows


def outcomes(appended):
    return {Path(file).name: (outcome, records) for file, outcome, records, *_ in appended.logs.rows()}


def inferred(rows):
    return ja.read(rows, schema="infer")


def words_of(report):
    return " ".join(str(report).split())
