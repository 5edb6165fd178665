"""What each column of a price table holds, by its heading."""

import re
from functools import lru_cache

from jsonl_analytics.formats.mistral.prices.phrases import words_of
from jsonl_analytics.formats.mistral.tables import RATES

_LIMIT = r"\b(max\w*|min|minimum|limits?|context|ctx|window|length|size|quota|cap|tpm|rpm)\b"
_OTHER_PRICE = (
    r"\b(writes?|creation|storage|discount|multiplier|factor|ratio|"
    r"batch|batches|priority|flex|audio|training)\b"
)
_UNIT = (
    r"^((price|pricing|billing|token) )?(units?|per|basis|uom|scale)( of \w+| size| tokens)?$|"
    r"^tokens( per unit)?$"
)
# The first that matches wins.
_PATTERNS = [
    ("unit", _UNIT),
    ("input unit", r"^(input|prompt) (units?|per)$"),
    ("output unit", r"^(output|completion) (units?|per)$"),
    ("cached_input unit", r"^cached?( input)? (units?|per)$"),
    ("page unit", r"^pages? (units?|per)$"),
    ("currency", r"^currency$"),
    ("tier", r"^((service|price|pricing) )?tier$"),
    ("no price", f"{_LIMIT}|{_OTHER_PRICE}"),
    ("input", r"\b(uncached|non cached|cache miss|no cache)\b"),
    ("cached_input", r"cach"),
    ("page", r"\bpage"),
    ("input", r"input|prompt"),
    ("output", r"output|completion"),
    ("end", r"^(end|end date|until|valid (until|to)|effective (until|to)|expires)$"),
    ("start", r"start|from|since|effective|^date$"),
    ("model", r"^(model|model name|model id|name)$"),
]


@lru_cache(maxsize=1024)
def column_of(heading: str) -> str | None:
    words = " ".join(word for word in words_of(heading) if word[0].isalnum())
    for column, pattern in _PATTERNS:
        if re.search(pattern, words):
            return column
    return None


def are_headings(row: list[str]) -> bool:
    columns = set(map(column_of, row))
    return "model" in columns and not columns.isdisjoint(RATES)
