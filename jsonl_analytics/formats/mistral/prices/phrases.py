"""Finds phrases such as `per 100K input tokens` in text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

PER = {"per", "/", "pro", "par", "por", "pour", "je", "each", "every"}
MULTIPLES = {
    **dict.fromkeys(("a", "one"), 1.0),
    "ten": 10.0,
    "hundred": 100.0,
    **dict.fromkeys(("k", "thousand", "thousands", "tsd"), 1e3),
    **dict.fromkeys(("m", "mm", "mn", "mio", "mln", "million", "millions"), 1e6),
    **dict.fromkeys(("b", "bn", "billion"), 1e9),
}
QUALIFIERS = {"input", "output", "prompt", "completion", "cached", "of"}
END = " "

_NOUNS = dict.fromkeys(("token", "tokens", "tok", "toks"), "token") | {"page": "page", "pages": "page"}
_GROUPED_NUMBER = r"[1-9]\d{0,2}(?:[,._' \xa0\u202f]\d{3})++(?!\d)"
_PLAIN_NUMBER = r"\d{1,12}(?:[.,]\d+)?(?:e\+?\d{1,2})?"
_WORD = re.compile(rf"{_GROUPED_NUMBER}|\d++(?:[.,]\d++)*+(?:e\+?\d{{1,2}})?|[^\W\d_]++|[^\s_-]")
_RUN_TOGETHER = re.compile(r"(?<![a-z])(per)?([km])?(tokens?|tok|pages?|million|thousand)(?![a-z])")


class Phrase(NamedTuple):
    """Any of `per`, `quantity` and `noun` may be absent."""

    per: str | None
    quantity: float | None
    noun: str | None
    """`token` or `page`."""
    words: list[str]
    word_before: str
    word_after: str

    @property
    def is_power_of_ten(self) -> bool:
        return self.quantity is not None and f"{self.quantity:.0f}".rstrip("0") == "1"


def words_of(text: str) -> list[str]:
    """In lower case, with `inputPerMTok` taken apart. A number is one word, and so is each sign."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return _WORD.findall(_RUN_TOGETHER.sub(lambda match: " ".join(filter(None, match.groups())), spaced))


def _number(word: str) -> float | None:
    if re.fullmatch(_GROUPED_NUMBER, word):
        return float(re.sub(r"\D", "", word))
    if re.fullmatch(_PLAIN_NUMBER, word):
        return float(word.replace(",", ".")) or None
    return MULTIPLES.get(word)


def phrases_in(words: list[str]) -> Iterator[Phrase]:
    padded, at = [*words, END], 0
    while at < len(words):
        start, per = at, None
        if padded[at] in PER:
            per, at = padded[at], at + 1
        if (quantity := _number(padded[at])) is not None:
            at += 1
            while padded[at] in MULTIPLES:
                quantity, at = quantity * MULTIPLES[padded[at]], at + 1
        while at > start and padded[at] in QUALIFIERS:
            at += 1
        if noun := _NOUNS.get(padded[at]):
            at += 1
        if at > start:
            yield Phrase(per, quantity, noun, words[start:at], padded[start - 1], padded[at])
        else:
            at += 1
