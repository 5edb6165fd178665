"""Knows a log by its text, whatever its name, compression, encoding or line ends."""

import codecs
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct
from xxhash import xxh3_64_hexdigest, xxh3_128

from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.chunks import with_lf
from jsonl_analytics.sources.paths import reason
from jsonl_analytics.sources.scanner import after_lines
from jsonl_analytics.sources.stores import Location
from jsonl_analytics.sources.streams import BLOCK_BYTES, Blocks, Stream

_HEAD_BYTES = 4096
_OPENING_BYTES = 1024


class Prefix(Struct, frozen=True):
    """A prefix is the start of a text. Carriage returns and a byte order mark count for neither field."""

    size: int
    digest: str


class Signature(Struct, frozen=True):
    opening: str
    """This is a digest of the first line. Only logs that share it are compared any further."""
    whole: Prefix
    """This covers the whole text, without the white space at its end."""
    before_last_line: Prefix


class Probe(NamedTuple):
    """A probe holds what is needed to tell whether a text starts with one of some known texts."""

    signature: Signature
    following: dict[Prefix, bytes]
    """This maps each prefix that was asked for to the bytes that come next."""


def plain_text(data: bytes) -> bytes:
    return data.replace(b"\r", b"")


def opening_of(stream: Stream) -> str:
    return _opening(stream.peek(_HEAD_BYTES))


def _opening(head: bytes) -> str:
    text = plain_text(with_lf(head)).removeprefix(codecs.BOM_UTF8).lstrip()
    # An array may be all on one line.
    first_line = text.partition(b"}" if text.startswith(b"[") else b"\n")[0]
    return xxh3_64_hexdigest(first_line.rstrip()[:_OPENING_BYTES])


class Signer:
    """A signer works out the signature of a text, which it takes block by block."""

    def __init__(self) -> None:
        self._hash, self._size, self._head = xxh3_128(), 0, b""
        self._line_start = self._whole = self._before_last_line = self.prefix()

    def prefix(self) -> Prefix:
        return Prefix(self._size, self._hash.hexdigest())

    def signature(self) -> Signature:
        return Signature(_opening(self._head), self._whole, self._before_last_line)

    def add(self, block: bytes) -> None:
        text = plain_text(block if self._head else block.removeprefix(codecs.BOM_UTF8))
        self._head += block[: _HEAD_BYTES - len(self._head)]
        content = text.rstrip()
        if content:
            self._add_lines(content)
            self._whole, self._before_last_line = self.prefix(), self._line_start
        self._add_lines(text[len(content) :])

    def _add_lines(self, text: bytes) -> None:
        view, last_line = memoryview(text), text.rfind(b"\n") + 1
        if last_line:
            self._hash.update(view[:last_line])
            self._line_start = Prefix(self._size + last_line, self._hash.hexdigest())
        self._hash.update(view[last_line:])
        self._size += len(text)

    def passing(self, stream: Stream) -> Blocks:
        for block in stream:
            self.add(block)
            yield block

    def blocks_up_to(self, size: int, stream: Stream) -> Blocks:
        """Read on until the prefix has this size, or the stream ends."""
        while self._size < size and (block := _next_block(stream, min(size - self._size, BLOCK_BYTES))):
            self.add(block)
            yield block


def _next_block(stream: Stream, size: int) -> bytes:
    """Read a block that does not end between a CR and its LF."""
    block = stream.read(size)
    return block + stream.read(1) if block.endswith(b"\r") else block


def signature_of_file(path: Location, name: str, size: int) -> Signature:
    """Sign the first `size` bytes of a plain file, which may be growing."""
    signer = Signer()
    try:
        with path.open("rb") as file:
            for start in range(0, size, BLOCK_BYTES):
                signer.add(file.read(min(BLOCK_BYTES, size - start)))
    except OSError as error:
        raise InputError(f"{name}: {reason(error)}") from None
    return signer.signature()


def sizes_by_opening(signatures: Iterable[Signature]) -> dict[str, set[int]]:
    sizes: dict[str, set[int]] = {}
    for signature in signatures:
        sizes.setdefault(signature.opening, set()).update(
            (signature.whole.size, signature.before_last_line.size)
        )
    return sizes


def probe(stream: Stream, sizes: Mapping[str, Collection[int]]) -> Probe | None:
    """Take a text's prefixes at the sizes for its opening. If there are none, read no more and give None."""
    opening = opening_of(stream)
    if opening not in sizes:
        return None
    signer, following = Signer(), {}
    for size in sorted(sizes[opening]):
        for _ in signer.blocks_up_to(size, stream):
            pass
        following[signer.prefix()] = plain_text(stream.peek(256))
    for block in stream:
        signer.add(block)
    return Probe(signer.signature(), following)


def prefix_before(line: int, stream: Stream) -> Prefix:
    signer, lines_left = Signer(), line - 1
    while lines_left > 0 and (block := _next_block(stream, BLOCK_BYTES)):
        text = with_lf(block)
        line_ends = text.count(b"\n")
        signer.add(block if line_ends < lines_left else block[: after_lines(text, 0, lines_left)])
        lines_left -= line_ends
    return signer.prefix()
