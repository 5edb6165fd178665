"""Grouping and filtering by a key that has several values for a record."""

import random
from collections import defaultdict
from statistics import mean

import pytest
from support import GOLD, JUDGES, rows_of, words_of

import jsonl_analytics as ja

_random = random.Random(7)
ROWS = [
    {
        "id": n,
        "score": _random.random(),
        "tags": _random.choices(["a", "b", "cc"], k=_random.randrange(4)),
        "turns": [
            {"role": _random.choice(["user", "tool"]), "size": _random.randrange(2000)} for _ in range(n % 3)
        ],
        "days": [f"2026-01-0{1 + n % 5}"],
    }
    for n in range(60)
]


@pytest.fixture(scope="module")
def records():
    return ja.read(ROWS, schema="infer")


def test_a_record_counts_once_in_the_group_of_each_value(records, tmp_path):
    scores = defaultdict(list)
    for row in ROWS:
        for tag in set(row["tags"]) or [None]:
            scores[tag].append(row["score"])
    records.write_parquet(tmp_path / "out")
    for dataset in (records, ja.read(tmp_path / "out")):
        groups = ja.custom.metrics(dataset, by="tags")["tags", "records", "score"].rows()
        assert {tag: (count, score) for tag, count, score in groups} == {
            tag: (len(values), pytest.approx(mean(values))) for tag, values in scores.items()
        }
    report = ja.report(records, by="tags")
    assert "the groups overlap" in words_of(report) and report.tables["metrics"]["records"].item() == 60


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("tags = 'a'", lambda row: "a" in row["tags"]),
        ("tags != 'a'", lambda row: "a" not in row["tags"]),
        ("NOT (tags = 'a') AND id < 30", lambda row: "a" not in row["tags"] and row["id"] < 30),
        ("tags NOT IN ('a', 'b')", lambda row: not {"a", "b"} & set(row["tags"])),
        ("tags LIKE 'c%' OR tags IS NULL", lambda row: "cc" in row["tags"] or not row["tags"]),
        ("turns.size > 1e3", lambda row: any(turn["size"] > 1000 for turn in row["turns"])),
        ("days > '2026-01-03'", lambda row: row["days"][0] > "2026-01-03"),
    ],
)
def test_a_comparison_asks_whether_any_value_fits(records, condition, holds):
    kept = records.where(condition)["records"].collect()["id"].to_list()
    assert kept == [row["id"] for row in ROWS if holds(row)]


@pytest.mark.parametrize("condition", ["0 <= turns.size <= 3", "'a' = tags", "turns.size > 1 + id", "tags"])
def test_any_other_use_of_a_list_is_refused(records, condition):
    with pytest.raises(ja.UsageError, match="is a list"):
        records.where(condition)


def test_two_keys_of_one_list_and_lists_of_json_are_refused(records):
    with pytest.raises(ja.UsageError, match="a list in common"):
        ja.custom.metrics(records, by=["turns.role", "turns.size"])
    with pytest.raises(ja.UsageError, match="records__mixed"):
        ja.read([{"mixed": ["a", 1]}], schema="infer").where("mixed != 'a'")


def test_a_judge_is_scored_within_each_tag_and_source():
    problems = rows_of(GOLD)
    said_yes = {(row["id"], row["category"]) for row in rows_of(JUDGES[0]) if row["verdict"] == "YES"}

    def f1(group):
        ids = {problem["id"] for problem in group}
        expected = {(one["id"], one["error_primary"]) for one in group if one["error_primary"]}
        answered = {cell for cell in said_yes if cell[0] in ids}
        return 2 * len(expected & answered) / (len(expected) + len(answered))

    gold = ja.read(GOLD)
    for key, values_of in (
        ("source", lambda problem: [problem["source"]]),
        ("secondary", lambda problem: problem["error_secondary"]),
        ("detail_tag", lambda problem: problem["error_tags"]),
    ):
        values = {value for problem in problems for value in values_of(problem)}
        expected = {value: f1([one for one in problems if value in values_of(one)]) for value in values}
        scores = ja.lean.score(gold, JUDGES[0], by=key).drop_nulls(key)
        assert dict(scores[key, "f1"].rows()) == pytest.approx(expected)


def test_a_budget_on_lean_groups_has_the_metrics_of_the_total():
    most = max(
        sum(row["source"] == source and row["expected_verdict"] == "YES" for row in rows_of(GOLD))
        for source in ("ProofNet", "FormalMath", "ProverBench", "CombiBench")
    )
    passed = [ja.report(ja.read(GOLD), by="source", fail_if=f"errors > {n}").passed for n in (most - 1, most)]
    assert passed == [False, True]
