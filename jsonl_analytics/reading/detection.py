"""Tells a file's format from its first records, or says why it has none."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from jsonl_analytics.core.format import Format
from jsonl_analytics.errors import InputError
from jsonl_analytics.reading.files import (
    Continuation,
    NoJsonError,
    NotALogError,
    OtherFormatError,
    ReadOptions,
)
from jsonl_analytics.reading.spreadsheet_records import as_records
from jsonl_analytics.sources.chunks import HEAD_BYTES, Chunk, cut, with_lf
from jsonl_analytics.sources.content import foreign_content, not_json
from jsonl_analytics.sources.members import CutShortError, Member, members
from jsonl_analytics.sources.paths import Input, is_named_as_json, is_named_as_log
from jsonl_analytics.sources.scanner import Broken, Style, numbered_lines
from jsonl_analytics.sources.signatures import Signer
from jsonl_analytics.sources.streams import Stream
from jsonl_analytics.validation.issues import quote
from jsonl_analytics.validation.repair import repaired
from jsonl_analytics.validation.rows import Finder, Found
from jsonl_analytics.validation.rules import Row

_ANY_RECORDS = "--schema infer reads any records"
_SPACE = b" \t\r\n\xef\xbb\xbf"
_VOTES = 25
_MAX_RECORDS = 20_000
_MAX_SEARCHED_BYTES = 64 << 20


class _Poll:
    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._votes: list[str] = []
        self._votes_with_fitting_values: list[str] = []
        self._looked_at = 0
        self.is_closed = False
        self.first: Found | None = None
        """The first object, or failing one, the first text."""

    def count(self, records: Iterator[Found]) -> None:
        keys, format = None, None
        for found in records:
            row = found.value
            if self.first is None or (isinstance(row, dict) and not self._looked_at):
                self.first = found
            # Before the first vote, only objects count towards giving up: a log may start with much chatter.
            if isinstance(row, dict) or self._votes:
                self._looked_at += 1
            if isinstance(row, dict):
                if row.keys() != keys:
                    keys, format = row.keys(), self._options.format_of(row)
                if format:
                    self._vote(format, row)
            if self.is_closed or self._looked_at >= _MAX_RECORDS:
                self.is_closed = True
                return

    def _vote(self, format: Format, row: Row) -> None:
        self._votes.append(format.name)
        if format.name in (
            self._options.only_format,
            self._options.expected_format,
        ) or format.rules.is_typical(row):
            self._votes_with_fitting_values.append(format.name)
        has_a_majority = 2 * self._votes_with_fitting_values.count(format.name) > _VOTES
        self.is_closed = has_a_majority or len(self._votes) == _VOTES

    def winner(self) -> Format | None:
        for name, votes in Counter(self._votes).most_common():
            if 2 * self._votes_with_fitting_values.count(name) >= votes:
                return self._options.formats[name]
        return None


class Log(NamedTuple):
    format: Format
    style: Style
    chunks: Iterator[Chunk]
    stream: Stream
    signer: Signer
    """It has seen the whole text once the chunks are used up."""
    first_line: int = 1
    is_sheet: bool = False


def open_rest(member: Member, options: ReadOptions, continuation: Continuation) -> Log:
    stream, signer = member.open(), Signer()
    style = Style.of(stream.peek(HEAD_BYTES))
    line_ends = sum(
        with_lf(block).count(b"\n") for block in signer.blocks_up_to(continuation.start.size, stream)
    )
    if signer.prefix() != continuation.start:
        raise InputError(f"{member.name}: the file changed while it was being read; read it again")
    for line_end in (b"\n", b"\r\n"):
        if stream.peek(2).startswith(line_end):  # Of the last stored line.
            signer.add(stream.read(len(line_end)))
            line_ends += 1
            break
    chunks = cut(signer.passing(stream), style, options.is_record, options.chunk_bytes)
    return Log(options.formats[continuation.format], style, chunks, stream, signer, line_ends + 1)


def open_log(member: Member, options: ReadOptions) -> Log:
    text, signer = member.open(), Signer()
    stream = as_records(text, member.name, options)
    head = stream.peek(HEAD_BYTES)
    is_binary = b"\0" in head[:1024] and b'{"' not in head
    is_a_failed_download = options.is_for_an_append and foreign_content(head)
    if head.startswith(b"PAR1") or (member.within and is_binary) or is_a_failed_download:
        raise NoJsonError(member.name, foreign_content(head) or "it is binary")
    style = Style.of(head)
    try:
        format, chunks = _detect(
            member, head, cut(signer.passing(stream), style, options.is_record, options.chunk_bytes), options
        )
    except NotALogError:
        if stream.cut:
            raise CutShortError(
                f"{member.name}: the file is cut short before its first whole record"
            ) from None
        raise
    if options.only_format not in (None, format.name):
        raise OtherFormatError(member.name, f"its format is {format.name}, not {options.only_format}")
    return Log(format, style, chunks, stream, signer, is_sheet=stream is not text)


def _detect(
    member: Member, head: bytes, chunks: Iterator[Chunk], options: ReadOptions
) -> tuple[Format, Iterator[Chunk]]:
    """The format of most of the first records, and all the chunks, those that were looked at included."""
    forced = _forced_format(member, head, options)
    if forced and (member.within or options.is_for_an_append) and _holds_no_record(head):
        forced = None  # A failed download is no log of bad rows.
    seen: list[Chunk] = []
    poll, searched = _Poll(options), 0
    for chunk in chunks:
        seen.append(chunk)
        if forced and (chunk.data.strip(_SPACE) or chunk.is_oversized):
            return forced, chain(drained(seen), chunks)
        poll.count(_records(chunk, options))
        searched += len(chunk.data)
        if poll.is_closed or searched > _MAX_SEARCHED_BYTES:
            break
    winner = poll.winner()
    if winner is None and options.fallback_format and poll.first and isinstance(poll.first.value, dict):
        winner = _forced_format(member, head, replace(options, only_format=options.fallback_format))
    if winner is None:
        raise _refusal(member.name, head, poll.first, options)
    return winner, chain(drained(seen), chunks)


def _holds_no_record(head: bytes) -> bool:
    return foreign_content(head) is not None or (len(head) < HEAD_BYTES and b"{" not in head)


def _forced_format(member: Member, head: bytes, options: ReadOptions) -> Format | None:
    """In a folder or an archive, a format picks files. It overrides detection only for a named file."""
    if options.only_format is None:
        return None
    format = options.formats[options.only_format]
    if not member.within:
        return format
    if format.rules.is_detected:
        return None
    # One object alone is more likely a schema, or the settings of a run.
    holds_records = head.lstrip(_SPACE).startswith(b"[") or b"\n{" in with_lf(head.lstrip(_SPACE))
    if is_named_as_log(member.name) or (is_named_as_json(member.name) and holds_records):
        return format
    raise OtherFormatError(member.name, "it does not look like JSON Lines; name the file to read it")


def drained(chunks: list[Chunk]) -> Iterator[Chunk]:
    """Lets go of each as it is used."""
    while chunks:
        yield chunks.pop(0)


def _records(chunk: Chunk, options: ReadOptions) -> Iterator[Found]:
    may_hold_objects = b"{" in chunk.data
    text = with_lf(chunk.data if may_hold_objects else chunk.data.lstrip()[:4096])
    records = Finder(chunk, options.is_record).find(numbered_lines(text, chunk.style))
    return records if may_hold_objects else islice(records, 1)


def _refusal(name: str, head: bytes, first: Found | None, options: ReadOptions) -> InputError:
    # An error page may well have some JSON in a script.
    if cause := foreign_content(head):
        return NoJsonError(name, cause)
    if first is None or first.value == []:
        return NotALogError(name, "the file is empty")
    if isinstance(first.value, dict):
        keys = quote(repaired(list(first.value), []))
        if similar := options.format_of(first.value):
            cause = f"no known format has the keys {keys} with such values"
            remedy = f"if it is {similar.name}, pass --format {similar.name}; otherwise {_ANY_RECORDS}"
            return NotALogError(name, f"{cause}; {remedy}")
        known = ", ".join(own.name for own in options.formats.values() if own.rules.is_detected)
        return NotALogError(name, f"no known format ({known}) has the keys {keys}; {_ANY_RECORDS}")
    if isinstance(first.value, Broken) and first.value.code in ("too_large", "too_deep"):
        return InputError(f"{name}: {first.value.message}")
    if isinstance(first.value, Broken) and first.raw.startswith(b"{"):
        return NoJsonError(name, f"no whole JSON record in it: {first.value.message}")
    if isinstance(first.value, list):
        return NotALogError(name, not_json(first.raw))
    cause, expected = not_json(first.raw), options.formats.get(options.expected_format or "")
    if expected and expected.rules.spreadsheet_headings:
        cause += f", and a table has the headings {expected.rules.spreadsheet_headings}"
    return NoJsonError(name, cause)


_MOST_OPENED = 50


def possible_formats(inputs: list[Input], options: ReadOptions) -> list[Format]:
    """Those of the inputs, or all where the start of a few files cannot tell."""
    if options.only_format:
        return [options.formats[options.only_format]]
    found = {}
    for at, source in enumerate(inputs):
        format = _format_at_start(source, options) if at < _MOST_OPENED else None
        if format is None:
            return [format for format in options.formats.values() if format.rules.is_detected]
        found[format.name] = format
    return list(found.values())


def _format_at_start(source: Input, options: ReadOptions) -> Format | None:
    if source.size is None:
        return None  # A pipe can be read only once.
    try:
        with closing(members(source, lambda _: None)) as all_members:
            member = next(all_members, None)
            if member is None or member.name != source.name:
                return None  # An archive may hold anything further on.
            return open_log(member, replace(options, chunk_bytes=HEAD_BYTES)).format
    except InputError:
        return None
