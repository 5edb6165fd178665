"""Finds keys and numbers in JSON text without parsing it, as it may be cut, or lie in a JSON string."""

import re
from collections.abc import Iterator

from jsonl_analytics.redacting.details import CARD_DIGITS, Edit, details_in

BARE_CARD = rf"(?:^|[:,\[])(?:\s|\\+[nrt])*-?{CARD_DIGITS}(?:[^0-9.]|$)"
_QUOTE_OR_NUMBER = re.compile(
    rf'(?<!\\)(\\*+)"|(?:^|[:,\[])(?:\s|\\++[nrt])*+(-?{CARD_DIGITS})(?![0-9.A-Za-z])'
)
_OPENS_AS_JSON = re.compile(r"(?:\s|\\+[nrt])*(?:\{|\[(?![A-Za-z])|\[(?:true|false|null)|data:|event:)")
# These go by depth: in plain JSON, and in JSON that is itself a string, whose quotes are escaped.
QUOTES = ('"', r'\\"')
_STRING_TEXTS = (r'(?:[^"\\]|\\.)*', r'(?:[^"\\]|\\[^"\\]|\\\\(?:[^"\\]|\\.))*')


def member_pattern(keys: str, depth: int) -> str:
    """Match a key and its string in JSON that lies in `depth` strings, with a group for each."""
    quote = QUOTES[depth]
    return rf"{quote}({keys}){quote}\s*:\s*{quote}({_STRING_TEXTS[depth]}){quote}"


def cards_as_numbers(text: str, depth: int, is_json: bool) -> Iterator[Edit]:
    """A card that is a JSON number needs quotes around its marker. The text lies in `depth` strings."""
    # This says of the text, and of each string that is open in it, whether it holds JSON.
    holds_json = [is_json or bool(_OPENS_AS_JSON.match(text))]
    for match in _QUOTE_OR_NUMBER.finditer(text):
        backslashes, number = match.groups()
        if number is None:
            # A quote in n strings has 2^n - 1 backslashes, after any that stand for backslashes.
            count = len(backslashes) + 1
            level = (count & -count).bit_length() - 1 - depth
            if level == len(holds_json) - 1:
                holds_json.append(bool(_OPENS_AS_JSON.match(text, match.end())))
            else:
                del holds_json[max(level, 0) + 1 :]
        elif holds_json[-1] and details_in(number):
            quote = "\\" * (2 ** (depth + len(holds_json) - 1) - 1) + '"'
            yield *match.span(2), f"{quote}[CARD]{quote}"
