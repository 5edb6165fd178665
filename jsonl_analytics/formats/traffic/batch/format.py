"""Declares the format `batch`, whose copy of a log is an input file that can be sent again."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from jsonl_analytics.core.capabilities import Combining, Copies, Findings
from jsonl_analytics.core.declarations import SOURCE
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.traffic.batch import load, pairing, resubmitted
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
        return "custom_id" in row and ("body" in row or "response" in row or "error" in row)

    def is_typical(self, row: Row) -> bool:
        response = row.get("response")
        has_an_envelope = isinstance(response, dict) and ("body" in response or "status_code" in response)
        return has_an_envelope or isinstance(row.get("body"), dict) or bool(row.get("error"))

    def mend(self, row: Row) -> Sequence[Fault]:
        if row.get("body") is None and not load.is_result(row):
            return [Fault("no_body", None, "the line has no body, response or error")]
        return ()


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

    def copies_to_add(self, tables: Tables, copies: Copies) -> list[str]:
        return resubmitted.inputs_sent_again(tables, copies)

    def reconcile(self, tables: Tables, assets: Mapping[str, str]) -> Findings:
        findings = super().reconcile(tables, {})
        return replace(findings, issues=[*findings.issues, pairing.issues_of(tables)])

    def copied_lines(self, tables: Tables, keep: str) -> Iterator[pl.Series]:
        return _input_lines(tables) if keep == "all" else super().copied_lines(tables, keep)


def _input_lines(tables: Tables) -> Iterator[pl.Series]:
    """Give each input line once. A line that failed is left out if it succeeded when it was sent again."""
    wanted = tables.gather(_hashed_lines)
    inputs = (tables.unfiltered.gather(_hashed_lines) if tables.unfiltered else wanted).filter("is_input")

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
    clashes = chosen.filter(pl.col("id").is_duplicated())
    if clashes.height:
        shared = quote(_first_request(tables, clashes)["custom_id"])
        raise UsageError(f"the custom_id {shared} would be there twice; copy each job on its own")

    is_chosen = pl.col("record").is_in(chosen["record"].implode())
    return tables.stream(lambda part: part.with_lines().filter(is_chosen)["text"])


def _hashed_lines(part: Part) -> pl.LazyFrame:
    lines = part.with_lines("custom_id", "file", "line", "result_file", "result_line", "answered", "failed")
    return lines.lazy().select(
        "record",
        id=pl.col("custom_id").hash(),
        text=pl.col("text").hash(),
        is_input=~load.IS_A_LONE_RESULT,
        has_succeeded=pl.col("answered") & ~pl.col("failed"),
    )


def _first_request(tables: Tables, lines: pl.DataFrame) -> Row:
    return tables.scan("requests").filter(record=lines["record"][0]).collect().row(0, named=True)
