"""Finds the details in a streamed response, whose events may each hold only a piece of one."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate

import polars as pl

from jsonl_analytics.redacting.details import POSSIBLE_IN_JOINED_TEXT, Edit, details_in
from jsonl_analytics.redacting.json_text import QUOTES, cards_as_numbers, member_pattern

_STREAM_START = "|".join(
    [
        r'data:\s*\{\s*\\?"',
        r'\[(?:\s|\\[nr])*\{(?:\s|\\[nr])*\\?"candidates',
        r'\\?"choices\\?":\s*\[\s*\{[^\[\]{}]*"delta',
    ]
)
"""Server-sent events, Gemini's list of events, or chat chunks that were logged in any other way."""
_STREAMED_KEYS = "content|text|delta|arguments|partial_json|thinking|reasoning|reasoning_content|refusal"
_HAS_SEVERAL_TEXTS = r'index\\?":\s*[1-9]'
_REPEATS_THE_WHOLE = r'\.(?:done|completed|incomplete|failed|added)\\?"'
_INDEX, _END_OF_AN_EVENT = r'index\\?":\s*(\d+)', r'data:|"choices|\Z'
_EVENT_PARTS = [
    re.compile(f"{member_pattern(_STREAMED_KEYS, depth)}|{_INDEX}|({_REPEATS_THE_WHOLE})|{_END_OF_AN_EVENT}")
    for depth in (0, 1)
]


def rows_with_possible_details(texts: pl.Series) -> pl.Series:
    rows = texts.str.contains(_STREAM_START).arg_true()
    if not len(rows):
        return rows
    streams = texts.gather(rows)
    is_possible = streams.str.contains(_HAS_SEVERAL_TEXTS)
    for depth, quote in enumerate(QUOTES):
        pieces = streams.str.extract_all(member_pattern(_STREAMED_KEYS, depth)).list.join("")
        joined_texts = pieces.str.replace_all(rf"{quote}{quote}[a-z_]+{quote}\s*:\s*{quote}", "")
        is_possible |= joined_texts.str.contains(POSSIBLE_IN_JOINED_TEXT)
    return rows.filter(is_possible)


def edits_of(stream: str) -> tuple[list[Edit], list[str]]:
    """Put each marker in the piece where its detail starts, and take the rest out of the later pieces.

    The second result has the kind of each detail.
    """
    first = re.search(_STREAM_START, stream)
    assert first is not None
    depth = int('\\"' in first[0])
    edits: list[Edit] = []
    kinds = []
    for pieces in _pieces_of_each_text(stream, first.start(), depth):
        text = "".join(stream[start:end] for start, end in pieces)
        numbers = {end: (start, marker) for start, end, marker in cards_as_numbers(text, depth + 1, False)}
        for start, end, kind in details_in(text):
            start, marker = numbers.get(end, (start, f"[{kind}]"))
            edits += _edits_of_pieces(pieces, start, end, marker)
            kinds.append(kind)
    return sorted(edits), kinds


def _pieces_of_each_text(stream: str, start: int, depth: int) -> Collection[list[tuple[int, int]]]:
    """Give the places of the pieces that add up to each text: a choice's answer, a call's arguments."""
    by_text: dict[tuple[str, ...], list[tuple[int, int]]] = defaultdict(list)
    members: list[re.Match[str]] = []
    indexes: list[str] = []
    is_a_delta = True
    for part in _EVENT_PARTS[depth].finditer(stream, start):
        key, _, index, repeats_the_whole = part.groups()
        if key:
            members.append(part)
        elif index:
            indexes.append(index)
        elif repeats_the_whole:
            is_a_delta = False
        else:  # The event ends here.
            for member in members if is_a_delta else ():
                by_text[member[1], *indexes].append(member.span(2))
            members, indexes, is_a_delta = [], [], True
    return by_text.values()


def _edits_of_pieces(pieces: list[tuple[int, int]], start: int, end: int, marker: str) -> Iterator[Edit]:
    """Turn an edit of the joined pieces into edits of the stream."""
    offsets = accumulate((last - first for first, last in pieces), initial=0)
    for (first, last), offset in zip(pieces, offsets, strict=False):
        if offset < end and start < offset + last - first:
            yield max(first + start - offset, first), min(first + end - offset, last), marker
            marker = ""
