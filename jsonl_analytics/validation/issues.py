"""Issue codes, and the frame that holds issues."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import polars as pl

ERRORS = {
    "invalid_json": "the text is not valid JSON",
    "cut_record": "the record stops before its end",
    "invalid_utf8": "the record is not valid UTF-8",
    "not_an_object": "the value is not a JSON object",
    "too_large": "the record is over the size limit",
    "too_deep": "the record is nested beyond the limit",
    "cut_file": "the file ends early",
    "nested_archive": "an archive within an archive is not read",
    "unreadable_log": "a file named as a log or an archive holds no JSON records",
    "missing_field": "a required field is absent",
    "wrong_type": "a value has the wrong type",
    "not_finite": "NaN or an infinity stands where null is not allowed",
    "out_of_range": "a number is outside its range",
    "wrong_length": "a list has too few or too many items",
    "repeated_item": "a list holds an item twice",
    "unknown_category": "the category is not one of the six",
    "unknown_verdict": "the verdict is neither YES nor NO",
    "contradictory_verdict": "the verdict contradicts the category",
    "repeated_id": "an earlier problem has this id",
    "no_body": "the row has neither request nor response",
}
FILE_ERRORS = ("cut_file", "nested_archive", "unreadable_log")
WARNINGS = {
    "skipped_log": "a file named as a log is empty or of no known format",
    "lone_surrogate": "half a surrogate pair was replaced by U+FFFD",
    "non_finite_as_null": "NaN or an infinity was read as null",
    "positive_logp": "a log probability is above zero",
    "target_not_in_results": "the target is not among the candidates",
    "out_of_order": "the row does not come after its user's previous row",
    "mended_label": "a label was mended for case, spaces or hyphens",
    "unknown_source": "the source is not one of the four benchmarks",
    "unknown_tag": "the detail tag is not in the taxonomy",
    "repeated_code": "an earlier problem has the same Lean code",
    "unreadable_verdict": "the answer is neither YES nor NO",
    "repeated_answer": "the judge has already answered this question",
    "unusable_value": "an optional value was read as null",
    "missing_model": "the row names no model",
    "missing_date": "the row has no date",
    "unreadable_date": "the date is ambiguous or unreadable",
    "unusable_count": "a usage count is not a whole number from zero up",
    "missing_response": "the row has no response",
    "unknown_response": "the response fits no known shape",
    "broken_stream": "an event of a streamed response is not JSON",
    "repeated_request": "an earlier row has the same date, request and response",
    "missing_asset": "a mapped file is not among the extract's assets",
}
NULLING_WARNINGS = (
    *("non_finite_as_null", "unreadable_verdict", "unusable_value", "unreadable_date", "unusable_count"),
    *("missing_response", "unknown_response", "broken_stream"),
)
"""Those that leave a null in place of a value, and so change the numbers."""

SCHEMA = pl.Schema(
    {"line": pl.Int64, "code": pl.String, "field": pl.String, "message": pl.String, "record": pl.Int64}
)
_NONE = pl.DataFrame(schema=SCHEMA)


class Fault(NamedTuple):
    code: str
    field: str | None
    message: str

    @property
    def is_error(self) -> bool:
        return self.code in ERRORS


def issue_frame(rows: Iterable[tuple[int | None, str, str | None, str, int | None]]) -> pl.DataFrame:
    """Issues from (line, code, field, message, record)."""
    columns = list(zip(*rows, strict=True))
    return pl.DataFrame(columns, schema=SCHEMA, orient="col") if columns else _NONE


def flag(rows: pl.DataFrame, code: str, field: str | None, message: pl.Expr) -> pl.DataFrame:
    """One issue for each of `rows`, which have `line` and `record`."""
    if not rows.height:
        return _NONE
    named = rows.with_columns(code=pl.lit(code), field=pl.lit(field, pl.String), message=message)
    return named.select(SCHEMA.names())


def severity() -> pl.Expr:
    return pl.when(pl.col("code").is_in(list(ERRORS))).then(pl.lit("error")).otherwise(pl.lit("warning"))


def field_name(path: Sequence[str | int]) -> str | None:
    """`results[2][1]`, or `usage.total_tokens`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in path)
    return "".join(steps).removeprefix(".") or None


def quote(value: Any) -> str:
    """A value as the file spells it, short enough for a message."""
    text = json.dumps(value[:80] if isinstance(value, str | list) else value, ensure_ascii=False)
    return text if len(text) <= 60 else text[:59] + "…"
