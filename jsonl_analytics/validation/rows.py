"""Takes the general path: decodes records in Python, and accepts or rejects each with its reasons."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import msgspec

from jsonl_analytics import limits
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.sources.scanner import TOO_DEEP, Broken, IsRecord, Scanner, why_no_object
from jsonl_analytics.validation.issues import Fault, KeyPath, field_name, quote
from jsonl_analytics.validation.rules import Row, Rules
from jsonl_analytics.validation.schema import Checker

decode_json = msgspec.json.Decoder().decode
JSON_FAULTS = (ValueError, RecursionError, msgspec.MsgspecError)

_BEYOND_A_FLOAT = b"0" * 309
_ALL_BUT_OPENING_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[{\n")
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


class ScannedRecord(msgspec.Struct, frozen=True):
    """A chunk holds this record, which is not yet judged. Its `value` may be `Broken`."""

    line: int
    """Lines count from 0 at the start of the chunk."""
    raw: bytes
    value: Any
    is_plain: bool
    """If so, the strict parser decoded it, so it is free of NaN and lone surrogates."""


class RecordFinder:
    """Finds the records in the numbered lines of a chunk. Lines that are left out must be whole records."""

    def __init__(self, chunk: Chunk, is_record: IsRecord) -> None:
        self.open_arrays = 0
        self._chunk = chunk
        self._is_record = is_record

    def find(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[ScannedRecord]:
        if self._chunk.is_oversized:
            yield ScannedRecord(0, b"", _too_large(" The rest of its line is skipped with it"), False)
        reach = self._chunk.style.indent + 1
        held: list[bytes] = []
        first = 0
        for number, line in lines:
            opens = line[:1] == b"{" or line[:reach].lstrip(b" \t")[:1] == b"{"
            if held and (opens or number != first + len(held)):
                yield from self._scan(first, held)
                held = []
            if opens and (value := strict_value(line)) is not None:
                yield ScannedRecord(number, line, value, True)
            elif held:
                held.append(line)
            else:
                first, held = number, [line]
        yield from self._scan(first, held)

    def _scan(self, line: int, lines: list[bytes]) -> Iterator[ScannedRecord]:
        data = b"\n".join(lines)
        raw = data.rstrip(b" \t\r\n,")
        if len(lines) == 1 and (broken := self._broken_alone(raw)):
            yield ScannedRecord(line, raw, broken, False)
            return
        if type(value := strict_value(raw)) is dict and lines[0].strip():
            yield ScannedRecord(line, raw, value, True)
            return
        text = data.decode("utf-8", "surrogateescape")
        scanner, counted_to = Scanner(text, self._chunk.style, self._is_record), 0
        for span in scanner:
            line += text.count("\n", counted_to, span.start)
            counted_to, source, value = span.start, text[span.start : span.end], span.value
            if not source.isascii() and (bad := SURROGATE.search(source)):
                value = _invalid_byte(ord(bad[0]) - 0xDC00, bad.start())
            yield ScannedRecord(line, source.encode("utf-8", "surrogateescape"), value, False)
        self.open_arrays += scanner.open_arrays

    def _broken_alone(self, line: bytes) -> Broken | None:
        """Explain the usual damage without a scanner: a line that holds no other record or object."""
        if self._chunk.style.array or line.rfind(b"{") != 0 or b"\n" in line or not line.isascii():
            return None
        return why_no_object(line.decode())


def strict_value(raw: bytes | str) -> Any:
    """Give None unless the text is one value of strict JSON."""
    try:
        return decode_json(raw)
    except JSON_FAULTS:
        return None


def _invalid_byte(byte: int, at: int) -> Broken:
    return Broken("invalid_utf8", f"byte 0x{byte:02X} at character {at + 1:,} is not UTF-8; re-save as UTF-8")


def _too_large(note: str = "") -> Broken:
    return Broken("too_large", f"the record is over the limit of {limits.MAX_RECORD_BYTES >> 20} MiB.{note}")


def judge(scanned: ScannedRecord, rules: Rules, checker: Checker) -> tuple[Row | None, list[Fault]]:
    """Give the row as it is to be stored, or None if it is rejected, and all that is wrong with it."""
    raw, value = scanned.raw, scanned.value
    repairs: list[Fault] = []
    if len(raw) > len(_BEYOND_A_FLOAT):  # No shorter record is beyond any limit.
        value = _within_limits(value, raw, rules, repairs)
    if type(value) is not dict:
        return None, [_why_it_is_no_record(value)]
    if not scanned.is_plain and strict_value(raw) is None:
        value = repaired(value, repairs)
    faults = [*rules.mend(value), *checker.faults(value)]
    if repairs:
        faults = with_null_refused(repairs, faults)
    for fault in faults:
        if fault.code in rules.errors:
            return None, faults
    return value, faults


def _within_limits(value: Any, raw: bytes, rules: Rules, repairs: list[Fault]) -> Any:
    if len(raw) > limits.MAX_RECORD_BYTES:
        return _too_large()
    if type(value) in (dict, list) and is_too_deep(value, raw):
        return TOO_DEEP
    # The strict parser takes a whole number of any length. A sample of the bytes rules most records out.
    may_overflow = rules.stores_floats and b"0" * 9 in raw[::32].translate(_DIGITS_AS_ZEROS)
    if may_overflow and type(value) is dict and _BEYOND_A_FLOAT in raw.translate(_DIGITS_AS_ZEROS):
        typed = {key: value[key] for key in rules.schema["properties"] if type(value.get(key)) in (int, list)}
        return value | repaired(typed, repairs)
    return value


def _why_it_is_no_record(value: Any) -> Fault:
    if type(value) is Broken:
        return Fault(value.code, None, value.message.rstrip("."))
    return Fault("not_an_object", None, f"a record must be an object, found {quote(repaired(value, []))}")


def rows_if_all_valid(lines: Sequence[bytes], checker: Checker) -> list[Row] | None:
    """Give the records if each line is one and the schema finds no fault. The loops run in C."""
    if not all(map(bytes.startswith, lines, repeat(b"{"))) or max(map(len, lines)) > limits.MAX_RECORD_BYTES:
        return None
    try:
        rows: list[Row] = list(map(decode_json, lines))
    except JSON_FAULTS:
        return None
    opening_brackets = b"\n".join(lines).translate(None, _ALL_BUT_OPENING_BRACKETS).split(b"\n")
    spans_lines = len(opening_brackets) > len(lines)
    may_be_too_deep = spans_lines or max(map(len, opening_brackets)) > limits.MAX_RECORD_DEPTH
    if may_be_too_deep and any(map(is_too_deep, rows, lines)):
        return None
    return rows if all(map(checker.validator.is_valid, rows)) else None


def is_too_deep(value: Any, raw: bytes) -> bool:
    # This counts the opening brackets, and is faster than `count`.
    if len(raw) - len(raw.replace(b"[", b"").replace(b"{", b"")) <= limits.MAX_RECORD_DEPTH:
        return False
    level = [value]
    for _ in range(limits.MAX_RECORD_DEPTH):
        items = (item for parent in level for item in (parent.values() if type(parent) is dict else parent))
        if not (level := [item for item in items if type(item) in (dict, list)]):
            return False
    return True


SURROGATE = re.compile(r"[\ud800-\udfff]")
_READ_AS_NULL = " was read as null"


def repaired(value: Any, faults: list[Fault], path: KeyPath = ()) -> Any:
    """Give a mended copy of the value, and add a warning to `faults` for each repair."""
    kind = type(value)
    if kind is str:
        if value.isascii() or not SURROGATE.search(value):
            return value
        faults.append(Fault("lone_surrogate", field_name(path), "half a surrogate pair became U+FFFD"))
        return SURROGATE.sub("\ufffd", value)
    if kind is dict:
        keys = [repaired(key, faults, path) for key in value]
        pairs = zip(keys, value.values(), strict=True)
        return {key: repaired(item, faults, (*path, key)) for key, item in pairs}
    if kind is list:
        return [repaired(item, faults, (*path, at)) for at, item in enumerate(value)]
    if kind in (int, float) and not abs(value) <= sys.float_info.max:
        name = "NaN"
        if value > 0:
            name = "Infinity"
        elif value < 0:
            name = "-Infinity"
        faults.append(Fault("non_finite_as_null", field_name(path), name + _READ_AS_NULL))
        return None
    return value


def with_null_refused(repairs: list[Fault], faults: list[Fault]) -> list[Fault]:
    """Where the schema refuses the null that a NaN became, tell of the NaN and not of the null."""
    nulled = {fault.field: fault for fault in repairs if fault.code == "non_finite_as_null"}
    refused = {fault.field for fault in faults if fault.code == "wrong_type" and fault.field in nulled}
    reported = [fault for fault in repairs if fault.field not in refused]
    for fault in faults:
        if fault.field in refused:
            name = nulled[fault.field].message.removesuffix(_READ_AS_NULL)
            reported.append(Fault("not_finite", fault.field, f"{name} is not allowed here"))
        else:
            reported.append(fault)
    return reported
