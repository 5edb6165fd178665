"""Reads one input into loaded files: itself, or the members of its archive."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jsonl_analytics.engine.content import Summary
from jsonl_analytics.errors import InputError
from jsonl_analytics.loaders import registry
from jsonl_analytics.loaders.detection import NoJsonError, NotALogError, OtherFormatError, detect
from jsonl_analytics.loaders.format import Format
from jsonl_analytics.sources import chunks
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.sources.content import foreign_content
from jsonl_analytics.sources.members import (
    Advance,
    ArchiveCutError,
    CutShortError,
    Member,
    NestedArchiveError,
    members,
)
from jsonl_analytics.sources.paths import Input, is_named_as_archive, is_named_as_json, is_named_as_log
from jsonl_analytics.sources.scanner import Style
from jsonl_analytics.validation.issues import Fault


@dataclass(frozen=True)
class Options:
    format_name: str | None
    keep_source: bool
    chunk_bytes: int
    expected_name: str | None = None
    """A format for which the keys alone must fit, though files of other formats are read too."""


class Piece(NamedTuple):
    """A loaded chunk: `handle[slot]` is its content, wherever the runner keeps that."""

    summary: Summary
    handle: Any
    slot: int = 0


class Stored(NamedTuple):
    """What an export remembers of a file."""

    export: str
    name: str
    first_record: int


@dataclass
class LoadedFile:
    name: str
    origin: str
    """The input that it came from: itself, or its archive."""
    within: str | None
    format_name: str | None = None
    pieces: list[Piece] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    """About the file as a whole."""
    skipped: str | None = None
    error: str | None = None
    """Why it cannot be read. That stops everything, unless it turns out to be an asset."""
    stored: Stored | None = None


Load = Callable[[Format, Iterator[Chunk]], Iterable[Piece]]


def read_input(source: Input, options: Options, load: Load, advance: Advance) -> list[LoadedFile]:
    if source.within and source.path and not source.path.is_file():
        why = "not a regular file" if source.path.exists() else "it is a link that leads nowhere"
        return [_skipped(source.name, source, source.within, NoJsonError(source.name, why))]
    files: list[LoadedFile] = []
    try:
        for member in members(source, advance):
            files.append(_read_member(member, source, options, load))
    except ArchiveCutError as error:
        files.append(_unread(source.name, source, None, Fault("cut_file", None, _cause(error, source.name))))
    except InputError as error:
        if not source.within:
            raise
        if isinstance(error, CutShortError):
            return [_cut_short(source.name, source, source.within, error)]
        return [LoadedFile(source.name, source.name, source.within, error=str(error))]
    if source.within and not files:
        return [
            _skipped(source.name, source, source.within, NotALogError(source.name, "the archive is empty"))
        ]
    if not source.within and not any(file.format_name or file.within for file in files):
        cause = files[0].error or f"{source.name}: {files[0].skipped}" if files else None
        raise InputError(cause or f"{source.name}: the archive is empty")
    return files


def _cause(error: Exception, name: str) -> str:
    return str(error).removeprefix(f"{name}: ")


def _unread(name: str, source: Input, within: str | None, fault: Fault) -> LoadedFile:
    return LoadedFile(name, source.name, within, faults=[fault], skipped=fault.message)


def _cut_short(name: str, source: Input, within: str | None, error: CutShortError) -> LoadedFile:
    return _unread(name, source, within, Fault("unreadable_log", None, _cause(error, name)))


def _skipped(name: str, source: Input, within: str | None, error: NotALogError) -> LoadedFile:
    """A file whose name promises records does not go without an issue."""
    if isinstance(error, NoJsonError) and is_named_as_json(name):
        return _unread(name, source, within, Fault("skipped_log", None, error.cause))
    if isinstance(error, OtherFormatError) or not (is_named_as_log(name) or is_named_as_archive(name)):
        return LoadedFile(name, source.name, within, skipped=error.cause)
    if isinstance(error, NoJsonError):
        return _unread(name, source, within, Fault("unreadable_log", None, error.cause))
    if is_named_as_archive(name):
        return _unread(name, source, within, Fault("unreadable_log", None, f"no log in it: {error.cause}"))
    return _unread(name, source, within, Fault("skipped_log", None, error.cause))


def detected(member: Member, options: Options) -> tuple[Format, Style, Iterator[Chunk], Callable[[], bool]]:
    """A member's format, its style, its chunks, and whether its stream has turned out to be cut."""
    stream = member.open()
    head = stream.peek(chunks.HEAD_BYTES)
    is_binary = b"\0" in head[:1024] and b'{"' not in head
    if head.startswith(b"PAR1") or (member.within and is_binary):
        raise NoJsonError(member.name, foreign_content(head) or "it is binary")
    style = Style.of(head)
    # In a folder or an archive, a format picks files. It overrides detection only for a named file.
    asked = registry.FORMATS.get(options.format_name or "")
    forced = None if member.within else asked
    expected = asked or registry.FORMATS.get(options.expected_name or "")
    pieces = chunks.cut(stream, style, registry.is_record, options.chunk_bytes)
    try:
        format, all_chunks = detect(member.name, head, pieces, forced, expected)
    except NotALogError:
        if stream.cut:
            raise CutShortError(
                f"{member.name}: the file is cut short before its first whole record"
            ) from None
        raise
    if options.format_name not in (None, format.name):
        raise OtherFormatError(member.name, f"its format is {format.name}, not {options.format_name}")
    return format, style, all_chunks, lambda: stream.cut


def _read_member(member: Member, source: Input, options: Options, load: Load) -> LoadedFile:
    file = LoadedFile(member.name, source.name, member.within)
    try:
        format, style, all_chunks, is_cut = detected(member, options)
        file.pieces = list(load(format, all_chunks))
        file.format_name = format.name
        file.faults = ending_faults(file.pieces, style, is_cut())
    except NestedArchiveError as error:
        return _unread(
            member.name, source, member.within, Fault("nested_archive", None, _cause(error, member.name))
        )
    except NotALogError as error:
        return _skipped(member.name, source, member.within, error)
    except CutShortError as error:
        return _cut_short(member.name, source, member.within, error)
    except InputError as error:
        file.error = str(error)
    return file


def ending_faults(pieces: list[Piece], style: Style, is_cut: bool) -> list[Fault]:
    if is_cut:
        return [Fault("cut_file", None, "the file ends early; the complete lines before that were read")]
    if style.array and sum(piece.summary.open_arrays for piece in pieces) > 0:
        return [Fault("cut_file", None, "the JSON array is never closed, so records may be missing")]
    return []
