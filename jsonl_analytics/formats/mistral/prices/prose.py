"""Units in titles, comments and notes. Prose may state the unit, or only mention one in passing."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jsonl_analytics.formats.mistral.prices import units
from jsonl_analytics.formats.mistral.prices.phrases import END, MULTIPLES, Phrase, phrases_in, words_of
from jsonl_analytics.formats.mistral.prices.units import CENTS, CURRENCIES, Unit

_ABOUT_LIMITS = re.compile(r"\b(?:limits?|max|maximum|quota|context)\b", re.IGNORECASE)
_ABOUT_PRICES = re.compile("price|cost", re.IGNORECASE)
_DOUBTS = {"not", "no", "was", "were", "converted", "old", "previously", "formerly", "instead", "pay"}
_ENDS_A_STATEMENT = {END, ")", "]", ",", ".", ";", "(", "*", "in", "as", "from", "since", "unless", "and"}
_LOOKS_LIKE_A_RATE = re.compile(r"(?:\b(?:per|par|por|je)|[$€£] /) .{0,30}tok")
_ABOUT_ALL_PRICES = re.compile(r"\W*(?:note\W*)?(?:all )?(?:prices|rates|costs|units?)\b", re.IGNORECASE)


class Mention(NamedTuple):
    unit: Unit
    is_statement: bool
    """It says that the prices are in this unit. Otherwise it may or may not mean that."""
    text: str
    where: str


def is_about_all_prices(text: str) -> bool:
    return _ABOUT_ALL_PRICES.match(text) is not None


def mentions(text: str, where: str, may_state: bool = True) -> list[Mention]:
    words = words_of(_without_limits(text))
    if units.OTHER_SCALE.search(" ".join(words)) and re.search("per|tok|cent|dollar", text, re.IGNORECASE):
        raise units.not_understood(text, where)
    found = [*_quantities(words, text, where), *_cents(words)]
    if not found and _LOOKS_LIKE_A_RATE.search(" ".join(words)):
        raise units.not_understood(text, where)
    may_state = may_state and _DOUBTS.isdisjoint(words)
    return [Mention(unit, may_state and is_clear, text, where) for unit, is_clear in found]


def _without_limits(text: str) -> str:
    """`Limit: 500K tokens per minute` names no unit."""
    clauses = re.split(r"[,;.]\s", text)
    return ", ".join(c for c in clauses if not _ABOUT_LIMITS.search(c) or _ABOUT_PRICES.search(c))


def _quantities(words: list[str], text: str, where: str) -> Iterator[tuple[Unit, bool]]:
    for phrase in phrases_in(words):
        is_rate, ends_well = _is_a_rate(phrase), phrase.word_after in _ENDS_A_STATEMENT | CURRENCIES
        if phrase.noun and (phrase.per or phrase.is_power_of_ten):
            yield units.unit_of(phrase), ends_well and (bool(phrase.per) or _stands_for_a_rate(phrase))
        elif (is_rate or phrase.is_power_of_ten) and units.OTHER_NOUN.fullmatch(phrase.word_after):
            raise units.not_understood(text, where)
        elif is_rate and phrase.quantity:
            noun = "token" if "token" in words else None
            # Whatever follows may be what it counts, so not even the usual quantity is safe to pass.
            yield Unit(phrase.quantity if ends_well else 0, noun), ends_well
        elif phrase.words[0] in ("thousands", "millions") and phrase.word_after in CURRENCIES:
            raise units.not_understood(text, where)
        elif phrase.words == ["1", "k"]:
            yield Unit(phrase.quantity), False


def _is_a_rate(phrase: Phrase) -> bool:
    if phrase.per != "/":
        return phrase.per is not None
    # A slash alone may be part of a date or a path.
    return phrase.words[-1] in MULTIPLES or phrase.word_before in CURRENCIES | CENTS


def _stands_for_a_rate(phrase: Phrase) -> bool:
    """As in `Prices (1K tokens)` and `Prices for 1K tokens`."""
    return phrase.word_before in ("(", "for") and phrase.word_after in (")", END)


def _cents(words: list[str]) -> Iterator[tuple[Unit, bool]]:
    sentence = " ".join(words).replace("per cent", "percent")
    cents = "|".join(CENTS - {"c"})
    if re.search(rf"(?:^|\bin|\bus|\() ?(?:{cents})(?!\w)|(?<!\d )(?<!\w)(?:{cents}) (?:per|/)", sentence):
        yield Unit(in_cents=True), True
    elif not (CENTS - {"c", "ct"}).isdisjoint(sentence.split()):
        yield Unit(in_cents=True), False
