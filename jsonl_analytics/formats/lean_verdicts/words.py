"""Finds the verdict in what a judge wrote. Whatever is unclear gives None."""

import json
import re
from collections.abc import Iterator
from typing import Any

from jsonl_analytics.validation.rules import Row

_MEANINGS = {"yes": "YES", "true": "YES", "1": "YES", "no": "NO", "false": "NO", "0": "NO"}
_DRESSING = " \t\r\n\xa0*_`'\"“”‘’[]()<>.!"
_THINKING = re.compile(r"<think(?:ing)?>.*?(?:</think(?:ing)?>|\Z)", re.DOTALL | re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*"')
_VERDICT_LINE = re.compile(
    r"^[ \t>#*_-]*+(?:final )?verdict[*_ ]*+:[\s*_]*+(?P<answer>.*)$", re.IGNORECASE | re.MULTILINE
)
_BEFORE_A_REMARK = re.compile(r"[.,;:(–—]| - ")
_HEDGE = re.compile(
    r"\W*+(?i:and|or|but|maybe|perhaps|possibly|probably|unsure|not sure|wait)\b|.*\b(YES|NO)\b"
)
_MOST_OBJECTS = 100


def verdict_of(value: Any) -> str | None:
    """Of a value that is the verdict and nothing else."""
    if isinstance(value, str):
        return _MEANINGS.get(value.strip(_DRESSING).lower().removesuffix(".0"))
    if isinstance(value, bool | int | float) and value in (0, 1):
        return "YES" if value else "NO"
    return None


def letters_of(key: str) -> str:
    """`Needs Review`, `NeedsReview` and `needs_review` are one key."""
    return key.lower().replace("_", "").replace(" ", "").replace("-", "")


def answer_in(text: str) -> tuple[str | None, str]:
    """The verdict and the explanation in a model's whole text. Verdicts that disagree give none."""
    text = _THINKING.sub("", text).strip()
    objects = [own for own in _objects(text) if "verdict" in own]
    verdicts = {verdict_of(own["verdict"]) for own in objects}
    verdicts |= {_verdict_before_a_remark(line["answer"]) for line in _VERDICT_LINE.finditer(text)}
    explanation = objects[-1].get("explanation") if objects else None
    if not verdicts:
        verdicts = {verdict_of(text)}
    return verdicts.pop() if len(verdicts) == 1 else None, explanation if isinstance(
        explanation, str
    ) else text


def _objects(text: str) -> Iterator[Row]:
    """Fenced or not, and with any prose around them."""
    decoder, at = json.JSONDecoder(strict=False), 0
    for _ in range(_MOST_OBJECTS):
        start = _OBJECT_START.search(text, at)
        if start is None:
            return
        try:
            found, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            at = start.end()
        else:
            yield {letters_of(key): value for key, value in found.items()}


def _verdict_before_a_remark(line: str) -> str | None:
    word, *remark = _BEFORE_A_REMARK.split(line.strip(_DRESSING), maxsplit=1)
    if remark and (_HEDGE.match(remark[0]) or remark[0][:1].isdigit()):
        return None
    return verdict_of(word)
