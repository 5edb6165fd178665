"""Reads what a price is for, such as `per 1K tokens` or `USD/MTok`. A unit is understood or refused."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jsonl_analytics.errors import InputError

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
    if OTHER_SCALE.search(" ".join(words)) and re.search("per|tok|cent|dollar", text, re.IGNORECASE):
        raise not_understood(text, where)
    found = [*_quantities(words, text, where), *_cents(words)]
    if not found and _LOOKS_LIKE_A_RATE.search(" ".join(words)):
        raise not_understood(text, where)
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
            yield unit_of(phrase), ends_well and (bool(phrase.per) or _stands_for_a_rate(phrase))
        elif (is_rate or phrase.is_power_of_ten) and OTHER_NOUN.fullmatch(phrase.word_after):
            raise not_understood(text, where)
        elif is_rate and phrase.quantity:
            noun = "token" if "token" in words else None
            # Whatever follows may be what it counts, so not even the usual quantity is safe to pass.
            yield Unit(phrase.quantity if ends_well else 0, noun), ends_well
        elif phrase.words[0] in ("thousands", "millions") and phrase.word_after in CURRENCIES:
            raise not_understood(text, where)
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
