"""`validate` and `compare --fail-if-worse` never pass on what they cannot tell."""

import gzip
import json
import random
import zipfile

import pytest
from support import GOLD, chat, inferred, rows_of, token, write

import jsonl_analytics as ja

PAGE = b'<!DOCTYPE html>\n<title>Sign in</title>\n<script>\n{"props": {}}\n</script>\n'
NO_LOGS = [
    ("day2.jsonl", PAGE, "unreadable_log", "HTML"),
    ("DAY2.JSONL.GZ", gzip.compress(PAGE), "unreadable_log", "HTML"),
    (
        "day2.tar.gz",
        b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
        "unreadable_log",
        "XML",
    ),
    ("day2.ndjson", b"404: Not Found", "unreadable_log", "404"),
    ("day2.jsonl.1", b"\0" * 5000, "unreadable_log", "zeros"),
    ("day2.jsonl", b'{"model": "m", "requ', "unreadable_log", "no whole JSON record"),
    ("day2.zip", b"version https://git-lfs.github.com/spec/v1\n", "unreadable_log", "git lfs pull"),
    ("day2.zip", b'{"message": "Forbidden"}', "unreadable_log", "message"),
    ("day2.zip", b"", "unreadable_log", "empty"),
    ("day2.jsonl.gz", gzip.compress(PAGE)[:15], "unreadable_log", "cut short"),
    ("day2.json", PAGE, "skipped_log", "HTML"),
    ("day2.jsonl", b"\n\n", "skipped_log", "empty"),
    ("day2.jsonl.gz", gzip.compress(b'{"a": 1}'), "skipped_log", "no known format"),
]


@pytest.mark.parametrize("in_archive", [False, True])
@pytest.mark.parametrize(("name", "data", "code", "cause"), NO_LOGS, ids=range(len(NO_LOGS)))
def test_a_file_named_as_a_log_does_not_go_unnoticed(tmp_path, in_archive, name, data, code, cause):
    (path := tmp_path / "logs").mkdir()
    files = [write(path / "day1.jsonl", [chat()]), path / name]
    files[1].write_bytes(data)
    if in_archive:
        with zipfile.ZipFile(path := tmp_path / "logs.zip", "w") as archive:
            for file in files:
                archive.write(file, file.name)
    logs = ja.read(path)
    ((file, found, message),) = logs.issues.select("file", "code", "message").rows()
    assert (file, found, logs.accepted) == (f"{path}/{name}", code, 1) and cause in message
    assert ja.validate(logs, max_rejected="100%").passed == (code == "skipped_log")
    assert not ja.validate(logs, strict=True).passed
    assert ja.validate(logs, strict=True, allow="skipped_log").passed == (code == "skipped_log")


def test_a_link_that_leads_nowhere(cli, tmp_path):
    good = write(tmp_path / "day1.jsonl", [chat()])
    (loop := tmp_path / "day2.jsonl").symlink_to(loop)
    (page := tmp_path / "out.html").symlink_to(page)
    assert ja.read(tmp_path).issues["code"].to_list() == ["unreadable_log"]
    assert cli("validate", tmp_path / "*.jsonl").code == 1
    for words in (("report", loop), ("report", good, "-o", page), ("export", good, "-o", page)):
        result = cli(*words)
        assert result.code == 2 and "symbolic link" in result.err


def test_only_a_mapped_id_makes_a_log_an_asset(tmp_path):
    for name in ("uploads/day2", "stuff/f1", "stuff/other", "nested/f2/a", "nested/f3/b"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write(tmp_path / f"{name}.jsonl", [chat(name)])
    write(tmp_path / "day1.jsonl", [chat() | {"file_mapping": {"a": "f1", "b": "f2"}}])
    logs = ja.read(tmp_path)
    assert (logs.accepted, logs.warnings, len(logs.skipped_files)) == (2, 0, 4)
    assert all("asset" in why for why in logs.skipped_files.values())


@pytest.mark.parametrize(
    ("row", "format"),
    [
        ({"request": {"method": "GET", "url": "/"}, "response": {"status": 200}}, "mistral"),
        ({"request_date": "2026-03-01", "request": "GET /", "response": "200"}, "mistral"),
        ({"id": "job", "verdict": True}, "lean-verdicts"),
    ],
)
def test_keys_alone_make_no_format_unless_the_user_says_so(tmp_path, row, format):
    path = write(tmp_path / "log.jsonl", [row])
    with pytest.raises(ja.InputError, match=f"no known format.*format=.{format}"):
        ja.read(path)
    assert ja.read(path, format=format).accepted == ja.read(tmp_path, format=format).accepted == 1


def test_score_takes_the_users_word_for_its_answers(cli, tmp_path):
    answers = write(tmp_path / "judge", [{"id": row["id"], "verdict": "unsure"} for row in rows_of(GOLD)])
    assert cli("score", GOLD, answers, "--json").json["judges"][0]["metrics"]["unreadable"] == 32


@pytest.mark.parametrize(
    ("response", "code"),
    [
        (None, "missing_response"),
        ("", "missing_response"),
        ({}, "unknown_response"),
        ({"choices": [{"reply": "Hi"}]}, "unknown_response"),
        (json.dumps({"payload": chat()["response"]}), "unknown_response"),
        (json.dumps(chat()["response"])[:50], "unknown_response"),
        ('data: {"payload": 1}\n\n', "unknown_response"),
        ({"choices": [], "usage": {"promptTokens": 5}}, "unusable_count"),
        ({"choices": [], "token_usage": {"prompt_tokens": 5}}, "unusable_count"),
        ("Plain text", None),
        ({"detail": "Unauthorized"}, None),
    ],
)
def test_a_changed_response_is_a_warning(tmp_path, response, code):
    logs = ja.read(write(tmp_path / "log", [chat() | {"response": response}]))
    assert logs.issues["code"].to_list() == ([code] if code else [])


def test_validate_gives_its_reasons_in_every_form(cli, tmp_path):
    path = write(tmp_path / "log", [token(0), token(1, logp=1), token(2, logp="x")])
    report = ja.validate(ja.read(path), strict=True)
    assert report.reasons == ["1 rejected record", "1 warning under --strict (1 positive_logp)"]
    sentence = f"Failed: {'; '.join(report.reasons)}."
    printed = cli("validate", path, "--strict", "--json")
    assert printed.json == report.to_dict() and printed.err.splitlines()[-1] == sentence
    assert cli("validate", path, "--strict").out.splitlines()[-1] == sentence
    report.save(tmp_path / "report.md")
    assert sentence in report._repr_html_() and sentence in (tmp_path / "report.md").read_text()
    assert ja.report(ja.read(path)).passed is None
    assert "only a warning" in cli("validate", path, "--allow", "wrong_type").err


def test_no_allowance_passes_a_log_without_one_good_record(tmp_path):
    assert not ja.validate(ja.read(write(tmp_path / "log", [token(logp="x")])), max_rejected=5)


def scored_rows():
    draw = random.Random(0)
    return [token(n, message=m, logp=-draw.uniform(1, 9)) for m in range(20) for n in range(10)]


def gate(folder, change, *guarded, allow=(), rows=None):
    rows = rows or scored_rows()
    runs = ja.read(write(folder / "old", rows)), ja.read(write(folder / "new", map(change, rows)))
    return ja.lmchallenge.compare_report(*runs, fail_if_worse=guarded, allow=allow)


def without(row, key):
    return {name: value for name, value in row.items() if name != key}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda row: row | {"logp": None}, "no token is scored"),
        (
            lambda row: row | {"logp": float("nan")} if row["message"] == row["token"] == 0 else row,
            "non_finite",
        ),
        (lambda row: without(row, "logp") if row["logp"] < -5 else row, "lacks entropy results"),
        (lambda row: row | {"logp": 2.7 ** row["logp"]}, "positive_logp"),
        (lambda row: row | {"logp": row["logp"] - (1 if row["message"] else 1e9)}, "below -700"),
        (lambda row: row | {"logp": 0}, "every logp"),
        (lambda row: row | {"select": row["logp"] > -5}, "unselects"),
        (lambda row: row | {"logp": -9999 + row["logp"]}, "significantly worse"),
        (lambda row: row | {"logp": row["logp"] * 1e300}, "overflow"),
    ],
)
@pytest.mark.parametrize("metric", ["perplexity", "mean_logp:0.5"])
def test_a_broken_candidate_fails(tmp_path, change, cause, metric):
    report = gate(tmp_path, change, metric)
    assert report.passed is False and cause in " ".join(report.reasons)


def test_dropping_the_hard_completions_fails(tmp_path):
    rows = [token(n, message=m, completions=[["word" if n else "x"]]) for m in range(5) for n in range(3)]
    report = gate(
        tmp_path, lambda row: row if row["token"] else without(row, "completions"), "mrr", rows=rows
    )
    assert report.reasons and "5 tokens" in report.reasons[0]


def test_waivers(tmp_path):
    def first_token_lost(row):
        return row if row["token"] else row | {"logp": float("nan")}

    def passes(*guarded, allow="non_finite_as_null"):
        return gate(tmp_path, first_token_lost, *guarded, allow=allow).passed

    assert passes("entropy", "logp_coverage:0.11") is True
    assert not any([passes("entropy"), passes("entropy", "logp_coverage:0.09")])
    assert passes("entropy", "logp_coverage:0.11", allow=()) is False
    assert passes() is None


def test_a_tolerance_is_in_the_metrics_unit(tmp_path):
    def passes(guarded):
        return gate(tmp_path, lambda row: row | {"logp": row["logp"] - 0.1}, guarded).passed

    assert (passes("entropy:0.11"), passes("entropy:0.09"), passes("perplexity:0.11")) == (True, False, False)
    for guarded in ("entropy:", "entropy:-1", "entropy:nan", "entropy:1%", "hit1:5", "entrpy"):
        with pytest.raises(ja.UsageError, match="fail_if_worse="):
            passes(guarded)


def test_one_message_is_too_few_even_for_equal_runs(tmp_path):
    report = gate(tmp_path, dict, "entropy", rows=[token(0), token(1)])
    assert (report.passed, report.to_dict()["metrics"]["entropy"]["verdict"]) == (False, "too few to tell")


def test_a_cut_candidate_fails_on_the_common_part_too(cli, tmp_path):
    old = write(tmp_path / "old", scored_rows())
    (new := tmp_path / "new").write_bytes(gzip.compress(old.read_bytes(), 0)[:9000])
    result = cli("compare", old, new, "--common", "--fail-if-worse", "entropy")
    assert result.code == 1 and "not read to the end" in result.out.splitlines()[-1]


@pytest.mark.parametrize("words", ["report --json", "report -o report.md", "export -o out"])
def test_a_value_read_as_null_is_told_on_standard_error(cli, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "log", [chat(0), chat(1, usage={"prompt_tokens": "12"}), chat(0)])
    err = cli(*words.split(), "log").err
    assert "1 unusable_count warning, the first at log:2" in err
    assert ("includes 1 repeat" in err) == words.startswith("export")


SCORES = {"properties": {"id": {"type": "integer"}, "score": {"type": "number"}}}


def test_rows_that_both_runs_lost_fail_a_gate_and_filtered_ones_do_not():
    def run(rejected):
        return ja.read(
            [{"id": n, "score": "crash" if n < rejected else n % 3} for n in range(50)], schema=SCORES
        )

    def gate(old, new):
        return ja.custom.compare_report(old, new, "id", fail_if_worse="score", common=True)

    assert "11 were rejected" in gate(run(11), run(11)).outcome
    assert gate(run(10), run(10)).passed and gate(run(0).where("id >= 45"), run(45)).passed


def test_in_a_file_of_several_runs_a_gate_lays_rejected_rows_at_the_right_run():
    def reasons(crashed):
        rows = [
            {"id": n, "run": run, "score": "crash" if run == crashed and n > 2 else 0.5}
            for run in "abcdef"
            for n in range(50)
        ]
        report = ja.custom.compare_report(
            ja.read(rows, schema=SCORES), on="id", runs="run=a", common=True, fail_if_worse="score"
        )
        return [reason.partition(":")[0] for reason in report.reasons if "cover 6%" in reason], len(
            report.reasons
        )

    assert (reasons("a"), reasons("c")) == ((list("bcdef"), 5), (["c"], 1))


def test_pairs_without_the_metric_do_not_cover_the_baseline():
    run = inferred([{"id": n, "score": n if n < 5 else None} for n in range(50)])
    assert "45 lack the metric" in ja.custom.compare_report(run, run, "id", fail_if_worse="score").outcome
    scored = run.where("score IS NOT NULL")
    assert ja.custom.compare_report(scored, scored, "id", fail_if_worse="score").passed


def test_a_gate_on_tokens_needs_most_of_the_selected_ones():
    rows = [token(n % 5, "ab"[n >= 70], f"u{n // 10}", n // 5, logp=-1 - n % 3) for n in range(100)]
    old, new = ja.read(rows), ja.read(rows[:70])
    whole, selected = (
        ja.lmchallenge.compare_report(baseline, new, common=True, fail_if_worse="entropy")
        for baseline in (old, old.select("a"))
    )
    assert "cover 70% of the baseline's tokens" in whole.outcome and "30 had no partner" in whole.outcome
    assert selected.passed


@pytest.mark.parametrize("key", ["perplexity", "eval.loss", "latencyMs", "wall_seconds", "Time"])
def test_a_gate_on_a_cost_needs_its_direction(key):
    old, new = (inferred([{"id": n, key: n % 2 * shift + shift} for n in range(20)]) for shift in (1, 2))
    with pytest.raises(ja.UsageError, match="higher_is_better="):
        ja.custom.compare_report(old, new, "id", fail_if_worse=key)
    with pytest.raises(ja.UsageError, match="give one"):
        ja.custom.compare(old, new, "id", lower_is_better=key, higher_is_better=key)
    assert not ja.custom.compare_report(old, new, "id", fail_if_worse=key, lower_is_better=key).passed
    report = ja.custom.compare_report(old, new, "id", fail_if_worse=key, higher_is_better=key)
    assert report.passed and "is better than" in report.to_dict()["summary"][0]
