"""The metrics of each run, or of each group within it, with clustered intervals."""

from functools import partial

import polars as pl

from jsonl_analytics.analysis import intervals, sums
from jsonl_analytics.analysis.grouping import By, Keys, Source, each_part, eager, listed, schema_of
from jsonl_analytics.analysis.lmchallenge import fingerprint
from jsonl_analytics.analysis.lmchallenge.definitions import (
    ALIASES,
    CHALLENGES,
    ESTIMATES,
    RATIOS,
    by_user_where_enough,
    clustering,
)
from jsonl_analytics.analysis.lmchallenge.reranking import mixtures_of
from jsonl_analytics.loaders.format import detached

_COLUMNS = ("user_id", "message", "token", "target", "target_length", "selected", "candidate_count")
_CLUSTER = ["user_id", "message"]

METRICS = (
    *("tokens", "characters", "users", "messages", "skipped", "fingerprint"),
    *ESTIMATES,
    *("entropy_fingerprint", "reranking_a", "reranking_b", "max_candidates"),
    *("logp_tokens", "scored_tokens", "prediction_tokens", "reranking_tokens", "logged_tokens"),
    *("clustered_by", "clusters"),
    *(f"{name}_{end}" for name in ESTIMATES for end in ("low", "high")),
)


def keys_of(source: Source, by: By) -> Keys:
    """Runs are never pooled, so the run is always the first key."""
    return Keys.of(["run", *listed(by)], schema_of(source), ALIASES)


def carried_values(rows: pl.DataFrame) -> dict[str, pl.Expr]:
    """The values of the challenges that any of these rows carries."""
    carried = rows.select(**{name: challenge.carried.any() for name, challenge in CHALLENGES.items()})
    return {
        k: v
        for name, challenge in CHALLENGES.items()
        if carried[name][0]
        for k, v in challenge.values.items()
    }


def _part_sums(keys: list[str], tokens: pl.LazyFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    rows = eager(tokens.select(*keys, *_COLUMNS, *(c for ch in CHALLENGES.values() for c in ch.columns)))
    unselected = sums.partial(rows.filter(~pl.col("selected")), keys, {"unselected": sums.one()})
    rows = rows.filter("selected")
    rows = rows.with_columns(term=fingerprint.of_rows(rows), place=rows.select(_CLUSTER).hash_rows())
    values = carried_values(rows) | {
        "tokens": sums.one(),
        "characters": pl.col("target_length"),
        "terms": pl.col("term"),
    }
    if "logp_tokens" in values:
        values["scored_terms"] = pl.col("term") * pl.col("logp").is_not_null()
    if "reranking_tokens" in values:
        values["max_candidates"] = pl.col("candidate_count")
    ends = rows.select(*keys, first="place", last="place", messages=sums.one())
    return sums.partial(rows, keys + _CLUSTER, values), unselected, _joined_runs(ends, keys)


def _joined_runs(runs: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Count runs of one message across stretches of rows, given each stretch's first and last message."""
    seams = (pl.col("first") == pl.col("last").shift()).sum()
    return detached(runs.group_by(keys).agg(pl.first("first"), pl.last("last"), pl.sum("messages") - seams))


def metrics(source: Source, by: By = None) -> pl.DataFrame:
    keys = keys_of(source, by)
    names = keys.names
    clusters, skipped = sums.Total(names + _CLUSTER, partial(by_user_where_enough, names)), sums.Total(names)
    runs: list[pl.DataFrame] = []
    for cells, unselected, ends in each_part(source, keys, partial(_part_sums, names)):
        clusters.add(cells)
        skipped.add(unselected)
        runs = [*runs, ends] if len(runs) < 16 else [_joined_runs(pl.concat([*runs, ends]), names)]
    groups = (
        _estimates(clusters.result(), names)
        .join(_joined_runs(pl.concat(runs), names), on=names, nulls_equal=True)
        .join(skipped.result(), on=names, how="full", coalesce=True, nulls_equal=True)
        .with_columns(
            pl.col("tokens", "characters", "users", "messages", "unselected", "clusters").fill_null(0)
        )
    )
    return keys.labelled(_presented(groups, names, source).sort(names, nulls_last=True))


def _estimates(cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    ratios = {name: ratio for name, ratio in RATIOS.items() if ratio.numerator in cells}
    totals = [name for name in cells.columns if name not in (*keys, *_CLUSTER, "max_candidates")]
    groups = cells.group_by(keys).agg(
        pl.sum(*totals),
        pl.col("^max_candidates$").max(),
        *(
            expression
            for name, (_, top, bottom, _, _) in ratios.items()
            for expression in (
                intervals.jackknife_error(pl.col(top), pl.col(bottom)).alias(f"{name}:error"),
                (pl.col(bottom) > 0).sum().alias(f"{name}:clusters"),
            )
        ),
        users=pl.col("user_id").n_unique().cast(pl.Int64),
        clusters=pl.len().cast(pl.Int64),
        clustered_by=clustering(),
    )
    halves: dict[str, pl.Series] = {}
    estimates: dict[str, pl.Expr] = {}
    for name, ratio in ratios.items():
        halves[f"{name}:half"] = intervals.margin(groups[f"{name}:error"], groups[f"{name}:clusters"]) * abs(
            ratio.scale
        )
        value, half = (
            sums.ratio(ratio.numerator, ratio.denominator) * ratio.scale + 0.0,
            pl.col(f"{name}:half"),
        )
        bounds = value - half, value + half
        low, high = (
            intervals.rate_bounds(value, half, pl.col(f"{name}:clusters")) if ratio.is_rate else bounds
        )
        estimates |= {name: value, f"{name}_low": low, f"{name}_high": high}
    if "entropy" in ratios:
        estimates |= {
            f"perplexity{end}": sums.finite(estimates[f"entropy{end}"].exp()) for end in ("", "_low", "_high")
        }
    return groups.with_columns(**halves).with_columns(**estimates)


def _presented(groups: pl.DataFrame, keys: list[str], source: Source) -> pl.DataFrame:
    groups = groups.with_columns(
        skipped=sums.ratio("unselected", pl.col("unselected") + pl.col("tokens")),
        fingerprint=fingerprint.printed(groups["terms"]),
    )
    if "scored_terms" in groups:
        printed = fingerprint.printed(groups["scored_terms"])
        groups = groups.with_columns(entropy_fingerprint=pl.when(pl.col("scored_tokens") > 0).then(printed))
    if "reranking_tokens" in groups:
        mixtures = mixtures_of(source)
        groups = groups.with_columns(
            pl.col(keys[0])
            .replace_strict(
                {run: mixture[at] for run, mixture in mixtures.items()}, default=None, return_dtype=pl.Float64
            )
            .alias(name)
            for at, name in enumerate(("reranking_a", "reranking_b"))
        )
    return groups.select(*keys, *(name for name in METRICS if name in groups))
