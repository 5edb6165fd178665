"""Declares the format `mistral`, of Data Capture extracts."""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from functools import partial

import polars as pl

from jsonl_analytics.comparing.driver import Comparing
from jsonl_analytics.comparing.method import Request
from jsonl_analytics.comparing.runs import ComparedDataset
from jsonl_analytics.core.capabilities import (
    Configurable,
    Effect,
    Exporting,
    Findings,
    OptionTable,
    Pricing,
    Reconciling,
    Redacting,
    Summaries,
    with_cost_columns,
)
from jsonl_analytics.core.declarations import Table, columns_of
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats import options
from jsonl_analytics.formats.traffic import (
    bill_report,
    calls,
    comparison,
    cost,
    cost_notes,
    finetune,
    load,
    report,
    selection,
    usage,
)
from jsonl_analytics.formats.traffic.batch.lines import is_from_google
from jsonl_analytics.formats.traffic.prices import stored
from jsonl_analytics.formats.traffic.reconcile import reconcile
from jsonl_analytics.formats.traffic.shapes import string
from jsonl_analytics.formats.traffic.tables import (
    BODIES,
    COST,
    FILES,
    IS_PARTLY_PRICED,
    MESSAGES,
    PRICES,
    REQUESTS,
    TERMS,
    TOOL_CALLS,
)
from jsonl_analytics.frames import Frames
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.model import Document, Reporting, Section
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.validation.issues import ERRORS, WARNINGS, Fault
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row, Rules
from jsonl_analytics.validation.schema import schema_in
from jsonl_analytics.wording import counted

_ERRORS = {"no_body": "the row has neither request nor response"}
_WARNINGS = {
    "missing_model": "the row names no model",
    "missing_date": "the row has no date",
    "unreadable_date": "the date is ambiguous or unreadable",
    "unusable_count": "a usage count is not a whole number from zero up",
    "missing_response": "the row has no response",
    "unknown_response": "the response fits no known shape",
    "broken_stream": "an event of a streamed response is not JSON",
    "repeated_request": "an earlier row has the same call",
    "missing_asset": "a mapped file is not among the extract's assets",
}
_DAILY_USAGE = (
    columns_of(TERMS, "day") | REQUESTS.columns_named("model", "endpoint") | columns_of(TERMS, *usage.METRICS)
)
_MISTRAL_MODEL = re.compile("[sx]tral", re.IGNORECASE)  # Mistral, Codestral, Mixtral, Pixtral, Voxtral.
_PRICED_AGAIN = "the prices are new, so every request was priced again"


def _read_prices(prices: object) -> pl.DataFrame:
    from jsonl_analytics.formats.traffic.prices.table import read_prices  # Slow to import.

    return read_prices(prices)


class MistralRules(Rules):
    errors, warnings = ERRORS | _ERRORS, WARNINGS | _WARNINGS
    nulling_warnings = (
        *Rules.nulling_warnings,
        *("unreadable_date", "unusable_count", "missing_response", "unknown_response", "broken_stream"),
    )
    stores_floats = False

    def is_record(self, row: Row) -> bool:
        if "request_date" in row:
            return "model" in row or "request" in row or "response" in row
        return "request" in row and ("response" in row or "model" in row) and not is_from_google(row)

    def is_typical(self, row: Row) -> bool:
        """Ask for more than a request and a response, which any server's log has."""
        model = string(row.get("model"))
        if model and ("request_date" in row or _MISTRAL_MODEL.search(model)):
            return "request" in row or "response" in row
        bodies = (row.get("request"), row.get("response"))
        fields = [calls.read_body(body).fields if isinstance(body, str | dict) else {} for body in bodies]
        return calls.is_api_call(*fields)

    def mend(self, row: Row) -> Sequence[Fault]:
        if row.get("request") is None and row.get("response") is None:
            return [Fault("no_body", None, "the row has neither a request nor a response")]
        return ()


class Mistral(Format, Reporting, Comparing, Configurable, Reconciling, Pricing, Exporting, Redacting):
    name, title = "mistral", "Mistral Data Capture"
    rules = MistralRules(schema_in(__package__))
    tables = {
        "requests": REQUESTS,
        "messages": MESSAGES,
        "tool_calls": TOOL_CALLS,
        "files": FILES,
        "bodies": BODIES,
    }
    export_tables = {"daily_usage": Table("One row for each day, model and endpoint.", _DAILY_USAGE)}
    linked_columns = ("thread", "is_repeat")
    repeat_warnings = ("repeated_request",)
    content_columns = {
        "requests": ["request_date", "model", "extra"],
        "bodies": ["raw_request", "raw_response"],
    }
    cost_columns = {"cost": COST, "is_partly_priced": IS_PARTLY_PRICED}
    effects = {
        options.PRICES: Effect(
            cost.with_prices,
            table=OptionTable(
                PRICES, _read_prices, _PRICED_AGAIN, stored.needed_by, stored.is_as_stored, stored.merged
            ),
        ),
        **selection.EFFECTS,
    }
    argument_checks = {"holdout": finetune.share_in}
    compared_as, takes_keys = "mistral", False
    aliases = selection.aliases_in(None)
    asset_table: str | None = "files"
    identifiers = ("custom_id", "key", "conversation_id", "response_id", "previous_response_id", "file_id")
    never_redacted = (
        "model",
        "request_model",
        "response_model",
        "result_file",
        "history_hashes",
        "answer_hashes",
    )
    copies = ("messages", "tool_calls", "system_prompt", "metadata", "error_message")

    def holds_gil(self, start: Chunk, chunk_bytes: int, wanted: Collection[str]) -> bool:
        return True

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        return load.load(ledger, wanted)

    def reconcile(self, tables: Tables, assets: Mapping[str, str]) -> Findings:
        return reconcile(tables, assets)

    def restore(self, part: Part) -> Frames:
        return load.restore(part)

    def until_condition(self, tables: Tables, end: str | date) -> pl.Expr:
        return pl.col("request_date") < selection.end_of(end, selection.zone_of(tables))

    def as_frame(self, tables: Tables) -> pl.LazyFrame:
        return selection.with_zone_column(super().as_frame(tables), tables)

    def with_options_of_frame(self, tables: Tables, rows: pl.LazyFrame) -> Tables:
        return cost.with_costs_of_frame(selection.in_zone_of_frame(tables, rows), rows)

    def priced(self, tables: Tables) -> Tables:
        if cost.prices_of(tables) is None:
            return tables
        for name, column in self.cost_columns.items():
            if self.added_columns.get(name, column).description != column.description:
                raise UsageError(
                    f"a joined column is named {name}, like the prices' own; give it another heading"
                )
        has_the_columns = self.cost_columns.keys() <= self.added_columns.keys()
        return cost.with_cost_column(tables.with_format(with_cost_columns(self)), has_the_columns)

    def cost_notes(self, tables: Tables) -> list[str]:
        if (prices := cost.prices_of(tables)) is None:
            return []
        return [f"{tables.name}: {note}" for note in cost_notes.of_logs(tables, prices)]

    def report(self, tables: Tables, by: By, has_text: bool) -> list[Section]:
        return [report.section(tables, by, has_text)]

    def check_comparison(self, request: Request, candidates: int) -> None:
        comparison.check(request, candidates)

    def compare(self, inputs: Sequence[ComparedDataset], request: Request) -> Document:
        return bill_report.document(comparison.sides_of(inputs, request.runs), request)

    def export_summaries(self, tables: Tables) -> Summaries:
        return {"daily_usage": partial(usage.usage, tables, ["day", "model", "endpoint"])}

    def export_notes(self, tables: Tables) -> list[str]:
        if not tables.counts.warnings["repeated_request"]:
            return []
        repeats = tables.gather(lambda part: part["requests"].select(pl.sum("is_repeat"))).sum().item()
        included = f"the export includes {counted(repeats, 'repeat')} of earlier requests"
        return [f"{tables.name}: {included}; --drop-repeats leaves them out"] if repeats else []
