"""Defines each metric as a ratio of two sums over the selected tokens, and what one token adds to it."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.declarations import FLOAT, INT, Column, Table
from jsonl_analytics.core.part import Part
from jsonl_analytics.formats.lmchallenge.tables import TOKENS

CLUSTER = ["user_id", "message"]
MIN_USERS = 10
"""With fewer users, intervals are clustered by message."""
HIT_RANKS = (1, 3, 10, 20)
ZERO_PROBABILITY = -700
"""A logp below this, such as -9999, stands in for minus infinity."""
_LOWEST_BINNED_LOGP = -30

ALIASES = {
    "user": pl.col("user_id"),
    "word": pl.col("target"),
    "length": pl.col("target_length"),
    "position": pl.col("token"),
    "token_position": pl.col("token"),
}


class Challenge(NamedTuple):
    carried: pl.Expr
    """This is true for a row that has the challenge's payload."""
    columns: tuple[str, ...]
    """`values` reads these columns."""
    values: dict[str, pl.Expr]
    """Each row adds these to the sums. The first counts the rows that carry the payload."""
    broken_down: tuple[str, ...]
    """A report gives these metrics by user, word and length."""
    bin: pl.Expr
    """This says where a row falls in the distribution of results."""

    @property
    def lead(self) -> str:
        """Name the metric that stands for the challenge where there is room for only one."""
        return self.broken_down[0]


class Ratio(NamedTuple):
    challenge: str
    numerator: str
    denominator: str
    scale: float = 1.0
    """The scale is negative where less is better."""
    is_rate: bool = True


_logp, _rank, _length = pl.col("logp"), pl.col("rank"), pl.col("target_length")
_has_completions = pl.col("completed").is_not_null()
_if_completions = pl.when(_has_completions).then
COMPLETED_MIDWAY = pl.col("characters_completed").is_between(0, _length, closed="none")
_CORRECTION = (
    pl.when("correct_before", "correct_after")
    .then(pl.lit("right both times"))
    .when("correct_after")
    .then(pl.lit("mended by the LM"))
    .when("correct_before")
    .then(pl.lit("spoilt by the LM"))
    .otherwise(pl.lit("wrong both times"))
)

CHALLENGES = {
    "entropy": Challenge(
        pl.col("has_logp"),
        ("has_logp", "logp"),
        {
            "logp_tokens": pl.col("has_logp"),
            "scored_tokens": _logp.is_not_null(),
            "scored_characters": _length * _logp.is_not_null(),
            "logp_sum": _logp,
        },
        ("mean_logp",),
        (_logp.clip(_LOWEST_BINNED_LOGP, -0.25) * 2).floor() / 2,
    ),
    "completion": Challenge(
        _has_completions,
        ("rank", "completed", "characters_completed"),
        {
            "prediction_tokens": _has_completions,
            "prediction_characters": _length * _has_completions,
            "keystrokes": (_length + 1) * _has_completions,  # A token costs its characters and a separator.
            "hits": _rank.is_not_null(),
            **{f"hits{n}": _rank <= n for n in HIT_RANKS},
            "reciprocal_ranks": 1 / _rank,
            "completed_tokens": pl.col("completed"),
            "completed_characters": pl.col("characters_completed"),
            "completed_midway": COMPLETED_MIDWAY,
        },
        ("mrr", "completion_hit_rate", "completion_character_rate", "keystroke_savings"),
        _rank.clip(upper_bound=HIT_RANKS[-1] + 1).fill_null(HIT_RANKS[-1] + 1),
    ),
    "reranking": Challenge(
        pl.col("correct_before").is_not_null(),
        ("correct_before", "correct_after", "correct_heldout", "correct_logged"),
        {
            "reranking_tokens": pl.col("correct_before").is_not_null(),
            "heldout_tokens": pl.col("correct_heldout").is_not_null(),
            "logged_tokens": pl.col("correct_logged").is_not_null(),
            **{f"right_{way}": pl.col(f"correct_{way}") for way in ("before", "after", "heldout", "logged")},
        },
        ("reranking_accuracy", "reranking_base_accuracy"),
        _CORRECTION,
    ),
}
RESULTS = [column for challenge in CHALLENGES.values() for column in challenge.columns]

RATIOS = {
    "mean_logp": Ratio("entropy", "logp_sum", "scored_tokens", is_rate=False),
    "entropy": Ratio("entropy", "logp_sum", "scored_tokens", -1, is_rate=False),
    "bits_per_character": Ratio("entropy", "logp_sum", "scored_characters", -1 / math.log(2), is_rate=False),
    "logp_coverage": Ratio("entropy", "scored_tokens", "logp_tokens"),
    "hit": Ratio("completion", "hits", "prediction_tokens"),
    **{f"hit{n}": Ratio("completion", f"hits{n}", "prediction_tokens") for n in HIT_RANKS},
    "mrr": Ratio("completion", "reciprocal_ranks", "prediction_tokens"),
    "completion_hit_rate": Ratio("completion", "completed_tokens", "prediction_tokens"),
    "completion_character_rate": Ratio("completion", "completed_characters", "prediction_characters"),
    "keystroke_savings": Ratio("completion", "completed_characters", "keystrokes"),
    "reranking_base_accuracy": Ratio("reranking", "right_before", "reranking_tokens"),
    "reranking_accuracy": Ratio("reranking", "right_after", "reranking_tokens"),
    "reranking_heldout_accuracy": Ratio("reranking", "right_heldout", "heldout_tokens"),
    "reranking_logged_accuracy": Ratio("reranking", "right_logged", "logged_tokens"),
}
ESTIMATES = list(dict.fromkeys(["mean_logp", "entropy", "perplexity", *RATIOS]))
"""These metrics have an interval."""
LOGP_METRICS = ("mean_logp", "entropy", "perplexity", "bits_per_character")
_MAIN_METRICS = {
    "entropy": ("mean_logp", "perplexity", "bits_per_character", "logp_coverage"),
    "completion": ("mrr", "keystroke_savings", "hit1", "hit3", "completion_hit_rate"),
    "reranking": ("reranking_heldout_accuracy", "reranking_accuracy", "reranking_base_accuracy"),
}


def terms_of_breakdowns(challenges: Iterable[str]) -> Iterator[str]:
    """Name the sums behind the metrics that a report gives by user, word and length."""
    for challenge in challenges:
        for metric in CHALLENGES[challenge].broken_down:
            yield from (RATIOS[metric].numerator, RATIOS[metric].denominator)


def main_metrics(challenges: Iterable[str]) -> dict[str, int]:
    """Give the metrics for a table of runs, in order of importance, each with its `direction`."""
    in_turn = zip_longest(*(_MAIN_METRICS[challenge] for challenge in challenges))
    return {name: direction(name) for name in chain.from_iterable(in_turn) if name}


def direction(metric: str) -> int:
    """Give -1 if less is better, and otherwise 1."""
    return -1 if metric == "perplexity" or RATIOS[metric].scale < 0 else 1


def _averaged(value: pl.Expr, metric: str, dtype: pl.DataType = INT) -> tuple[pl.Expr, Column]:
    # Numbers and not booleans, since SQL cannot average those.
    return value, Column(dtype, f"Its average is `{metric}`.")


_OUTCOME_KEYS = ("record", "run", "user_id", "message", "token", "target", "target_length", "selected")
_OUTCOMES = {
    "logp": _averaged(_logp, "mean_logp", FLOAT),
    "scored": _averaged(pl.when("has_logp").then(_logp.is_not_null()), "logp_coverage"),
    "rank": (_rank, TOKENS.columns["rank"]),
    "reciprocal_rank": _averaged(_if_completions((1 / _rank).fill_null(0)), "mrr", FLOAT),
    "hit": _averaged(_if_completions(_rank.is_not_null()), "hit"),
    **{f"hit{n}": _averaged(_if_completions((_rank <= n).fill_null(False)), f"hit{n}") for n in HIT_RANKS},
    "completed": _averaged(pl.col("completed"), "completion_hit_rate"),
    "characters_completed": (
        pl.col("characters_completed"),
        Column(INT, "Its sum over that of `characters_offered` is `completion_character_rate`."),
    ),
    "characters_offered": (
        _if_completions(_length),
        Column(INT, "Length of a target that has completions. Add 1 for the divisor of `keystroke_savings`."),
    ),
    "correct_before": _averaged(pl.col("correct_before"), "reranking_base_accuracy"),
    "correct_after": _averaged(pl.col("correct_after"), "reranking_accuracy"),
    "correct_heldout": _averaged(pl.col("correct_heldout"), "reranking_heldout_accuracy"),
    "correct_logged": _averaged(pl.col("correct_logged"), "reranking_logged_accuracy"),
}
TOKEN_OUTCOMES = Table(
    "One row a token. A result is null where the token is unselected or lacks that challenge.",
    TOKENS.columns_named(*_OUTCOME_KEYS) | {name: column for name, (_, column) in _OUTCOMES.items()},
)


def token_outcomes(part: Part) -> pl.LazyFrame:
    results = {name: pl.when("selected").then(value) for name, (value, _) in _OUTCOMES.items()}
    return part["tokens"].select(*_OUTCOME_KEYS, **results).cast(TOKEN_OUTCOMES.schema)
