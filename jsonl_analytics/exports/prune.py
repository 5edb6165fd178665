"""Takes records out of the stored parts of an export, with all that rests on them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core import privacy
from jsonl_analytics.core.capabilities import Combining, Reconciling
from jsonl_analytics.core.part import LogSegment, Part, RecordDigest
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.exports.overlap import digest_of_record
from jsonl_analytics.exports.rejects import with_sizes_of_last_rejects
from jsonl_analytics.frames import eager
from jsonl_analytics.reading.reconciling import reconciled

_RECORD = pl.col("record")


class PartMatches(NamedTuple):
    """A prune has chosen these of one part's rows."""

    records: pl.Series
    rows: int
    """The main table had this many rows."""
    undecided: int
    """The test gave null for this many, which stay."""


def matches_in(tables: Tables, test: Callable[[pl.LazyFrame], pl.Series]) -> list[PartMatches]:
    def of_part(part: Part) -> PartMatches:
        rows = part[part.format.main]
        is_chosen = test(rows)
        records = eager(rows.select("record"))["record"].filter(is_chosen)
        return PartMatches(records, len(is_chosen), is_chosen.null_count())

    return list(tables.stream(of_part))


def without_records(tables: Tables, by_part: Sequence[PartMatches]) -> Tables:
    """Take the chosen records out, and apply the rules that span rows to those that are left."""
    if not any(len(matches.records) for matches in by_part):
        return tables
    parts, combined_lines = [], []
    for part, matches in zip(tables.parts, by_part, strict=True):
        if len(matches.records):
            lines = _lines_of(matches.records, part)
            part = _without(matches.records, lines, part)
            if isinstance(tables.format, Combining):
                combined_lines.append(lines)
        parts.append(part)
    left = replace(tables, parts=parts)
    if combined_lines:  # An issue can be about a row's other record, which may lie in any part.
        left = left.with_view("issues", partial(_issues_of_other_lines, pl.concat(combined_lines)))
    return _reconciled_again(left)


def _lines_of(records: pl.Series, part: Part) -> pl.DataFrame:
    rows = part[part.format.main].filter(_RECORD.is_in(records.implode()))
    return eager(Combining.of(part.format).lines_of(rows))


def _without(records: pl.Series, lines: pl.DataFrame, part: Part) -> Part:
    segments = tuple(
        _counted_as_pruned(segment, lines.filter(segment.holds_record()), part) for segment in part.segments
    )
    heights = part.heights | {part.format.main: part.heights[part.format.main] - len(records)}
    heights = {table: rows for table, rows in heights.items() if rows}
    part = replace(part, segments=segments, heights=heights).with_revised(*part.format.public_tables)
    for name, table in part.format.all_tables.items():
        if "record" in table.columns:
            part = part.filtered(name, ~_RECORD.is_in(records.implode()).fill_null(False))
    return part


def _counted_as_pruned(segment: LogSegment, lines: pl.DataFrame, part: Part) -> LogSegment:
    segment = segment.changed(pruned=segment.pruned + lines.height)
    if segment.signature or not lines.height:
        return segment
    last = int(lines["record"][-1])
    return segment.changed(last_pruned=RecordDigest(last, digest_of_record(part, last)))


def _issues_of_other_lines(lines: pl.DataFrame, part: Part) -> pl.LazyFrame:
    issues = part["issues"].join(
        lines.lazy().select("file", "line", is_gone=True).unique(),
        on=["file", "line"],
        how="left",
        maintain_order="left",
    )
    is_kept = pl.col("is_gone").is_null() | _is_of_a_row(part) | (pl.col("severity") == "error")
    return issues.filter(is_kept).drop("is_gone")


def _is_of_a_row(part: Part) -> pl.Expr:
    """Test whether an issue is about a record that has a row in the main table."""
    return _RECORD.is_in(eager(part[part.format.main].select("record"))["record"].implode()).fill_null(False)


def _reconciled_again(tables: Tables) -> Tables:
    """A repeat whose original has gone is the original now, and a thread may have another first call."""
    codes = list(Reconciling.of(tables.format).repeat_warnings)
    if not codes:
        return tables
    unflagged = tables.with_view("issues", partial(_issues_without, codes))
    if "is_repeat" in tables.schema:
        unflagged = unflagged.with_view(tables.format.main, _without_repeat_flags)
    return replace(tables, parts=reconciled(unflagged, {}, unlisted_codes=codes))


def _issues_without(codes: list[str], part: Part) -> pl.LazyFrame:
    return part["issues"].filter(~(pl.col("code").is_in(codes) & _is_of_a_row(part)))


def _without_repeat_flags(part: Part) -> pl.LazyFrame:
    return part[part.format.main].with_columns(is_repeat=False)


def count_rejects_with_text(tables: Tables) -> int:
    has_text = (pl.col("raw_text") != "").sum()
    return int(tables.gather(lambda part: part["rejects"].select(has_text)).to_series().sum())


def without_text_of_rejects(tables: Tables) -> Tables:
    """Blank each rejected line, and what issues quote of any record that has no row to judge it by."""
    segments = tables.stream(lambda part: with_sizes_of_last_rejects(part).segments)
    tables = replace(
        tables,
        parts=[replace(part, segments=noted) for part, noted in zip(tables.parts, segments, strict=True)],
    )
    return tables.with_view("rejects", _blank_rejects).with_view("issues", _blank_issues)


def _blank_rejects(part: Part) -> pl.LazyFrame:
    return part["rejects"].with_columns(raw_text=pl.lit(""), raw_base64=pl.lit(None, pl.String))


def _blank_issues(part: Part) -> pl.LazyFrame:
    issues = eager(part["issues"])
    blank = privacy.issues_without_text(issues, part.format)
    stays = _RECORD.is_null() | _is_of_a_row(part)
    return issues.with_columns(
        pl.when(stays).then(name).otherwise(blank[name]).alias(name) for name in ("field", "message")
    ).lazy()


def with_changes_marked(tables: Tables) -> Tables:
    """Mark the issues and rejects that differ from the stored ones, so that only those are written again."""

    def changed(part: Part) -> list[str]:
        stored = replace(part, views=())
        return [name for name in ("issues", "rejects") if not _same_rows(part[name], stored[name])]

    names = tables.stream(changed)
    return replace(
        tables, parts=[part.with_revised(*of_part) for part, of_part in zip(tables.parts, names, strict=True)]
    )


def _same_rows(one: pl.LazyFrame, other: pl.LazyFrame) -> bool:
    return eager(one.sort(pl.all())).equals(eager(other.sort(pl.all())))
