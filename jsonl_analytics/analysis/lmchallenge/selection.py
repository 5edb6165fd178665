"""Views of a log: `lmc grep` patterns, and another number of completions on offer."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.engine.corpus import Corpus, Overlay
from jsonl_analytics.errors import UsageError
from jsonl_analytics.loaders.format import Part, eager
from jsonl_analytics.loaders.lmchallenge import COMPLETION_CHOICES, with_completions

# \p{Emoji} would match digits too. A keycap is a digit and U+20E3.
_EMOJI = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u20e3]"
_NAMED = {
    "$nospace": r"~\s",
    "$alpha": r"\p{L}",
    "$alphaonly": r"~\P{L}",
    "$emoji": _EMOJI,
    "$alphaemoji": rf"\p{{L}}|{_EMOJI}",
}
_KEYS = {"$user": "user_id", "$message": "message", "$token": "token", "$character": "character"}


class _Pattern(NamedTuple):
    column: str
    expression: str
    negated: bool = False

    def matches(self, values: pl.Series) -> pl.Series:
        import regex  # Polars has no lookarounds or backreferences.

        compiled = regex.compile(self.expression)
        test = compiled.search if self.column == "target" else compiled.fullmatch
        distinct = values.unique()
        wanted = distinct.filter(
            pl.Series([bool(test(str(v))) != self.negated for v in distinct], dtype=pl.Boolean)
        )
        return values.is_in(wanted.implode(), nulls_equal=True)


def _parse(given: str) -> _Pattern:
    import regex

    text = _NAMED.get(given, given)
    key, _, value = text.partition("=")
    if key in _KEYS and value:
        pattern = _Pattern(_KEYS[key], value)
    elif text.startswith("$"):
        known = ", ".join([*_NAMED, *(f"{key}=REGEX" for key in _KEYS)])
        raise UsageError(f"unknown pattern {given!r}; the named patterns are {known}")
    else:
        pattern = _Pattern("target", text.removeprefix("~"), text.startswith("~"))
    try:
        regex.compile(pattern.expression)
    except (regex.error, ValueError, RecursionError, OverflowError) as error:
        raise UsageError(f"the pattern {given!r} is not a valid regular expression: {error}") from None
    return pattern


def check_patterns(patterns: Sequence[str]) -> None:
    for pattern in patterns:
        _parse(pattern)


def _selected(patterns: list[_Pattern], part: Part) -> pl.LazyFrame:
    tokens = part["tokens"]
    rows = eager(tokens.select("selected", *{pattern.column for pattern in patterns}))
    selected = rows["selected"]
    for pattern in patterns:
        selected = selected & pattern.matches(rows[pattern.column])
    return tokens.with_columns(selected=selected)


def select(corpus: Corpus, patterns: Sequence[str]) -> Corpus:
    """Unselect the tokens that do not match every pattern. No row is removed."""
    view = partial(Overlay, tables={"tokens": partial(_selected, [_parse(p) for p in patterns])})
    corpus = corpus.with_view(view)
    if corpus.counts.accepted and not any(
        corpus.map(lambda part: eager(part["tokens"].select("selected"))["selected"].any())
    ):
        raise UsageError(f"no token of {corpus.name} matches {' and '.join(map(repr, patterns))}")
    return corpus


def _recompleted(choices: int, part: Part) -> pl.LazyFrame:
    tokens = part["tokens"]
    offered = (
        part["completions"]
        .filter(pl.col("rank") <= choices)
        .join(tokens.select("record", "target"), on="record")
    )
    hits = offered.filter(pl.col("completion") == pl.col("target").str.slice(pl.col("prefix_length")))
    return with_completions(tokens, hits, pl.col("completed").is_not_null())


def with_completion_choices(corpus: Corpus, choices: int) -> Corpus:
    if choices < 1:
        raise UsageError(f"the number of completion choices must be at least 1, not {choices}")
    if choices == COMPLETION_CHOICES:
        return corpus
    return corpus.with_view(partial(Overlay, tables={"tokens": partial(_recompleted, choices)}))
