"""Finds the records in the lines of a chunk, even where it is not simply one object a line.

Arrays, pretty-printed records, glued records and damage all come here. The scanner keeps no state
between records, so it gives the same answer wherever the text was cut into chunks.
"""

import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct

from jsonl_analytics import limits

IsRecord = Callable[[dict[str, Any]], bool]

_SHORTEST_RECORD_BYTES = 32
_SAMPLING_STEP = 251
_MAX_RECOVERY_ATTEMPTS = 200
_LONGEST_TOKEN = 12  # An error this near the end may be a literal or an escape that was cut.

_GAP = re.compile(r"[ \t\r\n,\ufeff]*")
_LINE_END = re.compile(r"[ \t\r]*(?:\n|\Z)")
_OPENS_ARRAY = re.compile(r'\[[ \t]*(?:(?:[-+.\w]+|"[^"\n]*")[ \t]*,[ \t]*)*+\{')
_AFTER_ARRAY = re.compile(r"[ \t\r,;\ufeff]*(?:\n|\Z|[\[{])")
_AFTER_VALUE = re.compile(r"[ \t\r]*+,?[ \t\r]*+(?:\n|\Z)|[ \t]*+,[ \t]*+\{")
_AFTER_ELEMENT = re.compile(r"[ \t\r]*(?:[,\]{\n]|\Z)")
_OBJECT_START = re.compile(r'\{\s*"')
_JSON_START = r'(?:["{}\[\]\d-]|true|false|null|NaN|Infinity)'
_LOOKS_LIKE_JSON = re.compile(_JSON_START)
_CUT_TOKEN = re.compile(r"[-+.\w\\]{0,6}")
_CLOSING_LINE = re.compile(r"\n[ \t]*\}[ \t\r,]*(?=\n|\Z)")

_quoted = json.JSONEncoder(ensure_ascii=False).encode
_decode = json.JSONDecoder().raw_decode


class Style(NamedTuple):
    """A style is how a file lays its records out, as its start shows."""

    indent: int = 0
    """A line that opens an object, indented this far at most, always starts a record."""
    array: bool = False

    @classmethod
    def of(cls, head: bytes) -> "Style":
        head = head.removeprefix(b"\xef\xbb\xbf")
        every_line_opens_an_object = head.count(b"\n", 0, -1) == head.count(b"\n{") and head[:1] == b"{"
        if every_line_opens_an_object and (b"\r" not in head or head.count(b"\r") == head.count(b"\r\n")):
            return cls()
        indents = [len(indent) for indent in re.findall(rb"(?:^|[\r\n])([ \t]*)\{", head)]
        array = re.search(rb"(?:^|[\r\n])[ \t]*\[\s*\{|^\s*\[[ \t]*[\r\n][ \t]", head) is not None
        # After `[{` or `}, {` the lines that open an object are those of nested ones.
        hanging = re.search(rb"(?:^|[\r\n])[ \t]*(?:\[|\},)[ \t]*\{", head) is not None
        return cls(0 if hanging else min(indents, default=0), array)


class Broken(Struct, frozen=True):
    """A `Broken` says why some text is not JSON."""

    code: str
    message: str


TOO_DEEP = Broken(
    "too_deep", f"the record is nested deeper than the limit of {limits.MAX_RECORD_DEPTH} levels"
)


class Span(Struct, frozen=True):
    start: int
    end: int
    value: Any
    """This is the decoded value, or a `Broken`."""
    starts_line: bool


class UndecidedError(Exception):
    """The answer depends on text that has not been read yet."""


class Scanner:
    def __init__(self, text: str, style: Style, is_record: IsRecord, *, partial: bool = False) -> None:
        self.open_arrays = 0
        self._text = text
        self._style = style
        self._is_record = is_record
        self._partial = partial
        self._line_end = -1

    def __iter__(self) -> Iterator[Span]:
        text, end = self._text, 0
        while (start := _end_of(_GAP, text, end)) < len(text):
            starts_line = end == 0 or text.find("\n", end, start) >= 0
            if text[start] in "[]" and self._is_bracket(start, starts_line):
                self.open_arrays += 1 if text[start] == "[" else -1
                end = start + 1
                continue
            span = self._read(start, starts_line, follows_comma=text.find(",", end, start) >= 0)
            yield span
            end = span.end

    def _is_bracket(self, at: int, starts_line: bool) -> bool:
        """Tell whether this bracket belongs to an array of records."""
        if self._text[at] == "]":
            return (self._style.array or not starts_line) and bool(_AFTER_ARRAY.match(self._text, at + 1))
        alone = self._style.array and _LINE_END.match(self._text, at + 1)
        return bool(alone or _OPENS_ARRAY.match(self._text, at))

    def _read(self, start: int, starts_line: bool, follows_comma: bool) -> Span:
        text = self._text
        looks_like_json = _LOOKS_LIKE_JSON.match(text, start) is not None
        if looks_like_json and (decoded := self._value_at(start)):
            value, end = decoded
            if isinstance(value, dict) or (_AFTER_VALUE if starts_line else _AFTER_ELEMENT).match(text, end):
                return Span(start, end, value, starts_line)
        if self._line_end < start:
            self._line_end = text.find("\n", start) % (len(text) + 1)
        end = self._line_end
        # A record inside a title or a comment stays unread. One behind a cut record is recovered.
        indented = starts_line and start - text.rfind("\n", 0, start) - 1 > self._style.indent
        if text[start] == "{" or (follows_comma and not starts_line) or (indented and looks_like_json):
            end = self._next_record(start, self._end_of_continuation(end))
        if self._partial and _end_of(_GAP, text, end) + _LONGEST_TOKEN >= len(text):
            raise UndecidedError
        broken = text[start:end].rstrip(" \t\r\n,")
        if self._style.array and broken.endswith("}]"):
            self.open_arrays -= 1
        return Span(start, start + len(broken), _diagnose(broken), starts_line)

    def _value_at(self, start: int) -> tuple[Any, int] | None:
        """Decode in a growing window, as the cost of a JSON error grows with the text before it."""
        size = 2048
        while True:
            window = self._text[start : start + size]
            last = start + size >= len(self._text)
            try:
                value, end = _decode(window)
                if end + _LONGEST_TOKEN < len(window) or (last and not self._partial):
                    return value, start + end
            except json.JSONDecodeError as error:
                ran_out = error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN >= len(window)
                if not ran_out or (last and not self._partial):
                    return None
            except (RecursionError, ValueError):
                return None
            if last:
                raise UndecidedError
            size *= 8

    def _end_of_continuation(self, line_end: int) -> int:
        """Find the end of a broken pretty-printed record, with its indented lines and closing brace."""
        lines = re.compile(rf"(?:\n[\r\n]*[ \t]{{{self._style.indent + 1},}}{_JSON_START}[^\n]*)*+")
        end = _end_of(lines, self._text, line_end)
        return _end_of(_CLOSING_LINE, self._text, end) if end > line_end else end

    def _next_record(self, start: int, end: int) -> int:
        """Find where the first whole record inside broken text starts, or else where that text ends."""
        at, failures = start + 1, 0
        while failures < _MAX_RECOVERY_ATTEMPTS and (opening := _OBJECT_START.search(self._text, at, end)):
            decoded = self._value_at(opening.start())
            if decoded is None:
                at, failures = opening.start() + 1, failures + 1
                continue
            value, at = decoded
            if self._is_record(value) and _AFTER_ELEMENT.match(self._text, at):
                return opening.start()
        return end


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _diagnose(text: str) -> Broken:
    if text.startswith(("{", '["', "[[")) and (broken := why_no_object(text)):
        return broken
    start = text if len(text) <= 40 else text[:40] + "…"
    return Broken("invalid_json", f"not JSON: {_quoted(start)}")


def why_no_object(text: str) -> Broken | None:
    """Say what is wrong with text that opens an object or a list, unless it starts with a whole one."""
    try:
        _decode(text)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or _CUT_TOKEN.fullmatch(text, error.pos):
            return Broken("cut_record", f"the record stops after {len(text):,} characters, unfinished")
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return Broken(
            "invalid_json", f"not valid JSON: {cause[0].lower()}{cause[1:]} at character {error.pos + 1:,}"
        )
    except RecursionError:
        return TOO_DEEP
    except ValueError:
        return Broken("invalid_json", "not valid JSON: a number has thousands of digits")
    return None


def record_line(style: Style) -> re.Pattern[bytes]:
    """Give the pattern of a line that starts a record, in text with LF line ends."""
    return re.compile(rb"\n[ \t]{0,%d}\{" % style.indent)


def numbered_lines(text: bytes, style: Style) -> Iterator[tuple[int, bytes]]:
    """Number the lines from 0. If most are short, those between two that open a record come as one."""
    if has_mostly_short_lines(text):
        return _grouped_lines(text, style)
    # On long lines this is several times faster than `split`.
    lines = (line.removesuffix(b"\n") for line in io.BytesIO(text))
    return enumerate(chain(lines, [b""]) if text.endswith(b"\n") or not text else lines)


def has_mostly_short_lines(text: bytes) -> bool:
    """Tell whether most lines are too short to be records, as blank or pretty-printed ones are."""
    sample = text[::_SAMPLING_STEP]
    return len(sample) > 64 and sample.count(b"\n") * _SHORTEST_RECORD_BYTES > len(sample)


def _grouped_lines(text: bytes, style: Style) -> Iterator[tuple[int, bytes]]:
    ends = [match.start() for match in record_line(style).finditer(text, 0, text.rfind(b"{") + 1)]
    number, start = 0, 0
    for end in [*ends, len(text)]:
        first, line_end, rest = text[start:end].partition(b"\n")
        yield number, first
        if line_end:
            yield number + 1, rest
            number += 1 + rest.count(b"\n")
        number, start = number + 1, end + 1


def after_lines(text: bytes, start: int, count: int) -> int:
    """Find the offset that lies this many line ends after `start`, or the end of the text."""
    block = 4096
    while count > block and start < len(text):
        count -= text.count(b"\n", start, start + block)
        start += block
    for _ in range(count):
        start = text.find(b"\n", start) + 1 or len(text)
    return start
