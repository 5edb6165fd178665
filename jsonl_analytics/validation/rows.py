"""The general path: decodes records in Python, and accepts or rejects each with its reasons."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from jsonl_analytics.sources import chunks
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.sources.scanner import MAX_DEPTH, TOO_DEEP, Broken, IsRecord, Scanner
from jsonl_analytics.validation.issues import Fault, quote
from jsonl_analytics.validation.repair import SURROGATE, repaired, with_null_refused
from jsonl_analytics.validation.schema import Checker

Row = dict[str, Any]

decode_json = msgspec.json.Decoder().decode
JSON_FAULTS = (ValueError, RecursionError, msgspec.MsgspecError)


@dataclass(frozen=True)
class Rules:
    checker: Checker
    is_record: IsRecord
    mend: Callable[[Row], Iterable[Fault]] = lambda _: ()
    """Runs before the schema, so it can rely on no type. It may change the row."""

    def extra(self, row: Row) -> str | None:
        """The keys that the schema does not know, as JSON text."""
        known = self.checker.schema["properties"]
        if row.keys() <= known.keys():
            return None
        return msgspec.json.encode({key: row[key] for key in row if key not in known}).decode()


class Found(NamedTuple):
    """One record of a chunk, good or bad."""

    line: int
    """Counted from 0 at the start of the chunk."""
    raw: bytes
    value: Any
    is_plain: bool
    """Decoded by the strict parser, so free of NaN and lone surrogates."""


class Finder:
    """Finds the records in the numbered lines of a chunk. Lines that are left out must be whole records."""

    def __init__(self, chunk: Chunk, is_record: IsRecord) -> None:
        self.open_arrays = 0
        self._chunk = chunk
        self._is_record = is_record

    def find(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[Found]:
        if self._chunk.is_oversized:
            yield Found(0, b"", _too_large(" The rest of its line is skipped with it"), False)
        reach = self._chunk.style.indent + 1
        held: list[bytes] = []
        first = 0
        for number, line in lines:
            opens = line[:1] == b"{" or line[:reach].lstrip(b" \t")[:1] == b"{"
            if held and (opens or number != first + len(held)):
                yield from self._scan(first, held)
                held = []
            if opens and (value := _strictly(line)) is not None:
                yield Found(number, line, value, True)
            elif held:
                held.append(line)
            else:
                first, held = number, [line]
        yield from self._scan(first, held)

    def _scan(self, line: int, lines: list[bytes]) -> Iterator[Found]:
        data = b"\n".join(lines)
        if type(value := _strictly(raw := data.rstrip(b" \t\r\n,"))) is dict and lines[0].strip():
            yield Found(line, raw, value, True)
            return
        text = data.decode("utf-8", "surrogateescape")
        scanner, counted = Scanner(text, self._chunk.style, self._is_record), 0
        for start, end, value, _ in scanner:
            line += text.count("\n", counted, start)
            counted, source = start, text[start:end]
            if not source.isascii() and (bad := SURROGATE.search(source)):
                value = _invalid_byte(ord(bad[0]) - 0xDC00, bad.start())
            yield Found(line, source.encode("utf-8", "surrogateescape"), value, False)
        self.open_arrays += scanner.open_arrays


def _strictly(raw: bytes) -> Any:
    """None unless this is one value of strict JSON."""
    try:
        return decode_json(raw)
    except JSON_FAULTS:
        return None


def _invalid_byte(byte: int, at: int) -> Broken:
    return Broken("invalid_utf8", f"byte 0x{byte:02X} at character {at + 1:,} is not UTF-8; re-save as UTF-8")


def _too_large(note: str = "") -> Broken:
    return Broken("too_large", f"the record is over the limit of {chunks.MAX_RECORD_BYTES >> 20} MiB.{note}")


def is_too_deep(value: Any, raw: bytes) -> bool:
    # This counts the opening brackets, and is faster than `count`.
    if len(raw) - len(raw.replace(b"[", b"").replace(b"{", b"")) <= MAX_DEPTH:
        return False
    level = [value]
    for _ in range(MAX_DEPTH):
        items = (item for parent in level for item in (parent.values() if type(parent) is dict else parent))
        if not (level := [item for item in items if type(item) in (dict, list)]):
            return False
    return True


def judge(found: Found, rules: Rules) -> tuple[Row | None, list[Fault]]:
    """The row as it is to be stored, or None if it is rejected, and everything that is wrong with it."""
    _, raw, value, is_plain = found
    if len(raw) > chunks.MAX_RECORD_BYTES:
        value = _too_large()
    elif len(raw) > 2 * MAX_DEPTH and type(value) in (dict, list) and is_too_deep(value, raw):
        value = TOO_DEEP
    if type(value) is Broken:
        return None, [Fault(value.code, None, value.message.rstrip("."))]
    if type(value) is not dict:
        shown = quote(repaired(value, []))
        return None, [Fault("not_an_object", None, f"a record must be an object, found {shown}")]
    repairs: list[Fault] = []
    if not is_plain and _strictly(raw) is None:
        value = repaired(value, repairs)
    faults = list(rules.mend(value))
    if not rules.checker.holds(value):
        value = repaired(value, repairs)
        faults += rules.checker.faults(value)
    if repairs:
        faults = with_null_refused(repairs, faults)
    return (None if faults and any(fault.is_error for fault in faults) else value), faults
