"""Means, profiles and comparisons of any records, against SciPy and NumPy."""

import random
from collections import Counter
from statistics import mean

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import chat, inferred, words_of, write

import jsonl_analytics as ja


def run(seed, gain=0.0, count=200):
    rng = random.Random(seed)
    return [
        {
            "id": n,
            "task": "ab"[n % 2],
            "result": {"score": n % 7 + gain + rng.gauss(0, 1), "right": rng.random() < 0.3},
            "loss": None if n % 10 == 0 else 5 - gain + rng.random(),
            "clock": 1.7e9 + rng.random(),
        }
        for n in range(count)
    ]


def read(records):
    return ja.read(records, schema="infer")


def t_interval(values):
    return stats.ttest_1samp(values, 0).confidence_interval()


def test_means_and_intervals(chunk_size):
    chunk_size(2000)
    records = run(1)
    for row in ja.custom.metrics(read(records), "task").to_dicts():
        own = [record for record in records if record["task"] == row["task"]]
        losses = [record["loss"] for record in own if record["loss"] is not None]
        assert (row["records"], row["loss"]) == (100, pytest.approx(np.mean(losses)))
        assert (row["loss_low"], row["loss_high"]) == pytest.approx(t_interval(losses))
        low, high = t_interval([record["clock"] - 1.7e9 for record in own])
        assert row["clock_high"] - row["clock_low"] == pytest.approx(high - low, rel=1e-4)
        right = stats.binomtest(sum(record["result"]["right"] for record in own), 100)
        assert (row["result__right_low"], row["result__right_high"]) == pytest.approx(
            right.proportion_ci(method="wilson")
        )


def test_a_filtered_frame_gives_what_a_condition_does():
    dataset = read(run(1))
    frame = dataset["records"].filter(task="a")
    assert ja.custom.metrics(frame, "result.right").equals(
        ja.custom.metrics(dataset.where("task = 'a'"), "result.right")
    )
    assert ja.report(frame).to_dict()["datasets"][0]["metrics"]["records"] == 100


def test_names_of_the_users_are_never_taken_for_ours(cli, tmp_path):
    rows = [
        {"x": n, "x_low": 50, "min_y": n, "metric": 1, "records": 9, "file": "f", "rate": 3e-6}
        for n in range(4)
    ]
    words = "report", write(tmp_path / "a.jsonl", rows), "--schema", "infer", "--by", "metric"
    (dataset,) = cli(*words, "--json").json["datasets"]
    means = {"records": 4, "x": 1.5, "x_low": 50, "min_y": 1.5, "metric": 1, "records_": 9, "rate": 3e-6}
    assert dataset["metrics"] == pytest.approx(means)
    assert dataset["intervals"]["x"] == pytest.approx(list(t_interval(range(4))))
    assert dataset["tables"]["by_metric"][0]["x_low"] == 50
    printed = ja.report(read(rows), by="metric").to_text(full=True)
    assert printed.count("(-0.5543 to 3.5543)") == 4 and "3e-06" in printed and "column file_" in printed


def test_people_are_not_shown_the_mean_of_an_identifier():
    report = ja.report(read([{"doc_id": 1, "gini_index": 0.5}]))
    assert report.to_dict()["datasets"][0]["metrics"]["doc_id"] == 1
    headline = report.to_text(full=True).partition("Columns")[0]
    assert "doc_id" not in headline and "gini_index" in headline and "independent" in headline
    assert list(report.charts) == ["records.gini_index", "records.doc_id"]


def test_the_profile_of_a_short_table_is_exact(chunk_size):
    chunk_size(2000)
    records = run(1)
    rows = {row["path"]: row for row in ja.custom.profile(read(records)).to_dicts()}
    losses = [record["loss"] for record in records if record["loss"] is not None]
    figures = ("minimum", "lower_quartile", "median", "upper_quartile", "maximum")
    assert [rows["loss"][name] for name in figures] == pytest.approx(np.percentile(losses, range(0, 101, 25)))
    assert (rows["loss"]["share_present"], rows["loss"]["distinct_values"]) == (0.9, 180)
    assert rows["task"]["commonest"] == [{"value": "a", "count": 100}, {"value": "b", "count": 100}]
    assert {row["approximate"] for row in rows.values()} == {None}


def test_a_long_table_says_which_figures_are_estimates(limit):
    limit(MAX_PROFILED_ROWS=2000)
    records = [{"n": n, "word": f"w{int(n**0.5) % 50}", "odd": n % 2 == 1} for n in range(20_000)]
    profile = ja.custom.profile(read(records))
    n, word, odd = profile.to_dicts()
    assert (n["minimum"], n["maximum"], n["approximate"]) == (0, 19_999, "distinct values, quartiles")
    assert (n["distinct_values"], n["median"]) == pytest.approx((20_000, 10_000), rel=0.06)
    counts = Counter(record["word"] for record in records)
    assert word["distinct_values"] == 50 and all(
        counts[own["value"]] == own["count"] for own in word["commonest"]
    )
    assert (word["approximate"], odd["approximate"]) == ("choice of commonest values", None)
    limit(CHUNK_BYTES=100_000)
    assert ja.custom.profile(read(records)).equals(profile)


def test_odd_columns_can_be_charted():
    rows = [
        {
            "huge": (-1) ** n * 1e308 / (n + 1),
            "tiny": n * 1e-320,
            "day": f"{1 + 300 * n:04}-01-01",
            "<i>": "<i>",
            "no": None,
        }
        for n in range(30)
    ]
    page = ja.report(read(rows), by="<i>")._repr_html_()
    assert page.count("<svg") >= 4 and "<i>" not in page


def test_a_paired_test_in_any_order_and_in_buckets(limit):
    limit(BUCKET_ROWS=30)
    old, new = run(1), run(2, gain=0.5)
    found = ja.custom.compare(read(old), read(new[::-1]), on=["id", "task"], lower_is_better="loss")
    rows = {row["metric"]: row for row in found.to_dicts()}
    expected = stats.ttest_rel(*([record["result"]["score"] for record in side] for side in (new, old)))
    score = rows["result__score"]
    assert (score["p_value"], score["low"], score["high"]) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )
    assert (score["verdict"], rows["loss"]["verdict"], rows["loss"]["pairs"]) == ("better", "better", 180)
    assert "id" not in rows


def test_keys_match_as_text_and_columns_by_their_path():
    old = [{"line": n, "Score": n, "score": 0} for n in range(3)]
    new = [{"line": str(n), "Score": n + 1} for n in (2, 1, 0)]
    found = ja.custom.compare(read(old), read(new), on="line")
    assert found.select("metric", "low", "high").rows() == [("score_2", 1, 1)]


@pytest.fixture
def compared(cli, tmp_path):
    def compare(old, new, *words):
        paths = write(tmp_path / "old.jsonl", old), write(tmp_path / "new.jsonl", new)
        return cli("compare", *paths, "--schema", "infer", *words)

    return compare


@pytest.mark.parametrize(
    ("new", "words", "code", "says"),
    [
        (run(2, -1), "--on id --fail-if-worse result.score", 1, "significantly worse"),
        (run(2, -1), "--on id --fail-if-worse result__score:2", 0, "within the tolerance"),
        (run(2, -1), "--on id --fail-if-worse loss --lower-is-better loss", 1, "significantly worse"),
        (run(1), "--on id --fail-if-worse result.score", 0, "not significantly worse"),
        (run(1)[:1], "--on id --common --fail-if-worse result.score", 1, "too few"),
        (run(1)[:160], "--on id --common --fail-if-worse result.score", 0, "leaving out 40 rows"),
        (run(1)[:159], "--on id --common --fail-if-worse result.score", 1, "41 had no partner"),
        (
            [*run(1)[:-1], {"id": 199}],
            "--on id --fail-if-worse loss --lower-is-better loss",
            1,
            "has no loss in 1 row",
        ),
        (
            [own | {"loss": "x"} for own in run(1)],
            "--on id --fail-if-worse loss --lower-is-better loss",
            1,
            "cannot be compared",
        ),
        (run(1)[:150], "--on id", 2, "50 rows of the baseline"),
        (run(1), "--on task", 2, "does not tell the rows apart"),
        (run(1), "--on loss", 2, "has no loss to be paired by"),
        (run(1), "--on idd", 2, "did you mean 'id'"),
        (run(1), "--on id --fail-if-worse result.scor", 2, "did you mean 'result.score'"),
        (run(1), "--on id --lower-is-better los", 2, "did you mean 'loss'"),
        (run(1), "", 2, "--on id"),
    ],
)
def test_gates_and_refusals(compared, new, words, code, says):
    result = compared(run(1), new, *words.split())
    assert result.code == code and says in result.out + result.err


def test_frames_can_be_compared():
    old, new = (read(run(seed))["records"].filter(pl.col("id") < 50) for seed in (1, 2))
    report = ja.custom.compare_report(old, new, "id", fail_if_worse="result.score:9")
    assert report.passed and report.to_dict()["metrics"]["result__score"]["pairs"] == 50


def test_in_an_option_the_users_key_comes_before_our_column():
    dataset = read(
        [{"file": "a.py", "line": 10, "record": 7, "n": 1}, {"file": "b.py", "line": 1, "record": 9, "n": 2}]
    )
    assert ja.custom.metrics(dataset.where("line > 5 AND record = 7"), "file").select(
        "file_", "n"
    ).rows() == [("a.py", 1)]


def test_a_stray_string_does_not_remove_a_mean_in_silence():
    assert "No mean for s: it holds numbers" in " ".join(
        str(ja.report(read([{"s": 1}, {"s": 2}, {"s": "N/A"}]))).split()
    )


def test_a_list_or_an_object_as_a_key_says_what_to_do():
    dataset = read([{"tags": [{"a": 1}], "o": {"k": 1}}])
    for key, words in (("tags", "records__tags"), ("tags", "such as tags.a"), ("o", "such as o.k")):
        with pytest.raises(ja.UsageError, match=words):
            ja.custom.metrics(dataset, key)


def test_long_values_that_start_alike_get_a_bar_each():
    (chart,) = ja.report(read([{"a": "x" * 99 + end} for end in "AB"])).charts.values()
    assert len({row["key"] for row in chart.data["values"]}) == 2


def test_no_text_holds_for_the_messages_too(cli, tmp_path):
    schema = write(tmp_path / "s.json", [{"properties": {"d": {"type": "string", "format": "date"}}}])
    result = cli(
        "report", write(tmp_path / "a.jsonl", [{"d": "SECRET"}]), "--schema", schema, "--no-text", "--json"
    )
    assert "wrong_format" in result.err and "SECRET" not in result.err + result.out


def generated_keys():
    ours = "fine all key0 row model start input bucket sum count mean min max low high pairs is_met measure"
    words, draw = [*ours.split(), "value", "difference", "baseline", "metric", "place"], random.Random(0)
    keys = {f"{draw.choice(words)}{draw.choice(['_', ':', ' '])}{draw.choice(words)}" for _ in range(25)}
    return sorted({*keys, *words, *(f"_{word}" for word in words), "difference_low", ":all", "^a.*$"})


SCORES = {"properties": {"id": {"type": "integer"}, "score": {"type": "number"}}}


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
