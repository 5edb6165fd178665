"""Adds to the parts, as views, what no single chunk can tell: findings that span rows, and files' faults."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.core.capabilities import Reconciling
from jsonl_analytics.core.declarations import ISSUES
from jsonl_analytics.core.ingest import count_codes
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.frames import eager, spans_of


def reconciled(run: Tables, assets: Mapping[str, str], unlisted_codes: Collection[str] = ()) -> list[Part]:
    """An export lists the issues between its own rows already, apart from those with `unlisted_codes`."""
    findings, parts = Reconciling.of(run.format).reconcile(run, assets), list(run.parts)
    for table, updates in findings.updates.items():
        for at, rows in _by_part(updates, parts).items():
            parts[at] = parts[at].with_view(table, partial(_updated, table, rows))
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
        issues = pl.concat(findings.issues, how="vertical_relaxed")
        issues = issues.filter(
            ~_is_within_an_export(issues, parts) | pl.col("code").is_in(list(unlisted_codes))
        )
        for at, rows in _by_part(issues, parts).items():
            parts[at] = _with_issues(parts[at], rows)
    return parts


def _by_part(rows: pl.DataFrame, parts: list[Part]) -> dict[int, pl.DataFrame]:
    placed = rows.with_columns(_part=spans_of(rows["record"], [part.first_record for part in parts]))
    return {
        at: group for (at,), group in placed.partition_by("_part", as_dict=True, include_key=False).items()
    }


def _is_within_an_export(issues: pl.DataFrame, parts: list[Part]) -> pl.Series:
    exports = pl.Series([part.export for part in parts], dtype=pl.String)
    starts = [part.first_record for part in parts]
    later, earlier = issues["record"], issues["earlier"].fill_null(issues["record"])
    is_within = exports.gather(spans_of(later, starts)) == exports.gather(spans_of(earlier, starts))
    return is_within.fill_null(False)


def _with_issues(part: Part, issues: pl.DataFrame) -> Part:
    """Add issues about the part's records. An error rejects its record, which takes a `_source` table."""
    files = pl.Series([segment.file for segment in part.segments])
    files = files.gather(spans_of(issues["record"], [segment.first_record for segment in part.segments]))
    issues = issues.with_columns(part.format.rules.severity(), file=files).select(*ISSUES.columns)
    part = replace(part, issue_counts=part.issue_counts + count_codes(issues))
    part = part.with_view("issues", partial(_extended, "issues", issues))
    rejected = issues.filter(severity="error").unique("record")
    if not rejected.height:
        return part
    is_rejected = pl.col("record").is_in(rejected["record"].implode())
    part = part.with_view("rejects", partial(_with_source, is_rejected))
    for table in part.format.tables:
        part = part.filtered(table, ~is_rejected)
    in_file = Counter(rejected["file"])
    segments = (
        segment.changed(rejected=segment.rejected + in_file[segment.file]) for segment in part.segments
    )
    return replace(part, segments=tuple(segments))


def _extended(table: str, rows: pl.DataFrame, part: Part) -> pl.LazyFrame:
    return pl.concat([part[table], rows.lazy()]).sort("record", nulls_last=True, maintain_order=True)


def _updated(table: str, rows: pl.DataFrame, part: Part) -> pl.LazyFrame:
    keys = [key for key in ("record", "position") if key in rows]
    both = part[table].join(rows.lazy(), on=keys, how="left", suffix=":new", maintain_order="left")
    values = [pl.coalesce(f"{name}:new", name).alias(name) for name in rows.columns if name not in keys]
    return both.with_columns(values).drop("^.*:new$")


def _with_source(is_rejected: pl.Expr, part: Part) -> pl.LazyFrame:
    return pl.concat([part["rejects"], part["_source"].filter(is_rejected)]).sort("record")


def with_file_issues(parts: list[Part], by_log: Mapping[str, list[dict[str, str]]]) -> list[Part]:
    """Add issues about whole files. They have no record, and stand after the other issues of their log."""
    parts = list(parts)
    last_part_of = {segment.file: at for at, part in enumerate(parts) for segment in part.segments}
    for log in (log for log in by_log if log in last_part_of):
        part = parts[last_part_of[log]]
        issues = pl.DataFrame(by_log[log], ISSUES.schema).with_columns(part.format.rules.severity())
        next_record = max(segment.end_record for segment in part.segments if segment.file == log)
        part = replace(part, issue_counts=part.issue_counts + count_codes(issues))
        parts[last_part_of[log]] = part.with_view("issues", partial(_inserted, issues, next_record))
    return parts


def _inserted(issues: pl.DataFrame, next_record: int, part: Part) -> pl.LazyFrame:
    comes_later = (pl.col("record") >= next_record).fill_null(False).cum_max()
    listed = eager(part["issues"])
    return pl.concat([listed.filter(~comes_later), issues, listed.filter(comes_later)]).lazy()
