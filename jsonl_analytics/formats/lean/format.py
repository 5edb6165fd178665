"""The format `lean`: labelled problems."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

import msgspec
import polars as pl

from jsonl_analytics.comparing.driver import Comparing
from jsonl_analytics.comparing.method import Request
from jsonl_analytics.comparing.runs import ComparedDataset, named_apart
from jsonl_analytics.core.capabilities import (
    Exporting,
    Findings,
    Reconciling,
    Redacting,
    Summaries,
    finding,
    later_repeats,
)
from jsonl_analytics.core.declarations import PROVENANCE, SOURCE, Column, Table, columns_of
from jsonl_analytics.core.format import Format, ListKey
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean import agreement, load, report
from jsonl_analytics.formats.lean.analysis import ALIASES, breakdown
from jsonl_analytics.formats.lean.tables import (
    CATEGORIES,
    CATEGORY_OF_TAG,
    FIELDS,
    PROBLEMS,
    SECONDARY,
    SOURCES,
    TAGS,
    TERMS,
    VERDICTS,
    mend,
)
from jsonl_analytics.frames import Frames, eager
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.model import Document, Reporting, Section
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.validation.issues import ERRORS, WARNINGS, Fault, quote
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rows import decode_json
from jsonl_analytics.validation.rules import Row, Rules, has_most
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


class LeanRules(Rules):
    errors, warnings = ERRORS | _ERRORS, WARNINGS | _WARNINGS
    doubtful_warnings = ("repeated_code",)

    def is_record(self, row: Row) -> bool:
        return has_most(row, FIELDS) and "verdict" not in row and "Verdict" not in row

    def mend(self, row: Row) -> Sequence[Fault]:
        return list(_mend_labels(row))


class Lean(Format, Reporting, Comparing, Reconciling, Exporting, Redacting):
    name, title = "lean", "Lean errors"
    rules = LeanRules(schema_in(__package__))
    tables = {"problems": PROBLEMS, "secondary_categories": SECONDARY, "tags": TAGS, "_source": SOURCE}
    export_tables = {
        "category_counts": _counts("primary category", _CATEGORY),
        "source_category_counts": _counts(
            "source and primary category", PROBLEMS.columns_named("source") | _CATEGORY
        ),
        "category_pair_counts": _counts(
            "primary and secondary category", columns_of(TERMS, "primary_category", "secondary_category")
        ),
        "detail_tag_counts": _counts("detail tag", TAGS.columns_named("category", "tag")),
        "meta_tag_counts": _counts("meta tag", TAGS.columns_named("tag")),
    }
    aliases = ALIASES
    list_keys = {
        "tag": ListKey("tags", pl.col("tag")),
        "detail_tag": ListKey("tags", pl.when(kind="detail").then("tag")),
        "meta_tag": ListKey("tags", pl.when(kind="meta").then("tag")),
        "secondary": ListKey("secondary_categories", pl.col("category")),
    }
    list_keys |= {
        "error_tags": list_keys["detail_tag"],
        "meta_tags": list_keys["meta_tag"],
        "error_secondary": list_keys["secondary"],
    }
    spanning_errors = ("repeated_id",)
    repeat_warnings = ("repeated_code",)
    identifiers = ("id",)

    def holds_gil(self, start: Chunk, chunk_bytes: int, wanted: Collection[str]) -> bool:
        return not load.ProblemLoader().is_mostly_proven(start, chunk_bytes)

    def load(self, ledger: Ledger, wanted: Collection[str]) -> Frames:
        return load.load(ledger, wanted)

    def reconcile(self, tables: Tables, assets: Mapping[str, str]) -> Findings:
        return _repeats(tables)

    def restore(self, part: Part) -> Frames:
        return {"_source": _source_of_stored(part)}

    def report(self, tables: Tables, by: By, has_text: bool) -> list[Section]:
        return [report.section(tables, by, has_text)]

    def check_comparison(self, request: Request, candidates: int) -> None:
        names = ("fail_if_worse", "runs", "rank_by", "allow", "on", "lower_is_better", "higher_is_better")
        request.refuse(names, f"the {self.name} format")
        if candidates != 1:
            raise UsageError("compare takes two sets of Lean labels at a time")

    def compare(self, inputs: Sequence[ComparedDataset], request: Request) -> Document:
        old, new = named_apart([labels.tables for labels in inputs])
        return agreement.document(old, new, request.by, request.has_text)

    def export_summaries(self, tables: Tables) -> Summaries:
        return {
            "category_counts": partial(breakdown, tables),
            "source_category_counts": partial(breakdown, tables, "source"),
            "category_pair_counts": partial(breakdown, tables, of="cooccurrence"),
            "detail_tag_counts": partial(breakdown, tables, of="detail_tag"),
            "meta_tag_counts": partial(breakdown, tables, of="meta_tag"),
        }


def _mend_labels(row: Row) -> Iterator[Fault]:
    """A row that is decoded by column never comes here, so `load.py` must decline whatever this faults."""
    for key, known in (("source", SOURCES), ("expected_verdict", VERDICTS), ("error_primary", CATEGORIES)):
        if key in row:
            yield from mend(row, key, known, key)
    for key, labels in (("error_secondary", CATEGORIES), ("error_tags", tuple(CATEGORY_OF_TAG))):
        for at in range(len(row[key]) if isinstance(row.get(key), list) else 0):
            yield from mend(row[key], at, labels, f"{key}[{at}]")
            if key == "error_tags" and isinstance(tag := row[key][at], str) and tag not in labels:
                yield Fault("unknown_tag", f"{key}[{at}]", f"{quote(tag)} is not a tag of the taxonomy")
    if isinstance(source := row.get("source"), str) and source not in SOURCES:
        yield Fault("unknown_source", "source", f"{quote(source)} is none of {', '.join(SOURCES)}")
    verdict, primary = row.get("expected_verdict"), row.get("error_primary", False)
    if (verdict == "YES" and primary is None) or (verdict == "NO" and isinstance(primary, str)):
        message = f"the verdict is {verdict}, but the primary category is {quote(primary)}"
        yield Fault("contradictory_verdict", "expected_verdict", message)


def _repeats(tables: Tables) -> Findings:
    keys = tables.gather(lambda part: part["problems"].select(*PROVENANCE, "id", pl.col("lean_code").hash()))
    ids = later_repeats(keys, "id")
    codes = later_repeats(keys.join(ids, on="record", how="anti", maintain_order="left"), "lean_code")
    id_message = pl.format(
        '"{}" is already the id at {}, which stays', pl.col("id").str.head(60), "earlier_place"
    )
    code_message = pl.format("the problem at {} has the same code", "earlier_place")
    return Findings(
        [
            finding(ids, "repeated_id", "id", id_message),
            finding(codes, "repeated_code", "lean_code", code_message),
        ]
    )


def _source_of_stored(part: Part) -> pl.DataFrame:
    """Write the accepted records anew, as an export has no source text for them."""
    lists = {
        "error_secondary": part["secondary_categories"].select("record", item="category"),
        "error_tags": part["tags"].filter(kind="detail").select("record", item="tag"),
        "meta_tags": part["tags"].filter(kind="meta").select("record", item="tag"),
    }
    items = {key: dict(eager(rows).group_by("record").agg("item").rows()) for key, rows in lists.items()}
    lines: list[tuple[object, ...]] = []
    for problem in eager(part["problems"]).iter_rows(named=True):
        row = {key: problem[key] for key in FIELDS}
        row |= {key: items[key].get(problem["record"], []) for key in lists}
        text = msgspec.json.encode(row | decode_json(problem["extra"] or "{}")).decode() + "\n"
        lines.append((*(problem[key] for key in PROVENANCE), text, None))
    return SOURCE.frame(lines)
