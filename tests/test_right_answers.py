"""Inputs beside the cases of `data/cases/answers`, each of which could give a wrong number without a word."""

import json
import random
from datetime import UTC, datetime
from statistics import mean

import polars as pl
import pytest
from scipy import stats
from support import EXTRACT, GOLD, PRICES, chat, rows_of, stored, token, with_unpriced_calls, write
from test_batch import line, result
from test_judge_answers import answers as right_answers
from test_judge_answers import result as reply

import jsonl_analytics as ja

PROBLEMS = rows_of(GOLD)
SCORES = {"properties": {"id": {"type": "integer"}, "score": {"type": "number"}}}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def inferred(rows):
    return ja.read(rows, schema="infer")


def words_of(report):
    return " ".join(str(report).split())


@pytest.mark.parametrize(
    ("other", "key"),
    [
        ({"predicted_category": None}, "predicted_category"),
        ({"gpt4": "No, it is faithful."}, "gpt4"),
        ({"predicted_tags": []}, "predicted_tags"),
        ({"llm": "domain_mismatch"}, "llm"),
        ({"has_error": False}, "has_error"),
        ({"result": {"output": "I see nothing wrong."}}, "result.output"),
    ],
)
def test_a_copy_of_the_labels_is_not_scored(other, key):
    rows = [{"id": problem["id"], "error_primary": problem["error_primary"]} | other for problem in PROBLEMS]
    with pytest.raises(ja.UsageError, match=f"{key} could be the answer"):
        ja.lean.score(ja.read(GOLD), pl.DataFrame(rows))
    assert f"read from error_primary, and not from {key}" in words_of(ja.report(ja.read(rows)))


def test_a_copy_of_the_verdicts_is_not_scored_and_a_perfect_judge_is():
    gold, perfect = ja.read(GOLD), right_answers(wrong=0)
    for answer in ("NO", "clean"):
        with pytest.raises(ja.UsageError, match="gpt4"):
            ja.lean.score(gold, ja.read([row | {"gpt4": answer} for row in perfect]))
    harmless = [row | {"response": f"Verdict: {row['verdict']}", "correct": True} for row in perfect]
    labels = [
        {"id": p["id"], "error_primary": p["error_primary"], "output_tokens": 50, "cached": False}
        for p in PROBLEMS
    ]
    assert "the answer may be in cached" in words_of(ja.lean.score_report(gold, ja.read(labels)))
    assert [ja.lean.score(gold, ja.read(rows))["f1"].item() for rows in (harmless, labels)] == [1, 1]


@pytest.mark.parametrize(
    "text", ["Verdict: {no}\n</think>\n{yes}", "{no}</think>{no}</THINKING>{yes}", "[THINK]{no}[/THINK]{yes}"]
)
def test_thinking_is_no_answer(cli, tmp_path, text):
    other = {"YES": "NO", "NO": "YES"}
    replies = [
        reply(f"{row['id']}::{row['category']}", text.format(yes=row["verdict"], no=other[row["verdict"]]))
        for row in right_answers(wrong=0)
    ]
    assert ja.lean.score(ja.read(GOLD), ja.read(replies))["accuracy"].item() == 1
    path = write(tmp_path / "output.jsonl", [row | {"id": "batch_1"} for row in replies])
    forced = cli("report", path, "--format", "lean-verdicts")
    assert forced.code == 2 and "batch job" in forced.err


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
            {"id": n, "run": run, "score": "crash" if run == crashed and n > 2 else 1}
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


@pytest.mark.parametrize(
    "value", [[0.5, 1], [[1]], [{"mean": 0.5}], "0.5", {"1": 0.5, "2": 1}, 2**70], ids=str
)
def test_numbers_without_a_mean_are_named(value):
    runs = [inferred([{"id": n, "length": 5, "bleu": value, "ids": ["a1"]} for n in range(9)]) for _ in "abc"]
    one, many = (ja.custom.compare_report(runs[0], others, "id") for others in (runs[1], runs[1:]))
    for report in (ja.report(runs[0]), one, many):
        assert "No mean for bleu" in words_of(report) and "for ids" not in words_of(report)
    for summary in (" ".join(report.to_dict()["summary"]) for report in (one, many)):
        assert "bleu" in summary and "no clear difference" not in summary and "cannot be told" not in summary


def test_numbers_that_the_schema_does_not_list_are_named():
    run = ja.read([{"id": 1, "score": 1, "rouge": {"l": 0.5}, "note": "top 3"}], schema=SCORES)
    late = ja.read([{"id": n, "ts": n} | ({"bleu": 1} if n > 900 else {}) for n in range(999)], schema=SCORES)
    assert "No mean for ts, bleu:" in words_of(ja.report(late))
    keyed = inferred([{"question": str(n), "score": n} for n in range(9)])
    assert "No mean" not in words_of(ja.custom.compare_report(keyed, keyed, "question"))
    assert "No mean for rouge.l:" in words_of(ja.report(run))
    assert "rouge" not in words_of(ja.report(run, text=False))


@pytest.mark.parametrize("key", ["perplexity", "eval.loss", "latencyMs", "wall_seconds", "Time"])
def test_a_gate_on_a_cost_needs_its_direction(key):
    old, new = (inferred([{"id": n, key: n % 2 * shift + shift} for n in range(20)]) for shift in (1, 2))
    with pytest.raises(ja.UsageError, match="--higher-is-better"):
        ja.custom.compare_report(old, new, "id", fail_if_worse=key)
    with pytest.raises(ja.UsageError, match="give one"):
        ja.custom.compare(old, new, "id", lower_is_better=key, higher_is_better=key)
    assert not ja.custom.compare_report(old, new, "id", fail_if_worse=key, lower_is_better=key).passed
    report = ja.custom.compare_report(old, new, "id", fail_if_worse=key, higher_is_better=key)
    assert report.passed and "is better than" in report.to_dict()["summary"][0]


@pytest.mark.parametrize(
    ("in_records", "in_table", "matches"),
    [
        ([1, 7, 2**60 + 1, 0], ["1.0", "007", f"{2**60}.0", "-0.0"], [0, None, None, 3]),
        ([0.5, 1e-05, 2.0, 1e16], ["0,50", "0.00001", "2", "10000000000000000"], [0, 1, 2, 3]),
        (["1", "007", "7", "x"], ["1.0", "007", "X"], [0, 1, None, None]),
        (["3.10", "3.1"], ["3.1"], [None, 0]),
    ],
)
def test_a_join_matches_equal_numbers(tmp_path, in_records, in_table, matches):
    (table := tmp_path / "facts.csv").write_text(
        "k;row\n" + "".join(f"{k};{at}\n" for at, k in enumerate(in_table))
    )
    joined = inferred([{"k": key} for key in in_records]).join(table)
    assert joined["records"].collect()["row"].to_list() == matches


def test_one_number_twice_is_a_repeated_key():
    with pytest.raises(ja.InputError, match="one number"):
        inferred([{"k": 1}]).join(pl.DataFrame({"k": ["1", "1.0"], "a": [1, 2]}))


def generated_keys():
    ours = "fine all key0 row model start input bucket sum count mean min max low high pairs is_met measure"
    words, draw = [*ours.split(), "value", "difference", "baseline", "metric", "place"], random.Random(0)
    keys = {f"{draw.choice(words)}{draw.choice(['_', ':', ' '])}{draw.choice(words)}" for _ in range(25)}
    return sorted({*keys, *words, *(f"_{word}" for word in words), "difference_low", ":all", "^a.*$"})


def test_no_key_of_the_users_clashes_in_a_mean_or_a_test():
    draw, keys = random.Random(1), generated_keys()
    old, new = ([{"id": n} | {key: draw.random() for key in keys} for n in range(9)] for _ in "ab")
    runs = inferred(old), inferred(new)
    report = ja.report(runs[0]).to_dict()["datasets"][0]
    tests = ja.custom.compare_report(*runs, "id").to_dict()["metrics"]
    columns = dict(zip(keys, runs[0]["records"].collect_schema().names()[4:], strict=False))
    for key, column in columns.items():
        before, after = ([row[key] for row in rows] for rows in (old, new))
        interval = stats.t.interval(0.95, 8, mean(before), stats.sem(before))
        assert report["intervals"][column] == pytest.approx(interval), key
        assert tests[column]["p_value"] == pytest.approx(stats.ttest_rel(after, before).pvalue), key


def test_no_key_of_the_users_clashes_as_a_group():
    keys = generated_keys()
    calls = ja.read([chat(n, model="ab"[n % 2]) for n in range(5)])
    prices = pl.DataFrame({"model": ["a", "b"], "input": [1e6, 2e6], "output": [0.0, 0.0]})
    for key in (key for key in keys if key != "model"):
        joined = calls.join(pl.DataFrame({"model": ["a", "b"], key: [7, 8]}))
        usage = ja.mistral.usage(joined, by=key, prices=prices)
        assert usage.select(pl.first(), "cost").rows() == [(7, 300), (8, 400)], key
    for key in ("difference_low", "measure", "^a.*$"):
        old, new = (inferred([{"id": n, "score": n * up, key: n % 2} for n in range(8)]) for up in (1, 2))
        (groups,) = (
            t
            for name, t in ja.custom.compare_report(old, new, "id", by=key).to_dict()["tables"].items()
            if name.startswith("by_")
        )
        assert [row["difference"] for row in groups if row["metric"] == "score"] == [3, 4]
        extra = ja.read([chat(n) | {key: n % 2} for n in range(4)])
        assert ja.mistral.percentiles(extra, by=key).height == 6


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


def test_a_developer_message_is_a_system_message(tmp_path):
    call = chat(messages=[{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Hi"}])
    logs = ja.read([call])
    assert logs["messages"].collect()["role"].to_list() == ["system", "user", "assistant"]
    ja.mistral.write_finetune(logs, "train.jsonl")
    assert rows_of(tmp_path / "train.jsonl")[0]["messages"][0] == {"role": "system", "content": "Be brief."}


def test_a_frame_keeps_its_time_zone():
    logs = ja.read([chat(0, "2026-03-01T23:30:00Z"), chat(1, "2026-03-02T08:00:00Z")], tz="Europe/Paris")
    for source in (logs, logs["requests"], logs["requests"].collect()):
        assert ja.mistral.usage(source, "day")["requests"].to_list() == [2]
        assert ja.mistral.usage(source)["first_request"].item() == datetime(2026, 3, 1, 23, 30, tzinfo=UTC)
    assert (
        logs["requests"].filter(pl.col("request_date") > datetime(2026, 3, 2, tzinfo=UTC)).collect().height
        == 1
    )
    of_dataset, of_frame = (ja.report(source).to_dict()["datasets"][0] for source in (logs, logs["requests"]))
    assert of_frame["metrics"] == of_dataset["metrics"]
    assert of_frame["tables"]["by_hour"] == of_dataset["tables"]["by_hour"]


@with_unpriced_calls
def test_a_frame_from_an_export_keeps_its_cost():
    ja.read(EXTRACT).write_parquet("store", prices=PRICES)
    expected = ja.mistral.usage(ja.read(EXTRACT), prices=PRICES).row(0, named=True)
    for frame in (ja.read("store")["requests"], pl.read_parquet("store/requests")):
        assert ja.mistral.usage(frame).row(0, named=True) == expected
        assert ja.report(frame).to_dict()["datasets"][0]["metrics"]["cost"] == expected["cost"]


def test_a_users_frame_may_have_our_columns_and_its_rejected_rows_are_told():
    place = {"record": 7, "file": "a.py", "line": 3}
    assert ja.read(pl.DataFrame([place | {"score": 1}]), schema="infer").accepted == 1
    assert ja.read(pl.DataFrame([place | token()])).accepted == 1
    rows = [row | place for row in right_answers(wrong=0)]
    assert ja.lean.score(ja.read(GOLD), pl.DataFrame(rows))["f1"].item() == 1
    rows[2]["category"] = "no such thing"
    with pytest.warns(UserWarning, match="1 rejected row, the first in row 3"):
        assert ja.lean.score(ja.read(GOLD), pl.DataFrame(rows))["missing"].item() == 1


@pytest.mark.parametrize("union", ["oneOf", "anyOf"])
def test_a_bad_leaf_deep_under_a_recursive_union_is_named(union):
    branches = [{"properties": {"op": {"const": op}, "of": {"$ref": "#/$defs/term"}}} for op in "abcd"]
    term = {union: [{"type": "number"}, *({"type": "object"} | branch for branch in branches)]}
    value = "x"
    for depth in range(190):
        value = {"of": value, "op": "abcd"[depth % 4]}
    schema = {"properties": {"of": {"$ref": "#/$defs/term"}}, "$defs": {"term": term}}
    issues = ja.read([{"of": value}, {"of": 1}], schema=schema).issues
    assert issues.select("code", "field").rows() == [("wrong_type", ".".join(["of"] * 191))]


def test_keys_that_vary_at_every_level_are_data(chunk_size):
    draw = random.Random(0)

    def nested(depth):
        return {f"k{draw.randrange(12)}": nested(depth - 1)} if depth else 1

    rows = [{"result": {"score": 1}} | nested(8) for _ in range(3000)]
    schema = ja.infer_schema(rows)
    assert (
        json.dumps(schema).count('"type"') < 300 and "score" in schema["properties"]["result"]["properties"]
    )
    chunk_size(20_000)
    assert ja.infer_schema(rows) == schema and ja.read(rows, schema=schema).rejected == 0


def test_without_text_no_digest_confirms_a_guess(cli, tmp_path):
    datasets = ja.read_all(
        [chat(0), chat(0), chat(1)], [token(), token(user="bob")], [line("a"), result("a")]
    )
    for name, has_text in (("full", True), ("one", False), ("other", False)):
        ja.export(*datasets, folder=name, text=has_text)
    for table, column in (
        ("requests", "content_hash"),
        ("requests", "call_hash"),
        ("user_metrics", "fingerprint"),
    ):
        each = [set(stored(tmp_path / name, table)[column].drop_nulls()) for name in ("full", "one", "other")]
        assert len(set().union(*each)) == 3 * len(each[0]) > 0
    assert (
        len({stored(tmp_path / name, "run_metrics")["fingerprint"].item() for name in ("full", "one")}) == 1
    )
    by_message = (ja.report(datasets[1], by="message", text=has_text).to_dict() for has_text in (True, False))
    assert (
        len({report["datasets"][0]["tables"]["by_message"][0]["fingerprint"] for report in by_message}) == 2
    )


@pytest.mark.parametrize(
    "words",
    [
        "export LOG -o s3://bucket/out",
        "export LOG -o gs://bucket/out --append",
        "export LOG -o s3://bucket/a.jsonl --to jsonl",
        "export LOG -o s3://bucket/a.jsonl --to finetune",
        "report LOG -o https://host/a.html",
        "validate LOG --rejects abfs://box/bad.jsonl",
        "schema LOG -o s3://bucket/schema.json",
        "report s3://bucket/logs",
    ],
)
def test_an_address_is_refused(cli, tmp_path, words):
    ending = cli(*words.replace("LOG", str(write(tmp_path / "log.jsonl", [chat()]))).split())
    assert ending.code == 2 and "://" in ending.err and "local" in ending.err
    assert [path.name for path in tmp_path.iterdir()] == ["log.jsonl"]


def test_python_hears_of_unpriced_calls_and_of_long_integers():
    logs, prices = (
        ja.read([chat(model="a"), chat(model="b")]),
        pl.DataFrame({"model": ["a"], "input": [1], "output": [1]}),
    )
    with pytest.warns(UserWarning, match="Nothing is priced for b"):
        ja.sql("SELECT r.* FROM requests r", logs, prices=prices)
    with pytest.warns(UserWarning, match="Nothing is priced for b"):
        logs.write_parquet("store", prices=prices)
    assert "Nothing is priced for b" in " ".join(ja.append([chat(2)], folder="store").notes)
    with pytest.warns(UserWarning, match="15 digits.* 1 cell of n"):
        ja.sql("SELECT n FROM records", inferred([{"n": -(10**15) - 1}, {"n": 10**15 - 1}]), output="n.csv")
