"""`--select`, as `lmc grep` has it."""

import re

import numpy as np
import pytest
from polars.testing import assert_frame_equal
from support import log, rows_of, shared, token, write

import jsonl_analytics as ja

metrics = ja.lmchallenge.metrics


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
