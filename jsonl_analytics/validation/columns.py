"""Prove fast, explain slowly: validates a chunk into columns."""

import codecs
from collections.abc import Iterator

import polars as pl

from jsonl_analytics.sources import chunks
from jsonl_analytics.validation import decode
from jsonl_analytics.validation.decode import Columns
from jsonl_analytics.validation.layouts import Layout
from jsonl_analytics.validation.ledger import Ledger

MAX_LAYOUTS = 8
_SAMPLED_LINES = 24
_LONGEST_PROVEN_LINE = 1 << 20


def _as_nuls(error: UnicodeError) -> tuple[str, int]:
    """No pattern matches a NUL, and one for each bad byte keeps the offsets."""
    assert isinstance(error, UnicodeDecodeError)
    return "\0" * (error.end - error.start), error.end


codecs.register_error("jsonl_analytics.nul", _as_nuls)


def columns(ledger: Ledger) -> Columns:
    """The accepted records, in order. Every frame has `record` and `line`."""
    lines = _split(ledger.text)
    ledger.line_ends += lines.height - 1
    proven, rest = _prove(lines, ledger)
    proven_lines = pl.concat([lines["line"].clear(), *(part.scalars["line"] for part in proven)]).sort()
    proven_before = proven_lines.search_sorted(rest["line"])
    skipped = dict(zip(rest["line"].to_list(), proven_before.to_list(), strict=True))

    found_lines, places, rows = [], [], []
    for number, found in enumerate(ledger.finder.find(_raw_lines(ledger.text, lines, rest))):
        record = number + skipped.get(found.line, 0)
        found_lines.append(found.line)
        if (row := ledger.enter(record, found)) is not None:
            places.append((record, found.line))
            rows.append(row)
    ledger.records = len(proven_lines) + len(found_lines)

    place_frame = pl.DataFrame(places, schema={"record": pl.Int64, "line": pl.Int64}, orient="row")
    general = decode.from_rows(rows, place_frame, ledger.rules)
    records = pl.int_range(len(proven_lines), eager=True)
    if found_lines:
        records += pl.Series(found_lines).search_sorted(proven_lines).cast(pl.Int64)
    record_of_line = lines["line"].clone().scatter(proven_lines, records)

    def merged(first: pl.DataFrame, others: list[pl.DataFrame]) -> pl.DataFrame:
        frames = [frame.with_columns(record=record_of_line.gather(frame["line"])) for frame in others]
        frame = pl.concat([first, *frames], how="diagonal")
        return frame if frame["record"].is_sorted() else frame.sort("record", maintain_order=True)

    return Columns(
        merged(general.scalars, [part.scalars for part in proven]),
        {
            key: merged(frame, [part.lists[key] for part in proven if key in part.lists])
            for key, frame in general.lists.items()
        },
    )


def _split(text: bytes) -> pl.DataFrame:
    try:
        whole = pl.Series([text]).cast(pl.String)
    except (pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError):
        whole = pl.Series([text.decode("utf-8", "jsonl_analytics.nul")])
    lines = whole.str.split("\n").explode()
    return pl.DataFrame({"line": pl.int_range(len(lines), eager=True), "text": lines})


def _prove(lines: pl.DataFrame, ledger: Ledger) -> tuple[list[Columns], pl.DataFrame]:
    """The decoded lines of each layout that the chunk shows, and the lines that none vouches for."""
    schema = ledger.rules.checker.schema
    longest = min(_LONGEST_PROVEN_LINE, chunks.MAX_RECORD_BYTES)
    open_lines = lines.filter(lines["text"].str.len_bytes().is_between(3, longest))
    unproven = pl.repeat(True, lines.height, eager=True)
    proven: list[Columns] = []
    tried: set[Layout | None] = {None}
    while len(tried) <= MAX_LAYOUTS:
        sample = open_lines["text"].gather_every(open_lines.height // _SAMPLED_LINES + 1)
        layouts = (Layout.of(line, schema) for line in sample)
        layout = next((layout for layout in layouts if layout not in tried), None)
        if layout is None:
            break
        tried.add(layout)
        matches = open_lines["text"].str.contains(layout.pattern(schema, ledger.chunk.style.indent))
        if matches.any():
            proven.append(decode.from_lines(open_lines.filter(matches), layout, ledger.rules))
            unproven.scatter(proven[-1].scalars["line"], False)
            open_lines = open_lines.filter(~matches)
    return proven, lines.filter(unproven)


def _raw_lines(text: bytes, lines: pl.DataFrame, wanted: pl.DataFrame) -> Iterator[tuple[int, bytes]]:
    lengths = lines["text"].str.len_bytes().cast(pl.Int64)
    ends = ((lengths + 1).cum_sum() - 1).gather(wanted["line"]).to_list()
    for line, end, length in zip(wanted["line"].to_list(), ends, lengths.gather(wanted["line"]), strict=True):
        yield line, text[end - length : end]
