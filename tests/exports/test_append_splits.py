"""However the data is split into appends, the numbers are those of one export."""

import json
import random
import zipfile

import polars as pl
import pytest
from batch_jobs import exchanges, line, result
from polars.testing import assert_frame_equal
from support import EXTRACT, GOLD, JUDGES, PRICES, SAMPLES, log, rows_of, stored, with_unpriced_calls, write

import jsonl_analytics as ja


def calls():
    with zipfile.ZipFile(EXTRACT) as archive:
        name = next(name for name in archive.namelist() if name.endswith(".jsonl"))
        return [json.loads(text) for text in archive.read(name).splitlines()]


def job():
    results = [result(str(n), f"a{n}", 200 if n % 4 else 429) for n in random.Random(0).sample(range(24), 20)]
    return {
        "input": [*(line(str(n), f"q{n}") for n in range(22)), line("3")],
        "output": results,
    }


def halves(rows, overlap=0):
    return {"a": rows[: len(rows) // 2 + overlap], "b": rows[len(rows) // 2 :]}


KINDS = {
    "wc": (lambda: halves(rows_of(log("3gram.wc"))[:80]), {"select": "$alpha"}),
    "wr merged": (lambda: halves(rows_of(log("3gram.wr"))[:240], 3), {"merge": True}),
    "lean": (lambda: halves(rows_of(GOLD), 2), {}),
    "verdicts": (lambda: {"a": rows_of(JUDGES[0]), "b": rows_of(JUDGES[1])}, {}),
    "mistral": (lambda: halves(calls()[:60], 5), {"drop_repeats": True}),
    "batch": (job, {}),
    "custom": (
        lambda: halves(rows_of(SAMPLES / "custom" / "small.jsonl")[:40]),
        {"schema": SAMPLES / "custom" / "schema.json"},
    ),
}


def summaries(folder):
    tables = json.loads((folder / "manifest.json").read_bytes())["tables"]
    for name in tables.keys() - {"inputs"}:
        rows = stored(folder, name)
        yield name, pl.DataFrame({"rows": [rows.height]}) if "record" in rows else rows.sort(pl.all())


@pytest.mark.parametrize("kind", KINDS)
@with_unpriced_calls
def test_any_split_gives_the_numbers_of_one_export(tmp_path, chunk_size, kind):
    """Two logs are written side by side, and appended at any byte."""
    chance, (make, options) = random.Random(f"{kind} 0"), KINDS[kind]
    prices = PRICES if kind in ("mistral", "batch") else None
    (logs := tmp_path / "logs").mkdir()
    texts = {
        logs / f"{name}.jsonl": write(tmp_path / "text", rows).read_bytes() for name, rows in make().items()
    }
    chunk_size(chance.choice([max(map(len, texts.values())) // 3, 1 << 20]))
    ends = {path: sorted(chance.sample(range(len(text) // 5, len(text)), 2)) for path, text in texts.items()}
    keys = None
    for night in range(3):
        for path, text in texts.items():
            path.write_bytes(text[: ends[path][night]] if night < 2 else text)
        ja.append(logs, folder=tmp_path / "store", prices=prices, **options)
        dataset = ja.read(tmp_path / "store")
        now = stored(tmp_path / "store", dataset.tables[0])
        assert now.equals(dataset[dataset.tables[0]].collect())
        place = ("result_file", "result_line") if kind == "batch" else ("file", "line")
        now = set(now.select("record", *place).drop_nulls().rows())
        assert (keys or set()) <= now
        keys = now

    ja.read(logs, **options).write_parquet(tmp_path / "whole", prices=prices)
    whole = ja.read(tmp_path / "whole")
    assert (dataset.records, dataset.rejected) == (whole.records, whole.rejected)
    expected = dict(summaries(tmp_path / "whole"))
    for name, rows in summaries(tmp_path / "store"):
        if name != "issues" or kind != "wr merged":  # Its logs take turns, so rows are out of order.
            assert_frame_equal(rows, expected[name])
    metrics = ([own["metrics"] for own in ja.report(own).to_dict()["datasets"]] for own in (dataset, whole))
    assert next(metrics) == next(metrics)
    if kind == "batch":
        assert exchanges(dataset) == exchanges(whole)


@pytest.mark.parametrize("order", [("input", "output"), ("output", "input")])
def test_the_halves_of_a_job_meet_in_either_order(tmp_path, limit, order):
    limit(ARRIVING_BYTES=2000)
    paths = [write(tmp_path / f"{name}.jsonl", job()[name]) for name in order]
    ja.append(paths[0], folder=tmp_path / "store")
    before = set(stored(tmp_path / "store", "requests").select("record", "custom_id").rows())
    ja.append(paths[1], folder=tmp_path / "store")
    requests, whole = stored(tmp_path / "store", "requests"), ja.read(paths)["requests"].collect()
    assert before <= set(requests.select("record", "custom_id").rows())
    same = pl.exclude("record", "thread", "content_hash", "call_hash")
    assert_frame_equal(requests.select(same), whole.select(same), check_row_order=False)


def test_jobs_that_take_turns_under_the_same_names_stay_apart(tmp_path):
    for day, answered in (("monday", "1"), ("tuesday", "12")):
        for name, rows in (
            ("input", [line(id, f"{day} {id}?") for id in "12"]),
            ("output", [result(id, f"{day} {id}!") for id in answered]),
        ):
            ja.append(write(tmp_path / f"{name}.jsonl", rows), folder=tmp_path / "store")
    logs = ja.read(tmp_path / "store")
    assert exchanges(logs) == [
        ("monday 1?", "monday 1!"),
        ("monday 2?",),
        ("tuesday 1?", "tuesday 1!"),
        ("tuesday 2?", "tuesday 2!"),
    ]
    assert logs.issues.height == 0
    ja.append(write(tmp_path / "retry.jsonl", [result("1", "again")]), folder=tmp_path / "store")
    assert stored(tmp_path / "store", "issues")["code"].to_list() == ["repeated_result"]
