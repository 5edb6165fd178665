"""Redacts columns of text. JSON stays valid, and a value that a stream has split is found too.

Polars picks out the stretches that could hold a detail, so that Python sees each distinct one only once.
"""

import hashlib
import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from itertools import accumulate

import polars as pl

from jsonl_analytics.redacting.details import (
    CARD_DIGITS,
    KINDS,
    SUSPECT,
    SUSPECT_ANYWHERE,
    details_in,
    replaced,
)

Edit = tuple[int, int, str]

_FENCE = secrets.token_hex(16)
_BARE_CARD = rf"(?:^|[:,\[])(?:\s|\\+[nrt])*-?{CARD_DIGITS}(?:[^0-9.]|$)"
_QUOTE_OR_NUMBER = re.compile(
    rf'(?<!\\)(\\*+)"|(?:^|[:,\[])(?:\s|\\++[nrt])*+(-?{CARD_DIGITS})(?![0-9.A-Za-z])'
)
_OPENS_AS_JSON = re.compile(r"(?:\s|\\+[nrt])*(?:[{\[]|data:|event:)")

# A stream is a cell's whole text, or a string in a line of JSON. Only in the second are its quotes escaped.
_STREAM_START = r'data: ?\{\s*\\?"|\[(?:\s|\\[nr])*\{(?:\s|\\[nr])*\\?"candidates'
_STREAMED_KEYS = "content|text|delta|arguments|partial_json|thinking|reasoning|reasoning_content|refusal"
_QUOTES = ('"', r'\\"')
_STRING_TEXTS = (r'(?:[^"\\]|\\.)*', r'(?:[^"\\]|\\[^"\\]|\\\\(?:[^"\\]|\\.))*')
_HAS_SEVERAL_STRANDS = r'index\\?":\s*[1-9]'
_REPEATS_THE_WHOLE = r'\.(?:done|completed|incomplete|failed|added)\\?"'


def _member(keys: str, depth: int) -> str:
    """Match a key and its string in JSON that lies in `depth` strings, with a group for each."""
    quote = _QUOTES[depth]
    return rf"{quote}({keys}){quote}\s*:\s*{quote}({_STRING_TEXTS[depth]}){quote}"


_EVENT_PARTS = [
    re.compile(rf'{_member(_STREAMED_KEYS, depth)}|index\\?":\s*(\d+)|({_REPEATS_THE_WHOLE})|data:|\Z')
    for depth in (0, 1)
]


class Redactor:
    """A redactor counts the details that it replaces, by kind."""

    def __init__(self) -> None:
        self.counts = Counter[str]()

    def texts(self, texts: pl.Series, is_json: bool = False) -> pl.Series:
        """`is_json` says that even a text which is only a number is JSON."""
        joined = self._with_streams_redacted(texts)
        is_suspect = joined.str.contains(SUSPECT).fill_null(False)
        rows = (
            (is_suspect | joined.ne_missing(texts)).arg_true()
            if joined is not texts
            else is_suspect.arg_true()
        )
        if not len(rows):
            return texts
        suspects = joined.gather(rows)
        suspects = _changed_where(
            suspects, suspects.str.contains(_BARE_CARD), lambda text: self._with_numbers_quoted(text, is_json)
        )
        redacted = self._with_matches_replaced(suspects, SUSPECT, _redacted)
        has_changed = redacted != texts.gather(rows)
        if not has_changed.any():
            return texts
        return _scattered(texts, rows.filter(has_changed), _without_logprobs(redacted.filter(has_changed)))

    def identifiers(self, texts: pl.Series) -> pl.Series:
        """Give each marker a digest of its detail, so that ids which differ still do."""
        return self._with_matches_replaced(texts, SUSPECT, _tagged)

    def lines(self, lines: pl.Series, identifiers: Collection[str]) -> pl.Series:
        """Redact JSON Lines. The strings under these keys are ids."""
        if identifiers:
            rows = lines.str.contains(SUSPECT).arg_true()
            members = _member("|".join(identifiers), 0)
            lines = _scattered(lines, rows, self._with_matches_replaced(lines.gather(rows), members, _tagged))
        return self.texts(lines)

    def _with_matches_replaced(
        self, texts: pl.Series, pattern: str, redact: Callable[[str], tuple[str, list[str]]]
    ) -> pl.Series:
        # Fenced off and split, the matches stand at the odd places of each text's list.
        lists = texts.str.replace_all(pattern, f"{_FENCE}${{0}}{_FENCE}").str.split(_FENCE)
        pieces = lists.to_frame("piece").with_row_index("row").explode("piece")
        is_match = pl.int_range(pl.len()).over("row") % 2 == 1
        pieces = pieces.with_columns(match=pl.when(is_match).then("piece"))
        replacements = {}
        for match, count in pieces["match"].drop_nulls().value_counts().iter_rows():
            replacement, kinds = redact(match)
            if kinds:
                replacements[match] = replacement
            for kind in kinds:
                self.counts[kind] += count
        if not replacements:
            return texts
        piece = pl.coalesce(pl.col("match").replace(replacements), "piece")
        rows = pieces.with_columns(piece=piece).group_by("row", maintain_order=True).agg("piece")
        return rows["piece"].list.join("", ignore_nulls=False).alias(texts.name)

    def _with_numbers_quoted(self, text: str, is_json: bool) -> str:
        edits = list(_cards_as_numbers(text, 0, is_json))
        self.counts["CARD"] += len(edits)
        return replaced(text, edits)

    def _with_streams_redacted(self, texts: pl.Series) -> pl.Series:
        rows = texts.str.contains(_STREAM_START).arg_true()
        if not len(rows):
            return texts
        streams = texts.gather(rows)
        is_suspect = streams.str.contains(_HAS_SEVERAL_STRANDS)
        for depth, quote in enumerate(_QUOTES):
            pieces = streams.str.extract_all(_member(_STREAMED_KEYS, depth)).list.join("")
            said = pieces.str.replace_all(rf"{quote}{quote}[a-z_]+{quote}\s*:\s*{quote}", "")
            is_suspect |= said.str.contains(SUSPECT_ANYWHERE)
        if not is_suspect.any():
            return texts
        return _scattered(texts, rows, _changed_where(streams, is_suspect, self._stream))

    def _stream(self, text: str) -> str:
        """Put each marker in the piece where its detail starts, and take the rest out of the later pieces."""
        first = re.search(_STREAM_START, text)
        assert first is not None
        depth = int('\\"' in first[0])
        edits: list[Edit] = []
        for pieces in _strands(text, first.start(), depth):
            said = "".join(text[start:end] for start, end in pieces)
            markers = {
                end: (start, marker) for start, end, marker in _cards_as_numbers(said, depth + 1, False)
            }
            for start, end, kind in details_in(said):
                self.counts[kind] += 1
                start, marker = markers.get(end, (start, f"[{kind}]"))
                edits += _edits_of_pieces(pieces, start, end, marker)
        return replaced(text, sorted(edits))


def _strands(stream: str, start: int, depth: int) -> Collection[list[tuple[int, int]]]:
    """Give the places of the pieces that add up to each text: a choice's answer, a call's arguments."""
    strands: dict[tuple[str, ...], list[tuple[int, int]]] = defaultdict(list)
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
                strands[member[1], *indexes].append(member.span(2))
            members, indexes, is_a_delta = [], [], True
    return strands.values()


def _edits_of_pieces(pieces: list[tuple[int, int]], start: int, end: int, marker: str) -> Iterator[Edit]:
    """Turn an edit of the joined pieces into edits of the stream."""
    offsets = accumulate((last - first for first, last in pieces), initial=0)
    for (first, last), offset in zip(pieces, offsets, strict=False):
        if offset < end and start < offset + last - first:
            yield max(first + start - offset, first), min(first + end - offset, last), marker
            marker = ""


def _cards_as_numbers(text: str, depth: int, is_json: bool) -> Iterator[Edit]:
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


def _without_logprobs(texts: pl.Series) -> pl.Series:
    """Log probabilities spell an answer out again, token by token and byte by byte."""
    rows = texts.str.contains(r'logprobs\\?"\s*:\s*[{\[]').arg_true()
    if not len(rows):
        return texts
    blank = texts.gather(rows).str.replace_all(r'("bytes\\?"\s*:\s*\[)[0-9,\s]+', "${1}")
    for depth, quote in enumerate(('"', '\\"')):
        blank = blank.str.replace_all(_member("token", depth), f"{quote}token{quote}:{quote}{quote}")
    return _scattered(texts, rows, blank)


@lru_cache(maxsize=1 << 16)  # A conversation is sent again with each turn.
def _redacted(text: str) -> tuple[str, list[str]]:
    details = details_in(text)
    edits = [(start, end, f"[{kind}]") for start, end, kind in details]
    return replaced(text, edits), [detail.kind for detail in details]


def _tagged(text: str) -> tuple[str, list[str]]:
    details, edits = details_in(text), []
    for start, end, kind in details:
        digest = hashlib.blake2b(text[start:end].encode(), digest_size=6).hexdigest()
        edits.append((start, end, f"[{kind}-{digest}]"))
    return replaced(text, edits), [detail.kind for detail in details]


def _changed_where(texts: pl.Series, is_chosen: pl.Series, change: Callable[[str], str]) -> pl.Series:
    rows = is_chosen.arg_true()
    return _scattered(texts, rows, pl.Series(list(map(change, texts.gather(rows))), dtype=pl.String))


def _scattered(texts: pl.Series, rows: pl.Series, values: pl.Series) -> pl.Series:
    return texts.clone().scatter(rows, values) if len(rows) else texts


def in_words(counts: Counter[str]) -> str:
    """Say how many details of each kind were replaced."""
    phrases = []
    for kind, noun in KINDS.items():
        plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
        phrases.append(f"{counts[kind]:,} {noun if counts[kind] == 1 else plural}")
    return f"redacted {', '.join(phrases[:-1])} and {phrases[-1]}"
