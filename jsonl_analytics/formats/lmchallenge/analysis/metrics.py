"""The metrics of each run, or of each group within it, with clustered intervals."""

import polars as pl

from jsonl_analytics.formats.lmchallenge.analysis import fingerprint
from jsonl_analytics.formats.lmchallenge.analysis.clusters import Clusters
from jsonl_analytics.formats.lmchallenge.analysis.definitions import ESTIMATES, RATIOS
from jsonl_analytics.formats.lmchallenge.analysis.reranking import mixtures_of
from jsonl_analytics.formats.lmchallenge.analysis.tally import Tally, tally
from jsonl_analytics.stats import intervals, sums
from jsonl_analytics.stats.source import Source
from jsonl_analytics.tables.format import By

FINGERPRINTS = ("fingerprint", "entropy_fingerprint")
METRICS = (
    *("tokens", "characters", "users", "messages", "skipped", "fingerprint"),
    *ESTIMATES,
    *("entropy_fingerprint", "reranking_a", "reranking_b", "max_candidates"),
    *("logp_tokens", "scored_tokens", "prediction_tokens", "reranking_tokens", "logged_tokens"),
    *("clustered_by", "clusters"),
    *(f"{name}_{end}" for name in ESTIMATES for end in ("low", "high")),
)


def metrics(source: Source, by: By = None) -> pl.DataFrame:
    return metrics_of(tally(source, by), source)


def metrics_of(found: Tally, source: Source) -> pl.DataFrame:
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


def _presented(groups: pl.DataFrame, keys: list[str], source: Source) -> pl.DataFrame:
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
