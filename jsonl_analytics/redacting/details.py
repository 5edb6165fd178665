"""Says what each kind of personal detail looks like, and finds the details in one text.

The text may be JSON, or JSON inside a JSON string, so the patterns know its escapes and never split one.
Polars and Python both run them, so they have no lookaround and no group that captures.
"""

import ipaddress
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

_HEX = "[0-9a-fA-F]"
_ESCAPE = rf"\\+(?:u{_HEX}{{4}}|u[g-zG-Z]|[bfnrt])?"
_ESCAPED_SPACE, _ESCAPED_PLUS = r"\\+u(?:00[aA]0|202[fF])", r"\\+u002[bB]"
_SPACE = rf"(?:[ \u00a0\u202f]|{_ESCAPED_SPACE})"
_GAP = rf"(?:{_SPACE}|[()./\u2011\u2013-])"
# A full stop with a space after it ends the sentence, and the number.
_GAPS = rf"(?:\.|(?:{_SPACE}|[()/\u2011\u2013-]){{1,3}})"
_LETTER = rf"(?:[A-Za-z0-9\u00c0-\u024f]|\\+u0(?:0[c-fC-F]|1{_HEX}){_HEX})"

_BEFORE_A_WORD = rf"(?:^|{_ESCAPE}|[^0-9A-Za-z\\])"
# The digits after a decimal point are no number of their own.
_BEFORE_A_NUMBER = rf"(?:^|{_ESCAPE}|[^0-9A-Za-z\\.]|[^0-9]\.)"
_BEFORE_A_LOCAL_NUMBER = rf"(?:^|{_ESCAPE}|[^0-9A-Za-z\\./_-]|[^0-9][./]|[g-z][a-z]-)"

_API_KEYS = (
    r"(?:sk|xai|pplx|glpat|pypi|xox[abeprs])-[A-Za-z0-9_-]{20,}",
    r"(?:[sr]k_(?:live|test)|gh[pousr]|github_pat|gsk|hf|npm|r8)_[A-Za-z0-9_]{20,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"AIza[A-Za-z0-9_-]{30,}",
    r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]+",
)
_MAILBOX = rf"(?:{_LETTER}|[._%+-]|{_ESCAPED_PLUS})"
# An apostrophe is more often a quote, except as in O'Neil.
_EMAIL = (
    rf"(?:(?:{_MAILBOX}*[._])?[ODod]')?{_MAILBOX}+(?:@|%40|\\+u0040)(?:(?:{_LETTER}|-)+\.)+[A-Za-z]{{2,}}"
)
_IBAN = (
    rf"[A-Za-z]{{2}}[0-9]{{2}}(?:(?:(?:{_SPACE}|-)[A-Za-z0-9]{{4}}){{2,7}}(?:(?:{_SPACE}|-)[A-Za-z0-9]{{1,3}})?"
    r"|[A-Z0-9]{11,30}|[a-z]{0,4}[0-9]{8}[a-z0-9]*)"
)
CARD_DIGITS = r"[2-6][0-9]{12,18}"
_CARD = rf"{CARD_DIGITS}|[2-6][0-9]{{3}}(?:(?:{_SPACE}|[.-])[0-9]{{3,6}}){{2,4}}"
_WORLD_PHONE = rf"(?:\+|{_ESCAPED_PLUS})\(?[1-9](?:{_GAPS}?[0-9]){{6,15}}"
_LOCAL_PHONE = (
    rf"(?:1[ .-])?(?:\([2-9][0-9]{{2}}\){_SPACE}?|[2-9][0-9]{{2}}{_GAP})[0-9]{{3}}{_GAP}[0-9]{{4}}"
    rf"|\(?0[0-9]{{1,4}}{_GAPS}[0-9](?:{_GAP}?[0-9]){{4,12}}"
)
_IP_ADDRESS = rf"[0-9]{{1,3}}(?:\.[0-9]{{1,3}}){{3}}|[23fF]{_HEX}{{3}}(?::{_HEX}{{0,4}}){{2,7}}"

_CARD_NETWORKS = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5[0-8]|2[2-7]|35|6\d)\d{14}(?:\d{3})?|3[47]\d{13}|3[0689]\d{12}"
)
_AMERICAN_PHONE = re.compile(r"(?:1[ .-])?(?:\(\d{3}\) *|\d{3}[.-])\d{3}[ .-]\d{4}")
_DATE = re.compile(r"\+?(?:\d{4}-\d\d-\d\d|\d\d[./-]\d\d[./-]\d{4})(?!\d)")
_SIGNED_DECIMAL = re.compile(r"\+\d+\.\d+")
_FILE_ENDING = re.compile(r"(?i)\.(?:png|jpe?g|gif|svg|webp)$")
# A number that starts with 0, and so has no country code, is tried in these.
_REGIONS_THAT_DIAL_0 = ("GB", "FR", "DE", "IT", "NL", "AU", "IN", "JP")


def _is_api_key(text: str) -> bool:
    """A name such as `hf_hub_download_with_retries` has no digit and no capital."""
    return re.search(r"[0-9A-Z]", text[3:]) is not None


def _is_email(text: str) -> bool:
    return not _FILE_ENDING.search(text)  # As in logo@2x.png.


def _is_iban(text: str) -> bool:
    from stdnum import iban  # Only a redaction needs these libraries.

    return iban.is_valid(text, check_country=False)


def is_card(text: str) -> bool:
    from stdnum import luhn

    digits = re.sub(r"[ .-]", "", text)
    return _CARD_NETWORKS.fullmatch(digits) is not None and luhn.is_valid(digits)


def _is_world_phone(text: str) -> bool:
    """The right length for its country is enough, as new ranges of numbers are assigned all the time."""
    digits = re.sub(r"\D", "", text)
    splits = ((int(digits[:at]), len(digits[at:].lstrip("0"))) for at in (1, 2, 3))
    is_other_number = _DATE.match(text) or _SIGNED_DECIMAL.fullmatch(text)
    return not is_other_number and any(_is_a_phones_length(*split) for split in splits)


@cache
def _is_a_phones_length(country_code: int, length: int) -> bool:
    import phonenumbers

    number = phonenumbers.PhoneNumber(country_code, int("1" * length or 0))
    return phonenumbers.is_possible_number_with_reason(number) == phonenumbers.ValidationResult.IS_POSSIBLE


def _is_local_phone(text: str) -> bool:
    import phonenumbers

    if _AMERICAN_PHONE.fullmatch(text):
        return True
    digits = re.sub(r"\D", "", text)
    if digits.startswith("00"):
        return not digits.startswith("000") and len(digits) > 10 and _is_world_phone(digits[2:])
    if not 10 <= len(digits) <= 12 or _DATE.match(text):
        return False
    regions = _REGIONS_THAT_DIAL_0 if digits.startswith("0") else ("US",)
    try:
        return any(phonenumbers.is_valid_number(phonenumbers.parse(text, region)) for region in regions)
    except phonenumbers.NumberParseException:
        return False


def _is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return any(map(str.isdigit, text))  # Or it is a name in code, such as face::add.


class _Shape(NamedTuple):
    kind: str
    """This is the word in the marker."""
    before: str
    pattern: str
    """This matches the detail, and perhaps some groups of digits after it."""
    is_valid: Callable[[str], bool]
    continuation: str = r"[0-9A-Za-z]|[.-][0-9]"
    """If this follows, the match is part of something longer."""


_MORE_OF_A_NUMBER = r"[0-9A-Za-z]|\.[0-9]"
# Where two overlap, the earlier one wins.
_SHAPES = (
    _Shape("API_KEY", _BEFORE_A_WORD, "|".join(_API_KEYS), _is_api_key, "[0-9A-Za-z]"),
    _Shape("EMAIL", _BEFORE_A_WORD, _EMAIL, _is_email, "[A-Za-z]"),
    _Shape("PHONE", _BEFORE_A_NUMBER, _WORLD_PHONE, _is_world_phone),
    _Shape("IBAN", _BEFORE_A_WORD, _IBAN, _is_iban),
    _Shape("CARD", _BEFORE_A_NUMBER, _CARD, is_card, _MORE_OF_A_NUMBER),
    _Shape("IP", _BEFORE_A_NUMBER, _IP_ADDRESS, _is_ip_address, _MORE_OF_A_NUMBER),
    _Shape("PHONE", _BEFORE_A_LOCAL_NUMBER, _LOCAL_PHONE, _is_local_phone),
)
KINDS = {
    "EMAIL": "email address",
    "PHONE": "phone number",
    "CARD": "card number",
    "IBAN": "IBAN",
    "IP": "IP address",
    "API_KEY": "API key",
}

_REST_OF_A_RUN = rf"(?:[:@._-]{{0,2}}[0-9A-Za-z]|{_GAPS}[0-9])*"
POSSIBLE_DETAIL = "(?:{}){}".format(
    "|".join(f"{shape.before}(?:{shape.pattern})" for shape in _SHAPES), _REST_OF_A_RUN
)
"""Each detail lies in a match of this, with enough around it for `details_in` to judge the match alone."""
POSSIBLE_IN_JOINED_TEXT = "|".join(shape.pattern for shape in _SHAPES)
"""This is for texts that were run together, where nothing need mark a detail's start."""

_NOT_WITHIN_AN_ESCAPE = r"(?!(?<=\\)[bfnrtu\\])"
# For Python to try each part of a long name as the start of an address would take quadratic time.
_NOT_WITHIN_A_MAILBOX = r"(?<![._%+\u00c0-\u024f-])(?<!\\u00[c-fC-F].)(?<!\\u01..)"
_SHORTEST_DETAIL = len("a@b.co")
_SPELLINGS = re.compile(rf"{_ESCAPED_SPACE}|{_ESCAPED_PLUS}|[\u00a0\u202f\u2011\u2013]")


Edit = tuple[int, int, str]
"""An edit has the start and the end of some text, and its replacement."""


class Detail(NamedTuple):
    start: int
    end: int
    kind: str


def details_in(text: str) -> list[Detail]:
    details: list[Detail] = []
    for shape, pattern, continuation in _compiled_shapes():
        # Once a detail is masked, one that touches it has a start of its own.
        while pattern.search(text) and (
            of_shape := list(_details_of_shape(shape, pattern, continuation, text))
        ):
            details += of_shape
            text = replaced(text, [(start, end, "\0" * (end - start)) for start, end, _ in of_shape])
            if len(text.strip("\0")) < _SHORTEST_DETAIL:
                return sorted(details)
    return sorted(details)


def replaced(text: str, edits: list[Edit]) -> str:
    """Replace some stretches of a text, which are in order."""
    pieces, done = [], 0
    for start, end, replacement in edits:
        pieces += [text[done:start], replacement]
        done = end
    return "".join([*pieces, text[done:]])


@cache
def _compiled_shapes() -> list[tuple[_Shape, re.Pattern[str], re.Pattern[str]]]:
    compiled = []
    for shape in _SHAPES:
        start = _NOT_WITHIN_A_MAILBOX if shape.kind == "EMAIL" else ""
        pattern = re.compile(f"{shape.before}{_NOT_WITHIN_AN_ESCAPE}{start}({shape.pattern})")
        compiled.append((shape, pattern, re.compile(shape.continuation)))
    return compiled


def _details_of_shape(
    shape: _Shape, pattern: re.Pattern[str], continuation: re.Pattern[str], text: str
) -> Iterator[Detail]:
    position = 0
    while match := pattern.search(text, position):
        start, position = match.span(1)
        # The groups after a space may be another number, so the longest valid stretch counts.
        spaces = [at for at in range(position - 1, start, -1) if text[at] in " :"]
        for end in (position, *spaces):
            if not continuation.match(text, end) and shape.is_valid(
                _SPELLINGS.sub(_plainly, text[start:end])
            ):
                yield Detail(start, end, shape.kind)
                position = end
                break
        else:
            position = min(spaces, default=position)


def _plainly(spelling: re.Match[str]) -> str:
    if spelling[0] in "\u2011\u2013":
        return "-"
    return "+" if spelling[0].lower().endswith("2b") else " "
