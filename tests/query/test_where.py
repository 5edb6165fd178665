"""Conditions, and keys of the user's own."""

import json
from statistics import mean

import pytest
from support import EXTRACT, GOLD, JUDGES, chat, log, rows_of, token, write

import jsonl_analytics as ja

ROWS = [
    token(n % 7, "ab" * (1 + n % 3), f"u{n // 21}", n // 7, logp=-(n % 11) / 2)
    | {"genre": "news" if n % 2 else "chat", "meta": {"width": n % 12}, "eval.step": n % 2}
    for n in range(210)
]
CALLS = [
    chat(n, f"2026-03-0{1 + n % 3}T12:00:00Z", "ab"[n % 2], metadata={"team": "xyz"[n % 3]})
    for n in range(30)
]


@pytest.fixture
def tokens(tmp_path, chunk_size):
    chunk_size(4000)
    return write(tmp_path / "log.jsonl", ROWS)


@pytest.fixture
def calls(tmp_path, chunk_size):
    chunk_size(2000)
    return write(tmp_path / "calls.jsonl", CALLS)


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("target_length > 2 -- a comment", lambda row: len(row["target"]) > 2),
        ("user IN ('u1', 'u3')", lambda row: row["user"] in ("u1", "u3")),
        ("genre = 'news'", lambda row: row["genre"] == "news"),
        ("meta.width > 9 OR LOGP = -0.5", lambda row: row["meta"]["width"] > 9 or row["logp"] == -0.5),
        ("eval.step = 1 AND target <> 'meta.width'", lambda row: row["eval.step"] == 1),
    ],
)
def test_a_condition_unselects_tokens(cli, tokens, condition, holds):
    kept = [row["logp"] for row in ROWS if holds(row)]
    report = cli("report", tokens, "--where", condition, "--json").json
    metrics = report["datasets"][0]["metrics"]
    assert (metrics["tokens"], metrics["mean_logp"]) == (len(kept), pytest.approx(mean(kept)))
    assert metrics["skipped"] == pytest.approx(1 - len(kept) / 210)
    assert f"log.jsonl: the condition unselects {210 - len(kept)} of 210 records" in report["notes"]


def test_child_rows_follow_their_record_and_issues_stay(cli, calls, tmp_path):
    calls.write_text(calls.read_text() + '{"model": \n')
    kept = ja.read(calls).where("model = 'a'", "request_date >= '2026-03-02'")
    records = [n + 1 for n in range(30) if n % 2 == 0 and n % 3]
    for table in ("requests", "messages", "bodies"):
        assert kept[table].collect()["record"].unique().to_list() == records
    assert (kept.accepted, kept.issues["line"].to_list()) == (30, [31])
    kept.write_parquet(tmp_path / "out")
    assert ja.read(tmp_path / "out", where="metadata.team = 'y'")["requests"].collect().height == 5
    assert "leaves out 15 of 30 records" in cli("report", calls, "--where", "model = 'a'").out
    assert "model = 'a'" in cli("report", tmp_path / "out", "--json").json["settings"]["where"]


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("logp >", "its end"),
        ("logp < 0 token = 1", "AND or OR"),
        ("-3 < logp <= -1", "cannot be chained"),
        ("logp", "neither true nor false"),
        ("logp < AVG(logp)", "one row at a time"),
        ("MAX(logp) < 0", "one row at a time"),
        ("ROW_NUMBER() OVER (ORDER BY logp) < 5", "one row at a time"),
        ("user > 3", "compares text with a number"),
        ("NOT correct_after", "cannot choose"),
        ("token = 0) AS x, (token = 1", "closing bracket"),
        (" ", "needs a condition"),
    ],
)
def test_a_bad_condition_is_refused_before_reading(tokens, condition, cause):
    steps = []
    with pytest.raises(ja.UsageError, match=cause):
        ja.read_all(tokens, where=condition, progress=lambda *step: steps.append(step))
    assert steps == []


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("gnere = 'news'", "did you mean 'genre'"),
        ("meta.widht = 1", "did you mean 'meta.width'"),
        ('genre = "news"', "single quotes"),
        ("genre = 'poem'", "no record of log.jsonl meets it"),
        ("Correct_After IS NULL", "cannot choose"),
        ("CAST(genre AS INT) = 1", "conversion"),
    ],
)
def test_what_only_the_rows_can_show(cli, tokens, condition, cause):
    result = cli("report", tokens, "--where", condition)
    assert (result.code, cause in result.err) == (2, True), result.err


@pytest.mark.parametrize(
    ("values", "keys"),
    [
        ([10, 9, None], [9, 10, None]),
        ([1, 0.5], [0.5, 1.0]),
        ([True, False], [False, True]),
        (["1.10", "1.1", "007"], ["007", "1.1", "1.10"]),
        ([7, "n/a"], ["7", "n/a"]),
        ([2**63, 2**63 + 1], [str(2**63), str(2**63 + 1)]),
        ([[1], {"k": "x"}], ["[1]", '{"k":"x"}']),
    ],
)
def test_a_key_keeps_its_type(tmp_path, values, keys):
    rows = [token(n) | {"k": value, "other": {"k": "text"}} for n, value in enumerate(values)]
    run = ja.read(write(tmp_path / "log", rows))
    for source in (run, run["tokens"]):
        found = ja.lmchallenge.metrics(source, "k")["k"].to_list()
        assert json.dumps(found) == json.dumps(keys)


def test_a_key_that_is_also_summed_is_shown(cli, calls):
    lines = cli("report", calls, "--by", "prompt_tokens").out.split("By prompt_tokens\n")[1].splitlines()
    assert lines[2].split()[:3] == ["100", "30", "3,000"]


@pytest.mark.parametrize("key", ["metric", "baseline", "cost", "label", "requests", "share"])
def test_a_key_may_have_the_name_of_one_of_our_results(cli, tmp_path, key):
    path = write(tmp_path / "calls", [chat(n) | {key: 2025 + n % 2} for n in range(4)])
    lines = cli("report", path, "--by", key).out.split(f"By {key}\n")[1].splitlines()
    assert [line.split()[:2] for line in lines[2:4]] == [["2025", "2"], ["2026", "2"]]


def test_among_several_formats_a_condition_need_fit_only_one(cli):
    report = cli("report", GOLD, EXTRACT, "--where", "source = 'ProofNet'", "--json").json
    problems = sum(row["source"] == "ProofNet" for row in rows_of(GOLD))
    assert report["datasets"][0]["metrics"]["problems"] == problems
    assert any(note.startswith("extract.zip: a condition is not applied") for note in report["notes"])


def test_without_text_a_condition_is_not_quoted(cli, tokens):
    result = cli("report", tokens, "--where", "user = 'u1'", "--no-text", "--json")
    assert result.code == 0 and "u1" not in result.out
    assert cli("report", tokens, "--by", "genre", "--no-text").code == 2


def test_compare_and_show(cli, tokens, tmp_path):
    better = write(tmp_path / "better", [row | {"logp": row["logp"] / 2} for row in ROWS])
    news = [row["logp"] for row in ROWS if row["genre"] == "news"]
    found = cli("compare", tokens, better, "--where", "genre = 'news'", "--json").json["metrics"]["mean_logp"]
    assert (found["tokens"], found["difference"]) == (105, pytest.approx(-mean(news) / 2))
    changes = ja.lmchallenge.changes(ja.read(tokens), ja.read(better), "genre").filter(genre="news")
    assert changes["difference"].item() == pytest.approx(-mean(news) / 2)
    assert "biases" in cli("compare", tokens, better, "--where", "logp < -1").out
    shown = cli("show", log("3gram.we"), "--where", "message = 2", "--limit", "0").out
    assert "message 2," in shown and "message 1," not in shown


def test_score_on_some_problems_is_as_on_files_of_them(cli, tmp_path):
    problems = [row for row in rows_of(GOLD) if row["source"] == "ProofNet"]
    ids = {row["id"] for row in problems}
    gold = write(tmp_path / "gold", problems)
    judge = write(tmp_path / JUDGES[0].name, [row for row in rows_of(JUDGES[0]) if row["id"] in ids])
    (expected,) = cli("score", gold, judge, "--json").json["judges"]
    conditions = ("--where", "source = 'ProofNet'", "--where", f"judge = '{expected['name']}'")
    (found,) = cli("score", GOLD, *JUDGES, *conditions, "--json").json["judges"]
    assert found["metrics"] == expected["metrics"]
    assert "count as wrong" in cli("score", GOLD, *JUDGES, "--where", "category = 'domain_mismatch'").err


@pytest.mark.parametrize(
    "condition",
    [
        "request_date >= 2026-03-02",
        "CAST(request_date AS DATE) = 3/2/2026",
        "request_date>1772582400",
        '9 <= "request_date"',
        "request_date between 1 and 5",
    ],
)
def test_a_time_is_not_compared_with_a_number(cli, calls, condition):
    query = f"SELECT COUNT(*) FROM requests WHERE {condition}"
    for result in (cli("report", calls, "--where", condition), cli("sql", query, calls)):
        assert result.code == 2 and "'2026-03-01'" in result.err


def test_what_only_looks_like_a_slip_is_run(calls):
    logs = ja.read(calls)
    condition = "metadata->>'team' > 'x' AND model <> '1 < 2 < 3' AND hour_of_day = 12 AND day < '2026-03-03'"
    assert logs.where(condition)["requests"].collect().height == 10
    with pytest.raises(ja.UsageError, match="hour is a time"):
        logs.where("hour >= 9")
    with pytest.raises(ja.UsageError, match="metadata->>'team'"):
        logs.sql("SELECT metadata.team FROM requests")


def test_an_export_says_that_it_lacks_records(cli, calls, tmp_path):
    ja.read(calls, where="model = 'a'").write_parquet(tmp_path / "out")
    assert "the export was made without 15 accepted records" in cli("report", tmp_path / "out").out
