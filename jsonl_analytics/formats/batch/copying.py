"""A copy of a job is its input lines, ready to submit again."""

from collections.abc import Iterator

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.batch.requests import IS_A_LONE_RESULT
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.issues import quote

_HAS_SUCCEEDED = pl.col("answered") & ~pl.col("failed")


def _keys(part: Part) -> pl.LazyFrame:
    rows = part.with_lines(
        "custom_id", "file", "line", "result_file", "result_line", "answered", "failed"
    ).lazy()
    hashes = {"id": pl.col("custom_id").hash(), "text": pl.col("text").hash()}
    return rows.select("record", **hashes, is_input=~IS_A_LONE_RESULT, has_succeeded=_HAS_SUCCEEDED)


def _request(tables: Tables, record: int) -> dict[str, object]:
    return tables.scan("requests").filter(record=record).collect().row(0, named=True)


def input_lines(tables: Tables) -> Iterator[pl.Series]:
    """Each once. A line that failed is left out if it succeeded when it was sent again."""
    wanted = tables.gather(_keys)
    inputs = (tables.unfiltered.gather(_keys) if tables.unfiltered else wanted).filter("is_input")

    lone = wanted.filter(~pl.col("is_input")).join(inputs, on="id", how="anti")
    if lone.height:
        request = _request(tables, lone["record"][0])
        raise UsageError(
            f"{request['file']}:{request['line']}: this result has no input line to write; "
            "give the job's input file too, from the same folder"
        )
    is_made_good = ~pl.col("has_succeeded") & pl.col("text").is_in(
        inputs.filter("has_succeeded")["text"].implode()
    )
    chosen = wanted.filter("is_input", ~is_made_good).filter(pl.col("text").is_first_distinct())
    if not chosen.height:
        raise UsageError("each of those lines succeeded when it was sent again, so there is none to write")
    clashes = chosen.filter(pl.col("id").is_duplicated())
    if clashes.height:
        shared = quote(_request(tables, clashes["record"][0])["custom_id"])
        raise UsageError(f"the custom_id {shared} would be there twice; copy each job on its own")

    is_chosen = pl.col("record").is_in(chosen["record"].implode())
    return tables.stream(lambda part: part.with_lines().filter(is_chosen)["text"])
