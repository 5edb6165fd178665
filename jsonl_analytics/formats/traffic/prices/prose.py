"""Finds the units that a price table mentions in its titles, comments, footnotes and unknown columns."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jsonl_analytics.formats.traffic.prices.units import (
    CENTS,
    CURRENCIES,
    END,
    MULTIPLES,
    OTHER_NOUN,
    OTHER_SCALE,
    Phrase,
    Unit,
    not_understood,
    phrases_in,
    words_of,
)

_ABOUT_LIMITS = re.compile(r"\b(?:limits?|max|maximum|quota|context)\b", re.IGNORECASE)
_ABOUT_PRICES = re.compile("price|cost", re.IGNORECASE)
_ABOUT_ALL_PRICES = re.compile(r"\W*(?:note\W*)?(?:all )?(?:prices|rates|costs|units?)\b", re.IGNORECASE)
_DOUBTS = {"not", "no", "was", "were", "converted", "old", "previously", "formerly", "instead", "pay"}
_ENDS_A_STATEMENT = {END, ")", "]", ",", ".", ";", "(", "*", "in", "as", "from", "since", "unless", "and"}
_LOOKS_LIKE_A_RATE = re.compile(r"(?:\b(?:per|par|por|je)|[$€£] /) .{0,30}tok")
_CENT = "|".join(CENTS - {"c"})
_STATES_CENTS = re.compile(rf"(?:^|\bin|\bus|\() ?(?:{_CENT})(?!\w)|(?<!\d )(?<!\w)(?:{_CENT}) (?:per|/)")


class Mention(NamedTuple):
    unit: Unit
    is_statement: bool
    """A statement says that the prices are in this unit. Any other mention may or may not mean that."""
    text: str
    where: str


def mentions(text: str, where: str, *, may_state: bool = True) -> list[Mention]:
    """List the units in a text. Without `may_state`, none of them counts as a statement."""
    words = words_of(_without_limits(text))
    sentence = " ".join(words)
    if OTHER_SCALE.search(sentence) and re.search("per|tok|cent|dollar", text, re.IGNORECASE):
        raise not_understood(text, where)
    units = [*_quantities(words, text, where), *_cents(sentence)]
    if not units and _LOOKS_LIKE_A_RATE.search(sentence):
        raise not_understood(text, where)
    may_state = may_state and _DOUBTS.isdisjoint(words)
    return [Mention(unit, may_state and is_clear, text, where) for unit, is_clear in units]


def is_about_all_prices(text: str) -> bool:
    return _ABOUT_ALL_PRICES.match(text) is not None


def _without_limits(text: str) -> str:
    """Drop clauses such as `Limit: 500K tokens per minute`, which name no unit."""
    clauses = re.split(r"[,;.]\s", text)
    kept = (clause for clause in clauses if not _ABOUT_LIMITS.search(clause) or _ABOUT_PRICES.search(clause))
    return ", ".join(kept)


def _quantities(words: list[str], text: str, where: str) -> Iterator[tuple[Unit, bool]]:
    """Give each phrase that may be a unit, and whether it clearly is one."""
    for phrase in phrases_in(words):
        is_rate = _is_a_rate(phrase)
        ends_well = phrase.word_after in _ENDS_A_STATEMENT or phrase.word_after in CURRENCIES
        if phrase.noun and (phrase.per or phrase.is_power_of_ten):
            # `Prices (1K tokens)` and `Prices for 1K tokens` need no `per`.
            implies_per = phrase.word_before in ("(", "for") and phrase.word_after in (")", END)
            yield phrase.unit, ends_well and (bool(phrase.per) or implies_per)
        elif (is_rate or phrase.is_power_of_ten) and OTHER_NOUN.fullmatch(phrase.word_after):
            raise not_understood(text, where)
        elif is_rate and phrase.quantity:
            noun = "token" if "token" in words else None
            # Whatever follows may be what it counts, so not even the usual quantity is safe to pass.
            yield Unit(phrase.quantity if ends_well else 0, noun), ends_well
        elif phrase.words[0] in ("thousands", "millions") and phrase.word_after in CURRENCIES:
            raise not_understood(text, where)
        elif phrase.words == ["1", "k"]:
            yield phrase.unit, False


def _is_a_rate(phrase: Phrase) -> bool:
    if phrase.per != "/":
        return phrase.per is not None
    # A slash alone may be part of a date or a path.
    return phrase.words[-1] in MULTIPLES or phrase.word_before in CURRENCIES | CENTS


def _cents(sentence: str) -> Iterator[tuple[Unit, bool]]:
    sentence = sentence.replace("per cent", "percent")
    if _STATES_CENTS.search(sentence):
        yield Unit(in_cents=True), True
    elif not (CENTS - {"c", "ct"}).isdisjoint(sentence.split()):
        yield Unit(in_cents=True), False
