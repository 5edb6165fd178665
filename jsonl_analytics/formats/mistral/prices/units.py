"""What a price is for: `per 1K tokens`, `USD/MTok`, `cents per page`. A unit is understood or refused."""

import re
from typing import NamedTuple

from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.mistral.prices.phrases import END, QUALIFIERS, Phrase, phrases_in, words_of

CENTS = {"cent", "cents", "ct", "cts", "c", "¢", "pence", "eurocent", "eurocents"}
CURRENCIES = {"$", "€", "£", "usd", "eur", "gbp", "dollar", "dollars", "euro", "euros"}
FILLERS = {"in", "for", "us", "price", "prices", "cost", "rate", "(", ")", "[", "]", ",", ".", ":"}
OTHER_NOUN = re.compile(
    r"(?:char|character|letter|word|byte|kb|mb|line|sec|second|min|minute|hour|image|request|call|query|"
    r"querie|message|credit)s?|p"
)
OTHER_SCALE = re.compile(
    r"\b(?:micro(?!soft)|milli(?!on)|nano ?(?:d|u)|kilo|mega|mille?s?\b|half\b|centime)|[千万]"
)

_COMPARISONS = {"<", ">", "≤", "≥", "above", "over", "below", "under", "up"}


class Unit(NamedTuple):
    """Each field is None where the text does not say."""

    quantity: float | None = None
    noun: str | None = None
    in_cents: bool | None = None


USUAL_QUANTITY = {"token": 1e6, "page": 1.0}


def unit_of(phrase: Phrase) -> Unit:
    """`per token` is for one, where `input tokens` only names a column."""
    if phrase.per and phrase.quantity is None:
        return Unit(1.0, phrase.noun)
    return Unit(phrase.quantity, phrase.noun)


def not_understood(text: str, where: str) -> InputError:
    return InputError(
        f"{where}: the unit in {text.strip()[:80]!r} is not understood; "
        "give prices for a number of tokens or pages, such as per 1M tokens"
    )


def _combined(units: list[Unit], text: str, where: str) -> Unit:
    quantities, nouns = {unit.quantity for unit in units} - {None}, {unit.noun for unit in units} - {None}
    if len(quantities) > 1 or len(nouns) > 1:
        raise not_understood(text, where)
    words, in_cents = words_of(text), None
    if not CENTS.isdisjoint(words):
        in_cents = True
    elif not CURRENCIES.isdisjoint(words):
        in_cents = False
    return Unit(next(iter(quantities), None), next(iter(nouns), None), in_cents)


def unit_in_cell(text: str, where: str) -> Unit:
    """From a cell that holds a unit and nothing else."""
    words = words_of(text)
    phrases = list(phrases_in(words))
    known = {word for phrase in phrases for word in phrase.words} | CENTS | CURRENCIES | FILLERS
    if not known.issuperset(words) or any(p.quantity is None and p.noun is None for p in phrases):
        raise not_understood(text, where)
    unit = _combined([unit_of(phrase) for phrase in phrases], text, where)
    if unit.noun is None or unit.quantity is not None:
        return unit
    # `token` is one token, and `tokens` could be any number of them.
    if unit.noun not in words:
        raise not_understood(text, where)
    return unit._replace(quantity=1.0)


def unit_in_heading(heading: str, where: str) -> Unit:
    words = words_of(heading)
    names_another_unit = any(map(OTHER_NOUN.fullmatch, words)) or OTHER_SCALE.search(" ".join(words))
    if names_another_unit or not _COMPARISONS.isdisjoint(words):
        raise not_understood(heading, where)
    phrases = [phrase for phrase in phrases_in(words) if not _is_part_of_the_name(phrase)]
    for phrase in phrases:
        ends_well = phrase.word_after in CENTS | CURRENCIES | FILLERS | {"*", END}
        if not (phrase.noun or (phrase.quantity and ends_well)) or not (phrase.per or phrase.is_power_of_ten):
            raise not_understood(heading, where)
    return _combined([unit_of(phrase) for phrase in phrases], heading, where)


def _is_part_of_the_name(phrase: Phrase) -> bool:
    """As in `input tokens`, `input 2026` and `prompt/input`."""
    if phrase.per is None:
        return phrase.quantity is None or phrase.words == ["a"] or 2000 < phrase.quantity < 2100
    return phrase.per == "/" and phrase.quantity is None and phrase.words[-1] in QUALIFIERS
