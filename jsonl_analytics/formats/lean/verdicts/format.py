"""The format `lean-verdicts`: judges' answers about Lean problems."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from jsonl_analytics.comparing.driver import Comparing
from jsonl_analytics.comparing.method import Request
from jsonl_analytics.core.capabilities import Exporting, Findings, Reconciling, Redacting, Summaries
from jsonl_analytics.core.declarations import Table, columns_of
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.format import LeanRules
from jsonl_analytics.formats.lean.verdicts import load, report
from jsonl_analytics.formats.lean.verdicts.report import COUNTS, answer_counts
from jsonl_analytics.formats.lean.verdicts.tables import TERMS, VERDICT_TABLE, VERDICT_TAGS
from jsonl_analytics.frames import Frames
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.model import Reporting, Section
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.validation.issues import Fault
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row, Rules
from jsonl_analytics.validation.schema import schema_in

_WARNINGS = {
    "unreadable_verdict": "the answer is neither YES nor NO",
    "repeated_answer": "the judge has already answered this question",
    "unusable_value": "an optional value was read as null",
}
_ANSWER_COUNTS = VERDICT_TABLE.columns_named("judge", "category") | columns_of(TERMS, *COUNTS)


class VerdictRules(Rules):
    errors, warnings = LeanRules.errors, LeanRules.warnings | _WARNINGS
    nulling_warnings = (*Rules.nulling_warnings, "unreadable_verdict", "unusable_value")
    doubtful_warnings = ("repeated_answer",)
    spreadsheet_headings = "id, category and verdict, or id and error_primary"

    def is_record(self, row: Row) -> bool:
        return load.is_record(row)

    def is_typical(self, row: Row) -> bool:
        return load.is_typical(row)

    def allows_null(self, path: tuple[str, ...]) -> bool:
        """A prediction that is null says that the problem is clean."""
        return super().allows_null(path) or path[0].lower().startswith("pred")

    def mend(self, row: Row) -> Sequence[Fault]:
        return list(load.mend_answer(row))


class LeanVerdicts(Format, Reporting, Comparing, Reconciling, Exporting, Redacting):
    name, title = "lean-verdicts", "Lean verdicts"
    rules = VerdictRules(schema_in(__package__))
    tables = {"verdicts": VERDICT_TABLE, "verdict_tags": VERDICT_TAGS}
    export_tables = {"answer_counts": Table("Answers by judge and category.", _ANSWER_COUNTS)}
    name_column = "judge"
    linked_columns = ("judge", "is_repeat")
    repeat_warnings = ("repeated_answer",)
    identifiers = ("id", "judge")

    def holds_gil(self, start: Chunk, chunk_bytes: int, wanted: Collection[str]) -> bool:
        return True

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        return load.load(ledger)

    def reconcile(self, tables: Tables, assets: Mapping[str, str]) -> Findings:
        return load.reconcile(tables)

    def report(self, tables: Tables, by: By, has_text: bool) -> list[Section]:
        return [report.section(tables, by, has_text)]

    def check_comparison(self, request: Request, candidates: int) -> None:
        raise UsageError("judges are compared by their scores: run score GOLD VERDICTS...")

    def export_summaries(self, tables: Tables) -> Summaries:
        return {"answer_counts": partial(answer_counts, tables, ["judge", "category"])}
