import random

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal
from scipy import stats
from support import SAMPLES, log, rows_of, shared, token, write

import jsonl_analytics as ja

compare = ja.lmchallenge.compare


@pytest.mark.parametrize("challenge", ["we", "wc", "wr"])
def test_a_run_equals_itself_and_swapping_flips_the_sign(challenge):
    old, new = ja.read(log(f"2gram.{challenge}")), ja.read(log(f"3gram.{challenge}"))
    assert set(compare(new, new).select("difference", "p_value", "verdict").rows()) == {
        (0, 1, "no clear difference")
    }
    swapped = compare(new, old).select(
        difference=-pl.col("difference"), low=-pl.col("high"), p_value="p_value"
    )
    assert_frame_equal(compare(old, new).select(swapped.columns), swapped)


def reciprocal_rank(row):
    predictions = row["completions"][0]
    return 1 / (predictions.index(row["target"]) + 1) if row["target"] in predictions else 0


@pytest.mark.parametrize(
    ("challenge", "metric", "score"),
    [("we", "mean_logp", lambda r: r["logp"]), ("wc", "mrr", reciprocal_rank)],
)
def test_reference_pairs_against_a_literal_jackknife(challenge, metric, score):
    paths = [shared(f"data/lmchallenge/{model}.{challenge}.jsonl.gz") for model in ("2gram", "3gram")]
    pairs = [(old, new) for old, new in zip(*map(rows_of, paths), strict=True) if score(old) is not None]
    gains = np.array([score(new) - score(old) for old, new in pairs])
    messages = np.array([f"{old['user']} {old['message']}" for old, _ in pairs])
    left_out = np.array([gains[messages != message].mean() for message in set(messages)])
    error = np.sqrt((len(left_out) - 1) * ((left_out - gains.mean()) ** 2).mean())
    t = stats.t(len(left_out) - 1)
    runs = [ja.read(path) for path in paths]
    result = compare(*runs).filter(metric=metric).select("difference", "high", "p_value").row(0)
    assert result == pytest.approx(
        (gains.mean(), gains.mean() + t.ppf(0.975) * error, 2 * t.sf(abs(gains.mean()) / error))
    )
    assert ja.lmchallenge.changes(*runs, by="word")["contribution"].sum() == pytest.approx(gains.mean())


def test_equal_models_raise_about_five_false_alarms_in_100(tmp_path):
    rows = [token(n, message=m) for m in range(30) for n in range(1 + m % 9)]
    tokens, draw = ja.read(write(tmp_path / "log", rows))["tokens"].collect(), np.random.default_rng(5)

    def model():
        return tokens.with_columns(
            logp=-9 + draw.normal(0, 1, 30)[tokens["message"]] + draw.normal(0, 1, len(rows))
        )

    alarms = [compare(model(), model())["p_value"][0] < 0.05 for _ in range(200)]
    assert 0.02 <= np.mean(alarms) <= 0.08


def test_rows_pair_by_position_in_any_order_and_any_buckets(tmp_path, limit, chunk_size):
    rows = rows_of(log("3gram.we"))
    expected = compare(ja.read(log("2gram.we")), ja.read(log("3gram.we")))
    random.Random(0).shuffle(rows)
    chunk_size(40_000)
    limit(BUCKET_ROWS=900)
    old = ja.read(log("2gram.we"))
    for new in (log("3gram.we"), write(tmp_path / "log", rows)):
        assert_frame_equal(compare(old, ja.read(new)), expected)


def test_buckets_that_only_one_run_has_are_left_out(tmp_path, limit):
    limit(BUCKET_ROWS=1)
    old, new = (
        ja.read(write(tmp_path / users, [token(n, user=user, logp=logp) for user in users for n in range(3)]))
        for users, logp in (("abc", -2), ("cde", -1))
    )
    assert compare(old, new, common=True).select("difference", "tokens").row(0) == (1, 3)


def test_different_text_is_refused_unless_the_common_part_is_asked_for(cli, tmp_path):
    old = write(tmp_path / "old", [token(0), token(1, "cat"), token(2), token(3)])
    new = write(tmp_path / "new", [token(0), token(1, "dog"), token(2)])
    refused = cli("compare", old, new)
    assert refused.code == 2 and 'token 1, old:2 has "cat" and new:2 has "dog"' in refused.err
    assert cli("compare", old, new, "--common", "--json").json["metrics"]["entropy"]["tokens"] == 2


def test_entropy_is_compared_where_both_scored(tmp_path):
    old, new = (
        [token(n, logp=logp) for n, logp in enumerate(logps)] for logps in ([-1, -9, None], [-2, None, None])
    )
    result = compare(ja.read(write(tmp_path / "old", old)), ja.read(write(tmp_path / "new", new)))
    values = {metric: rest for metric, *rest in result.select("metric", "baseline", "candidate").rows()}
    assert (values["entropy"], values["logp_coverage"]) == ([1, 2], pytest.approx([2 / 3, 1 / 3]))


@pytest.mark.parametrize(
    ("old", "new", "metric", "code"), [(2, 3, "entropy", 0), (3, 2, "perplexity", 1), (2, 3, "mrr", 2)]
)
def test_fail_if_worse(cli, old, new, metric, code):
    assert cli("compare", log(f"{old}gram.we"), log(f"{new}gram.we"), "--fail-if-worse", metric).code == code


def test_a_dataset_on_a_cluster_is_compared_with_a_frame(chunk_size):
    chunk_size(150_000)
    old, frame = ja.read(log("2gram.we")), ja.read(log("3gram.we"))["tokens"].collect()
    # Left to itself, Dask finds its address by pointing a socket at a public one.
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **local) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        remote = ja.read(log("2gram.we"), executor=client)
        assert_frame_equal(compare(remote, frame, by="user"), compare(old, frame, by="user"))
        assert_frame_equal(compare(frame.reverse(), remote), compare(frame, old))
        with pytest.raises(ja.UsageError, match="same executor"):
            compare(remote, old)


def test_one_function_compares_any_format():
    old, new = ja.read(log("2gram.we")), ja.read(log("3gram.we"))
    assert ja.compare(old, new).to_dict() == ja.lmchallenge.compare_report(old, new).to_dict()
    with pytest.raises(ja.UsageError, match="where custom is needed"):
        ja.compare(old, new, on="token")
    old, new = (ja.read(SAMPLES / "custom" / f"{name}.jsonl", schema="infer") for name in ("small", "large"))
    assert ja.compare(old, [new], on="id").to_dict() == ja.custom.compare_report(old, new, "id").to_dict()
    gold, judge = (ja.read(SAMPLES / "lean" / f"{name}.jsonl") for name in ("problems", "judge-eager"))
    assert ja.compare(gold, gold).to_dict() == ja.lean.agreement_report(gold, gold).to_dict()
    with pytest.raises(ja.UsageError, match="compared by their scores"):
        ja.compare(judge, judge)


def test_lean_labels_are_compared_two_at_a_time(cli):
    gold = SAMPLES / "lean" / "problems.jsonl"
    assert "two sets of Lean labels at a time" in cli("compare", gold, gold, gold).err


def test_frames_without_rows_are_refused():
    nothing = ja.read(log("2gram.we"))["tokens"].head(0)
    with pytest.raises(ja.UsageError, match="nothing can be compared"):
        compare(nothing, nothing)


def test_show(cli, tmp_path):
    rows = [token(0, "fine", logp=-1), token(0, "[b]\x1b[2J", message=1, logp=-20)]
    new = write(tmp_path / "new", rows)
    worst = cli("show", new, "--worst", "--limit", 1).out
    assert "[-[b]\\x1b[2J-]" in worst and "fine" not in worst and "logp below" in worst
    changed = cli("show", new, "--against", write(tmp_path / "old", [row | {"logp": -9} for row in rows])).out
    assert "[+fine+]" in changed
    assert '<span class="good">fine</span>' in ja.lmchallenge.show(ja.read(new))._repr_html_()
