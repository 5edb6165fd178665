"""Redacts columns of text. JSON stays valid, and a value that a stream has split is found too.

Polars picks out the stretches that could hold a detail, so that Python sees each distinct one only once.
"""

import hashlib
import secrets
from collections import Counter
from collections.abc import Callable, Collection
from functools import lru_cache, partial

import polars as pl

from jsonl_analytics.redacting import streams
from jsonl_analytics.redacting.details import (
    KINDS,
    POSSIBLE_DETAIL,
    details_in,
    replaced,
)
from jsonl_analytics.redacting.json_text import BARE_CARD, cards_as_numbers, member_pattern

_DELIMITER = secrets.token_hex(16)
_END_OF_A_KEY = r'\\*"\s*:'


class Redactor:
    """A redactor counts the details that it replaces, by kind."""

    def __init__(self) -> None:
        self.counts = Counter[str]()

    def texts(self, texts: pl.Series, is_json: bool = False) -> pl.Series:
        """`is_json` says that even a text which is only a number is JSON."""
        stream_rows = streams.rows_with_possible_details(texts)
        rows = pl.concat([stream_rows, texts.str.contains(POSSIBLE_DETAIL).arg_true()]).unique().sort()
        if not len(rows):
            return texts
        logged = texts.gather(rows)
        redacted = _changed_where(logged, rows.is_in(stream_rows.implode()), self._stream)
        quote_numbers = partial(self._with_numbers_quoted, is_json=is_json)
        redacted = _changed_where(redacted, redacted.str.contains(BARE_CARD), quote_numbers)
        redacted = self._with_matches_replaced(redacted, f"{POSSIBLE_DETAIL}(?:{_END_OF_A_KEY})?", _redacted)
        has_changed = redacted != logged
        return _scattered(texts, rows.filter(has_changed), _without_logprobs(redacted.filter(has_changed)))

    def identifiers(self, texts: pl.Series) -> pl.Series:
        """Give each marker a digest of its detail, so that ids which differ still do."""
        return self._with_matches_replaced(texts, POSSIBLE_DETAIL, _tagged)

    def lines(self, lines: pl.Series, identifiers: Collection[str]) -> pl.Series:
        """Redact JSON Lines. The strings under these keys are ids."""
        if identifiers:
            rows = lines.str.contains(POSSIBLE_DETAIL).arg_true()
            members = member_pattern("|".join(identifiers), 0)
            lines = _scattered(lines, rows, self._with_matches_replaced(lines.gather(rows), members, _tagged))
        return self.texts(lines)

    def _with_matches_replaced(
        self, texts: pl.Series, pattern: str, redact: Callable[[str], tuple[str, list[str]]]
    ) -> pl.Series:
        # Split at the delimiters, the matches stand at the odd places of each text's list.
        lists = texts.str.replace_all(pattern, f"{_DELIMITER}${{0}}{_DELIMITER}").str.split(_DELIMITER)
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
        edits = list(cards_as_numbers(text, 0, is_json))
        self.counts["CARD"] += len(edits)
        return replaced(text, edits)

    def _stream(self, text: str) -> str:
        edits, kinds = streams.edits_of(text)
        self.counts.update(kinds)
        return replaced(text, edits)


@lru_cache(maxsize=1 << 16)  # A conversation is sent again with each turn.
def _redacted(text: str) -> tuple[str, list[str]]:
    return _with_markers(text, has_digests=text.endswith(":"))  # Two keys of one object must stay apart.


def _tagged(text: str) -> tuple[str, list[str]]:
    return _with_markers(text, has_digests=True)


def _with_markers(text: str, has_digests: bool) -> tuple[str, list[str]]:
    details, edits = details_in(text), []
    for start, end, kind in details:
        marker = kind
        if has_digests:
            marker += "-" + hashlib.blake2b(text[start:end].encode(), digest_size=6).hexdigest()
        edits.append((start, end, f"[{marker}]"))
    return replaced(text, edits), [detail.kind for detail in details]


def _without_logprobs(texts: pl.Series) -> pl.Series:
    """Log probabilities spell an answer out again, token by token and byte by byte."""
    rows = texts.str.contains(r'logprobs\\?"\s*:\s*[{\[]').arg_true()
    if not len(rows):
        return texts
    blank = texts.gather(rows).str.replace_all(r'("bytes\\?"\s*:\s*\[)[0-9,\s]+', "${1}")
    for depth, quote in enumerate(('"', '\\"')):
        blank = blank.str.replace_all(member_pattern("token", depth), f"{quote}token{quote}:{quote}{quote}")
    return _scattered(texts, rows, blank)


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
