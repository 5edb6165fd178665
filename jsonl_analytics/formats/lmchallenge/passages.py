"""Shows messages token by token, each marked by its outcome or by its change against a baseline."""

from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.comparing.pairing import Pairs
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.frames import detached, eager
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.model import MarkedText, MarkedWord
from jsonl_analytics.stats import sums
from jsonl_analytics.wording import shortened, suggestion

_MESSAGE = ["run", "user_id", "message"]
_SHOWN = [*_MESSAGE, "record", "token", "character", "target"]
LIKELY, UNLIKELY, CLEAR_CHANGE = -4, -8, 0.5

_logp, _rank = pl.col("logp"), pl.col("rank")
_before, _after = pl.col("correct_before"), pl.col("correct_after")

_SPELLINGS = {"we": "entropy", "ce": "entropy", "wc": "completion", "wr": "reranking"}
_NO_RESULT = "no result"
_TONES = ("good", "plain", "middling", "bad", "muted")


class ChangedMessages(NamedTuple):
    """These messages of one bucket may be among those to show."""

    messages: pl.DataFrame
    tokens: pl.DataFrame


class Scheme(NamedTuple):
    """A scheme says how the tokens of one challenge are marked."""

    carried: pl.Expr
    score: pl.Expr
    outcomes: list[tuple[str, str, pl.Expr]]
    """Each has a tone, a meaning and a test. The first test that a token passes decides."""
    clear_change: float = 0


# The first challenge that a token has decides.
_SCHEMES = {
    "reranking": Scheme(
        _before.is_not_null(),
        _after.cast(pl.Float64),
        [
            ("plain", "right before and after reranking", _before & _after),
            ("good", "mended by the LM", _after),
            ("bad", "spoilt by the LM", _before),
            ("middling", "wrong before and after", pl.lit(True)),
        ],
    ),
    "completion": Scheme(
        pl.col("completed").is_not_null(),
        (1 / _rank).fill_null(0),
        [
            ("good", "predicted in the first 3", _rank <= 3),
            ("plain", "completed", pl.col("completed")),
            ("bad", "typed in full", pl.lit(True)),
        ],
    ),
    "entropy": Scheme(
        pl.col("has_logp"),
        _logp,
        [
            ("good", f"logp above {LIKELY}", _logp > LIKELY),
            ("plain", f"logp from {UNLIKELY} to {LIKELY}", _logp >= UNLIKELY),
            ("bad", f"logp below {UNLIKELY}", _logp < UNLIKELY),
            ("middling", "unscored", pl.lit(True)),
        ],
        CLEAR_CHANGE,
    ),
}


def challenge_named(argument: str | None, tables: Tables) -> str | None:
    """Check the argument of `--challenge`. None stands for the first challenge that each token has."""
    if argument is None or argument.lower() == "auto":
        return None
    name = _SPELLINGS.get(argument.lower(), argument.lower())
    if name not in _SCHEMES:
        raise UsageError(f"--challenge {argument}: {suggestion(argument, _SCHEMES)}")
    if not any(tables.map_rows(lambda rows: eager(rows.select(_SCHEMES[name].carried.any())).item())):
        raise UsageError(f"--challenge {argument}: no token of the log has a result of that challenge")
    return name


def passages(tables: Tables, limit: int | None, worst: bool, challenge: str | None = None) -> pl.DataFrame:
    """Give a row for each token to show. `score` is its message's mean."""
    schemes = _schemes(challenge)
    scores = [pl.when(scheme.carried).then(scheme.score) for scheme in schemes]
    score = pl.when("selected").then(pl.coalesce(scores))
    values = {
        "min_record": pl.col("record"),
        "score": score,
        "scored": score.is_not_null(),
        "picked": _picked(challenge),
    }

    def message_sums(rows: pl.LazyFrame) -> pl.DataFrame:
        return sums.of_part(
            eager(rows.select(*_MESSAGE, **values)), _MESSAGE, {name: pl.col(name) for name in values}
        )

    messages = sums.total(tables.map_rows(message_sums), _MESSAGE)
    chosen = _chosen(messages.with_columns(score=sums.ratio("score", "scored")), limit, worst)
    cases = [
        (tone, meaning, scheme.carried & test)
        for scheme in schemes
        for tone, meaning, test in scheme.outcomes
    ]

    def wanted(rows: pl.LazyFrame) -> pl.DataFrame:
        rows = rows.join(chosen.lazy(), on=_MESSAGE, how="semi", nulls_equal=True)
        return detached(eager(rows.select(*_SHOWN, *_first_that_holds(cases))))

    return _in_order(pl.concat(tables.map_rows(wanted)), chosen)


def changed_in_bucket(
    pairs: Pairs, run: str, limit: int | None, worst: bool, challenge: str | None = None
) -> ChangedMessages:
    changes, steps = [], []
    for scheme in _schemes(challenge):
        score = pl.when(scheme.carried, "selected").then(scheme.score)
        old, new = (side.select(score).to_series() for side in pairs)
        changes.append(new - old)
        steps.append(pl.when(changes[-1].is_not_null()).then(scheme.clear_change))
    is_lone = pairs.baseline["logp"].is_null() != pairs.candidate["logp"].is_null()
    rows = pairs.candidate.with_columns(
        run=pl.lit(run),
        record=pairs.baseline["record"],
        score=pl.coalesce(changes),
        lone=is_lone & (challenge in (None, "entropy")),
        step=pl.coalesce(steps),
    )
    values = {"min_record": pl.col("record"), "score": pl.col("score"), "picked": _picked(challenge)}
    chosen = _chosen(sums.total([sums.of_part(rows, _MESSAGE, values)], _MESSAGE), limit, worst)
    cases = [
        ("good", "better than the baseline", pl.col("score") > pl.col("step")),
        ("bad", "worse", pl.col("score") < -pl.col("step")),
        ("plain", "about the same", pl.col("score").is_not_null()),
        ("middling", "scored by one run only", pl.col("lone")),
    ]
    shown = rows.join(chosen, on=_MESSAGE, how="semi", nulls_equal=True)
    return ChangedMessages(detached(chosen), detached(shown.select(*_SHOWN, *_first_that_holds(cases))))


def changed_passages(buckets: list[ChangedMessages], limit: int | None, worst: bool) -> pl.DataFrame:
    """Give a row for each token to show. `score` is its message's total change."""
    messages, tokens = (pl.concat(frames) for frames in zip(*buckets, strict=True))
    return _in_order(tokens, _chosen(messages.with_columns(picked=1), limit, worst))


def _schemes(challenge: str | None) -> list[Scheme]:
    return [_SCHEMES[challenge]] if challenge else list(_SCHEMES.values())


def _picked(challenge: str | None) -> pl.Expr:
    return pl.col("selected") & _SCHEMES[challenge].carried if challenge else pl.col("selected")


def _first_that_holds(cases: list[tuple[str, str, pl.Expr]]) -> list[pl.Expr]:
    cases = [("muted", "not selected", ~pl.col("selected")), *cases, ("muted", _NO_RESULT, pl.lit(True))]
    return [
        pl.coalesce(pl.when(case[2]).then(pl.lit(case[at])) for case in cases).alias(name)
        for at, name in enumerate(("tone", "outcome"))
    ]


def _chosen(messages: pl.DataFrame, limit: int | None, worst: bool) -> pl.DataFrame:
    """Choose and order the messages to show, by their `min_record`, `score` and `picked`."""
    messages = messages.filter(pl.col("picked") > 0).select(*_MESSAGE, "min_record", "score")
    messages = messages.sort(
        [pl.col("score").round(12), "min_record"] if worst else "min_record", nulls_last=True
    )
    return messages.head(limit if limit is not None else messages.height)


def _in_order(tokens: pl.DataFrame, chosen: pl.DataFrame) -> pl.DataFrame:
    placed = tokens.drop("score", "min_record", strict=False).join(
        chosen.with_row_index("order"), on=_MESSAGE, nulls_equal=True
    )
    # Where logs of several challenges were put into one file, a token has a row for each.
    has_other_row = pl.struct("order", "token").is_duplicated()
    placed = placed.filter(~(has_other_row & (pl.col("outcome") == _NO_RESULT)))
    return placed.sort("order", "token", "record").select("order", *_SHOWN, "tone", "outcome", "score")


def laid_out(tokens: pl.DataFrame, score_label: str, most_tokens: int | None = None) -> MarkedText:
    outcomes = sorted(
        tokens.select("tone", "outcome").unique().rows(), key=lambda pair: (_TONES.index(pair[0]), pair[1])
    )
    has_several_runs = tokens["run"].n_unique() > 1
    messages = [
        (_heading(rows.row(0, named=True), has_several_runs, score_label), _spans(rows, most_tokens))
        for rows in tokens.partition_by("order")
    ]
    return MarkedText([MarkedWord("  ", outcome, tone) for tone, outcome in outcomes], messages)


def _heading(first: dict[str, Any], names_its_run: bool, score_label: str) -> str:
    words = [spelt(first["run"])] if names_its_run else []
    if first["user_id"] is not None:
        words.append(f"user {spelt(first['user_id'])}")
    words.append(f"message {first['message']}")
    if first["score"] is not None:
        words.append(f"{score_label} {first['score']:.3f}")
    return ", ".join(words)


def _spans(rows: pl.DataFrame, most: int | None) -> list[MarkedWord]:
    previous_end = (pl.col("character") + pl.col("target").str.len_chars()).shift()
    has_gap = (pl.col("character") != previous_end).fill_null(False)
    shown = rows.select(has_gap, "target", "tone").slice(0, most)
    spans = [MarkedWord(" " if gap else "", shortened(text, 80), tone) for gap, text, tone in shown.rows()]
    return spans if shown.height == rows.height else [*spans, MarkedWord(" ", "…", "plain")]
