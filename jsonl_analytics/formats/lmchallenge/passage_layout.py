"""Messages laid out for display, from a frame with one row a token."""

from typing import Any

import polars as pl

from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.model import MarkedText, MarkedWord
from jsonl_analytics.wording import shortened

_TONES = ("good", "plain", "middling", "bad", "muted")


def laid_out(tokens: pl.DataFrame, score_label: str, most_tokens: int | None = None) -> MarkedText:
    outcomes = sorted(
        tokens.select("tone", "outcome").unique().rows(), key=lambda own: (_TONES.index(own[0]), own[1])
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
    shown = rows.select((pl.col("character") != previous_end).fill_null(False), "target", "tone").slice(
        0, most
    )
    spans = [
        MarkedWord(" " if has_gap else "", shortened(text, 80), tone) for has_gap, text, tone in shown.rows()
    ]
    return spans if shown.height == rows.height else [*spans, MarkedWord(" ", "…", "plain")]
