"""Tells a file's format from its first records, or says why it has none."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from jsonl_analytics.errors import InputError
from jsonl_analytics.loaders.format import Format
from jsonl_analytics.loaders.registry import FORMATS, format_of, is_record
from jsonl_analytics.sources.chunks import Chunk, with_lf
from jsonl_analytics.sources.content import foreign_content, not_json
from jsonl_analytics.sources.lines import numbered_lines
from jsonl_analytics.sources.scanner import Broken
from jsonl_analytics.validation.issues import quote
from jsonl_analytics.validation.repair import repaired
from jsonl_analytics.validation.rows import Finder, Found

_VOTES = 25
_MAX_UNKNOWN_OBJECTS = 20_000
_MAX_SEARCHED_BYTES = 64 << 20


class NotALogError(InputError):
    """The file holds no known format. In a folder or an archive, it is skipped and named."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name, self.cause = name, cause

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"


class NoJsonError(NotALogError):
    """The file holds something, and it is not JSON records."""


class OtherFormatError(NotALogError):
    """The file is a sound log, and the user asked for another format."""


class _Poll:
    def __init__(self, expected: Format | None) -> None:
        self._expected = expected
        self._votes: Counter[str] = Counter()
        self._typical: Counter[str] = Counter()
        self._objects = 0
        self.first: Found | None = None
        """The first object, or failing one, the first text."""

    def add(self, found: Found) -> None:
        is_object = isinstance(found.value, dict)
        if self.first is None or (is_object and not self._objects):
            self.first = found
        if not is_object:
            return
        self._objects += 1
        if format := format_of(found.value):
            self._votes[format.name] += 1
            if format is self._expected or format.is_typical(found.value):
                self._typical[format.name] += 1

    @property
    def is_closed(self) -> bool:
        return self._votes.total() >= _VOTES or self._objects >= _MAX_UNKNOWN_OBJECTS

    @property
    def winner(self) -> Format | None:
        for name, votes in self._votes.most_common():
            if 2 * self._typical[name] >= votes:
                return FORMATS[name]
        return None


def detect(
    name: str, head: bytes, chunks: Iterator[Chunk], forced: Format | None, expected: Format | None
) -> tuple[Format, Iterator[Chunk]]:
    """The format of most of the first records, and all the chunks, those that were looked at included.

    A file that holds anything has the `forced` format. For the `expected` one, the keys alone must fit.
    """
    seen: list[Chunk] = []
    poll, searched = _Poll(expected), 0
    for chunk in chunks:
        seen.append(chunk)
        if forced and (chunk.data.strip(b" \t\r\n\xef\xbb\xbf") or chunk.is_oversized):
            return forced, chain(_drain(seen), chunks)
        for found in _records(chunk):
            poll.add(found)
            if poll.is_closed:
                break
        searched += len(chunk.data)
        if poll.is_closed or searched > _MAX_SEARCHED_BYTES:
            break
    if poll.winner is None:
        raise _refusal(name, head, poll.first)
    return poll.winner, chain(_drain(seen), chunks)


def _drain(chunks: list[Chunk]) -> Iterator[Chunk]:
    while chunks:
        yield chunks.pop(0)


def _records(chunk: Chunk) -> Iterator[Found]:
    may_hold_objects = b"{" in chunk.data
    text = with_lf(chunk.data if may_hold_objects else chunk.data.lstrip()[:4096])
    records = Finder(chunk, is_record).find(numbered_lines(text, chunk.style))
    return records if may_hold_objects else islice(records, 1)


def _refusal(name: str, head: bytes, first: Found | None) -> InputError:
    # An error page may well have some JSON in a script.
    if cause := foreign_content(head):
        return NoJsonError(name, cause)
    if first is None or first.value == []:
        return NotALogError(name, "the file is empty")
    if isinstance(first.value, dict):
        keys = quote(repaired(list(first.value), []))
        if similar := format_of(first.value):
            cause = f"no known format has the keys {keys} with such values"
            return NotALogError(name, f"{cause}; if it is {similar.name}, pass --format {similar.name}")
        return NotALogError(name, f"no known format ({', '.join(FORMATS)}) has the keys {keys}")
    if isinstance(first.value, Broken) and first.value.code in ("too_large", "too_deep"):
        return InputError(f"{name}: {first.value.message}")
    if isinstance(first.value, Broken) and first.raw.startswith(b"{"):
        return NoJsonError(name, f"no whole JSON record in it: {first.value.message}")
    if isinstance(first.value, list):
        return NotALogError(name, not_json(first.raw))
    return NoJsonError(name, not_json(first.raw))
