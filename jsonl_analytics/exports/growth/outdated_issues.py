"""Takes back what an export says of a log's cut end or of a file that was not read, once that is mended."""

from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.exports.growth.plan import Growth
from jsonl_analytics.exports.manifest import InputEntry
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.reading.files import File

_CODES_OF_AN_UNREAD_FILE = ("unreadable_log", "skipped_log")
IS_OF_AN_UNREAD_FILE = pl.col("code").is_in(_CODES_OF_AN_UNREAD_FILE)


def remove_issues_of_unread(names: set[str], stored: File) -> None:
    if not names:
        return
    is_outdated = IS_OF_AN_UNREAD_FILE & pl.col("file").is_in(list(names))
    for index, part in enumerate(stored.parts):
        if any(part.issue_counts[code] for code in _CODES_OF_AN_UNREAD_FILE):
            stored.parts[index] = _without(part, "issues", is_outdated)


def remove_cut_end(growth: Growth, stored: list[File]) -> None:
    entry = growth.entry
    parts, share_index = _parts_holding(entry, stored)
    for index, part in enumerate(parts):
        if part.issue_counts["cut_file"]:
            is_about_the_cut = (pl.col("code") == "cut_file") & (pl.col("file") == entry.file)
            parts[index] = _without(part, "issues", is_about_the_cut)
        last = entry.end_record - 1
        if growth.replaces_last_record and part.first_record <= last < part.end_record:
            parts[index] = _without_reject(parts[index], share_index, last)


def _parts_holding(entry: InputEntry, stored: list[File]) -> tuple[list[Part], int]:
    """With the index of its share in them. A small file may lie in the part of an earlier one."""
    position = next(at for at, file in enumerate(stored) if file.addition == entry.addition)
    owner = max(at for at in range(position + 1) if stored[at].parts)
    return stored[owner].parts, position - owner


def _without_reject(part: Part, at: int, record: int) -> Part:
    shares = list(part.shares)
    own = shares[at]
    is_last = at == len(shares) - 1
    shares[at] = own._replace(
        records=own.records - 1, rejected=own.rejected - 1, gap=0 if is_last else own.gap + 1
    )
    for table in ("issues", "rejects"):
        part = _without(part, table, pl.col("record").eq_missing(record))
    return replace(part, shares=tuple(shares))


def _without(part: Part, table: str, is_gone: pl.Expr) -> Part:
    part = replace(part, revised=part.revised | {table})
    return part.with_view(table, partial(_remaining, table, is_gone))


def _remaining(table: str, is_gone: pl.Expr, part: Part) -> pl.LazyFrame:
    return part[table].filter(~is_gone)
