"""The formats, and how a file's is told."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.loaders import lean, lean_verdicts, lmchallenge
from jsonl_analytics.loaders.format import Format
from jsonl_analytics.loaders.mistral import loader as mistral
from jsonl_analytics.sources.chunks import Chunk, with_lf
from jsonl_analytics.sources.scanner import Broken
from jsonl_analytics.validation.issues import quote
from jsonl_analytics.validation.repair import repaired
from jsonl_analytics.validation.rows import Finder, Found, Row

FORMATS: dict[str, Format] = {
    module.FORMAT.name: module.FORMAT for module in (lmchallenge, lean, lean_verdicts, mistral)
}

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


def by_name(name: str) -> Format:
    if name not in FORMATS:
        raise UsageError(f"unknown format {name!r}; use one of {', '.join(FORMATS)}")
    return FORMATS[name]


def format_of(row: Row) -> Format | None:
    return next((format for format in FORMATS.values() if format.rules.is_record(row)), None)


def is_record(row: Row) -> bool:
    return format_of(row) is not None


def detect(name: str, chunks: Iterator[Chunk], given: Format | None) -> tuple[Format, Iterator[Chunk]]:
    """The format of most of the first records, and all the chunks, those that were looked at included."""
    seen: list[Chunk] = []
    votes: Counter[str] = Counter()
    unknown, first = 0, None
    for chunk in chunks:
        seen.append(chunk)
        if given and (chunk.data.strip(b" \t\r\n\xef\xbb\xbf") or chunk.oversized_lines is not None):
            return given, chain(_drain(seen), chunks)
        for found in islice(_records(chunk), None if b"{" in chunk.data else 1):
            if first is None or (isinstance(found.value, dict) and not unknown):
                first = found
            if isinstance(found.value, dict):
                format = format_of(found.value)
                votes.update([format.name] if format else [])
                unknown += format is None
            if votes.total() >= _VOTES or unknown >= _MAX_UNKNOWN_OBJECTS:
                break
        searched = sum(len(chunk.data) for chunk in seen)
        if votes.total() >= _VOTES or unknown >= _MAX_UNKNOWN_OBJECTS or searched > _MAX_SEARCHED_BYTES:
            break
    if not votes:
        raise _refusal(name, first)
    return FORMATS[votes.most_common(1)[0][0]], chain(_drain(seen), chunks)


def _drain(chunks: list[Chunk]) -> Iterator[Chunk]:
    while chunks:
        yield chunks.pop(0)


def _records(chunk: Chunk) -> Iterator[Found]:
    def lines(text: bytes) -> Iterator[bytes]:
        start = 0
        while (end := text.find(b"\n", start)) >= 0:
            yield text[start:end]
            start = end + 1
        yield text[start:]

    text = with_lf(chunk.data if b"{" in chunk.data else chunk.data.lstrip()[:4096])
    return Finder(chunk, is_record).find(enumerate(lines(text)))


def _refusal(name: str, first: Found | None) -> InputError:
    if first is None or first.value == []:
        return NotALogError(name, "the file is empty")
    if isinstance(first.value, dict):
        keys = quote(repaired(list(first.value), []))
        return NotALogError(name, f"no known format ({', '.join(FORMATS)}) has the keys {keys}")
    if isinstance(first.value, Broken) and first.value.code in ("too_large", "too_deep"):
        return InputError(f"{name}: {first.value.message}")
    if isinstance(first.value, Broken) and first.raw.startswith(b"{"):
        return NotALogError(name, f"no whole JSON record in it: {first.value.message}")
    start = first.raw[:30].decode("utf-8", "replace")
    shown = "it is binary" if "\0" in start or "\ufffd" in start else f"it starts {quote(start)}"
    return NotALogError(name, f"no JSON records in it ({shown}); JSON Lines has one object a line")
