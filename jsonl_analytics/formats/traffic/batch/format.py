"""Declares the format `batch`, whose copy of a log is an input file that can be sent again."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from jsonl_analytics.core.capabilities import Combining, Copies, Findings
from jsonl_analytics.core.declarations import SOURCE
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.traffic.batch import lines, load, pairing, resubmitted
from jsonl_analytics.formats.traffic.format import Mistral, MistralRules
from jsonl_analytics.frames import Frames
from jsonl_analytics.validation.issues import Fault, quote
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row
from jsonl_analytics.validation.schema import schema_in

_ERRORS = {"repeated_custom_id": "an earlier line of this input file has the same custom_id"}
_WARNINGS = {"repeated_result": "another result has been paired with the input line of this custom_id"}


class BatchRules(MistralRules):
    errors, warnings = {**MistralRules.errors, **_ERRORS}, {**MistralRules.warnings, **_WARNINGS}

    def is_record(self, row: Row) -> bool:
        if "custom_id" in row and ("body" in row or "response" in row or "error" in row):
            return True
        return lines.is_from_anthropic(row) or lines.is_from_google(row) or lines.is_a_call_without_an_id(row)

    def is_typical(self, row: Row) -> bool:
        row = lines.in_common_shape(row)
        response = row.get("response")
        has_an_envelope = isinstance(response, dict) and ("body" in response or "status_code" in response)
        return has_an_envelope or isinstance(row.get("body"), dict) or bool(row.get("error"))

    def mend(self, row: Row) -> Sequence[Fault]:
        if row.get("body") is not None or load.is_result(row):
            return ()
        if (line := lines.in_common_shape(row)).get("body") is not None or load.is_result(line):
            return ()
        return [Fault("no_body", None, "the line has no body, response or error")]


class Batch(Mistral, Combining):
    name, title = "batch", "Batch job"
    rules = BatchRules(schema_in(__package__))
    tables = {**Mistral.tables, "_halves": load.HALVES, "_body_issues": load.BODY_ISSUES, "_source": SOURCE}
    row_noun = "request"
    asset_table = None

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        return load.load(ledger, wanted)

    def combine(self, tables: Tables) -> Tables:
        return pairing.paired(tables)

    def lines_of(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        paired = rows.filter(pl.col("result_file").is_not_null(), ~load.IS_A_LONE_RESULT)
        results = paired.select("record", file="result_file", line="result_line")
        return pl.concat([super().lines_of(rows), results])

    def copies_to_add(self, tables: Tables, copies: Copies) -> list[str]:
        return resubmitted.inputs_sent_again(tables, copies)

    def reconcile(self, tables: Tables, assets: Mapping[str, str]) -> Findings:
        findings = super().reconcile(tables, {})
        return replace(findings, issues=[*findings.issues, pairing.issues_of(tables)])

    def copied_lines(self, tables: Tables, keep: str) -> Iterator[pl.Series]:
        return _input_lines(tables) if keep == "all" else super().copied_lines(tables, keep)


def _input_lines(tables: Tables) -> Iterator[pl.Series]:
    """Give each input line once. A line that failed is left out if it succeeded when it was sent again."""
    # One file may have a line without an id several times. Each counts, and those that failed come first.
    occurrence = pl.col("has_succeeded").rank("ordinal").over("file", "text") * ~pl.col("has_an_id")
    every = (
        (tables.unfiltered or tables)
        .gather(_hashed_lines)
        .with_columns(text=pl.struct("text", n=occurrence).hash())
    )
    wanted = every.join(
        tables.gather(lambda part: part["requests"].select("record")),
        on="record",
        how="semi",
        maintain_order="left",
    )
    inputs = every.filter("is_input")

    lone = wanted.filter(~pl.col("is_input")).join(inputs, on="id", how="anti")
    if lone.height:
        request = _first_request(tables, lone)
        raise UsageError(
            f"{request['file']}:{request['line']}: this result has no input line to write; "
            "give the job's input file too, from the same folder"
        )
    successes = inputs.filter("has_succeeded")["text"].implode()
    is_made_good = ~pl.col("has_succeeded") & pl.col("text").is_in(successes)
    chosen = wanted.filter("is_input", ~is_made_good).filter(pl.col("text").is_first_distinct())
    if not chosen.height:
        raise UsageError("each of those lines succeeded when it was sent again, so there is none to write")
    clashes = chosen.filter(pl.col("id").is_duplicated(), "has_an_id")
    if clashes.height:
        shared = quote(_first_request(tables, clashes)["custom_id"])
        raise UsageError(f"the custom_id {shared} would be there twice; copy each job on its own")

    is_chosen = pl.col("record").is_in(chosen["record"].implode())
    return tables.stream(lambda part: _as_input_lines(part).filter(is_chosen)["text"])


def _as_input_lines(part: Part) -> pl.DataFrame:
    """Give each request with the `text` of its input line, which is null if there is none."""
    rows = part.with_lines("custom_id", "file", "line", "result_file", "result_line", "answered", "failed")
    lone = rows.select(load.IS_A_LONE_RESULT).to_series().arg_true()
    echoed = pl.Series(list(map(lines.request_in_result, rows["text"].gather(lone))), dtype=pl.String)
    return rows.with_columns(rows["text"].scatter(lone, echoed))


def _hashed_lines(part: Part) -> pl.LazyFrame:
    return (
        _as_input_lines(part)
        .lazy()
        .select(
            "record",
            pl.col("file").hash(),
            id=pl.when(pl.col("custom_id").is_not_null()).then(pl.col("custom_id").hash()),
            text=pl.col("text").hash(),
            is_input=pl.col("text").is_not_null(),
            has_an_id=pl.col("custom_id").is_not_null() & ~load.HAS_A_MADE_ID,
            has_succeeded=pl.col("answered") & ~pl.col("failed"),
        )
    )


def _first_request(tables: Tables, rows: pl.DataFrame) -> Row:
    return tables.scan("requests").filter(record=rows["record"][0]).collect().row(0, named=True)
