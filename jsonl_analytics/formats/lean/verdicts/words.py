"""Finds the verdict in what a judge wrote. Whatever is unclear gives None."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jsonl_analytics.formats.lean.tables import CATEGORIES, known_label, letters_of
from jsonl_analytics.validation.rules import Row

_MEANINGS = {"yes": "YES", "true": "YES", "1": "YES", "no": "NO", "false": "NO", "0": "NO"}
_DRESSING = " \t\r\n\xa0*_`'\"“”‘’[]()<>.!"
_THINKING_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_OPENS_THINKING = re.compile(rf"<{_THINKING_TAG}>|\[think\]", re.IGNORECASE)
_CLOSES_THINKING = re.compile(rf"</{_THINKING_TAG}>|\[/think\]", re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*"')
_VERDICT_LINE = re.compile(
    r"^[\d. \t>#*_-]*+(?:final )?verdict[*_ ]*+[:\n][\s*_]*+(?P<answer>.*)$", re.IGNORECASE | re.MULTILINE
)
_BEFORE_A_REMARK = re.compile(r"[.,;:(–—]| - ")
_TAKES_IT_BACK = re.compile(r"\W*+(?i:and|or|but|wait)\b|.*\b(YES|NO)\b")  # "Yes, and no"; "YES (or NO)".
_DOUBTS = re.compile(
    r"\b(maybe|perhaps|possibly|probably|unclear|uncertain|unsure|not( \w+)? sure)\b", re.IGNORECASE
)
_ESCAPE = re.compile(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?')
_CAPITAL_VERDICT = re.compile(r"\b(?:YES|NO)\b")
_CLEAN = ("", "none", "null", "clean", "noerror")
_MOST_OBJECTS = 100


class Answer(NamedTuple):
    verdict: str | None
    explanation: str
    named: str | None
    """The answer gives this category of its own accord."""
    single_label: bool | None


def answer_in(text: str) -> Answer:
    """Read the answer in a model's whole text. Verdicts that disagree give none."""
    text = without_thinking(text)
    objects = [fields for fields in _objects(text) if "verdict" in fields or "errorprimary" in fields]
    verdicts = set(map(_verdict_of_object, objects))
    verdicts |= {_verdict_before_a_remark(line["answer"]) for line in _VERDICT_LINE.finditer(text)}
    if objects:
        # The object may have been an example, with the answer after it.
        verdicts.update(_CAPITAL_VERDICT.findall(text.rpartition("}")[2]))
    if not verdicts:
        verdicts = {verdict_of(text)}
    verdict = verdicts.pop() if len(verdicts) == 1 else None

    last = objects[-1] if objects else {}
    explanation = last.get("explanation")
    named = category_of(last.get("category") or last.get("errorprimary"))
    is_single_label = bool(last) and "verdict" not in last
    return Answer(
        verdict, explanation if isinstance(explanation, str) else text, named, is_single_label or None
    )


def _verdict_of_object(fields: Row) -> str | None:
    if "verdict" in fields:
        return verdict_of(fields["verdict"])
    if is_clean(fields["errorprimary"]):
        return "NO"
    return "YES" if category_of(fields["errorprimary"]) else None


def _objects(text: str) -> Iterator[Row]:
    """Give the JSON objects in a text, fenced or not, with their keys reduced to letters."""
    # Models write LaTeX, such as \in, without doubling its backslash.
    text = _ESCAPE.sub(lambda match: match[0] if match[1] else "\\\\", text)
    decoder, at = json.JSONDecoder(strict=False), 0
    for _ in range(_MOST_OBJECTS):
        start = _OBJECT_START.search(text, at)
        if start is None:
            return
        try:
            fields, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            at = start.end()
        else:
            yield {letters_of(key): value for key, value in fields.items()}


def _verdict_before_a_remark(line: str) -> str | None:
    word, *rest = _BEFORE_A_REMARK.split(undressed(line), maxsplit=1)
    remark = "".join(rest)
    is_a_fraction = remark[:1].isdigit()  # As in "Verdict: 0.5".
    if is_a_fraction or _TAKES_IT_BACK.match(remark) or _DOUBTS.search(remark):
        return None
    return verdict_of(word)


def undressed(text: str) -> str:
    return text.strip(_DRESSING)


def without_thinking(text: str) -> str:
    """A chat template may put the opening tag in the prompt, so that the reply has only the closing one."""
    *closed, rest = _CLOSES_THINKING.split(text)
    said = [before for before, *thinking in map(_OPENS_THINKING.split, closed) if thinking]
    return "".join([*said, _OPENS_THINKING.split(rest)[0]]).strip()


def verdict_of(value: Any) -> str | None:
    """Read a value that is the verdict and nothing else."""
    if isinstance(value, str):
        return _MEANINGS.get(undressed(value).lower().removesuffix(".0"))
    if isinstance(value, bool | int | float) and value in (0, 1):
        return "YES" if value else "NO"
    return None


def is_clean(label: Any) -> bool:
    """Tell whether the label stands in place of a category, for a problem without an error."""
    return label is None or (isinstance(label, str) and letters_of(undressed(label)) in _CLEAN)


def category_of(label: Any) -> str | None:
    return known_label(undressed(label), CATEGORIES) if isinstance(label, str) else None
