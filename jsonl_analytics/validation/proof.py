"""Proves lines valid with a regular expression, without parsing them.

A record whose keys come in a known order is a regular language, so one regular expression, built from
the JSON Schema, can vouch for a whole line. It may be as cautious as it likes: a line that it misses
takes the general path, and costs only time.
"""

import re
from dataclasses import dataclass

import msgspec
import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.validation.rows import JSON_FAULTS, decode_json, strict_value
from jsonl_analytics.validation.rules import encode_json
from jsonl_analytics.validation.schema import Schema, type_names

_HEX = "[0-9a-fA-F]"
# No NUL, and surrogates only in pairs.
_ESCAPE = (
    rf'\\(?:["\\/bfnrt]|u(?:000[1-9a-fA-F]|00[1-9a-fA-F]{_HEX}|0[1-9a-fA-F]{_HEX}{{2}}|[1-9a-cA-CefEF]{_HEX}{{3}}'
    rf"|[dD][0-7]{_HEX}{{2}}|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}))"
)
STRING_PATTERN = rf'"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"'
# Nested lists are split at `],` so a string inside them may not hold that.
_NESTED_STRING = rf'"(?:[^"\\\]\x00-\x1f]|{_ESCAPE}|\]+(?:[^"\\\],\x00-\x1f]|{_ESCAPE}))*\]*"'
# Fifteen digits are exact in a float, and a two-digit exponent cannot overflow.
_DIGITS = "(?:0|[1-9][0-9]{0,14})"
_MAGNITUDE = rf"{_DIGITS}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{{1,2}})?"
_WIDE_SPACING = re.compile(r"[ \t,]{64}")
NO_MATCH = r"[^\s\S]"
_HANDLED_AT_THE_TOP = {"$schema", "title", "type", "properties", "required", "dependencies"}
_HANDLED = {"type", "items", "minimum", "maximum", "minItems", "maxItems", "uniqueItems", "title"}

_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass(frozen=True)
class Layout:
    """A layout is how one writer spells a record."""

    keys: tuple[str, ...]
    string_keys: frozenset[str]
    """These keys hold a string. With them, the number of quotes before each value is known."""
    colon: str
    separator: str
    """This stands between a value and the next key."""
    ending: str
    """This runs from the last value to the end of the line."""
    comma: str
    """This stands between the items of a list."""
    padding: str
    """This stands inside the brackets of a list."""

    @classmethod
    def of(cls, line: str, schema: Schema) -> "Layout | None":
        """Give the layout of a line, if it has the keys that the schema asks for and no others."""
        row = strict_value(line.rstrip(" \t,"))
        if not isinstance(row, dict) or not all(re.fullmatch(r"[\w.-]+", key, re.ASCII) for key in row):
            return None
        if not row.keys() <= schema["properties"].keys():
            return None
        dependencies = schema.get("dependencies", {})
        needed = [*schema["required"], *(other for key in row for other in dependencies.get(key, ()))]
        if not set(needed) <= row.keys():
            return None
        bare = re.sub(r'"(?:[^"\\]|\\.)*+"', '""', line)
        # Beyond this, the searches below take quadratic time and the pattern outgrows its engine.
        if _WIDE_SPACING.search(bare):
            return None
        separator = _first_match(r'([ \t]*,[ \t]*)""[ \t]*:', bare, ",")
        return cls(
            keys=tuple(row),
            string_keys=frozenset(key for key, value in row.items() if type(value) is str),
            colon=_first_match(r'"([ \t]*:[ \t]*)', bare, ":"),
            separator=separator,
            ending=_first_match(r"([ \t]*\}[ \t,]*)$", bare, "}"),
            comma=_first_match(r"\[[^:,\[]*+(,[ \t]*)", bare, separator.lstrip()),
            padding=_first_match(r"\[([ \t]*)", bare, ""),
        )

    def pattern(self, schema: Schema, indent: int) -> str:
        """Build the expression that matches valid lines. Some schemas raise `NotImplementedError`."""
        if unknown := schema.keys() - _HANDLED_AT_THE_TOP:
            raise NotImplementedError(f"no pattern for the keywords {unknown}")
        fields = (self._field(key, schema["properties"][key]) for key in self.keys)
        ending = self.ending.replace("}", r"\}")
        return rf"^[ \t]{{0,{indent}}}\{{[ \t]*{self.separator.join(fields)}{ending}$"

    def _field(self, key: str, schema: Schema) -> str:
        names = [name for name in type_names(schema) if (name == "string") == (key in self.string_keys)]
        value = self._value(schema | {"type": names}, nested=False) if names else NO_MATCH
        return f'"{re.escape(key)}"{self.colon}{value}'

    def _value(self, schema: Schema, nested: bool) -> str:
        if unknown := schema.keys() - _HANDLED:
            raise NotImplementedError(f"no pattern for the keywords {unknown}")
        return "(?:" + "|".join(self._of_type(name, schema, nested) for name in type_names(schema)) + ")"

    def _of_type(self, name: str, schema: Schema, nested: bool) -> str:
        match name, schema.get("minimum"), schema.get("maximum"):
            case "null", _, _:
                return "null"
            case "boolean", _, _:
                return "true|false"
            case "string", _, _:
                return _NESTED_STRING if nested else STRING_PATTERN
            case "integer", 0, int(maximum) if maximum >= 10**15:
                return rf"{_DIGITS}(?:\.0)?"
            case "number", None, None:
                return f"-?{_MAGNITUDE}"
            case "number", None, 0:
                return rf"-{_MAGNITUDE}|0(?:\.0)?"
            case "array", _, _:
                return self._array(schema, nested)
        raise NotImplementedError(f"no pattern for {schema}")

    def _array(self, schema: Schema, nested: bool) -> str:
        items = schema["items"]
        if isinstance(items, list):
            values = [self._value(item, nested=True) for item in items]
            required, optional = self.comma.join(values[: schema["minItems"]]), ""
            for value in reversed(values[schema["minItems"] :]):
                optional = f"(?:{self.comma}{value}{optional})?"
            return rf"\[{self.padding}{required}{optional}{self.padding}\]"
        value = self._value(items, nested=True)
        filled = rf"\[{self.padding}{value}(?:{self.comma}{value})*{self.padding}\]"
        return rf"{filled}|\[ ?\]" if nested else filled


def _first_match(pattern: str, text: str, default: str) -> str:
    match = re.search(pattern, text)
    return match[1] if match else default


def without_unknown_keys(lines: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Keep the lines that are strict JSON with unknown keys, and move those keys from `text` to `extra`."""
    known = frozenset(schema["properties"])
    lines = lines.filter(pl.col("text").str.starts_with("{"))

    def split(line: str) -> tuple[bytes | None, bytes | None]:
        try:
            row = _decode_keys(line)
            unknown = {key: decode_json(row.pop(key)) for key in tuple(row) if key not in known}
        except JSON_FAULTS:
            return None, None
        return encode_json(row), encode_json(unknown) if unknown else None

    pairs = list(zip(*map(split, lines["text"].to_list()), strict=True))
    columns = pl.DataFrame(pairs or None, {"text": pl.Binary, "extra": pl.Binary}, orient="col")
    is_shallow = pl.col("extra").str.count_matches(r"[\[{]") <= limits.MAX_RECORD_DEPTH
    return lines.with_columns(columns.cast(pl.String)).filter(is_shallow)
