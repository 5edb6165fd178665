"""The charts of some runs' profiles, with a series for each run."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.formats.lmchallenge.analysis import profile
from jsonl_analytics.formats.lmchallenge.analysis.definitions import RATIOS
from jsonl_analytics.formats.lmchallenge.tables import TERMS
from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.model import Chart

_MOST_CHARTED_USERS = 15


def _series(runs: dict[str, Frames], table: str, key: str | pl.Expr, value: str | pl.Expr) -> pl.DataFrame:
    frames = (own[table].select(key=key, value=value, series=pl.lit(name)) for name, own in runs.items())
    return pl.concat(frames).drop_nulls("value")


def profile_charts(runs: dict[str, Frames], lead: str) -> Iterator[Chart]:
    first, share = next(iter(runs.values())), pl.col("tokens") / pl.sum("tokens")
    of_shares = partial(Chart, value_title="share of tokens", is_share=True)
    if "logp_bins" in first:
        frame = _series(runs, "logp_bins", pl.col("bin") + 0.25, share)
        note = "Scored tokens in bins of half a nat. Further right is better."
        yield of_shares(
            "logp_distribution",
            "How likely each token was found",
            "lines",
            frame,
            note,
            key_title="log probability (nats)",
        )
    if "ranks" in first:
        note = "How often the next word is among the first N predictions."
        yield of_shares(
            "hit_curve",
            "Next words found, by predictions shown",
            "lines",
            _series(runs, "ranks", "n", "hit"),
            note,
            key_title="predictions shown (N)",
        )
        frame = _series(runs, "lengths", "target_length", "completion_hit_rate")
        note = "How often the rest of a word is on offer."
        chart = of_shares("completion_by_length", "Completion by word length", "lines", frame, note)
        yield replace(chart, key_title="characters in the word", value_title="completion hit rate")
    if "corrections" in first:
        frame = _series(runs, "corrections", "bin", share)
        note = "What mixing in the language model does to the error model's choice."
        yield of_shares("reranking", "Before and after reranking", "bars", frame, note)
    yield _users_chart(_series(runs, "users", "user_id", lead), lead)
    if "words" in first:
        yield _words_chart(runs, profile.hardest_words(first["words"], lead).select(key="target"), lead)


def _words_chart(runs: dict[str, Frames], hardest: pl.DataFrame, lead: str) -> Chart:
    value = -profile.hardness(lead) if RATIOS[lead].is_rate else pl.col(lead)
    frame = hardest.join(_series(runs, "words", "target", value), on="key", maintain_order="left_right")
    chart = partial(Chart, f"hardest_words_{lead}", "Hardest words")
    if RATIOS[lead].is_rate:
        note = "How often a word occurs, times what its score falls short of 1."
        return chart("bars", frame, note, value_title="misses, in tokens")
    note = "The lowest means, among words seen five times if enough are."
    return chart("intervals", frame, note, value_title=TERMS[lead].with_unit)


def _users_chart(users: pl.DataFrame, lead: str) -> Chart:
    label, is_share = TERMS[lead].with_unit, TERMS[lead].kind == "rate"
    chart = partial(Chart, f"users_{lead}", "Spread across users", value_title=label, is_share=is_share)
    if users["key"].n_unique() <= _MOST_CHARTED_USERS:
        return chart("intervals", users, "One point a user.")
    by_run = users.group_by("series", maintain_order=True)
    quantiles = pl.concat(
        by_run.agg(key=pl.lit(percent, pl.Int64), value=pl.col("value").quantile(percent / 100))
        for percent in range(0, 101, 5)
    )
    return chart("lines", quantiles, "Users from the lowest to the highest.", key_title="percentile of users")
