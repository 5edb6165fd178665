"""Many candidates against one baseline."""

import random
import re
import shutil
from itertools import combinations

import polars as pl
import pytest
from scipy import stats
from support import SAMPLES, log, rows_of, token, write

import jsonl_analytics as ja
from jsonl_analytics.run_names import natural_order, step_in

USERS, TOKENS = 12, 6


def scores(seed, gain=0.0):
    """By user. The text's difficulty is the same for every seed."""
    text, noise = random.Random(0), random.Random(seed)
    return [[text.gauss(-6, 1) + gain + noise.gauss(0, 0.3) for _ in range(TOKENS)] for _ in range(USERS)]


def rows(by_user, **more):
    return [
        token(at, f"w{at}", f"u{user}", logp=logp, genre="ab"[at % 2], **more)
        for user, logps in enumerate(by_user)
        for at, logp in enumerate(logps)
    ]


def p_value(one, other, tokens=slice(None)):
    """With clusters of one size, the jackknife is the t test of their means."""
    return stats.ttest_rel(*([sum(logps[tokens]) for logps in side] for side in (one, other))).pvalue


def holm(p_values, family=None):
    order = sorted(p_values)
    family = family or len(order)
    steps = [min(1, p * (family - at)) for at, p in enumerate(order)]
    return [max(steps[: order.index(p) + 1]) for p in p_values]


GAINS = {"step-1000": 0.0, "step-200": -0.4, "step-3000": 0.5, "step-4000": 0.49, "step-50": 0.08}
RUNS = {"base": scores(1)} | {name: scores(at + 2, gain) for at, (name, gain) in enumerate(GAINS.items())}
NATURAL = ["step-50", "step-200", "step-1000", "step-3000", "step-4000"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for name, run in RUNS.items():
        write(tmp_path / "runs" / f"{name}.jsonl", rows(run))
    return tmp_path / "runs"


def test_p_values_against_scipy(cli, folder):
    result = cli("compare", "runs/base.jsonl", "runs", "--json").json
    assert [candidate["name"] for candidate in result["candidates"]] == [f"{name}.jsonl" for name in NATURAL]
    assert "metrics" not in result
    raw = [p_value(RUNS["base"], RUNS[name]) for name in NATURAL]
    tests = [candidate["metrics"]["mean_logp"] for candidate in result["candidates"]]
    assert [test["p_value"] for test in tests] == pytest.approx(raw, rel=1e-6)
    assert [test["p_adjusted"] for test in tests] == pytest.approx(holm(raw), rel=1e-6)
    assert [test["verdict"] != "no clear difference" for test in tests] == [p < 0.05 for p in holm(raw)]


def test_the_leaderboard_has_each_run_with_its_own_interval(folder):
    board = ja.lmchallenge.leaderboard(ja.read(folder / "base.jsonl"), ja.read(folder))
    best_first = sorted(RUNS, key=lambda name: -sum(map(sum, RUNS[name])))
    assert board["run"].to_list() == [f"{name}.jsonl" for name in best_first]
    assert board["rank"].to_list() == [1, 2, 3, 4, 5, 6]
    to_best = holm([p_value(RUNS[best_first[0]], RUNS[name]) for name in best_first[1:]], family=15)
    assert board["tied_with_best"].to_list() == [True, *(p >= 0.05 for p in to_best)]
    assert board["tied_with_best"].sum() == 2
    for name, low, high in board.select("run", "mean_logp_low", "mean_logp_high").rows():
        means = [sum(logps) / TOKENS for logps in RUNS[name.removesuffix(".jsonl")]]
        assert (low, high) == pytest.approx(tuple(stats.ttest_1samp(means, 0).confidence_interval()))


def test_ten_equal_runs_seldom_raise_an_alarm():
    """Our correction and ranking, on SciPy's p-values, since reading 10,000 logs would take minutes."""
    import numpy as np

    from jsonl_analytics.comparing.standings import RUN_INTERVALS, Lead, leaderboard
    from jsonl_analytics.stats import intervals

    trials, verdicts, ties, uncorrected = 400, 0, 0, 0
    for runs in np.random.default_rng(7).normal(size=(trials, 10, 20)):
        p = stats.ttest_rel(runs[:, None], runs[None, :] + np.eye(10)[..., None] * runs, axis=2).pvalue
        gains = runs.mean(axis=1) - runs[0].mean()
        tests = [
            {"run": str(at), "metric": "m", "difference": gains[at], "p_value": p[0, at], "pairs": 20}
            | {"verdict": intervals.verdict(gains[at], p[0, at], 20)}
            | dict.fromkeys(["baseline", "candidate", "low", "high", *RUN_INTERVALS], 0.0)
            for at in range(1, 10)
        ]
        lead = Lead("m", 1, lambda one, other, p=p: p[int(one), int(other)])
        board = leaderboard("0", intervals.corrected(pl.DataFrame(tests)), lead, "pairs")
        verdicts += board["verdict"].is_in(["better", "worse"]).any()
        ties += not board["tied_with_best"].all()
        uncorrected += (p[0, 1:] < 0.05).any()
    assert verdicts / trials < 0.06 and ties / trials < 0.07 and uncorrected / trials > 0.2


def test_the_gate_follows_the_adjusted_p_and_names_each_failure(cli, folder):
    write(folder / "step-9.jsonl", rows(scores(30, -1)))
    failed = cli("compare", "runs/base.jsonl", "runs", "--fail-if-worse", "entropy", "--json")
    assert failed.code == 1
    assert [reason.split(":")[0] for reason in failed.json["reasons"]] == ["step-9.jsonl", "step-200.jsonl"]

    slightly = next(
        run for seed in range(99) if 0.03 < p_value(RUNS["base"], run := scores(seed, -0.1)) < 0.05
    )
    write(folder / "slightly.jsonl", rows(slightly))
    gate = ("compare", "runs/base.jsonl", "runs/slightly.jsonl", "--fail-if-worse", "entropy")
    assert (cli(*gate).code, cli(*gate, "runs/step-1000.jsonl").code) == (1, 0)


@pytest.mark.parametrize("schema", [(), ("--schema", "infer", "--on", "user", "--on", "token")])
def test_an_empty_log_does_not_slip_through_the_gate(cli, folder, schema):
    (folder / "step-200.jsonl").write_text("")
    metric = "logp" if schema else "entropy"
    result = cli("compare", "runs/base.jsonl", "runs", "--fail-if-worse", metric, *schema)
    assert result.code == 1 and "step-200.jsonl was not judged" in result.out
    assert (
        cli(
            "compare", "runs/base.jsonl", "runs", "--fail-if-worse", metric, *schema, "--allow", "skipped_log"
        ).code
        == 0
    )


def test_a_run_cannot_rise_by_leaving_out_its_hard_tokens(cli, folder):
    shy = [row | {"logp": row["logp"] if row["logp"] > -5.5 else None} for row in rows(RUNS["base"])]
    write(folder / "shy.jsonl", shy)
    result = cli("compare", "runs/base.jsonl", "runs/shy.jsonl", "runs/step-3000.jsonl", "--json").json
    assert result["tables"]["leaderboard"][0]["run"] == "step-3000.jsonl"
    assert any("ranked by their paired difference" in note for note in result["notes"])


def test_a_run_that_stopped_early_gets_no_rank(cli, folder):
    write(folder / "early.jsonl", rows(scores(9, 1))[:12])
    result = cli("compare", "runs/base.jsonl", "runs", "--common", "-o", "board.csv")
    board = pl.read_csv("board.csv")
    assert board.select("run", "rank", "paired").row(-1) == ("early.jsonl", None, 12)
    assert board["tied_with_best"].sum() == 2 and "No rank for early.jsonl" in result.err


def test_own_results_that_could_mislead_are_named(cli, tmp_path):
    right = {"base": lambda n: n % 2 == 0, "good": lambda n: n % 4 > 0, "shy": lambda n: n < 5 or None}
    results = [
        {"model": model, "id": n, "correct": is_right(n), "loss": at + n / 9, "passed": n or "error"}
        for at, (model, is_right) in enumerate(right.items())
        for n in range(20)
    ]
    words = (
        write(tmp_path / "all.jsonl", results),
        "--schema",
        "infer",
        "--on",
        "id",
        "--runs",
        "model=base",
    )
    result = cli("compare", *words, "--json").json
    assert [row["rank"] for row in result["tables"]["leaderboard"]] == [1, 2, None]
    for said in ("correct on 5 of 20 pairs", "No mean for passed", "A higher loss counts as better"):
        assert said in " ".join(result["notes"])
    assert "mixed types" in cli("compare", *words, "--fail-if-worse", "passed").err


def test_any_order_and_any_chunks_give_the_same_board(folder, chunk_size):
    expected = ja.lmchallenge.leaderboard(ja.read(folder / "base.jsonl"), ja.read(folder))
    write(folder / "step-3000.jsonl", rows(RUNS["step-3000"])[::-1])
    write(folder / "step-4000.jsonl", rows(RUNS["step-4000"], padding="x" * 70))
    chunk_size(700)
    result = ja.lmchallenge.leaderboard(ja.read(folder / "base.jsonl"), [ja.read(folder)])
    assert result.to_dicts() == [pytest.approx(row) for row in expected.to_dicts()]


def test_the_baseline_is_read_once(folder):
    baseline = ja.read(folder / "base.jsonl")
    (others,) = ja.read_all(folder, apart_from=baseline)
    assert others.records == 5 * USERS * TOKENS


@pytest.mark.parametrize("schema", [(), ("--schema", "infer", "--on", "user", "--on", "token")])
def test_one_file_split_by_a_key_is_the_same_as_its_runs_apart(cli, folder, chunk_size, schema):
    together = [row for same in zip(*(rows(run, model=name) for name, run in RUNS.items())) for row in same]  # noqa: B905
    write(folder.parent / "all.jsonl", together)
    apart = cli("compare", "runs/base.jsonl", "runs", "--json", "--by", "genre", *schema).json
    chunk_size(9000)
    split = cli("compare", "all.jsonl", "--runs", "model=base", "--json", "--by", "genre", *schema).json
    for name in ("leaderboard", "by_genre"):
        expected = [pytest.approx(row | {"run": row["run"][:-6]}) for row in apart["tables"][name]]
        assert split["tables"][name] == expected


def test_each_run_of_a_split_file_gets_its_own_fit(tmp_path):
    both = [row | {"n": name} for name in ("2gram", "3gram") for row in rows_of(log(f"{name}.wr"))]
    split = ja.lmchallenge.leaderboard(ja.read(write(tmp_path / "all.jsonl", both)), runs="n=2gram")
    apart = ja.lmchallenge.leaderboard(ja.read(log("2gram.wr")), ja.read(log("3gram.wr")))
    assert split.drop("run").to_dicts() == [pytest.approx(row) for row in apart.drop("run").to_dicts()]
    assert split["metric"][0] == "reranking_heldout_accuracy"


def test_the_warnings_of_a_split_file_count_against_their_own_run(cli, tmp_path):
    bad = [row | {"logp": 0.5} for row in rows(RUNS["base"], model="bad")]
    path = write(tmp_path / "all.jsonl", rows(RUNS["base"], model="base") + bad)
    result = cli("compare", path, "--runs", "model=base", "--fail-if-worse", "entropy")
    assert result.code == 1 and "72 positive_logp warnings and the baseline 0" in result.out


def test_differences_by_group_against_scipy(folder):
    old, new = (ja.read(folder / f"{name}.jsonl") for name in ("base", "step-50"))
    groups = ja.lmchallenge.compare(old, new, by="genre").filter(metric="mean_logp")
    raw = [p_value(RUNS["base"], RUNS["step-50"], slice(at, None, 2)) for at in (0, 1)]
    assert groups["genre"].to_list() == ["a", "b"]
    assert groups["p_value"].to_list() == pytest.approx(raw)
    assert groups["p_adjusted"].to_list() == pytest.approx(holm(raw))

    old, new = (ja.read(folder / f"{name}.jsonl", schema="infer") for name in ("base", "step-50"))
    groups = ja.custom.compare(old, new, ["user", "token"], by="genre").filter(metric="logp")
    halves = [
        [[v for logps in RUNS[name] for v in logps[at::2]] for name in ("base", "step-50")] for at in (0, 1)
    ]
    assert groups["p_value"].to_list() == pytest.approx([stats.ttest_rel(*two).pvalue for two in halves])


def test_own_metrics_rank_either_way_and_keep_their_names(tmp_path):
    for name, shift in {"a": 0, "b": 1, "c": 2}.items():
        write(
            tmp_path / f"{name}.jsonl",
            [{"id": n, "rank": n % 3 + shift, "score": n - shift} for n in range(9)],
        )
    runs = ja.read(tmp_path / "b.jsonl", schema="infer"), ja.read(tmp_path, schema="infer")
    assert ja.custom.leaderboard(*runs, on="id")["run"].to_list() == ["a.jsonl", "b.jsonl", "c.jsonl"]
    board = ja.custom.leaderboard(*runs, on="id", rank_by="rank")
    assert board.select("rank", "rank_").rows() == [(1, 3.0), (2, 2.0), (3, 1.0)]
    assert (
        ja.custom.leaderboard(*runs, on="id", rank_by="rank", lower_is_better="rank")["run"][0] == "a.jsonl"
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["runs/base.jsonl"], "give a candidate"),
        (["runs", "--runs", "genre"], "--runs model=small"),
        (["runs/base.jsonl", "--runs", "genre=c"], "use one of a, b"),
        (["runs/base.jsonl", "--runs", "gnre=a"], "did you mean 'genre'"),
        (["runs/base.jsonl", "--runs", "message=0"], "there is no candidate"),
        (["runs/base.jsonl", "runs", "--rank-by", "mrr"], "no such metric"),
        (["runs/base.jsonl", "runs", "--by", "logp"], "is a result"),
    ],
)
def test_misuse(cli, folder, words, message):
    result = cli("compare", *words)
    assert result.code == 2 and message in result.err


def test_different_models_are_never_pooled(cli, folder):
    shutil.copytree(folder, "others")
    refused = cli("compare", "runs", "others")
    assert refused.code == 2 and "runs of the same text" in refused.err and "--merge" not in refused.err
    pooled = cli("compare", "runs", "others", "--merge", "--common")
    assert pooled.code == 2 and "not shards" in pooled.err
    assert "not shards" in " ".join(cli("report", "runs", "--merge", "--json").json["notes"])


def test_shards_are_pooled_on_request(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("base", "step-3000"):
        (tmp_path / name).mkdir()
        for at in range(3):
            write(tmp_path / name / f"part-{at}.jsonl", rows(RUNS[name])[at * 24 : at * 24 + 24])
    assert "--merge" in cli("compare", "base", "step-3000").err
    whole = write(tmp_path / "whole.jsonl", rows(RUNS["base"]))
    assert "one shard of a run" in cli("compare", whole, "step-3000").err
    result = cli("compare", "base", "step-3000", "--merge", "--json").json
    assert [candidate["name"] for candidate in result["datasets"]] == ["base", "step-3000"]
    assert result["metrics"]["entropy"]["p_value"] == pytest.approx(p_value(RUNS["base"], RUNS["step-3000"]))


def test_another_text_gets_no_hint_and_passes_no_gate(cli, folder):
    other = [row | {"target": "x"} if row["token"] else row for row in rows(RUNS["step-3000"])]
    words = ("compare", "runs/base.jsonl", write(folder / "other.jsonl", other))
    assert "--common" not in cli(*words).err
    assert cli(*words, "--common", "--fail-if-worse", "entropy").code == 1


def test_keystroke_savings_by_typing_each_word():
    typed = saved = 0
    for row in rows_of(log("3gram.wc")):
        word = row["target"]
        offered = (at for at, words in enumerate(row["completions"]) if word[at:] in words[:2])
        presses = next(offered, len(word)) + 1
        typed, saved = typed + len(word) + 1, saved + len(word) + 1 - presses
    result = ja.lmchallenge.metrics(ja.read(log("3gram.wc"))).row(0, named=True)
    assert result["keystroke_savings"] == pytest.approx(saved / typed)
    assert result["keystroke_savings_low"] < saved / typed < result["keystroke_savings_high"]
    paired = ja.lmchallenge.compare(ja.read(log("2gram.wc")), ja.read(log("3gram.wc")))
    assert paired.filter(metric="keystroke_savings")["candidate"].item() == pytest.approx(saved / typed)


def test_a_log_of_next_words_only_says_that_completion_means_little(cli, tmp_path):
    first = [row | {"completions": row["completions"][:1]} for row in rows_of(log("3gram.wc"))]
    path = write(tmp_path / "next.jsonl", first)
    for words in (["report", path], ["compare", log("2gram.wc"), path]):
        assert "next-word predictions only" in " ".join(cli(*words, "--json").json["notes"])
    assert "next-word" not in " ".join(cli("report", log("3gram.wc"), "--json").json["notes"])


@pytest.mark.parametrize("is_one_row", [True, False])
def test_show_chooses_the_challenge_of_a_mixed_log(cli, tmp_path, is_one_row):
    payloads = [{"logp": -9.0}, {"completions": [["word"]]}]
    mixed = (
        [token(**payloads[0], **payloads[1])] if is_one_row else [token(**payload) for payload in payloads]
    )
    path = write(tmp_path / "mixed.jsonl", mixed)
    assert cli("show", path, "--challenge", "entropy").out.splitlines()[-1] == "[-word-]"
    assert cli("show", path, "--challenge", "wc").out.splitlines()[-1] == "[+word+]"
    assert "no token" in cli("show", path, "--challenge", "reranking").err


def test_many_runs_get_a_row_each_and_a_curve():
    report = ja.report(ja.read(SAMPLES / "checkpoints"))
    starts = [line.split()[0] for line in str(report).splitlines() if re.match(r"step-\d+\.", line)]
    assert starts[:5] == [f"step-{n}.jsonl.gz" for n in (200, 500, 1000, 2000, 4000)]
    curve = report.charts["curve_mean_logp"].to_dict()
    points = curve["data"]["values"]
    assert [point["key"] for point in points] == [200, 500, 1000, 2000, 4000]


def test_names():
    names = ["a", "Step-9.jsonl", "step-10.jsonl", "step-500", "step-2k", "step-2500"]
    assert all(natural_order(one) < natural_order(other) for one, other in combinations(names, 2))
    assert step_in("llama/checkpoint-1.5k/run.jsonl.gz").number == 1500
    assert [step_in(name) for name in ("3gram.we.jsonl", "seed-2.jsonl", "footstep-2")] == [None] * 3
