"""Messages laid out for display, from a frame with one row a token."""

from typing import NamedTuple

import polars as pl

from jsonl_analytics.reporting.cells import shortened, spelt

# Colour is never the only sign of an outcome.
MARKS = {
    "good": ("[+", "+]"),
    "plain": ("", ""),
    "middling": ("[~", "~]"),
    "bad": ("[-", "-]"),
    "muted": ("[.", ".]"),
}


class Token(NamedTuple):
    gap: str
    text: str
    tone: str


class Message(NamedTuple):
    heading: str
    tokens: list[Token]


def legend(tokens: pl.DataFrame) -> list[Token]:
    pairs = tokens.select("tone", "outcome").unique().rows()
    return [
        Token("  ", outcome, tone)
        for tone, outcome in sorted(pairs, key=lambda p: (list(MARKS).index(p[0]), p[1]))
    ]


def messages(tokens: pl.DataFrame, score_label: str, most_tokens: int | None = None) -> list[Message]:
    found = []
    several_runs = tokens["run"].n_unique() > 1
    for rows in tokens.partition_by("order"):
        first = rows.row(0, named=True)
        heading = (
            f"user {spelt(first['user_id'], '')}, " * (first["user_id"] is not None)
            + f"message {first['message']}"
        )
        if several_runs:
            heading = f"{spelt(first['run'], '')}, {heading}"
        if first["score"] is not None:
            heading += f", {score_label} {first['score']:.3f}"
        end = (pl.col("character") + pl.col("target").str.len_chars()).shift()
        shown = rows.select((pl.col("character") != end).fill_null(False), "target", "tone").slice(
            0, most_tokens
        )
        laid_out = [Token(" " * gap, shortened(text, 80), tone) for gap, text, tone in shown.iter_rows()]
        found.append(Message(heading, laid_out + [Token(" ", "…", "plain")] * (shown.height < rows.height)))
    return found


def marked(token: Token) -> str:
    opening, closing = MARKS[token.tone]
    return f"{token.gap}{opening}{token.text}{closing}"
