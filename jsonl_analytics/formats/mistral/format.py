"""The format `mistral`."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import partial

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.mistral import finetune, load, periods, report
from jsonl_analytics.formats.mistral.analysis import cost, usage
from jsonl_analytics.formats.mistral.bodies import calls
from jsonl_analytics.formats.mistral.bodies.body import read_body
from jsonl_analytics.formats.mistral.bodies.shapes import string
from jsonl_analytics.formats.mistral.reconcile import reconcile
from jsonl_analytics.formats.mistral.tables import (
    BODIES,
    COST,
    FILES,
    MESSAGES,
    PRICES,
    REQUESTS,
    TERMS,
    TOOL_CALLS,
)
from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.model import Section
from jsonl_analytics.tables.declarations import Table, columns_of
from jsonl_analytics.tables.findings import Findings
from jsonl_analytics.tables.format import By, Format, Option, Summaries
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.issues import ERRORS, WARNINGS, Fault
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row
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
    columns_of(TERMS, "day") | REQUESTS.some("model", "endpoint") | columns_of(TERMS, *usage.METRICS)
)
_MISTRAL_MODEL = re.compile("[sx]tral", re.IGNORECASE)  # Mistral, Codestral, Mixtral, Pixtral, Voxtral.


def read_prices(prices: object) -> pl.DataFrame | None:
    if prices is None:
        return None
    from jsonl_analytics.formats.mistral.prices.table import price_table  # Slow to import.

    return price_table(prices)


def _with_prices(tables: Tables, prices: object) -> Tables:
    return tables.with_fact("prices", read_prices(prices))


class Mistral(Format):
    name, title = "mistral", "Mistral Data Capture"
    schema = schema_in(__package__)
    errors, warnings = ERRORS | _ERRORS, WARNINGS | _WARNINGS
    nulling_warnings = (
        *Format.nulling_warnings,
        *("unreadable_date", "unusable_count", "missing_response", "unknown_response", "broken_stream"),
    )
    tables = {
        "requests": REQUESTS,
        "messages": MESSAGES,
        "tool_calls": TOOL_CALLS,
        "files": FILES,
        "bodies": BODIES,
    }
    export_tables = {"daily_usage": Table("One row for each day, model and endpoint.", _DAILY_USAGE)}
    fact_tables = {"prices": PRICES}
    linked_columns = ("thread",)
    options = {
        "drop_repeats": Option("dropping repeats", lambda tables, _: usage.drop_repeats(tables)),
        "prices": Option("a price table", _with_prices, changes_rows=False),
        "tz": Option("a time zone", periods.in_zone, changes_rows=False),
        "since": Option("a range of dates", periods.since, combine=periods.later_start),
        "until": Option("a range of dates", periods.until, combine=periods.earlier_end),
        "model": Option("choosing a model", periods.of_models, combine=periods.models_of_both),
    }
    option_checks = {
        "tz": periods.zone_named,
        "since": periods.start_of,
        "until": periods.start_of,
        "holdout": finetune.share_in,
    }
    aliases = periods.aliases_in(None)
    asset_table: str | None = "files"
    holds_gil = True
    stores_floats = False

    def is_record(self, row: Row) -> bool:
        if "request_date" in row:
            return "model" in row or "request" in row or "response" in row
        return "request" in row and ("response" in row or "model" in row)

    def is_typical(self, row: Row) -> bool:
        """Any server's log has a request and a response."""
        model = string(row.get("model"))
        if model and ("request_date" in row or _MISTRAL_MODEL.search(model)):
            return "request" in row or "response" in row
        return calls.is_api_call(_fields_of(row.get("request")), _fields_of(row.get("response")))

    def mend(self, row: Row) -> Iterable[Fault]:
        if row.get("request") is None and row.get("response") is None:
            return [Fault("no_body", None, "the row has neither a request nor a response")]
        return ()

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        return load.load(ledger, wanted)

    def reconcile(self, tables: Tables, assets: Mapping[str, str]) -> Findings:
        return reconcile(tables, assets)

    def restore(self, part: Part) -> Frames:
        return load.restore(part)

    def as_frame(self, tables: Tables) -> pl.LazyFrame:
        return periods.with_zone_column(super().as_frame(tables), tables)

    def with_facts_of_frame(self, tables: Tables, rows: pl.LazyFrame) -> Tables:
        if zone := periods.zone_of_frame(rows):
            tables = periods.in_zone(tables, zone)
        return tables.with_fact("prices", cost.prices_of_frame(rows.collect_schema()))

    def content_columns(self) -> dict[str, list[str]]:
        return {"requests": ["request_date", "model", "extra"], "bodies": ["raw_request", "raw_response"]}

    def as_exported(self, tables: Tables) -> Tables:
        if tables.facts.get("prices") is None:
            return tables
        if self.added_columns.get("cost", COST).description != COST.description:
            raise UsageError("a joined column is named cost, as the prices' own is; give it another heading")
        return cost.in_requests(tables.with_format(self.with_optional_columns()))

    def notes_on_added_columns(self, tables: Tables) -> list[str]:
        prices = tables.facts.get("prices")
        return (
            [] if prices is None else [f"{tables.name}: {note}" for note in report.cost_notes(tables, prices)]
        )

    def with_optional_columns(self) -> Format:
        return self if "cost" in self.added_columns else self.with_columns({"cost": COST})

    def report(self, tables: Tables, by: By, has_text: bool) -> list[Section]:
        return [report.section(tables, by, has_text)]

    def export_summaries(self, tables: Tables) -> Summaries:
        keys = ["day", "model", "endpoint"]
        return {"daily_usage": partial(usage.usage, tables, keys, tables.facts.get("prices"))}

    def export_notes(self, tables: Tables) -> list[str]:
        if not tables.counts.warnings["repeated_request"] or not (repeats := usage.repeat_count(tables)):
            return []
        included = f"the export includes {counted(repeats, 'repeat')} of earlier requests"
        return [f"{tables.name}: {included}; --drop-repeats leaves them out"]


def _fields_of(body: object) -> Row:
    return read_body(body, "", []).fields if isinstance(body, str | dict) else {}
