"""The shape behind a run's headline numbers, from one pass: by user, word and length, and distributions."""

import polars as pl

from jsonl_analytics.analysis import sums
from jsonl_analytics.analysis.grouping import eager
from jsonl_analytics.analysis.lmchallenge.definitions import CHALLENGES, RATIOS
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.loaders.format import Part

LONGEST_LENGTH = 15
LOWEST_LOGP = -30
_HIGHEST_RANK = 20
_HARDEST = 12

_CORRECTION = (
    pl.when("correct_before", "correct_after")
    .then(pl.lit("right both times"))
    .when("correct_after")
    .then(pl.lit("mended by the LM"))
    .when("correct_before")
    .then(pl.lit("spoilt by the LM"))
    .otherwise(pl.lit("wrong both times"))
)
# By challenge: the key of its distribution, and the metrics that are broken down.
_DISTRIBUTIONS = {
    "entropy": ("logp_bins", ((pl.col("logp").clip(LOWEST_LOGP, -0.25) * 2).floor() / 2)),
    "completion": ("ranks", pl.col("rank").clip(upper_bound=_HIGHEST_RANK + 1).fill_null(_HIGHEST_RANK + 1)),
    "reranking": ("corrections", pl.when(pl.col("correct_before").is_not_null()).then(_CORRECTION)),
}
_BROKEN_DOWN = {
    "entropy": ("mean_logp",),
    "completion": ("mrr", "completion_hit_rate", "completion_character_rate"),
    "reranking": ("reranking_accuracy", "reranking_base_accuracy"),
}
_KEYS = {"users": "user_id", "words": "target"}


def profile(run: Corpus, challenges: list[str]) -> dict[str, pl.DataFrame]:
    names = [name for challenge in challenges for name in _BROKEN_DOWN[challenge]]
    known = {key: value for challenge in challenges for key, value in CHALLENGES[challenge].values.items()}
    values = {"tokens": sums.one()} | {s: known[s] for name in names for s in RATIOS[name][1:3]}
    columns = [
        "target_length",
        *_KEYS.values(),
        *(c for name in challenges for c in CHALLENGES[name].columns),
    ]
    bins = dict(_DISTRIBUTIONS[challenge] for challenge in challenges)

    def part_sums(part: Part) -> dict[str, pl.DataFrame]:
        rows = eager(part["tokens"].filter("selected").select(columns))
        found = {name: sums.partial(rows, [key], values) for name, key in _KEYS.items()}
        for challenge in challenges:
            name, key = _DISTRIBUTIONS[challenge]
            keyed = rows.select(bin=pl.when(CHALLENGES[challenge].carried).then(key)).drop_nulls()
            found[name] = sums.partial(keyed, ["bin"], {"tokens": sums.one()})
        return found

    totals = {name: sums.Total([_KEYS.get(name, "bin")]) for name in (*_KEYS, *bins)}
    for found in run.map(part_sums):
        for name, frame in found.items():
            totals[name].add(frame)
    tables = {name: total.result() for name, total in totals.items()}
    length = pl.col("target").str.len_chars().clip(upper_bound=LONGEST_LENGTH).cast(pl.Int64)
    tables["lengths"] = (
        tables["words"].group_by(target_length=length).agg(pl.sum(*values)).sort("target_length")
    )
    ratios = {name: sums.ratio(*RATIOS[name][1:3]) for name in names}
    for name in ("users", "words", "lengths"):
        tables[name] = tables[name].select(pl.first(), "tokens", **ratios)
    if "ranks" in tables:
        tables["ranks"] = _hit_curve(tables["ranks"])
    return tables


def _hit_curve(ranks: pl.DataFrame) -> pl.DataFrame:
    every = pl.DataFrame({"bin": range(1, _HIGHEST_RANK + 1)}).join(
        ranks, on="bin", how="left", maintain_order="left"
    )
    return every.select(
        n="bin", hit=sums.ratio(pl.col("tokens").fill_null(0).cum_sum(), pl.lit(ranks["tokens"].sum()))
    )


def hardness(metric: str) -> pl.Expr:
    """Lower is harder. Many words share a rate of 0, so for a rate it is minus what the word loses in all."""
    return (pl.col(metric) - 1) * pl.col("tokens") if RATIOS[metric].is_rate else pl.col(metric)


def hardest_words(words: pl.DataFrame, metric: str) -> pl.DataFrame:
    """Among words seen often enough for their mean to say something, where there are such."""
    scored = words.filter(pl.col(metric).is_not_null())
    frequent = scored.filter(pl.col("tokens") >= 5)
    chosen = frequent if frequent.height >= _HARDEST else scored
    return chosen.sort(hardness(metric).round(9), -pl.col("tokens"), "target").head(_HARDEST)
