"""Tells how far a new log repeats a stored one by comparing their records, where their texts cannot tell.

An export of format version 1 has no signatures, and no export has one for an earlier state of a log.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from typing import NamedTuple

import polars as pl
from xxhash import xxh3_64_hexdigest

from jsonl_analytics.core.capabilities import Exporting, Preparing, Reconciling
from jsonl_analytics.core.declarations import PROVENANCE
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.core.tables import Tables, task_on
from jsonl_analytics.frames import eager
from jsonl_analytics.running.runners import Runner

_FIRST_RECORDS = 20


class Overlap(NamedTuple):
    records: int
    """The export has this many of the new log's first records."""
    replaces_last_record: bool
    next_line: int | None
    """The new records start at this line. It is None if there are none."""


class HashedLog:
    """This gives a hash for each record of one log."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.segments: list[tuple[LogSegment, Part]] = []

    @property
    def records(self) -> int:
        return sum(segment.records for segment, _ in self.segments)

    def rows(self, limit: int) -> pl.DataFrame:
        """`index` counts from 0. A rejected record has no `hash`, and one that was left out has no row."""
        tasks, first_index = [], 0
        for segment, part in self.segments:
            if first_index < limit:
                tasks.append(task_on([part], partial(_hashed_rows, segment, first_index, limit)))
            first_index += segment.records
        return pl.concat(self._runner.results(tasks)).sort("index")

    @property
    def was_pruned(self) -> bool:
        return any(segment.pruned for segment, _ in self.segments)

    def digest_at(self, index: int) -> str | None:
        for segment, part in self.segments:
            if index < segment.records:
                task = task_on([part], partial(_digest_in_parts, segment.first_record + index))
                return next(self._runner.results([task]))
            index -= segment.records
        return None

    @cached_property
    def start(self) -> pl.DataFrame:
        return self.rows(_FIRST_RECORDS)


def hashed_logs(tables: Tables, key: Callable[[LogSegment], str]) -> dict[str, HashedLog]:
    logs: dict[str, HashedLog] = defaultdict(partial(HashedLog, tables.runner))
    for part in tables.parts:
        for segment in part.segments:
            logs[key(segment)].segments.append((segment, part))
    return logs


def overlap_of(stored: HashedLog, new: HashedLog, is_twin: bool) -> Overlap | None:
    """Give None unless one log starts with all the records of the other.

    `is_twin` says that the new log is the `.json` copy of the stored one.
    """
    common = min(stored.records, new.records)
    if not common or _any_row_differs(stored.start, new.start, common - 1):
        return None
    stored_rows, new_rows = stored.rows(common), new.rows(common + 1)
    if _any_row_differs(stored_rows, new_rows, common - 1):
        return None
    matches = stored_rows.join(new_rows, on=["index", "hash"]).height
    if stored.was_pruned:
        # What is left may be no more than a heading that every log has.
        most_rows_match = 2 * matches > common
        if not (is_twin or most_rows_match or _has_the_last_pruned_record(stored, new)):
            return None
    elif not matches:
        return None
    was_rejected = stored_rows.filter(~pl.col("is_valid_alone"), index=stored.records - 1).height > 0
    is_mended = was_rejected and new_rows["is_valid_alone"][common - 1]
    if not is_mended and new.records <= stored.records:
        return Overlap(common, False, None)
    kept = common - 1 if is_mended else common
    last_line, next_line = new_rows["line"][kept - 1 : kept + 1]
    return Overlap(kept, is_mended, next_line) if next_line > last_line else None


def _has_the_last_pruned_record(stored: HashedLog, new: HashedLog) -> bool:
    first, _ = stored.segments[0]
    if first.last_pruned is None:
        return False
    return new.digest_at(first.last_pruned.record - first.first_record) == first.last_pruned.digest


def _any_row_differs(stored: pl.DataFrame, new: pl.DataFrame, last_index: int) -> bool:
    """The record at `last_index` may be valid in only one log, as the shorter log may have been cut there."""
    validity_differs = pl.col("is_valid_alone") != pl.col("is_valid_alone_new")
    differs = (pl.col("hash") != pl.col("hash_new")) | (validity_differs & (pl.col("index") != last_index))
    return stored.join(new, on="index", suffix="_new").filter(differs).height > 0


def _hashed_rows(segment: LogSegment, first_index: int, limit: int, parts: list[Part]) -> pl.DataFrame:
    (part,) = parts
    format, first_record = part.format, segment.first_record
    count = min(segment.records, limit - first_index)
    is_wanted = pl.col("record").is_between(first_record, first_record + count, closed="left")

    def content(name: str) -> pl.Expr:
        column = pl.col(name)
        return pl.when(column != segment.name).then(column) if name == format.name_column else column

    hashes = pl.concat(
        part[table].filter(is_wanted).select("record", hash=pl.struct(map(content, columns)).hash())
        for table, columns in _content_columns(format).items()
    )
    accepted = part[format.main].filter(is_wanted).select("record", "line")
    accepted = accepted.join(hashes.group_by("record").agg(pl.col("hash").bitwise_xor()), on="record")
    errors = part["issues"].filter(is_wanted, severity="error").unique("record")
    rejected = errors.select(
        "record", "line", is_valid_alone=pl.col("code").is_in(list(Reconciling.of(format).spanning_errors))
    )
    rows = pl.concat([accepted.with_columns(is_valid_alone=True), rejected], how="diagonal")
    return eager(rows.with_columns(index=pl.col("record") - first_record + first_index))


def digest_of_record(part: Part, record: int) -> str:
    """Unlike the hashes above, this digest is the same in every release, so an export can store it."""
    values = []
    for table, columns in _content_columns(part.format).items():
        rows = part[table].filter(record=record).select(*columns)
        rows = rows.drop(part.format.name_column or (), strict=False)
        values += sorted(str(value) for row in eager(rows).rows() for value in row if value is not None)
    return xxh3_64_hexdigest("\n".join(values).encode())


def _digest_in_parts(record: int, parts: list[Part]) -> str:
    return digest_of_record(parts[0], record)


def _content_columns(format: Format) -> Mapping[str, Collection[str]]:
    """Give the columns that tell whether two records are the same, in any release and under any options."""
    derived = {
        *PROVENANCE,
        *Preparing.of(format).prepared_columns,
        *format.added_columns,
        format.selection_column,
    }
    logged = {
        name: [column for column in table.columns if column not in derived]
        for name, table in format.tables.items()
        if not name.startswith("_")
    }
    return Exporting.of(format).content_columns or logged
