"""Metrics against `lmc stats` and against plain Python."""

import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import DATA, ROOT, close, log, rows_of, shared, token, write

import jsonl_analytics as ja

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


def test_messages_that_are_put_aside_give_the_same_intervals(tmp_path, limit, chunk_size):
    def results(old, new):
        return metrics(new), metrics(new, "user"), ja.lmchallenge.compare(old, new)

    # The one row with completions leaves most lots without that challenge's sums.
    paths = [
        write(tmp_path / name, [*rows_of(log(name)), token(completions=[["word"]])])
        for name in ("2gram.we", "3gram.we")
    ]
    expected = results(*map(ja.read, paths))
    chunk_size(60_000)
    limit(MESSAGES_IN_MEMORY=20)
    limit(MEMORY_BUDGET=0)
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
