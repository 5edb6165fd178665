"""Turns a tally into metrics with clustered intervals, and into breakdowns by user, word and length."""

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lmchallenge import fingerprint
from jsonl_analytics.formats.lmchallenge.definitions import (
    CHALLENGES,
    ESTIMATES,
    HIT_RANKS,
    RATIOS,
    terms_of_breakdowns,
)
from jsonl_analytics.formats.lmchallenge.tally import MOST_CHARTED_USERS, Clusters, TokenSums, tally
from jsonl_analytics.query.grouping import By
from jsonl_analytics.stats import intervals, sums

FINGERPRINTS = ("fingerprint", "entropy_fingerprint")
METRICS = (
    *("tokens", "characters", "users", "messages", "skipped", "fingerprint"),
    *ESTIMATES,
    *("entropy_fingerprint", "reranking_a", "reranking_b", "max_candidates"),
    *("logp_tokens", "scored_tokens", "prediction_tokens", "reranking_tokens", "logged_tokens"),
    *("clustered_by", "clusters"),
    *(f"{name}_{end}" for name in ESTIMATES for end in ("low", "high")),
)
LONGEST_LENGTH = 15
_HARDEST_WORDS = 12
_DISTRIBUTIONS = {"entropy": "logp_bins", "completion": "ranks", "reranking": "corrections"}


def metrics(tables: Tables, by: By = None) -> pl.DataFrame:
    """Give a row of metrics for each run, or for each group within it."""
    return metrics_of(tally(tables, by), tables)


def metrics_of(tallied: TokenSums, tables: Tables) -> pl.DataFrame:
    names = tallied.keys.names
    groups = tallied.groups.join(_estimates(tallied.clusters, names), on=names, how="left", nulls_equal=True)
    groups = groups.with_columns(pl.col("tokens", "characters", "users", "clusters").fill_null(0))
    return tallied.keys.labelled(_presented(groups, names, tables).sort(names, nulls_last=True))


def _estimates(clusters: Clusters, keys: list[str]) -> pl.DataFrame:
    users = clusters.users
    ratios = {name: ratio for name, ratio in RATIOS.items() if ratio.numerator in users}
    totals = users.group_by(keys).agg(
        pl.exclude("user_id", "max_candidates").sum(),
        pl.col("^max_candidates$").max(),
        users=pl.len().cast(pl.Int64),
    )
    terms = {name: (pl.col(ratio.numerator), pl.col(ratio.denominator)) for name, ratio in ratios.items()}
    groups = totals.join(clusters.errors(terms), on=keys, nulls_equal=True)
    estimates: dict[str, pl.Expr] = {}
    for name, ratio in ratios.items():
        value = sums.ratio(ratio.numerator, ratio.denominator) * ratio.scale + 0.0
        half = intervals.margin(groups[f"{name}:error"], groups[f"{name}:clusters"] - 1) * abs(ratio.scale)
        low, high = intervals.bounds(value, pl.lit(half), pl.col(f"{name}:clusters"), ratio.is_rate)
        estimates |= {name: value, f"{name}_low": low, f"{name}_high": high}
    if "entropy" in ratios:
        for end in ("", "_low", "_high"):
            estimates[f"perplexity{end}"] = sums.finite(estimates[f"entropy{end}"].exp())
    return groups.with_columns(**estimates)


def _presented(groups: pl.DataFrame, keys: list[str], tables: Tables) -> pl.DataFrame:
    groups = groups.with_columns(
        skipped=sums.ratio("unselected", pl.col("unselected") + pl.col("tokens")),
        fingerprint=fingerprint.printed(groups["terms"]),
    )
    if "scored_terms" in groups:
        printed = fingerprint.printed(groups["scored_terms"])
        groups = groups.with_columns(entropy_fingerprint=pl.when(pl.col("scored_tokens") > 0).then(printed))
    if "reranking_tokens" in groups:
        mixtures = tables.context.get("mixtures", {})
        for at, name in enumerate(("reranking_a", "reranking_b")):
            by_run = {run: mixture[at] for run, mixture in mixtures.items()}
            weight = pl.col(keys[0]).replace_strict(by_run, default=None, return_dtype=pl.Float64)
            groups = groups.with_columns(weight.alias(name))
    return groups.select(*keys, *(name for name in METRICS if name in groups))


def breakdowns_of(run: TokenSums, challenges: list[str]) -> dict[str, pl.DataFrame]:
    """Break a run's metrics down by user, word and length, and give the distribution of its results."""
    metrics = [name for challenge in challenges for name in CHALLENGES[challenge].broken_down]
    ratios = {name: sums.ratio(RATIOS[name].numerator, RATIOS[name].denominator) for name in metrics}
    values = {name: pl.col(name) for name in ("tokens", *terms_of_breakdowns(challenges))}

    def by(rows: pl.DataFrame, key: str) -> pl.DataFrame:
        totals = sums.total([sums.of_part(rows, [key], values)], [key])
        return totals.select(key, "tokens", **ratios)

    length = pl.col("target").str.len_chars().clip(upper_bound=LONGEST_LENGTH).cast(pl.Int64)
    words = run.spreads["words"].rename({"value": "target"}).with_columns(target_length=length)
    frames = {
        "users": by(run.clusters.users, "user_id"),
        "words": by(words, "target"),
        "lengths": by(words, "target_length"),
        **{_DISTRIBUTIONS[name]: run.spreads[name].rename({"value": "bin"}) for name in challenges},
    }
    if "ranks" in frames:
        frames["ranks"] = _hit_curve(frames["ranks"])
    return frames


def users_with_intervals(run: TokenSums, metric: str) -> pl.DataFrame | None:
    """Give each user's interval of a metric, clustered by message, unless there are many users."""
    if not 0 < run.clusters.users.height <= MOST_CHARTED_USERS:
        return None
    users = _estimates(run.clusters.by_user(), [":user"])
    return users.select(pl.col(":user").alias("user_id"), f"{metric}_low", f"{metric}_high")


def _hit_curve(ranks: pl.DataFrame) -> pl.DataFrame:
    every_rank = pl.DataFrame({"bin": range(1, HIT_RANKS[-1] + 1)})
    hit = sums.ratio(pl.col("tokens").fill_null(0).cum_sum(), pl.lit(ranks["tokens"].sum()))
    return every_rank.join(ranks, on="bin", how="left", maintain_order="left").select(n="bin", hit=hit)


def hardness(metric: str) -> pl.Expr:
    """Score words, the hardest lowest. Many share a rate of 0, so a rate counts what a word loses in all."""
    return (pl.col(metric) - 1) * pl.col("tokens") if RATIOS[metric].is_rate else pl.col(metric)


def hardest_words(words: pl.DataFrame, metric: str) -> pl.DataFrame:
    """Choose among the words seen often enough for their mean to say something, if there are enough."""
    scored = words.filter(pl.col(metric).is_not_null())
    frequent = scored.filter(pl.col("tokens") >= 5)
    chosen = frequent if frequent.height >= _HARDEST_WORDS else scored
    return chosen.sort(hardness(metric).round(9), -pl.col("tokens"), "target").head(_HARDEST_WORDS)
