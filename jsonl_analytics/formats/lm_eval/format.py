"""Declares the format `lm-eval`, in which a run is the folder of one model."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import PurePath

import polars as pl

from jsonl_analytics.comparing.driver import Comparing
from jsonl_analytics.comparing.method import Request
from jsonl_analytics.comparing.runs import ComparedDataset
from jsonl_analytics.core.capabilities import (
    Combining,
    Configurable,
    Copies,
    Effect,
    Exporting,
    Reconciling,
    Redacting,
    Summaries,
)
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats import options
from jsonl_analytics.formats.lm_eval import linking, load, names, report
from jsonl_analytics.formats.lm_eval.comparison import PairedTasks, runs_to_compare
from jsonl_analytics.formats.lm_eval.scores import scores_of_run
from jsonl_analytics.formats.lm_eval.tables import RESPONSES, RESULTS, SAMPLE_METRICS, SAMPLES, SCORES
from jsonl_analytics.frames import Frames
from jsonl_analytics.query.grouping import By, Keys
from jsonl_analytics.reporting.model import Reporting, Section
from jsonl_analytics.run_names import without_endings
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.validation.issues import ERRORS
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row, Rules
from jsonl_analytics.validation.schema import schema_in


class LmEvalRules(Rules):
    errors = ERRORS | linking.CONTRADICTIONS
    contradictions = tuple(linking.CONTRADICTIONS)
    file_names = names.RESULTS_FILE
    stores_floats = False

    def is_record(self, row: Row) -> bool:
        return ("doc_id" in row and ("resps" in row or "filtered_resps" in row)) or load.is_a_results_file(
            row
        )


def _averaged_by_task(tables: Tables, key: str) -> Tables:
    if key != "task":
        raise UsageError(f"--macro {key}: in the lm-eval format, the average is always over the tasks")
    return tables


class LmEval(Format, Reporting, Comparing, Configurable, Combining, Reconciling, Exporting, Redacting):
    name, title = "lm-eval", "lm-evaluation-harness"
    rules = LmEvalRules(schema_in(__package__))
    tables = {
        "samples": SAMPLES,
        "sample_metrics": SAMPLE_METRICS,
        "responses": RESPONSES,
        "results": RESULTS,
    }
    export_tables = {"scores": SCORES}
    effects = {options.MACRO: Effect(_averaged_by_task)}
    linked_columns = ("task", "filter", "is_latest")
    name_column = "run"
    has_separate_runs = True
    row_noun = "sample"
    never_redacted = ("run", "task", "filter", "metric", "model", "members")

    def path_of_run(self, file: PurePath) -> PurePath:
        return names.path_of_run(file)

    def holds_gil(self, start: Chunk, chunk_bytes: int, wanted: Collection[str]) -> bool:
        return True

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        return load.load(ledger, wanted)

    def combine(self, tables: Tables) -> Tables:
        return linking.linked(tables)

    def copies_to_add(self, tables: Tables, copies: Copies) -> list[str]:
        """Another model, or another evaluation, may well write the same samples."""
        return [
            copy for copy, original in copies.originals.items() if _last_names(copy) != _last_names(original)
        ]

    def report(self, tables: Tables, by: By, has_text: bool) -> list[Section]:
        return [report.section(tables, by, has_text)]

    def check_comparison(self, request: Request, candidates: int) -> None:
        if request.on:
            raise UsageError("--on does not apply to the lm-eval format, whose samples are paired by doc_id")

    def comparison_method(self, inputs: Sequence[ComparedDataset], request: Request) -> PairedTasks:
        return PairedTasks(runs_to_compare(inputs, request.runs), request)

    def export_summaries(self, tables: Tables) -> Summaries:
        return {"scores": partial(scores, tables, None)}


def scores(tables: Tables, by: By) -> pl.DataFrame:
    keys = Keys.of(report.further_keys(by), tables)
    return keys.labelled(
        pl.concat(scores_of_run(run, keys).of_one_run(run.name, keys.names) for run in tables.runs())
    )


def _last_names(file: str) -> tuple[str, str]:
    path = PurePath(file)
    return names.path_of_run(path).name, without_endings(path.name)
