"""Metrics against `lmc stats`, against plain Python, and in simulation."""

import math
import re

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats
from support import DATA, ROOT, close, log, rows_of, shared, token, write

import jsonl_analytics as ja
from jsonl_analytics.analysis import student
from jsonl_analytics.analysis.lmchallenge import clusters, reranking
from jsonl_analytics.engine import storage

metrics = ja.lmchallenge.metrics

LMC_NAMES = {
    "entropy": {"mean": "entropy", "hit": "logp_coverage", "fingerprint": "entropy_fingerprint"},
    "prediction": {name: name for name in ("hit", "hit1", "hit3", "hit10", "hit20", "mrr")},
    "completion": {"tokens": "completion_hit_rate", "characters": "completion_character_rate"},
    "reranking": {"base_accuracy": "reranking_base_accuracy", "max_candidates": "max_candidates"},
}


@pytest.mark.parametrize("logs", ["committed", "full"])
def test_every_value_of_lmc_stats(logs):
    if logs == "committed":
        folder, reference = ROOT, rows_of(DATA / "lmc" / "stats.jsonl")
    else:
        folder = shared("data/lmchallenge")
        reference = rows_of(folder / "lmc-stats.jsonl")
    assert len(reference) == 9
    for lmc in reference:
        ours = metrics(ja.read(folder / lmc["log"])).row(0, named=True)
        ours |= {f"{name}_per_user": ours[name] / ours["users"] for name in ("messages", "tokens")}
        ours["characters_per_token"] = ours["characters"] / ours["tokens"]
        expected = {name: value for name, value in lmc.items() if name not in (*LMC_NAMES, "log")}
        expected |= {
            new: lmc[part][old] for part in lmc.keys() & LMC_NAMES for old, new in LMC_NAMES[part].items()
        }
        assert {name: ours[name] for name in expected} == close(expected)
        assert ("mrr" in ours, "entropy" in ours) == ("prediction" in lmc, "entropy" in lmc)
        if "reranking" in lmc:
            assert ours["reranking_accuracy"] >= lmc["reranking"]["accuracy"]


def accuracy(rows, a, b):
    def wins(row):
        scores = {
            text: (1 - a) * error + (b if lm is None else max(a * lm, b))
            for text, error, lm in row["results"]
        }
        return scores.pop(row["target"]) > max(scores.values(), default=-math.inf)

    return sum(map(wins, rows)) / len(rows)


@pytest.mark.parametrize("most_fitted", [300, 40_000])
def test_the_reported_weights_give_the_reported_accuracy(monkeypatch, most_fitted):
    monkeypatch.setattr(reranking, "MAX_FITTED_TOKENS", most_fitted)
    rows, ours = rows_of(log("3gram.wr")), metrics(ja.read(log("3gram.wr"))).row(0, named=True)
    assert ours["reranking_accuracy"] == pytest.approx(
        accuracy(rows, ours["reranking_a"], ours["reranking_b"])
    )
    grid = max(accuracy(rows, a, b) for a in (0.1, 0.2, 0.3, 0.5) for b in (-3, -5, -8))
    assert ours["reranking_accuracy"] >= grid - 0.02 * (most_fitted < len(rows))
    assert ours["reranking_base_accuracy"] < ours["reranking_heldout_accuracy"]


def test_mixed_challenges_and_other_purposeful_differences(tmp_path):
    rows = [
        token(0, "ab", logp=-2),
        token(0, "c", user="bob", logp=None),
        token(1, "de", completions=[["x"], ["y", "z", "e"]]),
        token(2, "f", verbatim="g", results=[["f", -1, -1, -5], ["g", -1.0000000001, -1, -4]]),
        token(3, "h", logp=-9, select=False),
    ]
    run = ja.read(write(tmp_path / "log", rows))
    expected = {
        "users": 2,
        "messages": 3,
        "tokens": 4,
        "skipped": 0.2,
        "logp_coverage": 0.5,
        "mean_logp": -2,
        "mrr": 0,
    }
    expected |= {
        "bits_per_character": 1 / math.log(2),
        "completion_hit_rate": 0,
        "reranking_base_accuracy": 1,
    }
    expected |= {"reranking_logged_accuracy": 0, "reranking_heldout_accuracy": None}
    assert metrics(run).select(*expected).row(0, named=True) == pytest.approx(expected)
    assert metrics(run, completion_choices=3).select("completion_hit_rate", "completion_character_rate").row(
        0
    ) == (1, 0.5)


@pytest.mark.parametrize(
    ("by", "key"),
    [
        ("user", lambda row: row["user"]),
        ("length", lambda row: len(row["target"])),
        ("position", lambda row: row["token"]),
        (pl.col("target").str.head(1), lambda row: row["target"][0]),
        (pl.col("token") == pl.col("token").max(), lambda row: row["token"] == LONGEST),
    ],
)
def test_groups(chunk_size, by, key):
    chunk_size(100_000)
    groups = {}
    for row in rows_of(log("3gram.we")):
        groups.setdefault(key(row), []).extend([] if row["logp"] is None else [row["logp"]])
    found = dict(metrics(ja.read(log("3gram.we")), by).select(pl.nth(1), "mean_logp").rows())
    assert found == pytest.approx({name: np.mean(logps) if logps else None for name, logps in groups.items()})


def test_messages_that_are_put_aside_give_the_same_intervals(tmp_path, monkeypatch, chunk_size):
    def results(old, new):
        return metrics(new), metrics(new, "user"), ja.lmchallenge.compare(old, new)

    # The one row with completions leaves most lots without that challenge's sums.
    paths = [
        write(tmp_path / name, [*rows_of(log(name)), token(completions=[["word"]])])
        for name in ("2gram.we", "3gram.we")
    ]
    expected = results(*map(ja.read, paths))
    chunk_size(60_000)
    monkeypatch.setattr(clusters, "MESSAGES_IN_MEMORY", 20)
    monkeypatch.setattr(storage, "MEMORY_BUDGET", 0)
    for found, whole in zip(results(*map(ja.read, paths)), expected, strict=True):
        assert_frame_equal(found, whole, rel_tol=1e-12)


def test_the_fingerprint_wraps_on_huge_positions(tmp_path):
    def rows(offset):
        return [token(n, "ab"[n % 2], message=offset + n // 4) | {"token": offset + n} for n in range(8)]

    small, huge = (metrics(ja.read(write(tmp_path / "log", rows(offset)))) for offset in (0, 2**62))
    assert small["fingerprint"].equals(huge["fingerprint"])


LONGEST = max(row["token"] for row in rows_of(log("3gram.we")))


@pytest.mark.parametrize("name", ["3gram.we", "3gram.wc", "3gram.wr"])
def test_chunk_size_and_filtered_frames_change_nothing(chunk_size, name):
    whole = ja.read(log(name))
    chunk_size(60_000)
    cut = ja.read(log(name))
    assert ja.report(cut, by="length").to_dict() == ja.report(whole, by="length").to_dict()
    alone = metrics(cut["tokens"].filter(user_id="carroll-alice")).drop("^reranking_[ab]$")
    assert_frame_equal(alone, metrics(whole, "user").filter(user_id="carroll-alice").select(alone.columns))


@pytest.mark.parametrize(
    ("patterns", "test"),
    [
        (["^[A-Z]"], lambda row: re.match("[A-Z]", row["target"])),
        ([r"(.)\1", "~e"], lambda row: re.search(r"(.)\1", row["target"]) and "e" not in row["target"]),
        (
            ["$alphaonly", "$user=carroll.*"],
            lambda row: row["target"].isalpha() and row["user"] == "carroll-alice",
        ),
        (["$token=1"], lambda row: row["token"] == 1),
    ],
)
@pytest.mark.parametrize("name", ["3gram.we", "3gram.wr"])
def test_selecting_equals_a_log_that_was_grepped(tmp_path, name, patterns, test):
    grepped = write(tmp_path / "log", [row | {"select": bool(test(row))} for row in rows_of(log(name))])
    assert_frame_equal(
        metrics(ja.read(log(name), select=patterns)).drop("run"), metrics(ja.read(grepped)).drop("run")
    )


def test_capitalised_words_of_the_reference_log():
    path = shared("data/lmchallenge/3gram.we.jsonl.gz")
    logps = [
        row["logp"] for row in rows_of(path) if "A" <= row["target"][0] <= "Z" and row["logp"] is not None
    ]
    assert metrics(ja.read(path, select="^[A-Z]"))["mean_logp"][0] == pytest.approx(np.mean(logps), rel=1e-12)


def test_named_patterns(tmp_path):
    run = ja.read(
        write(tmp_path / "log", [token(n, t, None) for n, t in enumerate(["7", "🙂", "🇫🇷", "é", "a b"])])
    )
    for pattern, count in {
        "$emoji": 2,
        "$alphaemoji": 4,
        "$alpha": 2,
        "$nospace": 4,
        "$user=None": 5,
    }.items():
        assert metrics(run.select(pattern))["tokens"][0] == count
    for pattern, message in {"(": "not a valid", "$nope": "unknown pattern", "zzz": "no token"}.items():
        with pytest.raises(ja.UsageError, match=message):
            run.select(pattern)


@pytest.mark.parametrize(("users", "user_spread", "unit"), [(15, 1, "user"), (2, 0, "message")])
def test_intervals_cover_the_truth_95_times_in_100(tmp_path, users, user_spread, unit):
    random, trials = np.random.default_rng(1), 600
    trial, user, message = np.indices((trials, users, 40 // users)).reshape(3, -1)
    level = -8 + random.normal(0, user_spread, (trials, users))[trial, user] + random.normal(0, 1, len(trial))
    messages = pl.DataFrame({"run": trial, "user_id": user, "message": message, "logp": level})
    tokens = messages[np.repeat(np.arange(len(trial)), random.integers(1, 15, len(trial)))]
    tokens = tokens.with_columns(
        pl.col("run", "user_id").cast(str), logp=pl.col("logp") + random.normal(0, 1, tokens.height)
    )
    template = ja.read(write(tmp_path / "log", [token()]))["tokens"].drop(tokens.columns).collect()
    found = metrics(tokens.join(template, how="cross"))
    assert set(found["clustered_by"]) == {unit}
    assert 0.925 < ((found["mean_logp_low"] < -8) & (found["mean_logp_high"] > -8)).mean() < 0.975


@pytest.mark.parametrize("freedom", [1, 2, 9, 150, 700_000])
def test_students_t(freedom):
    assert student.critical_value(freedom) == pytest.approx(stats.t.ppf(0.975, freedom))
    for t in (0.01, 1, 2.5, 20):
        assert student.p_value(t, freedom) == pytest.approx(2 * stats.t.sf(t, freedom), rel=1e-6)
