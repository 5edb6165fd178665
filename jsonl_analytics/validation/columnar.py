"""Decodes lines of nested records straight into columns, with no Python for each row.

Arrow's JSON reader is fast, but it stops at one bad line, and cannot tell null from an absent key or see
every broken rule. So it gets only the lines whose syntax, types and keys a regular expression has proven.
The rules on values are then checked by column. A line that fails either step is declined. It takes the
general path, which alone rejects records, so caution here costs only time.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from types import GenericAlias
from typing import Any, NamedTuple

import msgspec
import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.frames import Frames, with_positions
from jsonl_analytics.validation.ledger import Batch
from jsonl_analytics.validation.proof import NO_MATCH, STRING_PATTERN
from jsonl_analytics.validation.rows import strict_value
from jsonl_analytics.validation.rules import Row, encode_json, leaves

_LONGEST_LINE_BYTES = 1 << 19  # Arrow refuses a record of over a million bytes.
_SAMPLED_LINES = 100
_MOST_SPELLINGS = 6
_FEW_LINES = 200  # The general path takes these sooner than another spelling would.
_LEAST_MATCHED_SHARE = 0.1
_LARGEST_LEFTOVER_SHARE = 0.25
_MOST_BYTES_A_VALUE = 250
_STATES_OF_A_SCALAR = 25
DEEPEST_JSON = 4

# Fifteen digits are exact in a float, and a two-digit exponent cannot overflow. `-0` is a float in Arrow.
_FRACTION = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+(?:[eE][-+]?[0-9]{1,2})?|[eE][-+]?[0-9]{1,2})"
_SCALARS = {
    "null": "null",
    "boolean": "true|false",
    "integer": "0|-?[1-9][0-9]{0,17}",
    "number": f"0|-?[1-9][0-9]{{0,14}}|{_FRACTION}",
    "string": STRING_PATTERN,
}
_COMMA, _COLON = " *, *", " *: *"


@dataclass(frozen=True)
class Slot:
    """A slot is one path in the records, with what is sure to be valid there and where the values go."""

    holds: str
    """This is a JSON type, or `json` for a value of any type that the general path is to turn into text."""
    types: frozenset[str]
    """A value of these JSON types is valid, if it passes `convert` and if what it holds is valid."""
    path: str = ""
    name: str = ""
    """This names the slot's column, or a list's table."""
    convert: Callable[[pl.Series], tuple[pl.Series, list[int]]] | None = None
    """This gives a column as it is to be stored, and the indices of the values to decline."""
    keys: Mapping[str, "Slot"] = field(default_factory=dict)
    required: Collection[str] = ()
    other_keys: "Slot | None" = None
    item: "Slot | None" = None
    """Inside a value that is kept as `json`, None here or in `other_keys` stands for `ANY_JSON`."""
    decline_where: pl.Expr | None = None
    """At the root, this is true for a record that breaks a rule across keys, which must all be required."""


ANY_JSON = Slot("json", frozenset({*_SCALARS, "array", "object"}))
NOTHING_SURE = Slot("json", frozenset())


class _Spelling(NamedTuple):
    """A spelling is how some sampled lines spell the values of a slot."""

    slot: Slot
    pattern: str
    keys: Mapping[str, "_Spelling"] = {}
    present: Collection[str] = ()
    """Every object that matches has these keys, so a null in their columns is a null in the text."""
    item: "_Spelling | None" = None

    @property
    def is_left_to_rows(self) -> bool:
        return self.slot.holds == "json" or (self.item is not None and self.item.is_left_to_rows)


@dataclass
class DecodedLines:
    """In these frames, `record` is the number of the line."""

    main: pl.DataFrame
    frames: Frames
    """Each list's table goes by the name of its slot, and has `position` too."""
    blanks: list[pl.DataFrame]
    """Each null, `[]` and `{}` has its `record`, `path`, `value` and, inside a list, `position`."""
    leftovers: Callable[[], Batch]
    """This parses the records that have JSON values or unlisted keys, with nothing but those."""
    leftover_paths: set[str]
    """The blanks at these paths are still in `leftovers`."""


def decode_lines(
    lines: pl.DataFrame, text: bytes | None, root: Slot, wants_blanks: bool
) -> list[DecodedLines]:
    """Decode what can be proven of some `line`s and their `text`. `text` is all of them, if it is at hand."""
    all_decoded = []
    for spelling, matched in _proven(lines, root, wants_blanks):
        whole_text = text if matched.height == lines.height else None
        if decoded := _decoded(matched, whole_text or _joined(matched["text"]), spelling, wants_blanks):
            all_decoded.append(decoded)
    return all_decoded


def _joined(lines: pl.Series) -> bytes:
    # Polars would join them in a growing buffer, whose pages its allocator is slow to give back.
    return b"\n".join(lines.cast(pl.Binary).to_list())


def _proven(lines: pl.DataFrame, root: Slot, wants_blanks: bool) -> Iterator[tuple[_Spelling, pl.DataFrame]]:
    longest = min(_LONGEST_LINE_BYTES, limits.MAX_RECORD_BYTES)
    lines = lines.filter(lines["text"].str.len_bytes().is_between(2, longest))
    for _ in range(_MOST_SPELLINGS):
        sample = lines.gather_every(lines.height // _SAMPLED_LINES + 1)
        rows = list(map(strict_value, sample["text"]))
        spelling = _object_spelling(root, rows, wants_blanks)
        if not _pays(spelling, sample, rows):
            return
        matches = _matches(spelling, lines)
        yield spelling, lines.filter(matches)
        lines = lines.filter(~matches)
        if lines.height <= _FEW_LINES:
            return


def _matches(spelling: _Spelling, lines: pl.DataFrame) -> pl.Series:
    return lines["text"].str.contains(f"^(?:{spelling.pattern}) *$")


def _pays(spelling: _Spelling, sample: pl.DataFrame, rows: list[Any]) -> bool:
    """Tell whether the spelling would be faster than the general path on lines like these."""
    if _states(spelling.pattern) > limits.MAX_PATTERN_STATES:
        return False
    # Python's cost is for each value, and a pattern's for each byte.
    if _bytes_of(sample) > _MOST_BYTES_A_VALUE * len(list(leaves(rows))):
        return False
    matched = sample.filter(_matches(spelling, sample))
    if matched.height <= _LEAST_MATCHED_SHARE * sample.height:
        return False
    leftover_bytes = len(encode_json(_leftovers_of(matched, spelling).rows))
    return leftover_bytes <= _LARGEST_LEFTOVER_SHARE * _bytes_of(matched)


def _bytes_of(lines: pl.DataFrame) -> int:
    return int(lines["text"].str.len_bytes().sum())


def _states(pattern: str) -> int:
    """Estimate from above how many states of the pattern's automaton a log will visit."""
    for scalar in (_SCALARS["string"], _SCALARS["number"], _SCALARS["integer"]):
        pattern = pattern.replace(scalar, "." * _STATES_OF_A_SCALAR)
    return len(pattern)


def _spelling(slot: Slot, values: list[Any], wants_blanks: bool) -> _Spelling:
    """Work out a pattern for the values of a slot that are not null, from a sample of them."""
    if slot.holds == "json":
        return _Spelling(slot, _json_pattern(slot, values, 0))
    if slot.holds == "object":
        return _object_spelling(slot, values, wants_blanks)
    if slot.item is None:
        return _Spelling(slot, _SCALARS[slot.holds] if slot.holds in slot.types else NO_MATCH)
    item = _spelling(slot.item, _items_of(values), wants_blanks)
    pattern = _list_pattern(_or_null(item), r"\[", r"\]") if "array" in slot.types else NO_MATCH
    return _Spelling(slot, pattern, item=item)


def _or_null(spelling: _Spelling) -> str:
    return f"(?:{spelling.pattern}|null)" if "null" in spelling.slot.types else f"(?:{spelling.pattern})"


def _items_of(values: list[Any]) -> list[Any]:
    return [item for value in values if type(value) is list for item in value]


def _list_pattern(item: str, opening: str, closing: str) -> str:
    return f"{opening} *(?:{item}(?:{_COMMA}{item})* *)?{closing}"


def _json_pattern(slot: Slot, values: list[Any], depth: int) -> str:
    """Match any scalar that the slot allows, and lists and objects as deep as those of the sample."""
    patterns = [pattern for name, pattern in _SCALARS.items() if name in slot.types] or [NO_MATCH]
    types = set(map(type, values)) if depth < DEEPEST_JSON else set()
    if list in types and "array" in slot.types:
        item = _json_pattern(slot.item or ANY_JSON, _items_of(values), depth + 1)
        patterns.append(_list_pattern(f"(?:{item})", r"\[", r"\]"))
    if dict in types and "object" in slot.types:
        members = [member for value in values if type(value) is dict for member in value.values()]
        member = _json_pattern(slot.other_keys or ANY_JSON, members, depth + 1)
        patterns.append(_list_pattern(f"{STRING_PATTERN}{_COLON}(?:{member})", r"\{", r"\}"))
    return "|".join(patterns)


def _object_spelling(slot: Slot, values: list[Any], wants_blanks: bool) -> _Spelling:
    """Match the sampled keys in one order, which also proves that none is repeated."""
    objects = [value for value in values if type(value) is dict]
    counts = Counter(chain.from_iterable(objects))
    if len(counts) * _STATES_OF_A_SCALAR > limits.MAX_PATTERN_STATES:
        return _Spelling(slot, NO_MATCH)
    keys = {}
    for key in _key_order(objects):
        if inner := slot.keys.get(key, slot.other_keys):
            keys[key] = _spelling(
                inner, [members[key] for members in objects if key in members], wants_blanks
            )
    if "object" not in slot.types or not keys.keys() >= set(slot.required):
        return _Spelling(slot, NO_MATCH)
    if not keys:
        return _Spelling(slot, r"\{ *\}")

    anchor = max(keys, key=counts.__getitem__)  # The commas of the optional keys hang on one that is present.
    present = {anchor, *slot.required}
    pieces, is_after_anchor = [], False
    for key, spelling in keys.items():
        value = _or_null(spelling)
        if wants_blanks and key not in present and not spelling.is_left_to_rows:
            # The column cannot tell null from absent, so the pattern allows only the commoner of the two.
            if sum(members.get(key, 0) is None for members in objects) > len(objects) - counts[key]:
                present.add(key)
            else:
                value = f"(?:{spelling.pattern})"
        member = f"(?:{'|'.join(map(pl.escape_regex, _quoted_forms(key)))}){_COLON}{value}"
        if key != anchor:
            member = _COMMA + member if is_after_anchor else member + _COMMA
        is_after_anchor |= key == anchor
        pieces.append(member if key in present else f"(?:{member})?")
    return _Spelling(slot, rf"\{{ *{''.join(pieces)} *\}}", keys, present)


def _key_order(objects: list[Row]) -> list[str]:
    """Give the keys in one order that the objects agree with, or else in their commonest order."""
    orders = Counter(tuple(filter(_is_plain_key, members)) for members in objects)
    sorter = TopologicalSorter[str]()
    for keys in orders:
        for at, key in enumerate(keys):
            sorter.add(key, *keys[max(at - 1, 0) : at])
    try:
        return list(sorter.static_order())
    except CycleError:
        return list(orders.most_common(1)[0][0])


def _is_plain_key(key: str) -> bool:
    return key.isprintable() and '"' not in key and "\\" not in key


def _quoted_forms(key: str) -> list[str]:
    return sorted({json.dumps(key), json.dumps(key, ensure_ascii=False)})


def _decoded(
    lines: pl.DataFrame, text: bytes, spelling: _Spelling, wants_blanks: bool
) -> DecodedLines | None:
    import pyarrow as pa  # It is slow to import.
    import pyarrow.json

    # Small blocks stay in the processor's cache. Each must hold the end of a line.
    in_blocks = pyarrow.json.ReadOptions(use_threads=False, block_size=_LONGEST_LINE_BYTES + 2)
    typed = pyarrow.json.ParseOptions(
        explicit_schema=pa.schema(_arrow_type(spelling)), unexpected_field_behavior="ignore"
    )
    try:
        table = pyarrow.json.read_json(pa.BufferReader(text), in_blocks, typed)
    except pa.ArrowInvalid:
        return None  # The lines are sound, so they have met a limit of Arrow's.
    columns = pl.DataFrame(table.combine_chunks()).get_columns()
    flat = _Flattener(wants_blanks)
    flat.frames[spelling.slot.name] = places = lines.select(record="line")
    flat.add_members(spelling, columns, None, spelling.slot.name, places)

    frames, blanks, root = flat.frames, flat.blanks, spelling.slot
    if root.decline_where is not None:
        flat.declined.append(frames[root.name].filter(root.decline_where)["record"])
    if any(map(len, flat.declined)):
        is_kept = ~pl.col("record").is_in(pl.concat(flat.declined).implode())
        frames = {name: frame.filter(is_kept) for name, frame in frames.items()}
        blanks = [frame.filter(is_kept) for frame in blanks]
        lines = lines.with_columns(record="line").filter(is_kept)
    slots = [slot for _, slot in _left_to_rows(spelling)]
    paths = {path for slot in slots for path in (slot.path, slot.item and slot.item.path) if path}
    return DecodedLines(frames.pop(root.name), frames, blanks, partial(_leftovers_of, lines, spelling), paths)


def _in_columns(spelling: _Spelling) -> dict[str, _Spelling]:
    return {key: inner for key, inner in spelling.keys.items() if not inner.is_left_to_rows}


def _arrow_type(spelling: _Spelling) -> Any:
    import pyarrow as pa

    if spelling.item:
        return pa.list_(_arrow_type(spelling.item))
    if spelling.slot.holds == "object":
        return pa.struct({key: _arrow_type(inner) for key, inner in _in_columns(spelling).items()})
    return {"boolean": pa.bool_(), "integer": pa.int64(), "number": pa.float64(), "string": pa.string()}[
        spelling.slot.holds
    ]


class _Flattener:
    """This sorts nested columns into tables, and notes the blanks and the lines to decline."""

    def __init__(self, wants_blanks: bool) -> None:
        self._wants_blanks = wants_blanks
        self.frames: Frames = {}
        self.blanks: list[pl.DataFrame] = []
        self.declined: list[pl.Series] = []

    def add_members(
        self,
        spelling: _Spelling,
        columns: list[pl.Series],
        objects: pl.Series | None,
        table: str,
        places: pl.DataFrame,
    ) -> None:
        """`places` has each row's `record` and any `position`. `objects` is None for whole records."""
        for (key, inner), column in zip(_in_columns(spelling).items(), columns, strict=True):
            values = column.alias("value")
            if key in spelling.present and values.has_nulls():
                is_null = values.is_null() if objects is None else values.is_null() & objects.is_not_null()
                self._note_blanks(inner.slot, "null", places, is_null)
            self._add(inner, values, table, places)

    def _add(self, spelling: _Spelling, values: pl.Series, table: str, places: pl.DataFrame) -> None:
        slot = spelling.slot
        if slot.convert:
            values, indices = slot.convert(values)
            if len(indices):
                self.declined.append(places["record"].gather(indices))
        if spelling.item:
            self._add_items(spelling.item, values, slot, places)
        elif slot.holds != "object":
            self.frames[table] = self.frames[table].hstack([values.alias(slot.name)])
        elif spelling.keys:
            self.add_members(spelling, values.struct.unnest().get_columns(), values, table, places)
        else:
            self._note_blanks(slot, "{}", places, values.is_not_null())

    def _add_items(self, item: _Spelling, lists: pl.Series, slot: Slot, places: pl.DataFrame) -> None:
        lengths = lists.list.len()
        self._note_blanks(slot, "[]", places, lengths == 0)
        item_places = with_positions(places, lengths)
        items = lists.explode(empty_as_null=False, keep_nulls=False)
        self.frames[slot.name] = item_places
        self._note_blanks(item.slot, "null", item_places, items.is_null())
        self._add(item, items, slot.name, item_places)

    def _note_blanks(self, slot: Slot, value: str, places: pl.DataFrame, is_blank: pl.Series) -> None:
        if self._wants_blanks and is_blank.any():
            self.blanks.append(
                places.filter(is_blank).with_columns(path=pl.lit(slot.path), value=pl.lit(value))
            )


def _left_to_rows(spelling: _Spelling, key: str = "") -> Iterator[tuple[str, Slot]]:
    """Give each slot that the columns leave out, after the last key on the way to it."""
    if spelling.is_left_to_rows:
        yield key, spelling.slot
    elif spelling.item:
        yield from _left_to_rows(spelling.item, key)
    else:
        for inner_key, inner in spelling.keys.items():
            yield from _left_to_rows(inner, inner_key)


def _leftovers_of(lines: pl.DataFrame, spelling: _Spelling) -> Batch:
    """Parse only what the columns leave out, in only the lines that may have any of it."""
    quoted_keys = [form for key, _ in _left_to_rows(spelling) for form in _quoted_forms(key)]
    if not quoted_keys:
        return Batch([], [], [])
    lines = lines.filter(lines["text"].str.contains("|".join(map(pl.escape_regex, quoted_keys))))
    numbers = lines["line"].to_list()
    structs = msgspec.json.Decoder(_leftover_type(spelling)).decode_lines(_joined(lines["text"]))
    return Batch(numbers, numbers, msgspec.to_builtins(structs))


def _leftover_type(spelling: _Spelling) -> Any:
    """Make a struct, as msgspec misses a key of a `TypedDict` that is not ASCII."""
    if spelling.is_left_to_rows:
        return Any
    if spelling.item:
        return GenericAlias(list, _leftover_type(spelling.item)) | None
    keys = {
        f"key_{at}": key for at, key in enumerate(spelling.keys) if any(_left_to_rows(spelling.keys[key]))
    }
    fields = [(name, _leftover_type(spelling.keys[key]), msgspec.UNSET) for name, key in keys.items()]
    return msgspec.defstruct("Leftovers", fields, rename=keys, gc=False) | None
