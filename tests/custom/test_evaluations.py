"""Repeats, pass@k, exact tests and macro averages, against SciPy and by simulation."""

import itertools
from collections import defaultdict
from statistics import fmean, variance

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import SAMPLES, inferred, rows_of, write

import jsonl_analytics as ja

BASE, TUNED = (SAMPLES / "tries" / f"{name}.jsonl" for name in ("base", "tuned"))


def close(expected):
    return pytest.approx(expected, rel=1e-9)


def by(rows, key, field="passed"):
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row[field])
    return groups


def item_means(rows):
    return {problem: fmean(tries) for problem, tries in by(rows, "problem").items()}


def welch(samples):
    """Give the macro average of some samples, its interval and its p-value."""
    parts = [variance(sample) / len(sample) / len(samples) ** 2 for sample in samples]
    freedom = sum(parts) ** 2 / sum(
        v**2 / (len(sample) - 1) for v, sample in zip(parts, samples, strict=True)
    )
    mean, error = fmean(map(fmean, samples)), sum(parts) ** 0.5
    return mean, *stats.t.interval(0.95, freedom, mean, error), 2 * stats.t.sf(abs(mean) / error, freedom)


def by_task(values):
    tasks = defaultdict(list)
    for problem, value in values.items():
        tasks[problem.split("-")[0]].append(value)
    return list(tasks.values())


def compared(old, new, metric, **options):
    return ja.custom.compare(old, new, **options).filter(metric=metric).row(0, named=True)


@pytest.fixture(params=["whole", "in buckets"])
def runs(request, limit, chunk_size):
    if request.param == "in buckets":
        chunk_size(6000)
        limit(BUCKET_ROWS=100)
    return [ja.read(path, schema="infer") for path in (BASE, TUNED)]


def test_an_item_counts_once(runs):
    uneven = [row for row in rows_of(BASE) if row["sample"] < 2 or row["task"] == "graphs"]
    means = list(item_means(uneven).values())
    row = ja.custom.metrics(runs[0].where("sample < 2 OR task = 'graphs'"), item="problem").row(0, named=True)
    assert (row["records"], row["items"]) == (len(uneven), 70)
    expected = fmean(means), *stats.ttest_1samp(means, 0).confidence_interval()
    assert (row["passed"], row["passed_low"], row["passed_high"]) == close(expected)


@pytest.mark.parametrize("on", [(), ["problem", "sample"], "sample"])
def test_runs_are_paired_by_item(runs, on):
    old, new = (item_means(rows_of(path)) for path in (BASE, TUNED))
    test = stats.ttest_rel([new[problem] for problem in old], list(old.values()))
    row = compared(*runs, "passed", on=on, item="problem")
    assert (row["p_value"], row["low"], row["high"], row["pairs"]) == close(
        (test.pvalue, *test.confidence_interval(), 70)
    )


def test_pass_at_k_is_the_share_of_subsets_with_a_success(runs):
    def pass_at_2(path):
        tries = by(rows_of(path), "problem")
        return [fmean(map(any, itertools.combinations(tries[problem], 2))) for problem in sorted(tries)]

    assert ja.custom.metrics(runs[0], item="problem", pass_at=2)["passed_pass_at_2"][0] == close(
        fmean(pass_at_2(BASE))
    )
    row = compared(*runs, "passed_pass_at_2", item="problem", pass_at=[2])
    assert row["p_value"] == close(stats.ttest_rel(pass_at_2(TUNED), pass_at_2(BASE)).pvalue)
    gate = ja.compare(*reversed(runs), item="problem", pass_at=2, fail_if_worse="passed_pass_at_2")
    assert gate.passed is False


def test_a_macro_average_of_items(runs):
    old, new = (item_means(rows_of(path)) for path in (BASE, TUNED))
    row = ja.custom.metrics(runs[0], item="problem", macro="task").row(0, named=True)
    assert (row["passed"], row["passed_low"], row["passed_high"]) == close(welch(by_task(old))[:3])
    row = compared(*runs, "passed", item="problem", macro="task")
    expected = welch(by_task({problem: new[problem] - old[problem] for problem in old}))
    assert (row["difference"], row["low"], row["high"], row["p_value"]) == close(expected)


def test_an_item_whose_tries_lie_in_several_groups_is_paired_within_each(runs):
    groups = ja.custom.compare(*runs, item="problem", by="sample").filter(metric="passed")
    for path, side in ((BASE, "baseline"), (TUNED, "candidate")):
        assert groups[side].to_list() == close(
            [fmean(tries) for tries in by(rows_of(path), "sample").values()]
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"item": "problem", "pass_at": 6}, 'problem "arrays-0" has fewer than 6 tries'),
        ({"pass_at": 1}, "item="),
        ({"item": "problem", "pass_at": 0}, "from 1 up"),
        ({"item": "problme"}, "did you mean 'problem'"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ja.UsageError, match=cause):
        ja.report(ja.read(BASE, schema="infer"), **options)


def test_a_record_without_its_item_is_refused():
    with pytest.raises(ja.UsageError, match="records:2: the record has no q"):
        ja.custom.metrics(inferred([{"q": 1, "ok": True}, {"ok": False}]), item="q")


def test_repeats_point_to_the_option(cli):
    assert (
        "--item problem"
        in cli("compare", BASE, TUNED, "--schema", "infer", "--on", "problem", "--on", "sample").out
    )
    assert "--item problem" in cli("report", BASE, "--schema", "infer").out
    assert "--item" not in cli("report", BASE, "--schema", "infer", "--where", "sample = 0").out
    assert "--item problem" in cli("compare", BASE, TUNED, "--schema", "infer", "--on", "problem").err


@pytest.mark.parametrize("spell", [bool, int, float])
@pytest.mark.parametrize(
    ("wins", "losses", "ties"), [(4, 0, 16), (3, 9, 2), (0, 0, 8), (5, 0, 0), (700, 620, 9)]
)
def test_zeros_and_ones_get_the_exact_test(spell, wins, losses, ties):
    pairs = [(0, 1)] * wins + [(1, 0)] * losses + [(1, 1)] * ties
    old, new = (
        inferred([{"id": at, "ok": spell(pair[side])} for at, pair in enumerate(pairs)]) for side in (0, 1)
    )
    row = compared(old, new, "ok", on="id")
    assert row["p_value"] == close(stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1)
    assert row["low"] <= row["difference"] <= row["high"] and row["low"] < row["high"]
    assert (row["verdict"] == "too few to tell") == (len(pairs) < 6)
    assert len(pairs) >= 6 or not ja.compare(old, new, on="id", fail_if_worse="ok")
    wilson = stats.binomtest(losses + ties, len(pairs)).proportion_ci(method="wilson")
    assert ja.custom.metrics(old).select("ok_low", "ok_high").row(0) == pytest.approx(
        tuple(wilson), abs=1e-12
    )


def test_a_field_of_booleans_and_numbers_has_a_mean(tmp_path):
    mixed = inferred([{"id": at, "score": score} for at, score in enumerate([True, False, 0.5, None, 1])])
    mixed.write_parquet(tmp_path / "store")
    for source in (mixed, mixed["records"], ja.read(tmp_path / "store")):
        assert ja.custom.metrics(source)["score"][0] == 0.625
    other = inferred([{"id": at, "score": 1.0} for at in range(5)])
    assert compared(mixed, other, "score", on="id")["difference"] == 0.375


def test_timestamps_and_counters_lead_nothing():
    old, new = (
        inferred(
            [{"id": at, "tstamp": 1.7e9 + at + shift, "step": at * shift, "grade": at % 3} for at in range(9)]
        )
        for shift in (1, 50)
    )
    report = ja.report(old).to_dict()
    assert "tstamp" not in report["summary"][0] and "step" not in report["summary"][0]
    assert {"tstamp", "step"} < report["datasets"][0]["metrics"].keys()
    assert ja.custom.leaderboard(old, new, on="id")["metric"][0] == "grade"
    assert ja.compare(new, old, on="id", fail_if_worse="step").passed is False


def test_a_gate_sees_tries_that_lost_their_value():
    rows = rows_of(BASE)
    silent = [row | {"passed": row["passed"] or (None if row["sample"] else False)} for row in rows]
    gate = ja.compare(inferred(rows), inferred(silent), item="problem", fail_if_worse="passed")
    assert "lacks passed in more of its tries" in gate.reasons[0]


def test_averages_that_disagree_and_the_table_of_runs_by_task(cli, tmp_path):
    gains = {"large": [0.3, 0.32] * 10, "small": [-0.9, -0.8, -0.85]}
    rows = [
        {"id": f"{task}{at}", "task": task, "gain": gain}
        for task in gains
        for at, gain in enumerate(gains[task])
    ]
    old = write(tmp_path / "old.jsonl", [row | {"gain": 0.0} for row in rows])
    command = (
        "compare",
        old,
        write(tmp_path / "new.jsonl", rows),
        "--schema",
        "infer",
        "--on",
        "id",
        "--by",
        "task",
    )
    assert "--macro task" in cli(*command).out
    cli(*command, "--macro", "task", "-o", tmp_path / "table.md")
    assert "| new | **0.3100\\*** | -0.8500\\* | -0.2700\\* |" in (tmp_path / "table.md").read_text()


def simulated(seed, trials, sizes, tries):
    """Give two equally good runs on many trials at once. Their true macro average and mean are one half."""
    draws = np.random.default_rng(seed)
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    shape = trials, len(tasks), tries
    trial, item, _ = np.indices(shape)
    difficulty = draws.normal(0, 1.0 + tasks[None, :, None] / 2, (*shape[:2], 1))
    for _run in range(2):
        chance = 1 / (1 + np.exp(-difficulty - draws.normal(0, 1, (*shape[:2], 1))))
        columns = {
            "trial": trial,
            "task": tasks[item],
            "item": trial * len(tasks) + item,
            "ok": draws.random(shape) < chance,
        }
        frame = pl.DataFrame({name: values.ravel() for name, values in columns.items()})
        yield (
            frame.with_row_index("record")
            .with_columns(file=pl.lit("f"), line="record")
            .cast({"record": pl.Int64, "line": pl.Int64})
        )


def coverage_and_false_alarms(seed, trials, sizes, tries, macro):
    old, new = simulated(seed, trials, sizes, tries)
    means = ja.custom.metrics(old, "trial", item="item", macro=macro)
    tests = ja.custom.compare(old, new, by="trial", item="item", macro=macro).filter(metric="ok")
    covers_mean = ((means["ok_low"] <= 0.5) & (means["ok_high"] >= 0.5)).mean()
    covers_difference = ((tests["low"] <= 0) & (tests["high"] >= 0)).mean()
    return covers_mean, covers_difference, (tests["p_value"] < 0.05).mean()


@pytest.mark.parametrize(("tries", "macro"), [(5, None), (5, "task"), (1, None)])
def test_intervals_cover_and_tests_seldom_cry_wolf(tries, macro):
    of_mean, of_difference, false_alarms = coverage_and_false_alarms(1, 1500, (8, 15, 47), tries, macro)
    assert 0.93 <= of_mean <= 0.97 and 0.93 <= of_difference <= 0.97 and false_alarms <= 0.06


def test_tasks_of_one_size_still_get_welchs_test():
    gains = [[1, 1, 0, 1, 0, 1], [0, 0, 0, 1, 0, 0]]
    new = [
        {"id": f"{task}-{at}", "task": task, "ok": ok} for task in (0, 1) for at, ok in enumerate(gains[task])
    ]
    row = compared(inferred([row | {"ok": 0} for row in new]), inferred(new), "ok", on="id", macro="task")
    assert (row["difference"], row["low"], row["high"], row["p_value"]) == close(welch(gains))


def test_tasks_without_spread_that_go_both_ways_cannot_tell():
    tasks = ["a"] * 100 + ["b", "b", "c", "c"]
    old, new = (
        inferred([{"id": at, "task": task, "ok": (task == "a") == wins} for at, task in enumerate(tasks)])
        for wins in (False, True)
    )
    assert compared(old, new, "ok", on="id", macro="task")["verdict"] == "too few to tell"


def test_a_gate_sees_a_lost_group_and_lost_tries():
    rows = [{"id": at, "task": "small" if at < 3 else "large", "ok": at % 2} for at in range(40)]
    options = {"on": "id", "macro": "task", "common": True, "fail_if_worse": "ok"}
    assert (
        "the macro average lacks small"
        in ja.compare(inferred(rows), inferred(rows[3:]), **options).reasons[0]
    )

    rows, options = rows_of(BASE), {"item": "problem", "fail_if_worse": "passed"}
    only_successes = [row for row in rows if row["passed"] or not row["sample"]]
    assert (
        "the candidate has only" in ja.compare(inferred(rows), inferred(only_successes), **options).reasons[0]
    )
    fewer = ja.compare(inferred(rows), inferred([row for row in rows if row["sample"] < 3]), **options)
    assert not fewer.reasons and "350 tries in the baseline, and 210" in " ".join(str(fewer).split())


def test_one_item_in_several_groups_of_a_macro_average_is_pointed_out():
    rows = inferred([{"q": at, "lang": lang, "ok": at % 2} for at in range(10) for lang in ("en", "fr")])
    assert "add --item lang" in " ".join(str(ja.report(rows, item="q", macro="lang")).split())
    assert "add --item" not in " ".join(str(ja.report(rows, item=["q", "lang"], macro="lang")).split())
