"""Gives each run its fitted mixture, and each token its result under it."""

from functools import partial

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lmchallenge import fingerprint
from jsonl_analytics.frames import eager

_FOLDS = 5
_MIN_HELDOUT_MESSAGES = 10

Mixture = tuple[float, float]
"""These are `a` and `b` of the score `(1 - a) * error + max(a * lm, b)`."""


def fitted(tables: Tables) -> Tables:
    """Fill `correct_after` and `correct_heldout`, and keep each run's mixture in the context."""
    mixtures = {}
    for run in tables.runs():
        surveys = list(run.map(_survey)) if run.has_rows("_contests") else []
        if messages := {message for _, examples in surveys for message in examples}:
            from jsonl_analytics.formats.lmchallenge import mixture  # NumPy is slow to import.

            share = limits.MAX_FITTED_TOKENS / max(sum(contested for contested, _ in surveys), 1)
            folds = _FOLDS if len(messages) >= _MIN_HELDOUT_MESSAGES else 0
            mixtures[run.name] = mixture.fit(run.gather(partial(_sample, share)), folds)
    overall = {run: fits[0] for run, fits in mixtures.items()}
    return tables.with_view("tokens", partial(_with_results, mixtures)).with_context("mixtures", overall)


def _survey(part: Part) -> tuple[int, list[tuple[object, ...]]]:
    """Count the tokens that a mixture could decide, and list enough messages to tell if folds can work."""
    entrants = _entrants(part)
    contested = entrants["record"].is_in(eager(part["_rivals"].select("record"))["record"].implode()).sum()
    return int(contested), entrants.select("user_id", "message").unique().head(_MIN_HELDOUT_MESSAGES).rows()


def _sample(share: float, part: Part) -> pl.LazyFrame:
    entrants = _entrants(part)
    drawn = entrants.filter(fingerprint.token_draws(entrants) < share)
    return _with_folds(eager(part["_rivals"]), drawn).lazy()


def _entrants(part: Part) -> pl.DataFrame:
    rows = part["tokens"].filter(pl.col("correct_before").is_not_null(), "selected")
    return eager(rows.select("record", "user_id", "message", "token"))


def _with_folds(rivals: pl.DataFrame, tokens: pl.DataFrame) -> pl.DataFrame:
    folds = tokens.select("record", fold=(fingerprint.message_draws(tokens) * _FOLDS).cast(pl.Int64))
    return rivals.join(folds, on="record", maintain_order="left")


def _with_results(mixtures: dict[str, list[Mixture]], part: Part) -> pl.LazyFrame:
    """`mixtures` has, by run, the fit to all its tokens, then a fit without each fold if it has folds."""
    tokens, unknown = part["tokens"], pl.lit(None, pl.Boolean)
    results = {"correct_after": unknown, "correct_heldout": unknown}
    if part.run_name not in mixtures:
        return tokens.with_columns(**results)
    overall, *heldout = mixtures[part.run_name]
    rivals = _with_folds(eager(part["_rivals"]), eager(tokens.select("record", "user_id", "message")))
    without_target = eager(part["_contests"].filter(~pl.col("has_target")))["record"]

    def correct(a: pl.Expr, b: pl.Expr) -> pl.Expr:
        def score(error: str, lm: str) -> pl.Expr:
            return (1 - a) * pl.col(error) + pl.max_horizontal(a * pl.col(lm), b)

        beaten = rivals.filter(score("error_score", "lm_score") >= score("target_error", "target_lm"))
        is_wrong = pl.col("record").is_in(pl.concat([without_target, beaten["record"]]).implode())
        return pl.when(pl.col("selected") & pl.col("correct_before").is_not_null()).then(~is_wrong)

    results["correct_after"] = correct(*map(pl.lit, overall))
    if heldout:
        weights = (pl.lit(pl.Series(values)).gather(pl.col("fold")) for values in zip(*heldout, strict=True))
        results["correct_heldout"] = correct(*weights)
    return tokens.with_columns(**results)
