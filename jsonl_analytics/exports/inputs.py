"""Which log gave which records: the manifest's entries, and the table `inputs`."""

from collections.abc import Iterable, Mapping
from datetime import datetime

import polars as pl

from jsonl_analytics.exports.manifest import Group, InputEntry
from jsonl_analytics.tables.declarations import INT, PROVENANCE, STRING, TIME, Column, Table, text
from jsonl_analytics.tables.part import Share
from jsonl_analytics.tables.tables import Tables

NAME = "inputs"
INPUTS = Table(
    "One row a log, and another for each time that it had grown.",
    {
        "file": PROVENANCE["file"],
        "name": Column(STRING, "Its short name. For an LM Challenge log, that of its run."),
        "format": Column(STRING, "Its format."),
        "first_record": Column(INT, "The first `record` that it gave, in the tables of its format."),
        "last_record": Column(INT, "The last. Those between are its own too."),
        "records": Column(INT, "How many it gave, with those that were rejected or that a setting left out."),
        "rejected": Column(INT, "How many of them were rejected."),
        "first_line": Column(INT, "The line at which reading began: 1, unless the log had grown."),
        "added_at": Column(TIME, "When it went into an export. Null if that was of format version 1."),
        "digest": text("Of its text, by which it is known again. Null for format version 1."),
    },
)


def entries_of(tables: Tables, groups: Mapping[int, Group], now: datetime | None) -> list[InputEntry]:
    """`groups` goes by the index of each group's first part."""
    entries: list[InputEntry] = []
    previous = None
    for at, part in enumerate(tables.parts):
        for first_record, share in part.numbered_shares():
            if (share.file, share.short_name, share.addition) != previous:
                added_at = share.addition.time if part.export else now
                entries.append(_empty_entry(share, tables.format.name, first_record, added_at))
            previous = share.file, share.short_name, share.addition
            entries[-1].records += share.records
            entries[-1].rejected += share.rejected
        if at in groups:
            first_file = entries[-len(part.shares)]
            first_file.groups.append(groups[at])
    return entries


def _empty_entry(share: Share, format: str, first_record: int, added_at: datetime | None) -> InputEntry:
    return InputEntry(
        share.file,
        share.origin,
        share.short_name,
        format,
        first_record,
        records=0,
        rejected=0,
        groups=[],
        log=share.addition.log,
        signature=share.addition.signature,
        first_line=share.addition.first_line,
        added_at=added_at,
    )


def table_of(entries: Iterable[InputEntry]) -> pl.DataFrame:
    rows: list[tuple[object, ...]] = []
    for own in entries:
        span = (own.first_record, own.end_record - 1) if own.records else (None, None)
        digest = own.signature.whole.digest if own.signature else None
        counts = own.records, own.rejected, own.first_line
        rows.append((own.file, own.name, own.format, *span, *counts, own.added_at, digest))
    return INPUTS.frame(rows)
