"""What the reranking candidates come to for each token, before any mixture is fitted."""

import polars as pl

from jsonl_analytics.formats.lmchallenge.tables import RIVALS
from jsonl_analytics.frames import by_record


def candidates_of(results: pl.DataFrame, tokens: pl.DataFrame) -> pl.DataFrame:
    names = {"item_0": "candidate", "item_1": "error_score", "item_2": "lm_score", "item_3": "combined_score"}
    targets = by_record(results, tokens.select("record", "target"))["target"]
    matches = (results["item_0"] == targets).arg_true()
    first = matches.filter(results["record"].gather(matches).is_first_distinct())
    is_target = pl.repeat(False, results.height, eager=True).scatter(first, True)
    return results.drop("line").rename(names).with_columns(is_target=is_target)


def beside_target(candidates: pl.DataFrame) -> pl.DataFrame:
    """Every other candidate of a token whose target is a candidate, with the target's scores."""
    scores = candidates.select("record", "error_score", "lm_score", "combined_score")
    targets = scores.filter(candidates["is_target"]).rename(
        {"error_score": "target_error", "lm_score": "target_lm", "combined_score": "target_combined"}
    )
    beside = scores.hstack(by_record(scores, targets))
    return beside.filter(~candidates["is_target"] & pl.col("target_error").is_not_null())


def with_reranking_results(
    tokens: pl.DataFrame, candidates: pl.DataFrame, pairs: pl.DataFrame
) -> pl.DataFrame:
    counts = candidates.group_by("record").agg(
        candidate_count=pl.len(),
        has_target=pl.col("is_target").any(),
        combined=pl.col("combined_score").count(),
    )

    def wins(score: str, target_score: str) -> pl.Expr:
        # A tie is a miss, as in LM Challenge: candidate order must not decide accuracy.
        beaten = pairs["record"].filter(pairs[score] >= pairs[target_score]).unique()
        return pl.col("has_target") & ~pl.col("record").is_in(beaten.implode())

    count, carried = pl.col("candidate_count").fill_null(0), pl.col("has_results")
    return (
        tokens.join(counts, on="record", how="left", maintain_order="left")
        .with_columns(pl.col("has_target").fill_null(False))
        .with_columns(
            candidate_count=pl.when(carried).then(count),
            correct_before=pl.when(carried).then(wins("error_score", "target_error")),
            correct_logged=pl.when(pl.col("combined") == count).then(
                wins("combined_score", "target_combined")
            ),
        )
    )


def rivals_among(pairs: pl.DataFrame) -> pl.DataFrame:
    """Drop the rivals that the target, or another rival, clearly beats on both scores."""
    error, lm = pl.col("error_score"), pl.col("lm_score")
    above_target = (lm > pl.col("target_lm")).fill_null(lm.is_not_null())
    rivals = pairs.select(*RIVALS.columns).filter((error >= pl.col("target_error")) | above_target)
    if rivals.select(((error > error.shift()) & (pl.col("record").diff() == 0)).any()).item():
        rivals = rivals.sort("record", error, descending=[False, True], maintain_order=True)
    # One rising number for the record and the coarse LM score lets a single running maximum serve all.
    level = pl.col("record") * 2**22 + (lm.clip(-1000, 1000).fill_null(-1001) * 1024).floor().cast(pl.Int64)
    return rivals.filter(level == level.cum_max())
