"""The semantic Lean error dataset: one row a labelled pair of a problem and its Lean statement."""

from collections.abc import Iterator, Mapping

import polars as pl

from jsonl_analytics.loaders.format import (
    EXTRA,
    INT,
    PROVENANCE,
    RECORD,
    STRING,
    Column,
    Findings,
    Format,
    Frames,
    Part,
    Parts,
    Table,
    checker,
    eager,
    finding,
    gather,
    has_most,
    later_repeats,
    text,
)
from jsonl_analytics.loaders.lean_labels import CATEGORIES, CATEGORY_OF_TAG, SOURCES, VERDICTS, mend
from jsonl_analytics.validation.issues import Fault, quote
from jsonl_analytics.validation.ledger import Ledger
from jsonl_analytics.validation.rows import Row, Rules, decode_json

ID = Column(STRING, "The problem's identifier.")
POSITION = Column(INT, "Index in its list, from 0.")

_FIELDS = {
    "id": ID,
    "source": Column(STRING, "The benchmark that the problem comes from."),
    "problem_nl": text("The problem in natural language."),
    "lean_code": text("The Lean statement that is judged."),
    "expected_verdict": Column(STRING, "`YES` if the statement has a semantic error, else `NO`."),
    "error_primary": Column(STRING, "The primary category. Null for a clean problem."),
    "gold_explanation": text("Why the problem has this label."),
}
PROBLEMS = Table("One row a problem.", PROVENANCE | _FIELDS | {"extra": EXTRA})
SECONDARY = Table(
    "One row a secondary category of a problem.",
    {"record": RECORD, "id": ID, "position": POSITION, "category": Column(STRING, "The category.")},
)
TAGS = Table(
    "One row a tag of a problem.",
    {
        "record": RECORD,
        "id": ID,
        "kind": Column(STRING, "`detail` (from `error_tags`) or `meta` (from `meta_tags`)."),
        "position": POSITION,
        "tag": Column(STRING, "The tag."),
        "category": Column(STRING, "The detail tag's own category in the taxonomy, if it has one."),
    },
)


def _mend(row: Row) -> Iterator[Fault]:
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


def _load(ledger: Ledger, _with_children: bool) -> Frames:
    problems: list[tuple[object, ...]] = []
    secondary: list[tuple[object, ...]] = []
    tags: list[tuple[object, ...]] = []
    for record, line, row in ledger.rows():
        problems.append((record, line, *(row[key] for key in _FIELDS), ledger.rules.extra(row)))
        key = record, row["id"]
        secondary += [(*key, *entry) for entry in enumerate(row.get("error_secondary", ()))]
        tags += [
            (*key, "detail", at, tag, CATEGORY_OF_TAG.get(tag)) for at, tag in enumerate(row["error_tags"])
        ]
        tags += [(*key, "meta", at, tag, None) for at, tag in enumerate(row.get("meta_tags", ()))]
    return {
        "problems": PROBLEMS.frame(problems, without=["file"]),
        "secondary_categories": SECONDARY.frame(secondary),
        "tags": TAGS.frame(tags),
    }


def _reconcile(parts: Parts, _assets: Mapping[str, str]) -> Findings:
    keys = gather(parts, lambda part: part["problems"].select(*PROVENANCE, "id", pl.col("lean_code").hash()))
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


def _as_records(part: Part) -> Iterator[tuple[int, Row]]:
    lists = {
        "error_secondary": part["secondary_categories"].select("record", item="category"),
        "error_tags": part["tags"].filter(kind="detail").select("record", item="tag"),
        "meta_tags": part["tags"].filter(kind="meta").select("record", item="tag"),
    }
    items = {key: dict(eager(rows).group_by("record").agg("item").rows()) for key, rows in lists.items()}
    for problem in eager(part["problems"]).iter_rows(named=True):
        row = {key: problem[key] for key in _FIELDS}
        row |= {key: items[key].get(problem["record"], []) for key in lists}
        yield problem["record"], row | decode_json(problem["extra"] or "{}")


def _is_record(row: Row) -> bool:
    return has_most(row, _FIELDS) and "verdict" not in row and "Verdict" not in row


FORMAT = Format(
    name="lean",
    title="Lean errors",
    rules=Rules(checker("lean"), _is_record, _mend),
    tables={"problems": PROBLEMS, "secondary_categories": SECONDARY, "tags": TAGS},
    load=_load,
    reconcile=_reconcile,
    as_records=_as_records,
    holds_gil=True,
)
