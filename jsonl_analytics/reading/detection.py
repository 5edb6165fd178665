"""Opens a file as a log: tells its format from its first records, or says why it has none."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from jsonl_analytics.core.format import Format
from jsonl_analytics.errors import InputError
from jsonl_analytics.reading.files import File, Growth, ReadOptions
from jsonl_analytics.reading.spreadsheet_records import as_records
from jsonl_analytics.sources.chunks import HEAD_BYTES, Chunk, cut, with_lf
from jsonl_analytics.sources.members import (
    ArchiveCutError,
    CutShortError,
    Member,
    NestedArchiveError,
    members,
)
from jsonl_analytics.sources.paths import Input, is_named_as_archive, is_named_as_json, is_named_as_log
from jsonl_analytics.sources.scanner import Broken, Style, numbered_lines
from jsonl_analytics.sources.signatures import Signer
from jsonl_analytics.sources.stores import StoreError
from jsonl_analytics.sources.streams import Stream
from jsonl_analytics.validation.issues import EMPTY_FILE, Fault, quote
from jsonl_analytics.validation.rows import RecordFinder, ScannedRecord, repaired
from jsonl_analytics.validation.rules import Row

_ANY_RECORDS = "--schema infer reads any records"
_SPACE = b" \t\r\n\xef\xbb\xbf"
_VOTES = 25
_MAX_RECORDS = 20_000
_MAX_SEARCHED_BYTES = 64 << 20
_MOST_OPENED = 50


class NotALogError(InputError):
    """The file holds no known format. In a folder or an archive, it is skipped and named."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)


class NoJsonError(NotALogError):
    """The file holds something, and it is not JSON records."""


class OtherFormatError(NotALogError):
    """The file is a sound log, and the user asked for another format."""


class OpenLog(NamedTuple):
    format: Format
    style: Style
    chunks: Iterator[Chunk]
    stream: Stream
    signer: Signer
    """The signer has seen the whole text once the chunks are used up."""
    first_line: int = 1
    is_spreadsheet: bool = False


def open_log(member: Member, options: ReadOptions) -> OpenLog:
    text, signer = member.open(), Signer()
    stream = as_records(text, member.name, options)
    head = stream.peek(HEAD_BYTES)
    is_binary = b"\0" in head[:1024] and b'{"' not in head
    is_a_failed_download = options.is_for_an_append and foreign_content(head)
    if head.startswith(b"PAR1") or (member.within and is_binary) or is_a_failed_download:
        raise NoJsonError(member.name, foreign_content(head) or "it is binary")
    style = Style.of(head)
    chunks = cut(signer.passing(stream), style, options.is_record, options.chunk_bytes)
    try:
        format, chunks = _detect(member, head, chunks, options)
    except NotALogError:
        if stream.cut:
            raise CutShortError(
                f"{member.name}: the file is cut short before its first whole record"
            ) from None
        raise
    if options.only_format not in (None, format.name):
        raise OtherFormatError(member.name, f"its format is {format.name}, not {options.only_format}")
    return OpenLog(format, style, chunks, stream, signer, is_spreadsheet=stream is not text)


def open_rest(member: Member, options: ReadOptions, growth: Growth) -> OpenLog:
    """Open a log that has grown, after the lines that an export has of it."""
    stream, signer = member.open(), Signer()
    style = Style.of(stream.peek(HEAD_BYTES))
    line_ends = sum(with_lf(block).count(b"\n") for block in signer.blocks_up_to(growth.start.size, stream))
    if signer.prefix() != growth.start:
        raise InputError(f"{member.name}: the file changed while it was being read; read it again")
    for line_end in (b"\n", b"\r\n"):
        if stream.peek(2).startswith(line_end):  # This ends the last stored line.
            signer.add(stream.read(len(line_end)))
            line_ends += 1
            break
    chunks = cut(signer.passing(stream), style, options.is_record, options.chunk_bytes)
    return OpenLog(options.formats[growth.format], style, chunks, stream, signer, line_ends + 1)


def _detect(
    member: Member, head: bytes, chunks: Iterator[Chunk], options: ReadOptions
) -> tuple[Format, Iterator[Chunk]]:
    """Give the format of most of the first records, and all the chunks, with those that were looked at."""
    forced = _forced_format(member, head, options.formats.get(options.only_format or ""))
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
        winner = _forced_format(member, head, options.formats[options.fallback_format])
    if winner is None:
        raise _refusal(member.name, head, poll.first, options)
    return winner, chain(drained(seen), chunks)


def _holds_no_record(head: bytes) -> bool:
    return foreign_content(head) is not None or (len(head) < HEAD_BYTES and b"{" not in head)


def _forced_format(member: Member, head: bytes, format: Format | None) -> Format | None:
    """In a folder or an archive, a format picks files. It overrides detection only for a named file."""
    if format is None or not member.within:
        return format
    if format.rules.is_detected:
        return None
    # One object alone is more likely a schema, or the settings of a run.
    holds_records = head.lstrip(_SPACE).startswith(b"[") or b"\n{" in with_lf(head.lstrip(_SPACE))
    if is_named_as_log(member.name) or (is_named_as_json(member.name) and holds_records):
        return format
    raise OtherFormatError(member.name, "it does not look like JSON Lines; name the file to read it")


def drained(chunks: list[Chunk]) -> Iterator[Chunk]:
    """Give the chunks, and let go of each as it is used."""
    while chunks:
        yield chunks.pop(0)


def _records(chunk: Chunk, options: ReadOptions) -> Iterator[ScannedRecord]:
    may_hold_objects = b"{" in chunk.data
    text = with_lf(chunk.data if may_hold_objects else chunk.data.lstrip()[:4096])
    records = RecordFinder(chunk, options.is_record).find(numbered_lines(text, chunk.style))
    return records if may_hold_objects else islice(records, 1)


class _Poll:
    """The first records of a file vote on its format."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._votes: list[str] = []
        self._votes_with_fitting_values: list[str] = []
        self._looked_at = 0
        self.is_closed = False
        self.first: ScannedRecord | None = None
        """A refusal quotes this: the first object or, failing one, the first text."""

    def count(self, records: Iterator[ScannedRecord]) -> None:
        keys, format = None, None
        for record in records:
            row = record.value
            if self.first is None or (isinstance(row, dict) and not self._looked_at):
                self.first = record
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
        is_asked_for = format.name in (self._options.only_format, self._options.expected_format)
        if is_asked_for or format.rules.is_typical(row):
            self._votes_with_fitting_values.append(format.name)
        has_a_majority = 2 * self._votes_with_fitting_values.count(format.name) > _VOTES
        self.is_closed = has_a_majority or len(self._votes) == _VOTES

    def winner(self) -> Format | None:
        for name, votes in Counter(self._votes).most_common():
            if 2 * self._votes_with_fitting_values.count(name) >= votes:
                return self._options.formats[name]
        return None


def _refusal(name: str, head: bytes, first: ScannedRecord | None, options: ReadOptions) -> InputError:
    # An error page may well have some JSON in a script.
    if cause := foreign_content(head):
        return NoJsonError(name, cause)
    if first is None or first.value == []:
        return NotALogError(name, EMPTY_FILE)
    if isinstance(first.value, dict):
        keys = quote(repaired(list(first.value), []))
        if similar := options.format_of(first.value):
            cause = f"no known format has the keys {keys} with such values"
            remedy = f"if it is {similar.name}, pass --format {similar.name}; otherwise {_ANY_RECORDS}"
            return NotALogError(name, f"{cause}; {remedy}")
        known = ", ".join(format.name for format in options.formats.values() if format.rules.is_detected)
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


def give_up(file: File, error: InputError, options: ReadOptions) -> None:
    """Mark a file as not read. One that is damaged, or whose name promises records, gets an issue too."""
    file.format, file.skipped = None, error.for_command_line.removeprefix(f"{file.name}: ")
    if code := _issue_code(file, error, options):
        file.faults = [Fault(code, None, file.skipped)]


def _issue_code(file: File, error: InputError, options: ReadOptions) -> str | None:
    if isinstance(error, NestedArchiveError):
        return "nested_archive"
    if isinstance(error, ArchiveCutError):
        return "cut_file"
    if isinstance(error, OtherFormatError):
        return None
    if not isinstance(error, NotALogError) or is_named_as_archive(file.name):
        return "unreadable_log"
    patterns = filter(None, (format.rules.file_names for format in options.formats.values()))
    if is_named_as_log(file.name) or any(pattern.search(file.name) for pattern in patterns):
        return "unreadable_log" if isinstance(error, NoJsonError) else "skipped_log"
    if not isinstance(error, NoJsonError):
        return None
    # Nobody watches an append, so a failed download must not pass for a file of another kind.
    if options.is_for_an_append and (is_named_as_json(file.name) or not file.within):
        return "unreadable_log"
    return "skipped_log" if is_named_as_json(file.name) else None


def possible_formats(inputs: list[Input], options: ReadOptions) -> list[Format]:
    """Give the formats of the inputs, or all formats where the start of a few files cannot tell."""
    if options.only_format:
        return [options.formats[options.only_format]]
    formats = {}
    for at, source in enumerate(inputs):
        log = peek_at_log(source, options) if at < _MOST_OPENED else None
        if log is None:
            return [format for format in options.formats.values() if format.rules.is_detected]
        formats[log.format.name] = log.format
    return list(formats.values())


def peek_at_log(source: Input, options: ReadOptions) -> OpenLog | None:
    """Detect from the start of a file, and close it again. Give None unless the file is one log."""
    if source.size is None:
        return None  # A pipe can be read only once.
    try:
        with closing(members(source, lambda _: None)) as all_members:
            member = next(all_members, None)
            if member is None or member.name != source.name:
                return None  # An archive may hold anything further on.
            return open_log(member, replace(options, chunk_bytes=HEAD_BYTES))
    except StoreError:
        raise
    except InputError:
        return None  # Reading it whole tells what is wrong.


_MARKUP = re.compile(rb"\s*<[!?a-z]", re.IGNORECASE)
_HTML = re.compile(rb"<(?:!doctype html|html|head|body|title|h1)\b", re.IGNORECASE)


def foreign_content(head: bytes) -> str | None:
    """Describe a kind of file that stands in for a log by mistake. Give None for any other."""
    head = head.removeprefix(b"\xef\xbb\xbf")
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the data; run git lfs pull"
    if head.startswith(b"PAR1"):
        return "it is Parquet; to read an export, name the folder with its manifest.json"
    if _MARKUP.match(head):
        kind = "an HTML page" if _HTML.search(head) else "XML or HTML"
        return f"it is {kind}, not JSON, as a failed download leaves; fetch it again"
    if head and not head.strip(b"\0"):
        return "it holds zeros, not JSON, as an unfinished copy leaves; fetch it again"
    return None


def not_json(text: bytes) -> str:
    start = text[:30].decode("utf-8", "replace")
    is_binary = "\0" in start or "\ufffd" in start
    shown = "it is binary" if is_binary else f"it starts {json.dumps(start, ensure_ascii=False)}"
    return f"no JSON records in it ({shown}); JSON Lines has one object a line"
