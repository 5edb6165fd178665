"""Scores of judges, against scikit-learn."""

import random

import pytest
from scipy import stats
from sklearn import metrics as sklearn
from support import GOLD, JUDGES, rows_of, shared, write

import jsonl_analytics as ja
from jsonl_analytics.formats.lean.tables import CATEGORIES

PUBLISHED = "data/lean/semantic_lean_errors.jsonl"


def judged(folder, problems, say):
    rows = [
        {"id": p["id"], "category": c, "verdict": "YES" if say(p, c) else "NO"}
        for p in problems
        for c in CATEGORIES
    ]
    return rows, ja.read(write(folder / "judge.jsonl", rows))


def test_a_perfect_judge_and_the_baselines(tmp_path):
    _, verdicts = judged(tmp_path, rows_of(shared(PUBLISHED)), lambda p, c: p["error_primary"] == c)
    perfect, no, yes = ja.lean.score(ja.read(shared(PUBLISHED)), verdicts, baselines=True).to_dicts()
    assert (perfect["judge"], perfect["f1"], perfect["macro_f1"]) == ("judge.jsonl", 1, 1)
    assert (no["accuracy"], no["precision"], yes["f1"]) == (465 / 552, None, 174 / 639)


@pytest.mark.parametrize("seed", range(3))
def test_random_judges_agree_with_scikit_learn(tmp_path, seed):
    problems, draw = rows_of(GOLD), random.Random(seed)
    rows, verdicts = judged(tmp_path, problems, lambda *_: draw.random() < 0.3)
    truth = [[p["error_primary"] == c for c in CATEGORIES] for p in problems]
    said = [[row["verdict"] == "YES" for row in rows[at : at + 6]] for at in range(0, len(rows), 6)]
    ours = ja.lean.score(ja.read(GOLD), verdicts).row(0, named=True)
    for average, prefix in (("micro", ""), ("macro", "macro_")):
        expected = sklearn.precision_recall_fscore_support(truth, said, average=average)[:3]
        assert [ours[prefix + name] for name in ("precision", "recall", "f1")] == pytest.approx(expected)
    by_category = dict(ja.lean.score(ja.read(GOLD), verdicts, "category").select("category", "f1").rows())
    assert [by_category[c] for c in CATEGORIES] == pytest.approx(sklearn.f1_score(truth, said, average=None))
    binary = ja.lean.score(ja.read(GOLD), verdicts, view="binary")
    assert binary["f1"][0] == pytest.approx(sklearn.f1_score(list(map(any, truth)), list(map(any, said))))
    right = [sum(a == b for a, b in zip(*pair, strict=True)) / 6 for pair in zip(truth, said, strict=True)]
    interval = stats.ttest_1samp(right, 0).confidence_interval()
    assert (ours["accuracy_low"], ours["accuracy_high"]) == pytest.approx(interval)


def test_the_lenient_view_forgives_secondary_categories(tmp_path):
    _, verdicts = judged(
        tmp_path, rows_of(GOLD), lambda p, c: c in (p["error_primary"], *p["error_secondary"])
    )
    strict, lenient = (ja.lean.score(ja.read(GOLD), verdicts, view=view) for view in ("category", "lenient"))
    assert (strict["false_positives"][0], lenient["f1"][0]) == (
        sum(len(p["error_secondary"]) for p in rows_of(GOLD)),
        1,
    )


def test_irregular_answers_are_counted_and_wrong(tmp_path):
    rows, _ = judged(tmp_path, rows_of(GOLD), lambda p, c: p["error_primary"] == c)
    rows = [
        rows[1] | {"verdict": "maybe"},
        *rows[2:],
        rows[2] | {"verdict": "YES"},
        rows[2] | {"id": "nobody"},
    ]
    gold, verdicts = ja.read(GOLD), ja.read(write(tmp_path / "odd", rows))
    counts = (
        "cells",
        "missing",
        "unreadable",
        "repeated",
        "unknown_id",
        "false_negatives",
        "false_positives",
    )
    assert ja.lean.score(gold, verdicts).select(counts).row(0) == (192, 1, 1, 1, 1, 1, 1)
    assert ja.lean.disagreements(gold, verdicts)["status"].to_list() == ["missing", "unreadable"]


def test_score_command(cli, tmp_path):
    found = cli("score", GOLD, *JUDGES, "--json").json
    careful, eager = found["judges"]
    f1 = next(row for row in found["tables"]["differences"] if row["metric"] == "f1")
    assert f1["difference"] == pytest.approx(eager["metrics"]["f1"] - careful["metrics"]["f1"])
    binary = write(
        tmp_path / "binary", [{"id": p["id"], "Verdict": p["expected_verdict"]} for p in rows_of(GOLD)]
    )
    (judge,) = cli("score", GOLD, binary, "--json").json["judges"]
    assert (judge["metrics"]["view"], judge["metrics"]["cells"], judge["metrics"]["f1"]) == ("binary", 32, 1)
    assert cli("score", binary, GOLD).code == 2
