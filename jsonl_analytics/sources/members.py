"""Opens the streams inside a file: the file itself, or each member of an archive, read in place."""

import io
import lzma
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, cast

from jsonl_analytics.errors import InputError
from jsonl_analytics.sources import streams
from jsonl_analytics.sources.paths import Input, is_litter, printable_name, reason
from jsonl_analytics.sources.streams import Blocks, Stream

Advance = Callable[[int], None]
"""A progress display is told each number of bytes that were read."""

# zipfile reports damage in many ways.
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, ValueError, RuntimeError)


class NestedArchiveError(InputError):
    """A member of an archive is an archive too."""


class CutShortError(InputError):
    """So little of the file is there that no record can be read."""


class ArchiveCutError(InputError):
    """The archive ends early, outside any member."""


@dataclass(frozen=True)
class Member:
    name: str
    """Messages show this name, such as `extract.zip/part-0.jsonl`."""
    within: str | None
    """This is its path inside the folder or archive that held it, or None if the user named it."""
    raw: Stream

    def open(self) -> Stream:
        """Give the text, decompressed and in UTF-8."""
        stream = streams.decompressed(self.raw, self.name)
        if archive_of(stream.peek(512)):
            raise NestedArchiveError(
                f"{self.name}: an archive within an archive is not read (the limit is one level); unpack it"
            )
        return streams.as_utf8(stream)


def members(source: Input, advance: Advance) -> Generator[Member]:
    """Give a file's members. Use each before asking for the next, as a tar stream cannot go back."""
    with ExitStack() as stack:
        try:
            file = _opened(source, stack)
        except OSError as error:
            raise InputError(f"{source.name}: {reason(error)}") from None
        raw = Stream(_file_blocks(file, source, advance))
        stream = streams.decompressed(raw, source.name)
        kind = archive_of(stream.peek(512))
        if kind is None:
            yield Member(source.name, source.within, stream)
            return
        if kind == "tar":
            entries = _tar_entries(stream, source.name)
        elif stream is raw and file.seekable():
            entries = _zip_entries(file, source.name, advance)
        else:
            # A zip file's index is at its end.
            copy = stack.enter_context(tempfile.TemporaryFile())
            copy.writelines(stream)
            entries = _zip_entries(copy, source.name, lambda _: None)
        for entry, content in entries:
            path = PurePosixPath(printable_name(entry).replace("\\", "/").lstrip("/"))
            if not is_litter(*path.parts):
                within = f"{source.within}/{path}" if source.within else str(path)
                yield Member(f"{source.name}/{path}", within, content)


def archive_of(head: bytes) -> str | None:
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    return "tar" if head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257] else None


def is_plain(head: bytes) -> bool:
    """Tell whether a file with this start can be read from any byte offset."""
    return not (archive_of(head) or streams.compression_of(head) or streams.wide_encoding_of(head))


def _opened(source: Input, stack: ExitStack) -> IO[bytes]:
    if source.path:
        return stack.enter_context(source.path.open("rb"))
    return sys.stdin.buffer if source.data is None else io.BytesIO(source.data)


def _file_blocks(file: IO[bytes], source: Input, advance: Advance) -> Blocks:
    # To ask for a whole block costs more than to read a small file.
    size = min(source.size or streams.BLOCK_BYTES, streams.BLOCK_BYTES)
    try:
        for block in streams.read_blocks(file.read, size):
            advance(len(block))
            yield block
    except OSError as error:
        raise InputError(f"{source.name}: {reason(error)}") from None


def _zip_entries(file: IO[bytes], name: str, advance: Advance) -> Iterator[tuple[str, Stream]]:
    try:
        archive = zipfile.ZipFile(file)
    except _ZIP_FAULTS:
        raise CutShortError(f"{name}: the zip archive is cut short or corrupt; fetch it again") from None
    with archive:
        for info in sorted(archive.infolist(), key=lambda info: info.filename):
            if not info.filename.endswith("/"):
                yield info.filename, Stream(_zip_blocks(archive, info, f"{name}/{info.filename}"))
                advance(info.compress_size)


def _zip_blocks(archive: zipfile.ZipFile, info: zipfile.ZipInfo, name: str) -> Blocks:
    if info.flag_bits & 1:
        raise InputError(f"{name}: the member is encrypted; unpack the archive first")
    try:
        with archive.open(info) as member:
            yield from streams.read_blocks(member.read)
    except NotImplementedError as error:
        raise InputError(f"{name}: {str(error).lower()}; unpack the archive first") from None
    except _ZIP_FAULTS as error:
        raise InputError(f"{name}: the zip data is corrupt ({error}); fetch it again") from None


def _tar_entries(stream: Stream, name: str) -> Iterator[tuple[str, Stream]]:
    content = Stream(iter(()))
    try:
        # A buffer of one header keeps tarfile from reading past the entry that it describes.
        with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|", bufsize=tarfile.BLOCKSIZE) as archive:
            for info in archive:
                if info.isfile():
                    content = Stream(_tar_blocks(archive, info))
                    yield info.name, content
    except (tarfile.TarError, ValueError, OverflowError) as error:
        if stream.peek(1):
            raise InputError(f"{name}: the tar archive is corrupt ({error}); fetch it again") from None
    # Reading on to the end also checks the checksum of a compressed archive.
    ending = {bool(block.strip(b"\0")) for block in stream if block}
    if True in ending:
        raise InputError(f"{name}: the tar archive is corrupt (data follows its last entry); fetch it again")
    if (not ending or stream.cut) and not content.cut:
        raise ArchiveCutError(f"{name}: the archive ends early, so members may be missing")


def _tar_blocks(archive: tarfile.TarFile, info: tarfile.TarInfo) -> Blocks:
    # tarfile's own reader throws away the last block of a cut member, with its complete lines.
    file = archive.extractfile(info) if info.issparse() else archive.fileobj
    left = info.size
    while left > 0:
        block = file.read(min(left, 1 << 16)) if file else b""
        if not block:
            raise EOFError
        left -= len(block)
        yield block
