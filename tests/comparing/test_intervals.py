"""Intervals, in simulation and against SciPy."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import token, write

import jsonl_analytics as ja
from jsonl_analytics.stats import student

metrics = ja.lmchallenge.metrics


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
