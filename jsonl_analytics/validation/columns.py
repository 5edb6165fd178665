"""Validates a chunk into columns. Patterns prove most lines, and the rest take the general path."""

from dataclasses import replace

import polars as pl

from jsonl_analytics import limits
from jsonl_analytics.sources import chunks
from jsonl_analytics.sources.scanner import has_mostly_short_lines
from jsonl_analytics.validation import decode
from jsonl_analytics.validation.decode import Columns
from jsonl_analytics.validation.ledger import Batch, ChunkLines, Ledger
from jsonl_analytics.validation.proof import Layout, without_unknown_keys
from jsonl_analytics.validation.rows import strict_value

MAX_LAYOUTS = 8
_SAMPLED_LINES = 24
_FEW_LINES = 8  # Not worth another pattern.


def columns(ledger: Ledger) -> Columns:
    """Give the accepted records, with their scalars in order. Every frame has `record` and `line`.

    This serves records of scalars and lists of lists, under rules that mend nothing.
    """
    if has_mostly_short_lines(ledger.text):
        return decode.from_rows(Batch.of(ledger.rows()), ledger.rules)
    text = ledger.text
    is_one_line = text.find(b"\n") in (-1, len(text) - 1)
    if is_one_line and (elements := chunks.array_elements(text.removesuffix(b"\n"))):
        return _of_one_line_array(b"\n".join(elements), ledger)
    return _of_lines(text, ledger)


def _of_one_line_array(elements: bytes, ledger: Ledger) -> Columns:
    """Send the array's elements down the same path as lines, and then give them their one line back."""
    ledger.is_one_line = True
    ledger.line_ends += ledger.text.count(b"\n", -1)
    if ledger.text.lstrip().startswith(b"["):
        ledger.finder.open_arrays += 1
    if ledger.text.rstrip(b" ,\n").endswith(b"]"):
        ledger.finder.open_arrays -= 1
    decoded = _of_lines(elements, ledger)
    return replace(decoded, scalars=decoded.scalars.with_columns(line=pl.col("line") * 0))


def _of_lines(text: bytes, ledger: Ledger) -> Columns:
    lines = ChunkLines(text)
    proven = _prove(lines.frame, text, ledger)
    proven_lines = pl.concat([lines.frame["line"].clear(), *(decoded.scalars["line"] for decoded in proven)])
    others, record_of_line = lines.enter_all(proven_lines, ledger)
    general = decode.from_rows(others, ledger.rules) if others.rows else decode.of_no_rows(ledger.rules)
    return _merged(general, proven, record_of_line(pl.col("line")))


def _prove(lines: pl.DataFrame, text: bytes, ledger: Ledger) -> list[Columns]:
    """Decode the lines that a pattern proves, one layout at a time."""
    longest = min(limits.MAX_PROVEN_LINE_BYTES, limits.MAX_RECORD_BYTES)
    unproven = lines.filter(pl.col("text").str.len_bytes().is_between(3, longest))
    joined = text if unproven.height == lines.height else None
    proven, unproven = _prove_layouts(unproven, joined, ledger)
    if any(_is_valid_with_unknown_keys(line, ledger) for line in _sample(unproven)):
        proven += _prove_layouts(without_unknown_keys(unproven, ledger.rules.schema), None, ledger)[0]
    return proven


def _prove_layouts(
    lines: pl.DataFrame, joined: bytes | None, ledger: Ledger
) -> tuple[list[Columns], pl.DataFrame]:
    """Give the proven lines and the rest. `joined` is the text of all the lines, if it is at hand."""
    schema = ledger.rules.schema
    proven: list[Columns] = []
    tried: set[Layout | None] = {None}
    while len(tried) <= MAX_LAYOUTS and lines.height > (_FEW_LINES if proven else 0):
        layouts = (Layout.of(line, schema) for line in _sample(lines))
        layout = next((layout for layout in layouts if layout not in tried), None)
        if layout is None:
            break
        tried.add(layout)
        try:
            matches = lines["text"].str.contains(layout.pattern(schema, ledger.chunk.style.indent))
        except NotImplementedError:
            break  # The schema is beyond a pattern, so every line takes the general path.
        if matches.any():
            matched_text = joined if matches.all() and not proven else None
            proven.append(decode.from_lines(lines.filter(matches), layout, ledger.rules, matched_text))
            lines = lines.filter(~matches)
    return proven, lines


def _sample(lines: pl.DataFrame) -> pl.Series:
    return lines["text"].gather_every(lines.height // _SAMPLED_LINES + 1)


def _is_valid_with_unknown_keys(line: str, ledger: Ledger) -> bool:
    row = strict_value(line)
    return type(row) is dict and ledger.checker.validator.is_valid(row) and bool(ledger.rules.extra(row))


def _merged(general: Columns, proven: list[Columns], record: pl.Expr) -> Columns:
    def numbered(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(record=record)

    lists, entries = dict(general.lists), dict(general.entries)
    for decoded in proven:
        for key, frame in decoded.lists.items():
            if key in entries:
                frame = frame.with_columns(pl.col("entry") + len(entries[key]))
                entries[key] = pl.concat([entries[key], decoded.entries[key]])
            lists[key] = pl.concat([lists[key], numbered(frame)], how="diagonal")
    scalars = pl.concat([general.scalars, *(numbered(decoded.scalars) for decoded in proven)], how="diagonal")
    return Columns(in_record_order(scalars), lists, entries)


def in_record_order(frame: pl.DataFrame) -> pl.DataFrame:
    return frame if frame["record"].is_sorted() else frame.sort("record", maintain_order=True)
