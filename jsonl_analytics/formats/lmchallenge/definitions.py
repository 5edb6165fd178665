"""Each metric as a ratio of two sums over the selected tokens."""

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
"""With fewer, intervals are clustered by message."""

ALIASES = {
    "user": pl.col("user_id"),
    "word": pl.col("target"),
    "length": pl.col("target_length"),
    "position": pl.col("token"),
    "token_position": pl.col("token"),
}

_logp, _rank, _length = pl.col("logp"), pl.col("rank"), pl.col("target_length")
_has_completions = pl.col("completed").is_not_null()
_CORRECTION = (
    pl.when("correct_before", "correct_after")
    .then(pl.lit("right both times"))
    .when("correct_after")
    .then(pl.lit("mended by the LM"))
    .when("correct_before")
    .then(pl.lit("spoilt by the LM"))
    .otherwise(pl.lit("wrong both times"))
)
COMPLETED_MIDWAY = pl.col("characters_completed").is_between(0, _length, closed="none")
HIT_RANKS = (1, 3, 10, 20)
LOWEST_LOGP = -30


class Challenge(NamedTuple):
    carried: pl.Expr
    """Whether a row has this challenge's payload."""
    columns: tuple[str, ...]
    """What its values read."""
    values: dict[str, pl.Expr]
    """What each row adds to each sum. The first counts the rows that carry the payload."""
    broken_down: tuple[str, ...]
    """The metrics that a report gives by user, word and length."""
    bin: pl.Expr
    """Where a row falls in the distribution of results."""

    @property
    def lead(self) -> str:
        """The metric that stands for it where there is room for one."""
        return self.broken_down[0]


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
        (_logp.clip(LOWEST_LOGP, -0.25) * 2).floor() / 2,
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


class Ratio(NamedTuple):
    challenge: str
    numerator: str
    denominator: str
    scale: float = 1.0
    """Negative where less is better."""
    is_rate: bool = True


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
"""The metrics that have an interval."""
ZERO_PROBABILITY = -700
"""A logp below this, such as -9999, stands in for minus infinity."""
LOGP_METRICS = ("mean_logp", "entropy", "perplexity", "bits_per_character")
_MAIN_METRICS = {
    "entropy": ("mean_logp", "perplexity", "bits_per_character", "logp_coverage"),
    "completion": ("mrr", "keystroke_savings", "hit1", "hit3", "completion_hit_rate"),
    "reranking": ("reranking_heldout_accuracy", "reranking_accuracy", "reranking_base_accuracy"),
}
RESULTS = [column for challenge in CHALLENGES.values() for column in challenge.columns]


def terms_of_breakdowns(challenges: Iterable[str]) -> Iterator[str]:
    """The sums behind the metrics that a report gives by user, word and length."""
    for challenge in challenges:
        for metric in CHALLENGES[challenge].broken_down:
            yield from (RATIOS[metric].numerator, RATIOS[metric].denominator)


def main_metrics(challenges: Iterable[str]) -> dict[str, int]:
    """Those of a table with a row a run, in order of importance. -1 means that less is better."""
    in_turn = zip_longest(*(_MAIN_METRICS[challenge] for challenge in challenges))
    return {name: direction(name) for name in chain.from_iterable(in_turn) if name}


def direction(metric: str) -> int:
    return -1 if metric == "perplexity" or RATIOS[metric].scale < 0 else 1


_KEYS = ("record", "run", "user_id", "message", "token", "target", "target_length", "selected")
_logged_rank, _carried = pl.col("rank"), pl.when(pl.col("completed").is_not_null())

# Numbers and not booleans, since SQL cannot average those.
_OUTCOMES = {
    "logp": (pl.col("logp"), Column(FLOAT, "Its average is `mean_logp`.")),
    "scored": (
        pl.when("has_logp").then(pl.col("logp").is_not_null()),
        Column(INT, "Its average is `logp_coverage`."),
    ),
    "rank": (_logged_rank, TOKENS.columns["rank"]),
    "reciprocal_rank": (
        _carried.then((1 / _logged_rank).fill_null(0)),
        Column(FLOAT, "Its average is `mrr`."),
    ),
    "hit": (_carried.then(_logged_rank.is_not_null()), Column(INT, "Its average is `hit`.")),
    **{
        f"hit{n}": (
            _carried.then((_logged_rank <= n).fill_null(False)),
            Column(INT, f"Its average is `hit{n}`."),
        )
        for n in HIT_RANKS
    },
    "completed": (pl.col("completed"), Column(INT, "Its average is `completion_hit_rate`.")),
    "characters_completed": (
        pl.col("characters_completed"),
        Column(INT, "Its sum over that of `characters_offered` is `completion_character_rate`."),
    ),
    "characters_offered": (
        _carried.then("target_length"),
        Column(INT, "Length of a target that has completions. Add 1 for the divisor of `keystroke_savings`."),
    ),
    "correct_before": (pl.col("correct_before"), Column(INT, "Its average is `reranking_base_accuracy`.")),
    "correct_after": (pl.col("correct_after"), Column(INT, "Its average is `reranking_accuracy`.")),
    "correct_heldout": (
        pl.col("correct_heldout"),
        Column(INT, "Its average is `reranking_heldout_accuracy`."),
    ),
    "correct_logged": (pl.col("correct_logged"), Column(INT, "Its average is `reranking_logged_accuracy`.")),
}
TOKEN_OUTCOMES = Table(
    "One row a token. A result is null where the token is unselected or lacks that challenge.",
    TOKENS.some(*_KEYS) | {name: column for name, (_, column) in _OUTCOMES.items()},
)


def token_outcomes(part: Part) -> pl.LazyFrame:
    results = {name: pl.when("selected").then(value).cast(c.dtype) for name, (value, c) in _OUTCOMES.items()}
    return part["tokens"].select(*_KEYS, **results)
