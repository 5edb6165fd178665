"""Turns a chunk of labelled problems into tables."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache

import polars as pl

from jsonl_analytics.core.declarations import INT, STRING
from jsonl_analytics.core.ingest import source_table
from jsonl_analytics.formats.lean.tables import CATEGORY_OF_TAG, FIELDS, PROBLEMS, SECONDARY, SOURCES, TAGS
from jsonl_analytics.frames import Frames, by_record
from jsonl_analytics.validation.columnar import DecodedLines, Slot
from jsonl_analytics.validation.ledger import Batch, Ledger
from jsonl_analytics.validation.loading import Loader
from jsonl_analytics.validation.schema import schema_in

_CONTRADICTS_ITSELF = (pl.col("expected_verdict") == "YES") == pl.col("error_primary").is_null()


def load(ledger: Ledger, wanted: Collection[str]) -> Frames:
    frames = ProblemLoader().load(ledger)
    if "rejects" not in wanted:
        return frames
    # A repeated id rejects a record later, which then needs its text.
    return frames | {"_source": source_table(ledger, range(ledger.records))}


class ProblemLoader(Loader):
    def root_slot(self) -> Slot:
        return _slot_of_faultless_problems()

    def tables_from_columns(self, decoded: DecodedLines, ledger: Ledger) -> Frames:
        leftovers = decoded.leftovers()
        extras = pl.DataFrame(
            [leftovers.records, list(map(ledger.rules.extra, leftovers.rows))],
            {"record": INT, "extra": STRING},
            orient="col",
        )
        problems = decoded.main.with_columns(line="record")
        problems = problems.hstack(by_record(problems, extras))

        def items_of(key: str, column: str) -> pl.DataFrame:
            no_items = pl.DataFrame(schema={"record": INT, "position": INT, "value": STRING})
            items = decoded.frames.get(self.root_slot().keys[key].name, no_items)
            ids = by_record(items, problems.select("record", "id"))
            return items.select("record", *ids, "position", pl.col("value").alias(column))

        category = pl.col("tag").replace_strict(CATEGORY_OF_TAG, return_dtype=STRING)
        details = items_of("error_tags", "tag").with_columns(kind=pl.lit("detail"), category=category)
        metas = items_of("meta_tags", "tag").with_columns(kind=pl.lit("meta"))
        return {
            "problems": problems,
            "secondary_categories": items_of("error_secondary", "category"),
            "tags": pl.concat([details, metas], how="diagonal"),
        }

    def tables_from_rows(self, batches: Iterable[Batch], ledger: Ledger) -> Frames:
        problems: list[tuple[object, ...]] = []
        secondary: list[tuple[object, ...]] = []
        tags: list[tuple[object, ...]] = []
        for batch in batches:
            for record, line, row in zip(*batch, strict=True):
                problems.append((record, line, *(row[key] for key in FIELDS), ledger.rules.extra(row)))
                key = record, row["id"]
                secondary += [(*key, *entry) for entry in enumerate(row.get("error_secondary", ()))]
                for at, tag in enumerate(row["error_tags"]):
                    tags.append((*key, "detail", at, tag, CATEGORY_OF_TAG.get(tag)))
                tags += [(*key, "meta", at, tag, None) for at, tag in enumerate(row.get("meta_tags", ()))]
        return {
            "problems": PROBLEMS.frame(problems, without=["file"]),
            "secondary_categories": SECONDARY.frame(secondary),
            "tags": TAGS.frame(tags),
        }


@cache
def _slot_of_faultless_problems() -> Slot:
    """Ask for more than the schema does, so that a row that needs a mend or a warning is walked."""
    # Lean's schema is planned as a user's is. That takes the library `referencing`, which is slow to import.
    from jsonl_analytics.formats.custom.schema.documents import documents_of
    from jsonl_analytics.formats.custom.schema.planning import layout_of
    from jsonl_analytics.formats.custom.schema.slots import root_slot

    schema = schema_in(__package__)
    schema["properties"]["source"]["enum"] = SOURCES
    schema["properties"]["error_tags"]["items"]["enum"] = list(CATEGORY_OF_TAG)
    documents = documents_of(schema)
    return replace(root_slot(documents, layout_of(documents)[0]), decline_where=_CONTRADICTS_ITSELF)
