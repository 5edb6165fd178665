"""Takes unknown keys out of lines, so that a pattern need only prove what the schema describes."""

import msgspec
import polars as pl

from jsonl_analytics.sources.scanner import MAX_DEPTH
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rows import JSON_FAULTS, decode_json
from jsonl_analytics.validation.schema import Schema

_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode


def is_valid_with_unknown_keys(line: str, ledger: Ledger) -> bool:
    try:
        row = decode_json(line)
    except JSON_FAULTS:
        return False
    return type(row) is dict and ledger.checker.validator.is_valid(row) and bool(ledger.rules.extra(row))


def without_unknown_keys(lines: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Those of the lines that are strict JSON with unknown keys, which move from `text` to `extra`."""
    known = frozenset(schema["properties"])
    lines = lines.filter(pl.col("text").str.starts_with("{"))

    def split(line: str) -> tuple[bytes | None, bytes | None]:
        try:
            row = _decode_keys(line)
            unknown = {key: decode_json(row.pop(key)) for key in tuple(row) if key not in known}
        except JSON_FAULTS:
            return None, None
        return _encode(row), _encode(unknown) if unknown else None

    pairs = list(zip(*map(split, lines["text"].to_list()), strict=True))
    columns = pl.DataFrame(pairs or None, {"text": pl.Binary, "extra": pl.Binary}, orient="col")
    is_shallow = pl.col("extra").str.count_matches(r"[\[{]") <= MAX_DEPTH
    return lines.with_columns(columns.cast(pl.String)).filter(is_shallow)
