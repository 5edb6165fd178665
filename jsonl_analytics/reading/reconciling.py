"""Applies a format's rules that span rows, and gives each part its share of the findings as views."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.core.capabilities import Reconciling
from jsonl_analytics.core.declarations import ISSUES
from jsonl_analytics.core.ingest import count_codes
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.frames import eager


def reconciled(tables: Tables, assets: Mapping[str, str]) -> list[Part]:
    findings, parts = Reconciling.of(tables.format).reconcile(tables, assets), list(tables.parts)
    for table, rows in findings.updates.items():
        for at, own in _by_part(rows, parts).items():
            parts[at] = parts[at].with_view(table, partial(_updated, table, own))
    for table, rows in findings.additions.items():
        if rows.height:
            parts[-1] = parts[-1].with_view(table, partial(_extended, table, rows))
    for table, rows, view in findings.reworks:
        by_part = _by_part(rows, parts)
        parts = [
            part.with_view(table, partial(view, by_part.get(at, rows.clear())))
            for at, part in enumerate(parts)
        ]
    if findings.issues:
        issues = _not_yet_listed(pl.concat(findings.issues, how="vertical_relaxed"), parts)
        for at, own in _by_part(issues, parts).items():
            own = own.with_columns(tables.format.rules.severity(), file=_files_of(own["record"], parts[at]))
            parts[at] = _with_issues(parts[at], own.select(*ISSUES.columns))
    return parts


def _owners(records: pl.Series, parts: list[Part]) -> pl.Series:
    # A part without records has the same first record as the next, and the last of equals is found.
    starts = pl.Series([part.first_record for part in parts])
    return starts.search_sorted(records.cast(pl.Int64), side="right") - 1


def _by_part(rows: pl.DataFrame, parts: list[Part]) -> dict[int, pl.DataFrame]:
    owned = rows.with_columns(_owner=_owners(rows["record"], parts))
    return {at: own for (at,), own in owned.partition_by("_owner", as_dict=True, include_key=False).items()}


def _files_of(records: pl.Series, part: Part) -> pl.Series:
    starts = pl.Series([segment.first_record for segment in part.segments])
    files = pl.Series([segment.file for segment in part.segments])
    return files.gather(starts.search_sorted(records, side="right") - 1)


def _not_yet_listed(issues: pl.DataFrame, parts: list[Part]) -> pl.DataFrame:
    """Without those between two rows of one export, which already lists them."""
    exports = pl.Series([part.export for part in parts], dtype=pl.String)
    earlier = issues["earlier"].fill_null(issues["record"])
    is_listed = exports.gather(_owners(issues["record"], parts)) == exports.gather(_owners(earlier, parts))
    return issues.filter(~is_listed.fill_null(False))


def with_file_issues(part: Part, log: str, issues: pl.DataFrame) -> Part:
    """They have no record, and stand after the issues of this log."""
    next_record = max(segment.end_record for segment in part.segments if segment.file == log)
    part = replace(part, issue_counts=part.issue_counts + count_codes(issues))
    return part.with_view("issues", partial(_inserted, issues, next_record))


def _inserted(issues: pl.DataFrame, next_record: int, part: Part) -> pl.LazyFrame:
    comes_later = (pl.col("record") >= next_record).fill_null(False).cum_max()
    listed = eager(part["issues"])
    return pl.concat([listed.filter(~comes_later), issues, listed.filter(comes_later)]).lazy()


def _with_issues(part: Part, issues: pl.DataFrame) -> Part:
    """An error rejects its record, which takes a format with a `_source` table."""
    part = replace(part, issue_counts=part.issue_counts + count_codes(issues))
    part = part.with_view("issues", partial(_extended, "issues", issues))
    rejected = issues.filter(severity="error").unique("record")
    if not rejected.height:
        return part
    is_rejected = pl.col("record").is_in(rejected["record"].implode())
    part = part.with_view("rejects", partial(_with_source, is_rejected))
    for table in part.format.tables:
        part = part.with_view(table, partial(_filtered, table, ~is_rejected))
    in_file = Counter(rejected["file"])
    return replace(
        part,
        segments=tuple(
            replace(segment, rejected=segment.rejected + in_file[segment.file]) for segment in part.segments
        ),
    )


def _extended(table: str, rows: pl.DataFrame, part: Part) -> pl.LazyFrame:
    return pl.concat([part[table], rows.lazy()]).sort("record", nulls_last=True, maintain_order=True)


def _updated(table: str, rows: pl.DataFrame, part: Part) -> pl.LazyFrame:
    keys = [key for key in ("record", "position") if key in rows]
    both = part[table].join(rows.lazy(), on=keys, how="left", suffix=":new", maintain_order="left")
    values = [pl.coalesce(f"{name}:new", name).alias(name) for name in rows.columns if name not in keys]
    return both.with_columns(values).drop("^.*:new$")


def _filtered(table: str, keep: pl.Expr, part: Part) -> pl.LazyFrame:
    return part[table].filter(keep)


def _with_source(is_rejected: pl.Expr, part: Part) -> pl.LazyFrame:
    return pl.concat([part["rejects"], part["_source"].filter(is_rejected)]).sort("record")
