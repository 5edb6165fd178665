"""What a price is for: `per 1K tokens`, `USD/MTok`, `cents a page`. A unit is understood or refused."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jsonl_analytics.errors import InputError

_MULTIPLES = {
    **dict.fromkeys(("a", "one"), 1.0),
    "ten": 10.0,
    "hundred": 100.0,
    **dict.fromkeys(("k", "kilo", "thousand", "thousands", "tsd"), 1e3),
    **dict.fromkeys(("m", "mm", "mn", "mio", "mln", "mega", "million", "millions"), 1e6),
    **dict.fromkeys(("b", "bn", "billion"), 1e9),
}
_THINGS = dict.fromkeys(("token", "tokens", "tok", "toks"), "token") | {"page": "page", "pages": "page"}
_OTHER_THINGS = re.compile(
    r"(?:char|character|letter|word|byte|kb|mb|line|sec|second|min|minute|hour|image|request|call|query|"
    r"querie|message|credit|micro\w*|milli(?!on)\w*|mill|nano\w*)s?"
)
_PER = {"per", "/", "pro", "par", "por", "je", "each", "every"}
_CENTS = {"cent", "cents", "ct", "cts", "c", "¢", "pence", "eurocent", "eurocents"}
_CURRENCIES = {"$", "€", "£", "usd", "eur", "gbp", "dollar", "dollars", "euro", "euros"}
_SIDES = {"input", "output", "prompt", "completion", "cached", "of"}
_FILLERS = {"in", "for", "us", "price", "prices", "cost", "rate", "(", ")", "[", "]", ",", ".", ":"}
# In prose, these may follow an amount without being what it counts.
_SENTENCE_GOES_ON = {"as", "from", "since", "unless", "except", "and", "at", "on", "excl", "incl"}
_COMPARISONS = {"<", ">", "≤", "≥", "above", "over", "below", "under", "up"}

_WORD = re.compile(
    r"[1-9]\d{0,2}(?:[,._' \xa0\u202f]\d{3})++(?!\d)|\d++(?:[.,]\d++)?(?:e\+?\d{1,2})?|[^\W\d_]++|[^\s_-]"
)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:\D\d{3})+")
_JOINED = re.compile(r"(?<![a-z])(per)?([km])?(tokens?|tok|pages?|million|thousand)(?![a-z])")


class Unit(NamedTuple):
    """Each field is None where the text does not say."""

    amount: float | None = None
    thing: str | None = None
    in_cents: bool | None = None


def words_of(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return _WORD.findall(_JOINED.sub(lambda match: " ".join(filter(None, match.groups())), spaced))


def _number(word: str) -> float | None:
    if _GROUPED.fullmatch(word):
        return float(re.sub(r"\D", "", word))
    if word[0] in "0123456789":
        return float(word.replace(",", "."))
    return _MULTIPLES.get(word)


class _Phrase(NamedTuple):
    """Such as `per 100 k input tokens`. Any of its three parts may be absent."""

    per: str | None
    amount: float | None
    thing: str | None
    words: list[str]
    before: str
    after: str

    @property
    def unit(self) -> Unit:
        """`per token` is for one, where `input tokens` only names a column."""
        is_for_one = self.amount is None and self.per is not None
        return Unit(1.0 if is_for_one else self.amount, self.thing)

    @property
    def is_round(self) -> bool:
        return self.amount is not None and f"{self.amount:.0f}".rstrip("0") == "1"


def _phrases(words: list[str]) -> Iterator[_Phrase]:
    padded, at = [*words, " "], 0
    while at < len(words):
        start, per, amount = at, None, None
        if padded[at] in _PER:
            per, at = padded[at], at + 1
        if (amount := _number(padded[at])) is not None:
            at += 1
            while padded[at] in _MULTIPLES:
                amount, at = amount * _MULTIPLES[padded[at]], at + 1
        while at > start and padded[at] in _SIDES:
            at += 1
        if thing := _THINGS.get(padded[at]):
            at += 1
        if at > start:
            yield _Phrase(per, amount, thing, words[start:at], padded[start - 1], padded[at])
        else:
            at += 1


def _in_cents(words: list[str]) -> bool | None:
    if not _CENTS.isdisjoint(words):
        return True
    return None if _CURRENCIES.isdisjoint(words) else False


def _not_understood(text: str, where: str) -> InputError:
    return InputError(
        f"{where}: the unit in {text.strip()[:80]!r} is not understood; "
        "give prices for tokens or pages, such as per 1M tokens"
    )


def _one_unit(units: list[Unit], words: list[str], text: str, where: str) -> Unit:
    amounts, things = {unit.amount for unit in units} - {None}, {unit.thing for unit in units} - {None}
    if len(amounts) > 1 or len(things) > 1 or 0 in amounts:
        raise _not_understood(text, where)
    return Unit(next(iter(amounts), None), next(iter(things), None), _in_cents(words))


def unit_alone(text: str, where: str) -> Unit:
    """From a cell that holds a unit and nothing else."""
    words = words_of(text)
    phrases = list(_phrases(words))
    known = {word for phrase in phrases for word in phrase.words} | _CENTS | _CURRENCIES | _FILLERS
    if not known.issuperset(words) or any(p.amount is None and p.thing is None for p in phrases):
        raise _not_understood(text, where)
    units = [phrase.unit for phrase in phrases]
    # `token` is one token, and `tokens` could be any number of them.
    if not any(unit.amount for unit in units) and ("token" in words or "page" in words):
        units.append(Unit(1.0))
    unit = _one_unit(units, words, text, where)
    if unit.thing and unit.amount is None:
        raise _not_understood(text, where)
    return unit


def is_a_rate(text: str) -> bool:
    """Whether a cell of a column that we do not know says what the row's prices are for."""
    phrases = _phrases(words_of(text))
    return any(p.per == "per" and p.thing and p.after not in _PER for p in phrases)


def unit_in_heading(heading: str, where: str) -> Unit:
    words = words_of(heading)
    if any(map(_OTHER_THINGS.fullmatch, words)) or not _COMPARISONS.isdisjoint(words):
        raise _not_understood(heading, where)
    units = []
    for phrase in _phrases(words):
        is_year = phrase.per is None and 2000 < (phrase.amount or 0) < 2100 and not phrase.thing
        joins_two_names = phrase.per == "/" and phrase.amount is None and phrase.words[-1] in _SIDES
        if is_year or joins_two_names or phrase.words == ["a"]:
            continue
        if phrase.per is None and phrase.amount is None:
            continue
        if (phrase.amount is None and not phrase.thing) or _counts_something_else(phrase):
            raise _not_understood(heading, where)
        if phrase.per is None and not phrase.is_round:
            raise _not_understood(heading, where)
        units.append(phrase.unit)
    return _one_unit(units, words, heading, where)


def _counts_something_else(phrase: _Phrase) -> bool:
    may_follow = _CENTS | _CURRENCIES | _FILLERS | _SENTENCE_GOES_ON | {";", "*", " "}
    return not phrase.thing and phrase.after not in may_follow


def units_in_prose(text: str, where: str) -> list[Unit]:
    """From a title, a comment or a footnote, which may give one for tokens and another for pages."""
    words = words_of(text)
    units = []
    for phrase in _phrases(words):
        has_a_multiple = not _MULTIPLES.keys().isdisjoint(set(phrase.words) - {"a"})
        follows_money = phrase.before in _CURRENCIES | _CENTS
        # A slash alone may be part of a date or a path.
        is_rate = phrase.per is not None and (phrase.per != "/" or has_a_multiple or follows_money)
        if (is_rate or phrase.is_round) and not phrase.thing and _OTHER_THINGS.fullmatch(phrase.after):
            raise _not_understood(text, where)
        if is_rate and phrase.amount is not None and _counts_something_else(phrase):
            raise _not_understood(text, where)
        if phrase.thing and (phrase.per or phrase.is_round):
            units.append(phrase.unit)
        elif is_rate and phrase.amount is not None:
            units.append(Unit(phrase.amount, "token" if "token" in words else None))
    if not (_CENTS - {"c", "ct"}).isdisjoint(words):
        units.append(Unit(in_cents=True))
    return units
