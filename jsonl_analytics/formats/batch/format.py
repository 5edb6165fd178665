"""The format `batch`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import polars as pl

from jsonl_analytics.formats.batch import copying, halves, pairing
from jsonl_analytics.formats.batch.requests import IS_A_LONE_RESULT
from jsonl_analytics.formats.mistral.format import Mistral
from jsonl_analytics.frames import Frames
from jsonl_analytics.tables.declarations import SOURCE
from jsonl_analytics.tables.findings import Findings
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row
from jsonl_analytics.validation.schema import schema_in

_ERRORS = {"repeated_custom_id": "an earlier line of this input file has the same custom_id"}
_WARNINGS = {"repeated_result": "another result has been paired with the input line of this custom_id"}


class Batch(Mistral):
    name, title = "batch", "Batch job"
    schema = schema_in(__package__)
    errors, warnings = {**Mistral.errors, **_ERRORS}, {**Mistral.warnings, **_WARNINGS}
    tables = {**Mistral.tables, **halves.TABLES, "_source": SOURCE}
    row_noun, combines_records = "request", True
    asset_table = None

    def is_record(self, row: Row) -> bool:
        return "custom_id" in row and ("body" in row or "response" in row or "error" in row)

    def is_typical(self, row: Row) -> bool:
        response = row.get("response")
        has_an_envelope = isinstance(response, dict) and ("body" in response or "status_code" in response)
        return has_an_envelope or isinstance(row.get("body"), dict) or bool(row.get("error"))

    def mend(self, row: Row) -> Iterable[Fault]:
        if row.get("body") is None and not halves.is_result(row):
            return [Fault("no_body", None, "the line has no body, response or error")]
        return ()

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        return halves.load(ledger, wanted)

    def combine(self, tables: Tables) -> Tables:
        return pairing.paired(tables)

    def lines_to_combine(self, part: Part) -> pl.LazyFrame:
        if part.export:
            lines = part["requests"].filter(~IS_A_LONE_RESULT).with_columns(is_input=True)
        else:
            lines = part["_halves"].with_columns(answered=False, result_file=pl.lit(None, pl.String))
        return lines.select("file", "is_input", "answered", "result_file", key=pl.col("custom_id").hash())

    def reconcile(self, tables: Tables, assets: Mapping[str, str]) -> Findings:
        found = super().reconcile(tables, {})
        return replace(found, issues=[*found.issues, pairing.issues_of(tables)])

    def copied_lines(self, tables: Tables, keep: str) -> Iterator[pl.Series]:
        return copying.input_lines(tables) if keep == "all" else super().copied_lines(tables, keep)
