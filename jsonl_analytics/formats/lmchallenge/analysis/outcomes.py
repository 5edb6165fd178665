"""Each token's result, in columns that a plain AVG or SUM / SUM turns into the report's numbers."""

import polars as pl

from jsonl_analytics.formats.lmchallenge.analysis.definitions import HIT_RANKS
from jsonl_analytics.formats.lmchallenge.tables import TOKENS
from jsonl_analytics.tables.declarations import FLOAT, INT, Column, Table
from jsonl_analytics.tables.part import Part

_KEYS = ("record", "run", "user_id", "message", "token", "target", "target_length", "selected")
_rank, _carried = pl.col("rank"), pl.when(pl.col("completed").is_not_null())

# Numbers and not booleans, since SQL cannot average those.
_OUTCOMES = {
    "logp": (pl.col("logp"), Column(FLOAT, "Its average is `mean_logp`.")),
    "scored": (
        pl.when("has_logp").then(pl.col("logp").is_not_null()),
        Column(INT, "Its average is `logp_coverage`."),
    ),
    "rank": (_rank, TOKENS.columns["rank"]),
    "reciprocal_rank": (_carried.then((1 / _rank).fill_null(0)), Column(FLOAT, "Its average is `mrr`.")),
    "hit": (_carried.then(_rank.is_not_null()), Column(INT, "Its average is `hit`.")),
    **{
        f"hit{n}": (_carried.then((_rank <= n).fill_null(False)), Column(INT, f"Its average is `hit{n}`."))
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
