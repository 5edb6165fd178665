"""Batch jobs: pairing, failures, and the lines to submit again."""

import json
import random
import shutil

import pytest
from batch_jobs import exchanges, line, result
from support import EXTRACT, SAMPLES, assert_same_tables, rows_of, shared, write

import jsonl_analytics as ja

JOB = SAMPLES / "batch"


def test_a_real_job():
    usage = ja.mistral.usage(ja.read(shared("data/batch")))
    assert usage.select("requests", "prompt_tokens", "completion_tokens").row(0) == (3, 178, 2091)


def test_results_in_any_order_meet_their_lines_whatever_the_pieces(limit, tmp_path):
    ids = random.Random(0).sample(range(60), 55)
    (job := tmp_path / "job").mkdir()
    write(job / "input.jsonl", [*(line(str(n), f"q{n}") for n in range(60)), "noise", line("7")])
    write(job / "a-output.jsonl", [result(n, f"a{n}") for n in ids])
    whole = ja.read(job)
    assert exchanges(whole) == sorted((f"q{n}", f"a{n}") if n in ids else (f"q{n}",) for n in range(60))
    assert (whole.records, whole.rejected) == (117, 2)
    assert whole.issues.select("line", "code").rows() == [(61, "not_an_object"), (62, "repeated_custom_id")]
    assert json.loads(whole["rejects"].collect()["raw_text"][1]) == line("7")
    limit(CHUNK_BYTES=2500, ARRIVING_BYTES=3000, MEMORY_BUDGET=0)
    in_pieces = ja.read(job)
    assert_same_tables(whole, in_pieces)
    in_pieces.write_parquet(tmp_path / "out")
    stored = ja.read(tmp_path / "out")
    assert_same_tables(whole, stored)
    assert stored.notes() == whole.notes()


def test_each_folder_pairs_on_its_own_also_in_an_archive(tmp_path):
    for name in "ab":
        (folder := tmp_path / "jobs" / name).mkdir(parents=True)
        write(folder / "in.jsonl", [line("1", f"q{name}")])
        write(folder / "out.jsonl", [result("1", f"a{name}")])
    archive = shutil.make_archive(tmp_path / "jobs", "zip", tmp_path / "jobs")
    assert (
        exchanges(ja.read(tmp_path / "jobs")) == exchanges(ja.read(archive)) == [("qa", "aa"), ("qb", "ab")]
    )
    apart = ja.read(tmp_path / "jobs" / "a" / "in.jsonl", tmp_path / "jobs" / "b" / "out.jsonl")
    assert "only files in one folder are paired" in apart.notes()[0]


def test_jobs_that_share_ids_pair_by_name_or_are_refused(tmp_path):
    for name in ("day1", "day2"):
        write(tmp_path / f"{name}_input.jsonl", [line("1", f"q {name}")])
        write(tmp_path / f"Results-{name}.jsonl", [result("1", f"a {name}")])
    assert exchanges(ja.read(tmp_path)) == [("q day1", "a day1"), ("q day2", "a day2")]
    (tmp_path / "Results-day2.jsonl").rename(tmp_path / "batch_9f3_output.jsonl")
    with pytest.raises(ja.InputError, match=r"9f3_output.jsonl: its results cannot be paired"):
        ja.read(tmp_path)


def test_a_retry_that_succeeds_takes_the_line_and_a_copy_is_a_repeat(tmp_path):
    write(tmp_path / "input.jsonl", [line("1")])
    write(tmp_path / "errors.jsonl", [result("1", status=500)])
    write(tmp_path / "output.jsonl", [result("1"), result("1")])
    logs = ja.read(tmp_path, drop_repeats=True)
    assert exchanges(logs) == [("Hi", "Hello")]
    assert logs["requests"].select("failed", "error_type").collect().rows() == [
        (True, "http_500"),
        (False, None),
    ]
    assert sorted(logs.issues["code"]) == ["repeated_request", "repeated_result", "repeated_result"]


def test_failures_and_odd_bodies(tmp_path):
    write(
        tmp_path / "in.jsonl",
        [line(n) for n in "ab"] + [{"custom_id": "c", "url": "/v1/embeddings", "body": {"input": "x"}}],
    )
    odd = {"custom_id": "b", "response": {"status_code": 200, "body": {"new": 1}, "request_id": "r"}}
    write(
        tmp_path / "out.jsonl",
        [{"custom_id": "a", "error": "Expired"}, odd, {"custom_id": "d", "error": None}],
    )
    logs = ja.read(tmp_path)
    assert logs["requests"].select(
        "failed", "error_message", "answered", "endpoint", "result_line"
    ).collect().rows() == [
        (True, "Expired", True, "chat", 1),
        (False, None, True, "chat", 2),
        (False, None, False, "embeddings", None),
    ]
    assert logs.issues.select("file", "line", "code").rows() == [
        (str(tmp_path / "out.jsonl"), 2, "unknown_response"),
        (str(tmp_path / "out.jsonl"), 3, "no_body"),
    ]
    assert ja.mistral.usage(logs, "response.request_id")["requests"].to_list() == [1, 2]


def test_a_job_is_priced_in_its_own_tier(cli):
    (standard,) = cli("report", JOB, "--prices", SAMPLES / "mistral" / "prices.csv", "--json").json[
        "datasets"
    ]
    (priced,) = cli("report", JOB, "--prices", JOB / "prices.csv", "--json").json["datasets"]
    usage = [row["response"]["body"]["usage"] for row in rows_of(JOB / "output.jsonl")]
    cost = sum(own["prompt_tokens"] * 0.1 + own["completion_tokens"] * 0.3 for own in usage) / 1e6
    assert (standard["metrics"]["cost"], standard["metrics"]["unpriced_requests"]) == (None, 27)
    assert (priced["metrics"]["cost"], priced["metrics"]["cost_coverage"]) == (pytest.approx(cost), 1)


def test_the_lines_to_submit_again(cli, tmp_path):
    words = "--to", "jsonl", "--where", "failed OR NOT answered", "-o", tmp_path / "again.jsonl"
    assert "no input line" in cli("export", JOB / "errors.jsonl", *words).err
    cli("export", JOB, *words)
    lines = (JOB / "input.jsonl").read_text().splitlines()
    assert (tmp_path / "again.jsonl").read_text().splitlines() == [lines[6], lines[18], lines[29]]

    (retry := tmp_path / "retry").mkdir()
    shutil.copy(tmp_path / "again.jsonl", retry)
    write(retry / "output.jsonl", [result("review-7"), result("review-19", status=500)])
    cli("export", JOB, retry, *words, "--overwrite")
    assert (tmp_path / "again.jsonl").read_text().splitlines() == [lines[18], lines[29]]
    other = write(tmp_path / "other.jsonl", [line("review-19")])
    assert "twice" in cli("export", JOB, other, *words, "--overwrite").err


def test_a_job_and_an_extract_share_tables_and_no_record_number(tmp_path):
    both = ja.read_all(JOB, EXTRACT)
    query = "SELECT COUNT(*) AS n, COUNT(DISTINCT record) AS numbers FROM requests"
    ja.export(*both, folder=tmp_path / "out")
    count = 30 + both[1].accepted
    assert (
        ja.sql(query, *both).row(0) == ja.sql(query, *ja.read_all(tmp_path / "out")).row(0) == (count, count)
    )
    with pytest.raises(ja.UsageError, match="one read_all"):
        ja.sql(query, ja.read(JOB), ja.read(EXTRACT))


def test_a_job_gives_fine_tuning_data(tmp_path):
    counts = ja.mistral.write_finetune(ja.read(JOB), tmp_path / "train.jsonl")
    skipped = dict(counts.filter(outcome="skipped").select("reason", "requests").rows())
    assert (skipped["failed"], skipped["no_answer"], counts["requests"].sum()) == (2, 1, 30)


@pytest.mark.parametrize(
    ("response", "error_type"),
    [
        ({"status_code": 0, "body": result("a")["response"]["body"]}, "http_0"),
        ({"status_code": 200, "body": {}}, "empty_response"),
        ({"status_code": 200, "body": ""}, "empty_response"),
        ({"body": None}, "empty_response"),
    ],
)
def test_a_hollow_result_is_a_failure(response, error_type):
    job = ja.read([line("a"), {"custom_id": "a", "response": response}])
    assert job["requests"].select("failed", "error_type").collect().rows() == [(True, error_type)]


def test_worker_processes_pair_a_job_that_has_spilled(tmp_path, limit):
    (job := tmp_path / "job").mkdir()
    write(job / "input.jsonl", (line(str(number), f"q{number}") for number in range(200)))
    write(job / "output.jsonl", (result(str(number), f"a{number}") for number in reversed(range(190))))
    in_threads = ja.read(job)
    limit(CHUNK_BYTES=20_000, ARRIVING_BYTES=20_000, MEMORY_BUDGET=0, MIN_BYTES_FOR_PROCESSES=0)
    (in_processes,) = ja.read_all(job, processes=True)
    assert_same_tables(in_processes, in_threads)
    assert ("q7", "a7") in exchanges(in_processes)


def test_a_stored_result_keeps_its_outcome_when_its_input_line_comes(tmp_path):
    result = write(tmp_path / "output.jsonl", [{"custom_id": "a", "response": {"request_id": "q"}}])
    sent = write(tmp_path / "input.jsonl", [{"custom_id": "a", "body": {"messages": []}}])
    for path in (result, sent):
        ja.append(path, folder=tmp_path / "store", format="batch")
    requests = ja.read(tmp_path / "store")["requests"].collect()
    assert requests.select("answered", "failed").rows() == [(True, False)]
