"""Says how the harness turns the values of samples into a score.

Each score that can be recomputed is a function of four sums, so leaving one sample out is a subtraction.
"""

import math

import polars as pl

from jsonl_analytics.stats.sums import finite

MEAN, CUSTOM = "mean", "custom"
WEIGHTED, UNWEIGHTED = "weighted_mean", "unweighted_mean"
"""A group's score is one of these two means of its tasks' scores."""

DEFAULTS = {
    **dict.fromkeys(("acc", "acc_norm", "acc_mutual_info", "acc_bytes", "exact_match"), MEAN),
    **dict.fromkeys(("word_perplexity", "byte_perplexity"), "weighted_perplexity"),
    **{name: name for name in ("perplexity", "bits_per_byte", "f1", "bleu", "chrf", "ter", "brier_score")},
    "mcc": "matthews_corrcoef",
}
"""A metric with one of these names has this aggregation, unless its task gives another."""
HIGHER_IS_BETTER = {
    name: name not in ("ter", "brier_score", "bits_per_byte") and "perplexity" not in name
    for name in DEFAULTS
}

OF_CLASSES = ["f1", "matthews_corrcoef"]
_OF_NUMBERS = [MEAN, "perplexity"]
_OF_COUNTED_TEXT = ["weighted_perplexity", "bits_per_byte"]

_AGGREGATION = pl.col("aggregation")
IS_A_LOGARITHM = _AGGREGATION.is_in(["perplexity", "weighted_perplexity"])
"""`statistic` gives the logarithm of these scores, on which intervals and tests are sound."""


def applicable(has_two_values: pl.Expr, has_one_value: pl.Expr, has_two_classes: pl.Expr) -> pl.Expr:
    """Give the `aggregation` if it fits the samples' values, and otherwise null."""
    only_numbers, only_pairs = has_one_value & ~has_two_values, has_two_values & ~has_one_value
    fits = (
        (only_numbers & _AGGREGATION.is_in(_OF_NUMBERS))
        | (only_pairs & _AGGREGATION.is_in(_OF_COUNTED_TEXT))
        | (only_pairs & has_two_classes & _AGGREGATION.is_in(OF_CLASSES))
    )
    # Some tasks have a plain number as `f1`, and average it.
    is_averaged = only_numbers & _AGGREGATION.is_in(["nanmean", *OF_CLASSES])
    return pl.when(fits).then(_AGGREGATION).when(is_averaged).then(pl.lit(MEAN))


def statistic(count: pl.Expr, first: pl.Expr, second: pl.Expr, products: pl.Expr) -> pl.Expr:
    """Work out a score, or its logarithm, from the sums of the two values and of their products."""
    spread = (first * (count - first) * second * (count - second)).sqrt()
    by_aggregation = {
        MEAN: first / count,
        "perplexity": -first / count,
        "weighted_perplexity": -first / second,
        "bits_per_byte": -first / second / math.log(2),
        "f1": finite(2 * products / (first + second)).fill_null(0),
        "matthews_corrcoef": finite((count * products - first * second) / spread).fill_null(0),
    }
    return finite(
        pl.coalesce(pl.when(_AGGREGATION.eq(name)).then(value) for name, value in by_aggregation.items())
    )


def as_published(value: pl.Expr) -> pl.Expr:
    return finite(pl.when(IS_A_LOGARITHM).then(value.exp()).otherwise(value))


def is_close(one: float, other: float) -> bool:
    """Allow for a harness that summed in 32 bits."""
    return math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-9)
