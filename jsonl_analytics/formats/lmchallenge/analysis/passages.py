"""Messages, token by token, each token with its outcome or with its change against a baseline."""

import polars as pl

from jsonl_analytics.formats.lmchallenge.analysis.pairing import Pairs
from jsonl_analytics.frames import detached, eager
from jsonl_analytics.stats import sums
from jsonl_analytics.stats.grouping import Keys, each_part
from jsonl_analytics.stats.source import Source

_MESSAGE = ["run", "user_id", "message"]
_SHOWN = [*_MESSAGE, "record", "token", "character", "target"]
LIKELY, UNLIKELY, CLEAR_CHANGE = -4, -8, 0.5

_logp, _rank = pl.col("logp"), pl.col("rank")
_before, _after = pl.col("correct_before"), pl.col("correct_after")

# By challenge: whether a token has it, its score, and its outcomes as (tone, meaning, test). The first
# challenge that a token has, and the first test that it passes, decide.
_OUTCOMES = [
    (
        _before.is_not_null(),
        _after.cast(pl.Float64),
        [
            ("plain", "right before and after reranking", _before & _after),
            ("good", "mended by the LM", _after),
            ("bad", "spoilt by the LM", _before),
            ("middling", "wrong before and after", pl.lit(True)),
        ],
    ),
    (
        pl.col("completed").is_not_null(),
        (1 / _rank).fill_null(0),
        [
            ("good", "predicted in the first 3", _rank <= 3),
            ("plain", "completed", pl.col("completed")),
            ("bad", "typed in full", pl.lit(True)),
        ],
    ),
    (
        pl.col("has_logp"),
        _logp,
        [
            ("good", f"logp above {LIKELY}", _logp > LIKELY),
            ("plain", f"logp from {UNLIKELY} to {LIKELY}", _logp >= UNLIKELY),
            ("bad", f"logp below {UNLIKELY}", _logp < UNLIKELY),
            ("middling", "unscored", pl.lit(True)),
        ],
    ),
]


def _first_that_holds(cases: list[tuple[str, str, pl.Expr]]) -> list[pl.Expr]:
    cases = [("muted", "not selected", ~pl.col("selected")), *cases, ("muted", "no result", pl.lit(True))]
    return [
        pl.coalesce(pl.when(case[2]).then(pl.lit(case[at])) for case in cases).alias(name)
        for at, name in enumerate(("tone", "outcome"))
    ]


def _score() -> pl.Expr:
    return pl.when("selected").then(pl.coalesce(pl.when(has).then(score) for has, score, _ in _OUTCOMES))


def _chosen(messages: pl.DataFrame, limit: int | None, worst: bool) -> pl.DataFrame:
    """From `min_record`, `score` and `picked`, the messages to show, each with its `order`."""
    messages = messages.filter(pl.col("picked") > 0).select(*_MESSAGE, "min_record", "score")
    messages = messages.sort(
        [pl.col("score").round(12), "min_record"] if worst else "min_record", nulls_last=True
    )
    return messages.head(limit if limit is not None else messages.height)


def _in_order(tokens: pl.DataFrame, chosen: pl.DataFrame) -> pl.DataFrame:
    placed = tokens.drop("score", "min_record", strict=False).join(
        chosen.with_row_index("order"), on=_MESSAGE, nulls_equal=True
    )
    return placed.sort("order", "token", "record").select("order", *_SHOWN, "tone", "outcome", "score")


def passages(source: Source, limit: int | None, worst: bool) -> pl.DataFrame:
    """One row a token. `score` is its message's mean."""
    keys = Keys((), ())
    values = {
        "min_record": pl.col("record"),
        "score": _score(),
        "scored": _score().is_not_null(),
        "picked": pl.col("selected"),
    }

    def message_sums(rows: pl.LazyFrame) -> pl.DataFrame:
        return sums.of_part(
            eager(rows.select(*_MESSAGE, **values)), _MESSAGE, {name: pl.col(name) for name in values}
        )

    messages = sums.total(each_part(source, keys, message_sums), _MESSAGE)
    chosen = _chosen(messages.with_columns(score=sums.ratio("score", "scored")), limit, worst)
    cases = [
        (tone, meaning, has & test) for has, _, outcomes in _OUTCOMES for tone, meaning, test in outcomes
    ]

    def wanted(rows: pl.LazyFrame) -> pl.DataFrame:
        rows = rows.join(chosen.lazy(), on=_MESSAGE, how="semi", nulls_equal=True)
        return detached(eager(rows.select(*_SHOWN, *_first_that_holds(cases))))

    return _in_order(pl.concat(each_part(source, keys, wanted)), chosen)


def changed_in_bucket(
    run: str, limit: int | None, worst: bool, pairs: Pairs
) -> tuple[pl.DataFrame, pl.DataFrame]:
    change: list[pl.Series] = []
    for has, score, _ in _OUTCOMES:
        old, new = (side.select(pl.when(has & pl.col("selected")).then(score)).to_series() for side in pairs)
        change.append(new - old)
    rows = pairs.candidate.with_columns(
        run=pl.lit(run),
        record=pairs.baseline["record"],
        score=pl.coalesce(change),
        lone=pairs.baseline["logp"].is_null() != pairs.candidate["logp"].is_null(),
        step=pl.when(change[0].is_null() & change[1].is_null()).then(CLEAR_CHANGE).otherwise(0),
    )
    values = {"min_record": pl.col("record"), "score": pl.col("score"), "picked": pl.col("selected")}
    chosen = _chosen(sums.total([sums.of_part(rows, _MESSAGE, values)], _MESSAGE), limit, worst)
    cases = [
        ("good", "better than the baseline", pl.col("score") > pl.col("step")),
        ("bad", "worse", pl.col("score") < -pl.col("step")),
        ("plain", "about the same", pl.col("score").is_not_null()),
        ("middling", "scored by one run only", pl.col("lone")),
    ]
    shown = rows.join(chosen, on=_MESSAGE, how="semi", nulls_equal=True)
    return detached(chosen), detached(shown.select(*_SHOWN, *_first_that_holds(cases)))


def changed_passages(
    buckets: list[tuple[pl.DataFrame, pl.DataFrame]], limit: int | None, worst: bool
) -> pl.DataFrame:
    """From the results of `changed_in_bucket`. `score` is the message's total change."""
    messages, tokens = (pl.concat(frames) for frames in zip(*buckets, strict=True))
    return _in_order(tokens, _chosen(messages.with_columns(picked=1), limit, worst))
