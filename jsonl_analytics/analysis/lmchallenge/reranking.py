"""Gives each run its fitted mixture, and each token its result under it."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from jsonl_analytics.analysis.grouping import Source
from jsonl_analytics.analysis.lmchallenge import fingerprint
from jsonl_analytics.engine.corpus import Corpus, Overlay
from jsonl_analytics.loaders.format import Part, eager, gather

FOLDS = 5
MIN_HELDOUT_MESSAGES = 10
MAX_FITTED_TOKENS = 40_000

Mixture = tuple[float, float]


@dataclass(frozen=True)
class Fitted:
    mixtures: dict[str, list[Mixture]]
    """By run: the mixture for all its tokens, then one without each fold if there are enough messages."""

    def __call__(self, part: Part) -> Part:
        return Overlay(part, {"tokens": self._tokens})

    def _tokens(self, part: Part) -> pl.LazyFrame:
        tokens = part["tokens"]
        if part.name not in self.mixtures:
            return tokens.with_columns(correct_after=pl.lit(None, pl.Boolean))
        overall, *heldout = self.mixtures[part.name]
        rivals = _with_folds(eager(part["_rivals"]), eager(tokens.select("record", "user_id", "message")))

        def correct(a: pl.Expr, b: pl.Expr) -> pl.Expr:
            def score(error: str, lm: str) -> pl.Expr:
                return (1 - a) * pl.col(error) + pl.max_horizontal(a * pl.col(lm), b)

            beaten = rivals.filter(score("error_score", "lm_score") >= score("target_error", "target_lm"))
            could = pl.col("correct_after")
            wins = could & ~pl.col("record").is_in(beaten["record"].implode())
            return pl.when(pl.col("selected") & could.is_not_null()).then(wins)

        results = {"correct_after": correct(*map(pl.lit, overall))}
        if heldout:
            weights = (
                pl.lit(pl.Series(values)).gather(pl.col("fold")) for values in zip(*heldout, strict=True)
            )
            results["correct_heldout"] = correct(*weights)
        return tokens.with_columns(**results)


def _with_folds(rivals: pl.DataFrame, tokens: pl.DataFrame) -> pl.DataFrame:
    folds = tokens.select("record", fold=(fingerprint.message_lots(tokens) * FOLDS).cast(pl.Int64))
    return rivals.join(folds, on="record", maintain_order="left")


def _entrants(part: Part) -> pl.DataFrame:
    rows = part["tokens"].filter(pl.col("correct_before").is_not_null(), "selected")
    return eager(rows.select("record", "user_id", "message", "token"))


def _survey(part: Part) -> tuple[int, list[tuple[object, ...]]]:
    """How many tokens the mixture could decide, and enough messages to tell if some can be held out."""
    if not eager(part["tokens"].select(pl.col("correct_before").count())).item():
        return 0, []
    entrants = _entrants(part)
    contested = entrants["record"].is_in(eager(part["_rivals"].select("record"))["record"].implode()).sum()
    return int(contested), entrants.select("user_id", "message").unique().head(MIN_HELDOUT_MESSAGES).rows()


def _sample(share: float, part: Part) -> pl.LazyFrame:
    entrants = _entrants(part)
    drawn = entrants.filter(fingerprint.token_lots(entrants) < share)
    return _with_folds(eager(part["_rivals"]), drawn).lazy()


def fitted(corpus: Corpus) -> Corpus:
    mixtures = {}
    for run in corpus.runs():
        surveys = list(run.map(_survey))
        if messages := {message for _, some in surveys for message in some}:
            from jsonl_analytics.analysis.lmchallenge import mixture  # NumPy is slow to import.

            share = MAX_FITTED_TOKENS / max(sum(contested for contested, _ in surveys), 1)
            folds = FOLDS if len(messages) >= MIN_HELDOUT_MESSAGES else 0
            mixtures[run.name] = mixture.fit(gather(run, partial(_sample, share)), folds)
    return corpus.with_view(Fitted(mixtures))


def mixtures_of(source: Source) -> dict[str, Mixture]:
    views = source.views if isinstance(source, Corpus) else ()
    return {
        run: found[0] for view in views if isinstance(view, Fitted) for run, found in view.mixtures.items()
    }
