"""Small pieces of text for people."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

# Controls, line separators, and the marks that reorder the text around them.
_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_SUGGESTED, _LINE_WIDTH = 60, 100


def visible(text: str) -> str:
    """Spell out the characters that a terminal would obey and a page would hide."""
    return _INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shortened(text: str, length: int) -> str:
    return visible(text if len(text) <= length else text[: length - 1] + "…")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def nearest(wrong: str, known: Iterable[str]) -> str | None:
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(wrong.lower()[:100], by_lower_case, n=1)
    return by_lower_case[close[0]] if close else None


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Suggest the nearest right name, or else list the choice."""
    names = list(dict.fromkeys(known))
    if close := nearest(wrong, names):
        return f"did you mean {close!r}?"
    more = ", …" if len(names) > _MOST_SUGGESTED else ""
    return f"use one of {', '.join(names[:_MOST_SUGGESTED])}{more}"


def json_for_editing(value: Any, indent: str = "") -> str:
    """Lay out a JSON Schema, with whatever is short on one line."""
    line = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict) or (len(indent + line) <= _LINE_WIDTH and "properties" not in value):
        return line
    inner = indent + "  "
    lines = (
        f"{inner}{json.dumps(key, ensure_ascii=False)}: {json_for_editing(child, inner)}"
        for key, child in value.items()
    )
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def first_few(names: Sequence[str], most: int = 5) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def once_each(remarks: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """Give each remark once, after the names that it is listed under, unless it is under all of them."""
    names_by_remark: dict[str, list[str]] = {}
    for name in remarks:
        for remark in remarks[name]:
            names_by_remark.setdefault(remark, []).append(name)
    for remark, names in names_by_remark.items():
        yield remark if len(names) == len(remarks) else f"{first_few(names)}: {remark}"
