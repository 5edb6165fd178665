"""Reads what a price is for, such as `per 1K tokens` or `USD/MTok`. A unit is understood or refused.

`UNITS` says what each word means, and `phrases_in` reads words as `[per] [quantity] [noun]`. A cell must hold
nothing but a unit. A heading holds a column's name too. `prose.py` deals with any other text.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jsonl_analytics.errors import InputError


class Unit(NamedTuple):
    """A unit says what a price is for. Each field is None where the text does not say."""

    quantity: float | None = None
    noun: str | None = None
    in_cents: bool | None = None

    def is_unusual_for(self, noun: str) -> bool:
        return self.quantity not in (None, USUAL_QUANTITY[noun]) or bool(self.in_cents)

    def beyond(self, known: "Unit") -> "Unit":
        """Keep only the quantity and the cents on which the known unit is silent."""
        return Unit(
            quantity=self.quantity if known.quantity is None else None,
            in_cents=self.in_cents if known.in_cents is None else None,
        )


USUAL_QUANTITY = {"token": 1e6, "page": 1.0}
"""A price is for this many, unless its table says otherwise."""

_SPELLINGS = {
    Unit(quantity=1.0): "a one",
    Unit(quantity=10.0): "ten",
    Unit(quantity=100.0): "hundred",
    Unit(quantity=1e3): "k thousand thousands tsd",
    Unit(quantity=1e6): "m mm mn mio mln million millions",
    Unit(quantity=1e9): "b bn billion",
    Unit(noun="token"): "token tokens tok toks",
    Unit(noun="page"): "page pages",
    Unit(in_cents=True): "cent cents ct cts c ¢ pence eurocent eurocents",
    Unit(in_cents=False): "$ € £ usd eur gbp dollar dollars euro euros",
}
UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
MULTIPLES = {word: unit.quantity for word, unit in UNITS.items() if unit.quantity}
CENTS = {word for word, unit in UNITS.items() if unit.in_cents}
CURRENCIES = {word for word, unit in UNITS.items() if unit.in_cents is False}

# These units cannot be converted, and must not be passed over as mere words.
OTHER_NOUN = re.compile(
    r"(?:char|character|letter|word|byte|kb|mb|line|sec|second|min|minute|hour|image|request|call|query|"
    r"querie|message|credit)s?|p"
)
OTHER_SCALE = re.compile(
    r"\b(?:micro(?!soft)|milli(?!on)|nano ?(?:d|u)|kilo|mega|mille?s?\b|half\b|centime)|[千万]"
)

END = " "
"""This stands for the word before the first and after the last."""
_PER = {"per", "/", "pro", "par", "por", "pour", "je", "each", "every"}
_QUALIFIERS = {"input", "output", "prompt", "completion", "cached", "of"}
_FILLERS = {"in", "for", "us", "price", "prices", "cost", "rate", "(", ")", "[", "]", ",", ".", ":"}
_BESIDE_A_PHRASE = CENTS | CURRENCIES | _FILLERS
_COMPARISONS = {"<", ">", "≤", "≥", "above", "over", "below", "under", "up"}

_GROUPED_NUMBER = r"[1-9]\d{0,2}(?:[,._' \xa0\u202f]\d{3})++(?!\d)"
_PLAIN_NUMBER = r"\d{1,12}(?:[.,]\d+)?(?:e\+?\d{1,2})?"
_WORD = re.compile(rf"{_GROUPED_NUMBER}|\d++(?:[.,]\d++)*+(?:e\+?\d{{1,2}})?|[^\W\d_]++|[^\s_-]")
_RUN_TOGETHER = re.compile(r"(?<![a-z])(per)?([km])?(tokens?|tok|pages?|million|thousand)(?![a-z])")


class Phrase(NamedTuple):
    """A phrase such as `per 1K input tokens` has at least one of `per`, `quantity` and `noun`."""

    per: str | None
    quantity: float | None
    noun: str | None
    words: list[str]
    word_before: str
    word_after: str

    @property
    def unit(self) -> Unit:
        """`per token` is for one token, whereas `input tokens` only names a column."""
        return Unit(1.0 if self.per and self.quantity is None else self.quantity, self.noun)

    @property
    def is_power_of_ten(self) -> bool:
        return self.quantity is not None and f"{self.quantity:.0f}".rstrip("0") == "1"


def words_of(text: str) -> list[str]:
    """Split text, even `inputPerMTok`, into words in lower case. A number is one word, and so is a sign."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return _WORD.findall(_RUN_TOGETHER.sub(lambda match: " ".join(filter(None, match.groups())), spaced))


def phrases_in(words: list[str]) -> Iterator[Phrase]:
    padded, at = [*words, END], 0
    while at < len(words):
        start, per = at, None
        if padded[at] in _PER:
            per, at = padded[at], at + 1
        if (quantity := _number(padded[at])) is not None:
            at += 1
            while padded[at] in MULTIPLES:
                quantity, at = quantity * MULTIPLES[padded[at]], at + 1
        while at > start and padded[at] in _QUALIFIERS:
            at += 1
        if noun := UNITS.get(padded[at], Unit()).noun:
            at += 1
        if at > start:
            yield Phrase(per, quantity, noun, words[start:at], padded[start - 1], padded[at])
        else:
            at += 1


def _number(word: str) -> float | None:
    if re.fullmatch(_GROUPED_NUMBER, word):
        return float(re.sub(r"\D", "", word))
    if re.fullmatch(_PLAIN_NUMBER, word):
        return float(word.replace(",", ".")) or None
    return MULTIPLES.get(word)


def unit_in_cell(text: str, where: str) -> Unit:
    """Read a cell that holds a unit and nothing else."""
    words = words_of(text)
    phrases = list(phrases_in(words))
    unit = _unit_of(phrases, words)
    known = _BESIDE_A_PHRASE.union(*(phrase.words for phrase in phrases))
    has_a_bare_per = any(phrase.quantity is None and phrase.noun is None for phrase in phrases)
    if unit is None or has_a_bare_per or not known.issuperset(words):
        raise not_understood(text, where)
    if unit.noun is None or unit.quantity is not None:
        return unit
    # `token` is one token, and `tokens` could be any number of them.
    if unit.noun not in words:
        raise not_understood(text, where)
    return unit._replace(quantity=1.0)


def quantity_in(text: str) -> float | None:
    """Read a count such as `200,000` or `200K tokens`."""
    words = words_of(text)
    phrases = [phrase for phrase in phrases_in(words) if phrase.words == words and not phrase.per]
    return phrases[0].quantity if phrases else None


def unit_in_heading(heading: str, where: str) -> Unit:
    """Read the unit in a heading such as `input per 1K`, and pass over the words that name the column."""
    words = words_of(heading)
    phrases = [phrase for phrase in phrases_in(words) if not _is_part_of_the_name(phrase)]
    unit = _unit_of(phrases, words)
    names_another_unit = any(map(OTHER_NOUN.fullmatch, words)) or OTHER_SCALE.search(" ".join(words))
    depends_on_size = not _COMPARISONS.isdisjoint(words)
    if unit is None or names_another_unit or depends_on_size or not all(map(_is_surely_a_unit, phrases)):
        raise not_understood(heading, where)
    return unit


def _is_part_of_the_name(phrase: Phrase) -> bool:
    """Recognise the phrases in headings such as `input tokens`, `input 2026` and `prompt/input`."""
    if phrase.per is None:
        return phrase.quantity is None or phrase.words == ["a"] or 2000 < phrase.quantity < 2100
    return phrase.per == "/" and phrase.quantity is None and phrase.words[-1] in _QUALIFIERS


def _is_surely_a_unit(phrase: Phrase) -> bool:
    """Accept `per 500 tokens` and `1K` in a heading, but neither `500 tokens` nor `per 1K frobs`."""
    ends_well = phrase.word_after in _BESIDE_A_PHRASE or phrase.word_after in ("*", END)
    is_complete = phrase.noun is not None or (phrase.quantity is not None and ends_well)
    return is_complete and (phrase.per is not None or phrase.is_power_of_ten)


def _unit_of(phrases: list[Phrase], words: list[str]) -> Unit | None:
    """Give the one unit of a text's phrases, or None if they disagree."""
    money = Unit()
    if not CENTS.isdisjoint(words):  # Cents come first, as in `euro cents`.
        money = Unit(in_cents=True)
    elif not CURRENCIES.isdisjoint(words):
        money = Unit(in_cents=False)
    return merged([money, *(phrase.unit for phrase in phrases)])


def merged(units: Iterable[Unit]) -> Unit | None:
    """Give a unit with all that these units say, or None if two of them disagree."""
    fields = []
    for values in zip(*units, strict=True):
        stated = set(values) - {None}
        if len(stated) > 1:
            return None
        fields.append(stated.pop() if stated else None)
    return Unit(*fields)


def not_understood(text: str, where: str) -> InputError:
    return InputError(
        f"{where}: the unit in {text.strip()[:80]!r} is not understood; "
        "give prices for a number of tokens or pages, such as per 1M tokens"
    )
