"""The format `lmchallenge`: a language model's results on a text, one token to a line."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.comparing.driver import Comparing
from jsonl_analytics.comparing.method import Request
from jsonl_analytics.comparing.runs import ComparedDataset, key_and_baseline, key_of_runs, runs_of
from jsonl_analytics.core.capabilities import (
    Configurable,
    Effect,
    Exporting,
    Findings,
    Preparing,
    Reconciling,
    Redacting,
    Summaries,
)
from jsonl_analytics.core.declarations import PROVENANCE, Table, columns_of
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lmchallenge import (
    comparison,
    definitions,
    load,
    metrics,
    report,
    reranking,
    selection,
)
from jsonl_analytics.formats.lmchallenge.definitions import ALIASES
from jsonl_analytics.formats.lmchallenge.load import order_across_chunks
from jsonl_analytics.formats.lmchallenge.pairing import name_of_single_run
from jsonl_analytics.formats.lmchallenge.redaction import without_split_details
from jsonl_analytics.formats.lmchallenge.selection import marked_lines
from jsonl_analytics.formats.lmchallenge.tables import (
    CANDIDATES,
    COMPLETIONS,
    CONTESTS,
    EDGES,
    RIVALS,
    TERMS,
    TOKENS,
)
from jsonl_analytics.formats.options import COMPLETION_CHOICES, SELECT
from jsonl_analytics.frames import Frames
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.model import Reporting, Section
from jsonl_analytics.validation.issues import WARNINGS
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Rules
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


class LmChallengeRules(Rules):
    warnings = WARNINGS | _WARNINGS
    doubtful_warnings = ("positive_logp",)


class LmChallenge(Format, Reporting, Comparing, Configurable, Reconciling, Preparing, Exporting, Redacting):
    name, title = "lmchallenge", "LM Challenge"
    rules = LmChallengeRules(schema_in(__package__))
    tables = {
        "tokens": TOKENS,
        "completions": COMPLETIONS,
        "candidates": CANDIDATES,
        "_contests": CONTESTS,
        "_rivals": RIVALS,
        "_edges": EDGES,
    }
    export_tables = {
        "token_outcomes": definitions.TOKEN_OUTCOMES,
        "run_metrics": Table(
            "One row a run. Null where it lacks the challenge.", TOKENS.columns_named("run") | _METRICS
        ),
        "user_metrics": Table(
            "One row a user of a run.", TOKENS.columns_named("run", "user_id") | _METRICS_OF_A_USER
        ),
    }
    content_columns = {
        "tokens": ["user_id", "message", "token", "character", "target", "logp", "verbatim", "extra"],
        "completions": [name for name in COMPLETIONS.columns if name not in PROVENANCE],
        "candidates": [name for name in CANDIDATES.columns if name not in PROVENANCE],
    }
    effects = {
        SELECT: Effect(selection.select, check=selection.check_patterns),
        COMPLETION_CHOICES: Effect(selection.with_completion_choices),
    }
    argument_checks = {
        "fail_if_worse": comparison.tolerances_of,
        "rank_by": comparison.lead_named,
    }
    aliases = ALIASES
    prepared_columns = ("correct_after", "correct_heldout")
    selection_column = "selected"
    name_column = "run"
    has_separate_runs = True
    takes_keys = False
    identifiers = ("user_id", "user")
    never_redacted = ("run",)
    copies = ("completions", "candidates", "verbatim")

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        return load.load(ledger, wanted)

    def reconcile(self, tables: Tables, assets: Mapping[str, str]) -> Findings:
        return order_across_chunks(tables)

    def restore(self, part: Part) -> Frames:
        return load.restore(part)

    def prepare(self, tables: Tables) -> Tables:
        return reranking.fitted(tables)

    def report(self, tables: Tables, by: By, has_text: bool) -> list[Section]:
        return report.sections(tables, by, has_text)

    def comparison_method(
        self, inputs: Sequence[ComparedDataset], request: Request
    ) -> comparison.PairedTokens:
        if request.runs is None:
            name_of_single_run(inputs[0].tables, "baseline")  # Its refusal knows whether files are shards.
        else:
            inputs = [_with_order_rechecked(log, request.runs) for log in inputs]
        return comparison.PairedTokens(runs_of(inputs, request.runs), request)

    def export_rows(self, part: Part) -> dict[str, pl.LazyFrame]:
        return {"token_outcomes": definitions.token_outcomes(part)}

    def export_summaries(self, tables: Tables) -> Summaries:
        return {
            "run_metrics": partial(metrics.metrics, tables),
            "user_metrics": partial(metrics.metrics, tables, "user"),
        }

    def without_details_that_span_rows(self, tables: Tables) -> tuple[Tables, Counter[str]]:
        return without_split_details(tables)

    def copied_lines(self, tables: Tables, keep: str) -> Iterator[pl.Series]:
        return marked_lines(tables, keep)


def _with_order_rechecked(log: ComparedDataset, split: str) -> ComparedDataset:
    key = key_of_runs(key_and_baseline(split)[0], log.tables)
    parts = [part for file in log.tables.runs() for part in load.with_order_checked_by(key, file).parts]
    return log._replace(tables=replace(log.tables, parts=parts))
