"""Reads bytes in blocks, and decompresses them and turns them into UTF-8 as their content requires."""

import bz2
import codecs
import itertools
import json
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from zlib_ng import zlib_ng

from jsonl_analytics import limits
from jsonl_analytics.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

Blocks = Iterator[bytes]

BLOCK_BYTES = 1 << 20


class Stream:
    """A stream gives blocks, and can look ahead. One that ends early sets `cut`, and keeps what it had."""

    def __init__(self, blocks: Blocks, outer: "Stream | None" = None) -> None:
        self._blocks = blocks
        self._outer = outer
        self._ahead = b""
        self._position = 0
        self._cut = False

    @property
    def cut(self) -> bool:
        return self._cut or (self._outer is not None and self._outer.cut)

    def peek(self, size: int) -> bytes:
        while len(self._ahead) - self._position < size and (block := self._next_block()):
            self._ahead = self._ahead[self._position :] + block
            self._position = 0
        return self._ahead[self._position : self._position + size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._position += len(data)
        return data

    def __iter__(self) -> Blocks:
        ahead, self._ahead, self._position = self._ahead[self._position :], b"", 0
        return itertools.chain([ahead], iter(self._next_block, b""))

    def _next_block(self) -> bytes:
        try:
            return next(filter(None, self._blocks), b"")
        except EOFError:
            self._cut = True
            return b""


def read_blocks(read: Callable[[int], bytes], size: int = BLOCK_BYTES) -> Blocks:
    return iter(lambda: read(size), b"")


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class _Gzip:
    """This gives zlib-ng, which is twice as fast as zlib, the interface that bz2, lzma and zstd share."""

    def __init__(self) -> None:
        self._zlib = zlib_ng.decompressobj(16 + zlib_ng.MAX_WBITS)
        self.eof = False
        self.needs_input = True
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int, /) -> bytes:
        block = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = len(block) < max_length
        return block


_COMPRESSIONS: dict[str, tuple[bytes, Callable[[], _Decompressor]]] = {
    "gzip": (rb"\x1f\x8b", _Gzip),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.ZstdDecompressor),
    "bz2": (rb"BZh[1-9]", bz2.BZ2Decompressor),
    "xz": (rb"\xfd7zXZ\x00", lzma.LZMADecompressor),
}
_FAULTS: tuple[Any, ...] = (zlib_ng.error, OSError, lzma.LZMAError, zstd.ZstdError)


def compression_of(head: bytes) -> str | None:
    if head.startswith(b"{"):
        return None
    return next((kind for kind, (magic, _) in _COMPRESSIONS.items() if re.match(magic, head)), None)


def decompressed(stream: Stream, name: str) -> Stream:
    for _ in range(limits.MAX_COMPRESSION_LAYERS + 1):
        kind = compression_of(stream.peek(8))
        if kind is None:
            return stream
        stream = Stream(_inflate(stream, kind, name), stream)
    raise InputError(f"{name}: compressed more than {limits.MAX_COMPRESSION_LAYERS} times over")


def _inflate(stream: Stream, kind: str, name: str) -> Blocks:
    """Decompress member after member, a bounded block at a time."""
    start = _COMPRESSIONS[kind][1]
    decompressor = start()
    for data in read_blocks(stream.read):
        while data or not (decompressor.eof or decompressor.needs_input):
            if decompressor.eof:
                # Tapes and xz pad between members with zeros.
                if not (data := data.lstrip(b"\0")):
                    break
                decompressor = start()
            try:
                block = decompressor.decompress(data, BLOCK_BYTES)
            except _FAULTS as error:
                cause = "bad checksum" if "data check" in str(error) else error
                raise InputError(f"{name}: the {kind} data is corrupt ({cause}); fetch it again") from None
            yield block
            data = decompressor.unused_data if decompressor.eof else b""
    if not decompressor.eof:
        raise EOFError


def wide_encoding_of(head: bytes) -> str | None:
    encoding = json.detect_encoding(head)
    # A log that was truncated under its writer starts with zeros, which are no sign of UTF-32.
    if encoding.startswith("utf-8") or head.startswith(b"\0\0\0\0"):
        return None
    return encoding


def as_utf8(stream: Stream) -> Stream:
    encoding = wide_encoding_of(stream.peek(8))
    return Stream(_transcode(stream, encoding), stream) if encoding else stream


# A unit that cannot be decoded becomes an invalid byte, which rejects its own record and no other.
codecs.register_error("jsonl_analytics.invalid", lambda error: ("\udcff", getattr(error, "end", 0)))


def _transcode(stream: Stream, encoding: str) -> Blocks:
    decoder = codecs.getincrementaldecoder(encoding)("jsonl_analytics.invalid")
    for block in stream:
        yield decoder.decode(block).encode("utf-8", "surrogateescape")
    yield decoder.decode(b"", final=True).encode("utf-8", "surrogateescape")
