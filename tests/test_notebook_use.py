"""What a notebook needs: expressions, tables by name, and errors in Python's words."""

import json
from collections import Counter

import polars as pl
import pytest
from support import GOLD, JUDGES, SAMPLES, chat, contents, rows_of, token, write

import jsonl_analytics as ja

CHECKPOINTS = SAMPLES / "checkpoints"


def test_where_takes_an_expression_on_columns_and_extra_keys():
    calls = ja.read([chat(n, model=f"m{n % 2}") | {"team": n % 3} for n in range(12)])
    kept = calls.where(pl.col("model") == "m1", pl.col("team") > 0)
    assert kept["requests"].collect()["line"].to_list() == [n + 1 for n in range(12) if n % 2 and n % 3]
    assert kept["messages"].collect()["record"].n_unique() == 4
    for expression in (pl.col("line") > pl.col("line").mean(), pl.all().is_not_null(), pl.col("line")):
        with pytest.raises(ja.UsageError, match="the expression"):
            calls.where(expression)


def test_an_export_does_not_store_the_values_in_an_expression(tmp_path):
    records = ja.read([{"who": name} for name in ("pat@example.org", "sam", "kim")], schema="infer")
    records.where(pl.col("who").is_in(["pat@example.org", "sam"])).write_parquet(tmp_path / "out")
    assert b"pat@" not in (tmp_path / "out" / "manifest.json").read_bytes()
    before = contents(tmp_path / "out")
    with pytest.raises(ja.UsageError, match="a Polars expression"):
        ja.append(write(tmp_path / "more.jsonl", [{"who": "kim"}]), folder=tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_a_condition_on_run_alone_picks_runs():
    runs, name = ja.read(CHECKPOINTS), "step-500.jsonl.gz"
    alone = ja.lmchallenge.metrics(ja.read(CHECKPOINTS / name))
    for condition in (f"run = '{name}'", pl.col("run") == name):
        assert ja.lmchallenge.metrics(runs.where(condition)).equals(alone)
    assert ja.lm_eval.scores(ja.read(SAMPLES / "lm-eval").where("run LIKE '%small'"))["run"].n_unique() == 1
    with pytest.raises(ja.UsageError, match="no run meets it; the runs are step-"):
        runs.where("run = 'step-500'")
    with pytest.raises(ja.UsageError, match="by itself"):
        runs.where(f"run = '{name}' AND logp < -1")


@pytest.mark.parametrize("run", ["a.jsonl", "b.jsonl"])
def test_picking_a_run_does_not_hide_an_unreadable_file_from_a_gate(cli, tmp_path, run):
    for name in ("a.jsonl", "b.jsonl"):
        write(tmp_path / name, [token()])
    (tmp_path / "z.jsonl").write_text("<html>")
    assert cli("report", tmp_path, "--where", f"run = '{run}'", "--fail-if", "tokens < 1").code != 0


def test_summary_tables_and_costs_need_no_export():
    calls = ja.read([chat(n, f"2026-03-0{1 + n // 3}T12:00:00Z") for n in range(5)])
    assert "daily_usage" in calls and calls["daily_usage"].collect()["requests"].to_list() == [3, 2]
    prices = pl.DataFrame({"model": ["m"], "input": [1e6], "output": [2e6]})
    cost, by_hand = calls.sql(
        "SELECT SUM(cost), SUM(prompt_tokens + 2 * completion_tokens) FROM requests", prices=prices
    ).row(0)
    assert cost == by_hand > 0


def test_the_tables_of_a_report_are_those_of_its_json():
    report = ja.report(ja.read(GOLD), by="source")
    in_json = report.to_dict()["datasets"][0]["tables"]
    assert set(report.tables) == {"metrics", *in_json}
    assert all(json.loads(report.tables[name].write_json()) == rows for name, rows in in_json.items())


def test_a_target_named_like_a_file_says_how_to_get_one(tmp_path):
    with pytest.warns(UserWarning, match='folder of tables.*output="problems.parquet"'):
        ja.read(GOLD).write_parquet(tmp_path / "out.parquet")


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        ("--where a > 1: no column 'a'", """where="a > 1": no column 'a'"""),
        ("pass --overwrite, or --schema infer", 'pass overwrite=True, or schema="infer"'),
        ("leave out --by or --no-text", "leave out by= or text=False"),
        ("--pass-at 3: too few", "pass_at=3: too few"),
        ("logs--merge.jsonl: no such file", "logs--merge.jsonl: no such file"),
    ],
)
def test_an_error_names_keywords_in_python_and_flags_on_the_command_line(message, in_python):
    error = ja.UsageError(message)
    assert (str(error), error.for_command_line) == (in_python, message)


def test_a_frame_of_labels_is_scored_against_a_file_of_verdicts():
    expected = ja.lean.score(ja.read(GOLD), ja.read(JUDGES[0]))
    labels = pl.DataFrame(rows_of(GOLD))
    for frame in (labels, ja.read(GOLD)["problems"]):
        assert ja.lean.score(frame, JUDGES[0]).equals(expected)
    with pytest.raises(ja.InputError, match="rejected"):
        ja.lean.score(labels.select("id", "error_primary"), JUDGES[0])


def test_confusion_counts_each_problem_once():
    expected = Counter()
    for problem in rows_of(GOLD):
        named = [
            row["category"]
            for row in rows_of(JUDGES[0])
            if (row["id"], row["verdict"]) == (problem["id"], "YES")
        ]
        answer = "several" if len(named) > 1 else named[0] if named else "clean"
        expected[problem["error_primary"] or "clean", answer] += 1
    cells = ja.lean.confusion(ja.read(GOLD), JUDGES[0]).filter(pl.col("problems") > 0)
    assert {(label, answer): count for _, label, answer, count in cells.rows()} == expected


def test_the_chart_of_users_has_the_intervals_of_the_metrics_by_user():
    run = ja.read(SAMPLES / "lmchallenge" / "3gram.we.jsonl.gz")
    by_user = ja.lmchallenge.metrics(run, by="user")["user_id", "mean_logp_low", "mean_logp_high"].rows()
    points = ja.report(run).charts["users_mean_logp"].data["values"]
    assert {point["key"]: (point["low"], point["high"]) for point in points} == {
        user: pytest.approx((low, high), abs=1e-4) for user, low, high in by_user
    }
