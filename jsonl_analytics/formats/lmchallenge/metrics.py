"""The metrics of each run, or of each group within it, with clustered intervals."""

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
from jsonl_analytics.formats.lmchallenge.reranking import mixtures_of
from jsonl_analytics.formats.lmchallenge.tally import Clusters, Tally, tally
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


def metrics(source: Tables, by: By = None) -> pl.DataFrame:
    return metrics_of(tally(source, by), source)


def metrics_of(found: Tally, source: Tables) -> pl.DataFrame:
    names = found.keys.names
    groups = found.groups.join(_estimates(found.clusters, names), on=names, how="left", nulls_equal=True)
    groups = groups.with_columns(pl.col("tokens", "characters", "users", "clusters").fill_null(0))
    return found.keys.labelled(_presented(groups, names, source).sort(names, nulls_last=True))


def _estimates(clusters: Clusters, keys: list[str]) -> pl.DataFrame:
    users = clusters.users
    ratios = {name: ratio for name, ratio in RATIOS.items() if ratio.numerator in users}
    totals = users.group_by(keys).agg(
        pl.exclude("user_id", "max_candidates").sum(),
        pl.col("^max_candidates$").max(),
        users=pl.len().cast(pl.Int64),
    )
    errors = clusters.errors(
        {name: (pl.col(r.numerator), pl.col(r.denominator)) for name, r in ratios.items()}
    )
    groups = totals.join(errors, on=keys, nulls_equal=True)
    estimates: dict[str, pl.Expr] = {}
    for name, ratio in ratios.items():
        value = sums.ratio(ratio.numerator, ratio.denominator) * ratio.scale + 0.0
        half = pl.lit(
            intervals.margin(groups[f"{name}:error"], groups[f"{name}:clusters"]) * abs(ratio.scale)
        )
        low, high = intervals.bounds(value, half, pl.col(f"{name}:clusters"), ratio.is_rate)
        estimates |= {name: value, f"{name}_low": low, f"{name}_high": high}
    if "entropy" in ratios:
        estimates |= {
            f"perplexity{end}": sums.finite(estimates[f"entropy{end}"].exp()) for end in ("", "_low", "_high")
        }
    return groups.with_columns(**estimates)


def _presented(groups: pl.DataFrame, keys: list[str], source: Tables) -> pl.DataFrame:
    groups = groups.with_columns(
        skipped=sums.ratio("unselected", pl.col("unselected") + pl.col("tokens")),
        fingerprint=fingerprint.printed(groups["terms"]),
    )
    if "scored_terms" in groups:
        printed = fingerprint.printed(groups["scored_terms"])
        groups = groups.with_columns(entropy_fingerprint=pl.when(pl.col("scored_tokens") > 0).then(printed))
    if "reranking_tokens" in groups:
        for at, name in enumerate(("reranking_a", "reranking_b")):
            by_run = {run: mixture[at] for run, mixture in mixtures_of(source).items()}
            weight = pl.col(keys[0]).replace_strict(by_run, default=None, return_dtype=pl.Float64)
            groups = groups.with_columns(weight.alias(name))
    return groups.select(*keys, *(name for name in METRICS if name in groups))


LONGEST_LENGTH = 15
_HARDEST = 12

_DISTRIBUTIONS = {"entropy": "logp_bins", "completion": "ranks", "reranking": "corrections"}


def profile_of(run: Tally, challenges: list[str]) -> dict[str, pl.DataFrame]:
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
