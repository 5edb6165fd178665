"""The format `lean`."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial

from jsonl_analytics.formats.lean import load, report
from jsonl_analytics.formats.lean.analysis import ALIASES, breakdown
from jsonl_analytics.formats.lean.tables import FIELDS, PROBLEMS, SECONDARY, TAGS, TERMS
from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.model import Section
from jsonl_analytics.tables.declarations import SOURCE, Column, Table, columns_of
from jsonl_analytics.tables.findings import Findings
from jsonl_analytics.tables.format import By, Format, Summaries
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.issues import ERRORS, WARNINGS, Fault
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rules import Row, has_most
from jsonl_analytics.validation.schema import schema_in

_ERRORS = {
    "unknown_category": "the category is not one of the six",
    "unknown_verdict": "the verdict is neither YES nor NO",
    "contradictory_verdict": "the verdict contradicts the category",
    "repeated_id": "an earlier problem has this id",
}
_WARNINGS = {
    "mended_label": "a label was mended for case, spaces or hyphens",
    "unknown_source": "the source is not one of the four benchmarks",
    "unknown_tag": "the detail tag is not in the taxonomy",
    "repeated_code": "an earlier problem has the same Lean code",
}
_CATEGORY = columns_of(TERMS, "category")


def _counts(about: str, keys: dict[str, Column]) -> Table:
    counts = columns_of(TERMS, "problems", "total", "share", "share_low", "share_high", "share_of")
    return Table(f"Problems by {about}.", keys | counts)


class Lean(Format):
    name, title = "lean", "Lean errors"
    schema = schema_in(__package__)
    errors, warnings = ERRORS | _ERRORS, WARNINGS | _WARNINGS
    doubtful_warnings = ("repeated_code",)
    tables = {"problems": PROBLEMS, "secondary_categories": SECONDARY, "tags": TAGS, "_source": SOURCE}
    export_tables = {
        "category_counts": _counts("primary category", _CATEGORY),
        "source_category_counts": _counts("source and primary category", PROBLEMS.some("source") | _CATEGORY),
        "category_pair_counts": _counts(
            "primary and secondary category", columns_of(TERMS, "primary_category", "secondary_category")
        ),
        "detail_tag_counts": _counts("detail tag", TAGS.some("category", "tag")),
        "meta_tag_counts": _counts("meta tag", TAGS.some("tag")),
    }
    aliases = ALIASES
    spanning_errors = ("repeated_id",)
    holds_gil = True

    def is_record(self, row: Row) -> bool:
        return has_most(row, FIELDS) and "verdict" not in row and "Verdict" not in row

    def mend(self, row: Row) -> Iterable[Fault]:
        return load.mend_labels(row)

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        return load.load(ledger, wanted)

    def reconcile(self, tables: Tables, assets: Mapping[str, str]) -> Findings:
        return load.repeats(tables)

    def restore(self, part: Part) -> Frames:
        return {"_source": load.source_of_stored(part)}

    def report(self, tables: Tables, by: By, has_text: bool) -> list[Section]:
        return [report.section(tables, by, has_text)]

    def export_summaries(self, tables: Tables) -> Summaries:
        return {
            "category_counts": partial(breakdown, tables),
            "source_category_counts": partial(breakdown, tables, "source"),
            "category_pair_counts": partial(breakdown, tables, of="cooccurrence"),
            "detail_tag_counts": partial(breakdown, tables, of="detail_tag"),
            "meta_tag_counts": partial(breakdown, tables, of="meta_tag"),
        }
