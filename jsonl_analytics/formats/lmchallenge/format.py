"""The format `lmchallenge`."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial

import polars as pl

from jsonl_analytics.formats.lmchallenge import load, report
from jsonl_analytics.formats.lmchallenge.analysis import (
    gate,
    metrics,
    outcomes,
    ranking,
    reranking,
    selection,
)
from jsonl_analytics.formats.lmchallenge.analysis.definitions import ALIASES
from jsonl_analytics.formats.lmchallenge.copying import marked_lines
from jsonl_analytics.formats.lmchallenge.order import order_across_chunks
from jsonl_analytics.formats.lmchallenge.tables import (
    CANDIDATES,
    COMPLETIONS,
    CONTESTS,
    EDGES,
    RIVALS,
    TERMS,
    TOKENS,
)
from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.model import Section
from jsonl_analytics.tables.declarations import Table, columns_of
from jsonl_analytics.tables.findings import Findings
from jsonl_analytics.tables.format import By, Format, Option, Summaries
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.issues import WARNINGS
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.schema import schema_in

_WARNINGS = {
    "positive_logp": "a log probability is above zero",
    "target_not_in_results": "the target is not among the candidates",
    "out_of_order": "the row does not come after its user's previous row",
}
_METRICS = columns_of(TERMS, *metrics.METRICS)
_METRICS_OF_A_USER = _METRICS | {
    name: _METRICS[name]._replace(is_digest=True) for name in metrics.FINGERPRINTS
}


class LmChallenge(Format):
    name, title = "lmchallenge", "LM Challenge"
    schema = schema_in(__package__)
    warnings = WARNINGS | _WARNINGS
    doubtful_warnings = ("positive_logp",)
    tables = {
        "tokens": TOKENS,
        "completions": COMPLETIONS,
        "candidates": CANDIDATES,
        "_contests": CONTESTS,
        "_rivals": RIVALS,
        "_edges": EDGES,
    }
    export_tables = {
        "token_outcomes": outcomes.TOKEN_OUTCOMES,
        "run_metrics": Table(
            "One row a run. Null where it lacks the challenge.", TOKENS.some("run") | _METRICS
        ),
        "user_metrics": Table("One row a user of a run.", TOKENS.some("run", "user_id") | _METRICS_OF_A_USER),
    }
    options = {
        "select": Option("selection", selection.select, is_text=True),
        "completion_choices": Option(
            "the number of completion choices", selection.with_completion_choices, changes_rows=False
        ),
    }
    option_checks = {
        "select": selection.check_patterns,
        "fail_if_worse": gate.tolerances_of,
        "rank_by": ranking.check_metric,
    }
    aliases = ALIASES
    prepared_columns = ("correct_after", "correct_heldout")
    selection_column = "selected"
    name_column = "run"
    has_separate_runs = True

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        return load.load(ledger, wanted)

    def reconcile(self, tables: Tables, assets: Mapping[str, str]) -> Findings:
        return order_across_chunks(tables)

    def restore(self, part: Part) -> Frames:
        return load.restore(part)

    def prepare(self, tables: Tables) -> Tables:
        return reranking.fitted(tables)

    def content_columns(self) -> dict[str, list[str]]:
        logged = ["user_id", "message", "token", "character", "target", "logp", "verbatim", "extra"]
        return super().content_columns() | {"tokens": logged}

    def report(self, tables: Tables, by: By, has_text: bool) -> list[Section]:
        return report.sections(tables, by, has_text)

    def export_rows(self, part: Part) -> dict[str, pl.LazyFrame]:
        return {"token_outcomes": outcomes.token_outcomes(part)}

    def export_summaries(self, tables: Tables) -> Summaries:
        return {
            "run_metrics": partial(metrics.metrics, tables),
            "user_metrics": partial(metrics.metrics, tables, "user"),
        }

    def copied_lines(self, tables: Tables, keep: str) -> Iterator[pl.Series]:
        return marked_lines(tables, keep)
