"""The fitted mixture, and its held-out accuracy."""

import math

import pytest
from support import log, rows_of, token, write

import jsonl_analytics as ja

metrics = ja.lmchallenge.metrics


def accuracy(rows, a, b):
    def wins(row):
        scores = {
            text: (1 - a) * error + (b if lm is None else max(a * lm, b))
            for text, error, lm in row["results"]
        }
        return scores.pop(row["target"]) > max(scores.values(), default=-math.inf)

    return sum(map(wins, rows)) / len(rows)


@pytest.mark.parametrize("most_fitted", [300, 40_000])
def test_the_reported_weights_give_the_reported_accuracy(limit, most_fitted):
    limit(MAX_FITTED_TOKENS=most_fitted)
    rows, ours = rows_of(log("3gram.wr")), metrics(ja.read(log("3gram.wr"))).row(0, named=True)
    assert ours["reranking_accuracy"] == pytest.approx(
        accuracy(rows, ours["reranking_a"], ours["reranking_b"])
    )
    grid = max(accuracy(rows, a, b) for a in (0.1, 0.2, 0.3, 0.5) for b in (-3, -5, -8))
    assert ours["reranking_accuracy"] >= grid - 0.02 * (most_fitted < len(rows))
    assert ours["reranking_base_accuracy"] < ours["reranking_heldout_accuracy"]


def test_the_held_out_fit_cannot_see_the_message_that_it_scores(tmp_path):
    def contest(message, number, lm_helps):
        """The error model is right unless the LM helps, and the LM says the opposite."""
        good, bad = (-1, -2), (-2, -1)
        own, rival = (bad, good) if lm_helps else (good, bad)
        return token(number, message=message, verbatim="wrd", results=[["word", *own], ["ward", *rival]])

    # Only in message 0 does the LM help, and that one outweighs all the others together.
    rows = [contest(0, n, True) for n in range(100)] + [contest(m, 0, False) for m in range(1, 41)]
    tokens = ja.read(write(tmp_path / "log", rows))["tokens"].filter(message=0).collect()
    assert (tokens["correct_after"].sum(), tokens["correct_heldout"].sum()) == (100, 0)
