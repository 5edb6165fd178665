"""The shape behind a run's headline numbers: by user, word and length, and distributions."""

import polars as pl

from jsonl_analytics.formats.lmchallenge.analysis.definitions import (
    CHALLENGES,
    HIT_RANKS,
    RATIOS,
    terms_of_breakdowns,
)
from jsonl_analytics.formats.lmchallenge.analysis.tally import Tally
from jsonl_analytics.stats import sums

LONGEST_LENGTH = 15
_HARDEST = 12

_DISTRIBUTIONS = {"entropy": "logp_bins", "completion": "ranks", "reranking": "corrections"}


def profile(run: Tally, challenges: list[str]) -> dict[str, pl.DataFrame]:
    metrics = [name for challenge in challenges for name in CHALLENGES[challenge].broken_down]
    ratios = {name: sums.ratio(RATIOS[name].numerator, RATIOS[name].denominator) for name in metrics}
    values = {name: pl.col(name) for name in ("tokens", *terms_of_breakdowns(challenges))}

    def by(rows: pl.DataFrame, key: str) -> pl.DataFrame:
        totals = sums.total([sums.of_part(rows, [key], values)], [key])
        return totals.select(key, "tokens", **ratios)

    length = pl.col("target").str.len_chars().clip(upper_bound=LONGEST_LENGTH).cast(pl.Int64)
    words = run.spreads["words"].rename({"value": "target"}).with_columns(target_length=length)
    tables = {
        "users": by(run.clusters.users, "user_id"),
        "words": by(words, "target"),
        "lengths": by(words, "target_length"),
        **{_DISTRIBUTIONS[name]: run.spreads[name].rename({"value": "bin"}) for name in challenges},
    }
    if "ranks" in tables:
        tables["ranks"] = _hit_curve(tables["ranks"])
    return tables


def _hit_curve(ranks: pl.DataFrame) -> pl.DataFrame:
    every = pl.DataFrame({"bin": range(1, HIT_RANKS[-1] + 1)}).join(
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
