"""The output of lm-evaluation-harness. Its results files and SciPy have the right answers."""

import json
import math
import shutil

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import f1_score, matthews_corrcoef
from support import SAMPLES, rows_of, write

import jsonl_analytics as ja

OUT = SAMPLES / "lm-eval"
SMALL, MEDIUM, LARGE = (OUT / f"acme__{size}" for size in ("small", "medium", "large"))
LATER = "2027-01-01T00-00-00.000001"


def close(expected):
    return pytest.approx(expected, rel=1e-9)


def results_of(folder):
    return json.loads(next(folder.glob("results*")).read_bytes())


def samples_of(folder, task):
    return rows_of(next(folder.glob(f"samples_{task}_2*")))


def reported(folder):
    results = results_of(folder)["results"]
    return {
        (task, *key.split(",")[::-1]): value
        for task in results
        for key, value in results[task].items()
        if "," in key and "_stderr" not in key
    }


def values(scores):
    return {row[:3]: row[3] for row in scores.select("task", "filter", "metric", "value").rows()}


def copied(source, target, time=LATER, tasks=None, change_results=None, change_rows=None):
    """Write some of a model's tasks again, as an evaluation at another time."""
    target.mkdir(parents=True, exist_ok=True)
    results = results_of(source)
    if tasks:
        results["results"] = {task: results["results"][task] for task in tasks}
    for task in results["results"].keys() - {"quiz"}:
        rows = samples_of(source, task)
        write(target / f"samples_{task}_{time}.jsonl", change_rows(task, rows) if change_rows else rows)
    if change_results:
        change_results(results)
    (target / f"results_{time}.json").write_text(json.dumps(results, indent=2))
    return target


@pytest.fixture(scope="module")
def by_task():
    return ja.lm_eval.compare(ja.read(SMALL), ja.read(OUT))


def test_every_score_equals_the_results_file(tmp_path, chunk_size):
    chunk_size(20_000)
    output = ja.read(OUT)
    assert ja.validate(output, strict=True) and output.records == 636
    output.write_parquet(tmp_path / "store")
    stored = pl.read_parquet(tmp_path / "store" / "scores")
    for scores in (ja.lm_eval.scores(output), ja.lm_eval.scores(ja.read(tmp_path / "store")), stored):
        assert scores["is_recomputed"].all() and not scores["low"].has_nulls()
        for folder in (SMALL, MEDIUM, LARGE):
            assert values(scores.filter(run=folder.name)) == close(reported(folder))


def test_the_tests_are_those_of_scipy(by_task):
    def row(task, metric):
        return by_task.filter(run=MEDIUM.name, task=task, metric=metric).row(0, named=True)

    def logged(task, metric):
        return (np.array([sample[metric] for sample in samples_of(run, task)]) for run in (SMALL, MEDIUM))

    old, new = logged("lastword", "perplexity")
    test, perplexity = stats.ttest_rel(old, new), row("lastword", "perplexity")
    ends = [math.exp(-old.mean()) * math.expm1(end) for end in test.confidence_interval()]
    assert [perplexity[key] for key in ("p_value", "low", "high")] == close([test.pvalue, *ends])
    assert perplexity["verdict"] == "better"

    old, new = logged("lastword", "acc")
    assert row("lastword", "acc")["p_value"] == close(stats.binomtest(sum(new > old), sum(new != old)).pvalue)

    statistics = {
        ("prose", "bits_per_byte"): lambda pairs: -pairs[:, 0].sum() / pairs[:, 1].sum() / math.log(2),
        ("agree", "f1"): lambda pairs: f1_score(*pairs.T),
        ("agree", "mcc"): lambda pairs: matthews_corrcoef(*pairs.T),
    }
    for (task, metric), statistic in statistics.items():
        old, new = logged(task, metric)
        left_out = [
            statistic(np.delete(new, at, 0)) - statistic(np.delete(old, at, 0)) for at in range(len(old))
        ]
        t = (statistic(new) - statistic(old)) / math.sqrt((len(old) - 1) * np.var(left_out))
        assert row(task, metric)["p_value"] == pytest.approx(2 * stats.t.sf(abs(t), len(old) - 1), rel=1e-6)


def test_each_metric_is_corrected_over_its_tasks_and_the_candidates(by_task):
    tests = by_task.filter(metric="acc").sort("p_value")
    steps = tests["p_value"].to_numpy() * np.arange(12, 0, -1)
    assert tests["p_adjusted"].to_list() == close(np.minimum(np.maximum.accumulate(steps), 1).tolist())


def test_the_gate_judges_each_task_in_its_direction(cli):
    assert cli("compare", SMALL, LARGE, "--fail-if-worse", "perplexity", "--fail-if-worse", "acc").code == 0
    failed = cli("compare", LARGE, SMALL, "--fail-if-worse", "perplexity", "--json")
    assert failed.code == 1 and "perplexity on lastword is significantly worse" in failed.json["reasons"][0]
    assert "did you mean 'acc'" in cli("compare", SMALL, LARGE, "--fail-if-worse", "ac").err


def test_the_table_for_a_paper(cli, tmp_path):
    assert "acme__small is the baseline" in cli("compare", OUT, "-o", tmp_path / "table.md").err
    small = reported(SMALL)
    main = (
        ("sums", "strict-match", "exact_match"),
        *((task, "none", "acc") for task in ("lastword", "agree", "quiz")),
    )
    text = (tmp_path / "table.md").read_text()
    assert f"| 292.85 | 43.33% | 28.57% | {np.mean([small[key] for key in main]):.2%} |" in text
    assert "| **28.46\\*** | **80.00%** | **82.86%\\*** |" in text and "Holm" in text


def test_the_latest_evaluation_counts_in_a_read_and_in_an_append(tmp_path):
    folder, store = shutil.copytree(SMALL, tmp_path / "model"), tmp_path / "store"
    ja.append(folder, folder=store)
    copied(LARGE, folder, tasks=["lastword"], change_results=lambda results: results.pop("model_name"))
    copied(SMALL, folder, time="2027-02-02T00-00-00", tasks=["prose"])  # The same samples once more.
    ja.append(folder, folder=store)
    assert not ja.append(folder, folder=store).changed
    expected = reported(SMALL) | {
        key: value for key, value in reported(LARGE).items() if key[0] == "lastword"
    }
    for output in (ja.read(folder), ja.read(store)):
        assert values(ja.lm_eval.scores(output)) == close(expected)
        assert ja.validate(output, strict=True) and "samples_lastword_2026" in output.notes()[0]
    for table, superseded in (("samples", 52), ("results", 5)):
        assert pl.read_parquet(store / table).filter(~pl.col("is_latest")).height == superseded


def test_samples_that_stop_short_fail_until_an_append_has_the_rest(tmp_path):
    folder = copied(LARGE, tmp_path / "model", tasks=["lastword"], change_rows=lambda _, rows: rows[:35])
    ja.append(folder, folder=tmp_path / "store")
    for output in (ja.read(folder), ja.read(tmp_path / "store")):
        assert "lastword has 35 samples" in ja.validate(output, max_rejected="100%").reasons[0]
        assert ja.compare(output, ja.read(folder), fail_if_worse="acc").passed is False
    ja.append(copied(LARGE, folder, tasks=["lastword"]), folder=tmp_path / "store")
    assert ja.validate(ja.read(tmp_path / "store"), strict=True)


@pytest.mark.parametrize("task", ["lastword", "quiz"])
def test_another_value_than_the_reported_one_fails(tmp_path, task):
    folder = copied(
        SMALL, tmp_path, change_results=lambda results: results["results"][task].update({"acc,none": 0.9})
    )
    assert ja.read(folder).issues.select("code", "field").rows() == [("different_score", task)]


def test_a_group_may_weigh_its_tasks_equally(tmp_path):
    means = {"acc,none": (0.2 + 0.35 + 0.275) / 3}
    folder = copied(SMALL, tmp_path, change_results=lambda results: results["results"]["quiz"].update(means))
    row = ja.lm_eval.scores(ja.read(folder)).filter(task="quiz", metric="acc").row(0, named=True)
    assert row["is_recomputed"] and row["value"] == close(means["acc,none"])


def test_a_metric_that_cannot_be_recomputed_is_shown_as_reported(tmp_path):
    def with_bleu(results):
        results["results"]["lastword"] |= {"bleu,none": 12.5, "acc,none": 0.9}
        results["configs"]["lastword"]["metric_list"][1]["aggregation"] = "def median(items):\n    ..."

    def with_texts(_, rows):
        return [row | {"bleu": ["a", "b"], "metrics": [*row["metrics"], "bleu"]} for row in rows]

    output = ja.read(
        copied(SMALL, tmp_path, tasks=["lastword"], change_results=with_bleu, change_rows=with_texts)
    )
    scores = ja.lm_eval.scores(output).filter(~pl.col("is_recomputed"))
    assert scores.select("metric", "value", "low").rows() == [("acc", 0.9, None), ("bleu", 12.5, None)]
    assert ja.validate(output, strict=True)
    assert "cannot be tested" in ja.compare(output, ja.read(tmp_path), fail_if_worse="bleu").reasons[0]
    assert ja.lm_eval.scores(output.where("doc_id < 9"))["metric"].to_list() == ["perplexity"]


def test_the_layout_of_old_releases(tmp_path):
    results = {key: results_of(SMALL)[key] for key in ("results", "configs")}
    results["results"] = {"sums": results["results"]["sums"]}
    (tmp_path / "results.json").write_text(json.dumps(results, indent=2))
    rows = [
        {key: row[key] for key in row if key not in ("filter", "metrics")}
        for row in samples_of(SMALL, "sums")
    ]
    (tmp_path / "pretrained__acme__small_sums.jsonl").write_text(json.dumps(rows, indent=2))
    output = ja.read(tmp_path)
    assert ja.validate(output, strict=True)
    assert values(ja.lm_eval.scores(output)) == close(
        {k: v for k, v in reported(SMALL).items() if k[0] == "sums"}
    )


def test_without_a_results_file_and_without_samples(tmp_path):
    old, new = (
        write(tmp_path / f"{run.name[6:]}.jsonl", samples_of(run, "lastword")) for run in (SMALL, LARGE)
    )
    assert "no results file" in ja.read(old).notes()[0]
    assert ja.compare(ja.read(old), ja.read(new), fail_if_worse="perplexity").passed
    only_results = ja.read(next(SMALL.glob("results*")))
    assert values(ja.lm_eval.scores(only_results)) == reported(SMALL)
    assert "--log_samples" in ja.validate(only_results).reasons[-1]


def test_other_documents_and_missing_tasks_are_refused(tmp_path):
    def with_another_document(_, rows):
        return [row | {"doc_hash": "0"} if row["doc_id"] == 3 else row for row in rows]

    other = ja.read(copied(LARGE, tmp_path / "other", tasks=["lastword"], change_rows=with_another_document))
    with pytest.raises(ja.UsageError, match="doc_hash of doc_id 3"):
        ja.lm_eval.compare(ja.read(SMALL), other, common=True)
    fewer = ja.read(copied(LARGE, tmp_path / "fewer", tasks=["lastword"]))
    with pytest.raises(ja.UsageError, match="common=True"):
        ja.lm_eval.compare(ja.read(SMALL), fewer)
    assert "no acc on agree" in str(
        ja.compare(ja.read(SMALL), fewer, common=True, fail_if_worse="acc").reasons
    )


def test_conditions_groups_and_queries(tmp_path):
    rows = samples_of(SMALL, "quiz_towns")
    output = ja.read(SMALL, where="doc_id < 8")
    output.write_parquet(tmp_path / "store")
    for source in (output, ja.read(tmp_path / "store")):
        assert values(ja.lm_eval.scores(source))["quiz_towns", "none", "acc"] == np.mean(
            [row["acc"] for row in rows[:8]]
        )
        assert ja.validate(source, strict=True)
    groups = ja.lm_eval.scores(ja.read(SMALL), by="target").filter(
        task="quiz_towns", metric="acc", target="1"
    )
    assert groups["value"].item() == close(np.mean([row["acc"] for row in rows if row["target"] == "1"]))
    assert output.sql("SELECT samples FROM scores WHERE task = 'quiz' AND metric = 'acc'").item() == 24


def test_show_lists_the_samples_that_changed():
    old, new = (ja.read(run, where="task = 'quiz_towns'") for run in (SMALL, MEDIUM))
    pairs = zip(samples_of(SMALL, "quiz_towns"), samples_of(MEDIUM, "quiz_towns"), strict=True)
    changed = sum((a["acc"], a["acc_norm"]) != (b["acc"], b["acc_norm"]) for a, b in pairs)
    text = ja.lm_eval.show(new, against=old, limit=None).to_text()
    assert f"{changed} of 40 samples changed" in text and text.count("candidate metrics") == changed
    assert text.index("[-acc 0") < text.index("[+acc 1")


def made(folder, metric, values_by_task, score, weights=None):
    """Write a run with these values. With `weights`, its tasks make up the group `all`."""
    folder.mkdir(parents=True)
    key = f"{metric},none"
    scores = {task: score([v for v in values if v is not None]) for task, values in values_by_task.items()}
    for task, of_task in values_by_task.items():
        rows = [
            {
                "doc_id": at,
                "doc": {"q": at},
                "resps": [],
                "filter": "none",
                "metrics": [metric],
                metric: value,
            }
            for at, value in enumerate(of_task)
        ]
        write(folder / f"samples_{task}_{LATER}.jsonl", rows)
    results = {
        "configs": {task: {"metric_list": [{"metric": metric}]} for task in scores},
        "n-samples": {task: {"effective": len(of_task)} for task, of_task in values_by_task.items()},
        "group_subtasks": {"all": list(scores)} if weights else {},
    }
    if weights:
        scores["all"] = np.average(list(scores.values()), weights=weights)
    results["results"] = {task: {key: value} for task, value in scores.items()}
    (folder / f"results_{LATER}.json").write_text(json.dumps(results))
    return folder


def perplexity(log_likelihoods):
    return math.exp(-np.mean(log_likelihoods))


def test_a_gate_on_the_average_fails_if_any_run_takes_a_task_out_of_it(tmp_path):
    good = {"t": [1, 0] * 10, "u": [1] * 20}
    base = ja.read(made(tmp_path / "base", "acc", good, np.mean))
    made(tmp_path / "new" / "bad", "acc", good | {"u": [0] * 20}, np.mean)
    made(tmp_path / "new" / "partial", "acc", {"t": good["t"]}, np.mean)
    gate = ja.compare(base, ja.read(tmp_path / "new"), common=True, fail_if_worse="average")
    assert "bad: the average lacks acc on u" in gate.reasons[0]


def test_a_group_weighs_a_task_by_all_its_documents_and_needs_all_its_tasks(tmp_path):
    tasks = {"t": [1] * 5 + [None] * 15, "u": [0] * 30}
    run = ja.read(made(tmp_path / "run", "acc", tasks, np.mean, weights=[20, 30]))
    assert values(ja.lm_eval.scores(run))["all", "none", "acc"] == close(0.4)
    assert ja.lm_eval.scores(run.where("task = 'u'"))["task"].to_list() == ["u"]


def test_a_mean_of_perplexities_is_tested_on_its_logarithm(tmp_path):
    random = np.random.default_rng(0)
    old = {task: -random.gamma(2, 1, 30) for task in "tu"}
    new = {task: of_task - random.gamma(1, 5, 30) for task, of_task in old.items()}
    runs = [
        ja.read(
            made(tmp_path / name, "perplexity", {t: v.tolist() for t, v in run.items()}, perplexity, [1, 1])
        )
        for name, run in (("old", old), ("new", new))
    ]
    row = ja.lm_eval.compare(*runs).filter(task="all").row(0, named=True)
    assert row["candidate"] == close(np.mean([perplexity(of_task) for of_task in new.values()]))
    assert row["verdict"] == "worse" and 0 < row["low"] < row["difference"] < row["high"]


def test_a_perplexity_that_overflows_passes_no_check(tmp_path):
    old = ja.read(made(tmp_path / "old", "perplexity", {"t": [-1.0, -2.0] * 10}, perplexity))
    new = ja.read(made(tmp_path / "new", "perplexity", {"t": [-1.0] * 19 + [-1e6]}, lambda _: 2.5))
    assert not ja.validate(new)
    assert "overflows" in ja.compare(old, new, fail_if_worse="perplexity").reasons[0]


def test_documents_without_a_hash_must_match_themselves(tmp_path):
    old, new = (made(tmp_path / name, "acc", {"t": [1, 0] * 5}, np.mean) for name in ("old", "new"))
    write(next(new.glob("samples*")), [row | {"doc": {"q": "other"}} for row in samples_of(new, "t")])
    with pytest.raises(ja.UsageError, match="the doc of doc_id"):
        ja.lm_eval.compare(ja.read(old), ja.read(new))


def test_an_empty_results_file_is_no_missing_one(tmp_path):
    folder = copied(SMALL, tmp_path)
    next(folder.glob("results*")).write_text("")
    run = ja.read(folder)
    assert not ja.validate(run, strict=True)
    assert "exact_match on sums (strict-match)" in " ".join(str(ja.report(run)).split())
