"""Matches logs with stored ones row by row, where signatures cannot tell.

That is so for an export of format version 1, and for an earlier state of a log that was stored later.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.exports.growth.plan import AppendPlan, Growth
from jsonl_analytics.exports.growth.texts import Texts
from jsonl_analytics.exports.manifest import InputEntry
from jsonl_analytics.exports.read import read_export
from jsonl_analytics.exports.snapshot import Snapshot
from jsonl_analytics.frames import eager
from jsonl_analytics.sources.signatures import prefix_before
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.part import Part, Share
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.numbering import numbered
from jsonl_analytics.tables.reading.twins import jsonl_twin_of
from jsonl_analytics.tables.running.runners import Runner
from jsonl_analytics.tables.tables import task_on

_FIRST_RECORDS = 20


class _Stretch(NamedTuple):
    """A log's records in one part."""

    part: Part
    share: Share
    first_record: int
    first_index: int


class _Log:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._stretches: list[_Stretch] = []
        self._start: pl.DataFrame | None = None
        self.records = 0

    def extend(self, part: Part, share: Share, first_record: int) -> None:
        self._stretches.append(_Stretch(part, share, first_record, self.records))
        self.records += share.records

    def rows(self, limit: int) -> pl.DataFrame:
        """`index` counts from 0. A rejected record has no `hash`, and one that was left out has no row."""
        stretches = [own for own in self._stretches if own.first_index < limit]
        tasks = (
            task_on([own.part], partial(_rows, own.share, own.first_record, own.first_index, limit))
            for own in stretches
        )
        return pl.concat(self._runner.results(tasks)).sort("index")

    def start(self) -> pl.DataFrame:
        if self._start is None:
            self._start = self.rows(_FIRST_RECORDS)
        return self._start


def _rows(share: Share, first_record: int, first_index: int, limit: int, parts: list[Part]) -> pl.DataFrame:
    (part,) = parts
    format = part.format
    count = min(share.records, limit - first_index)
    is_wanted = pl.col("record").is_between(first_record, first_record + count, closed="left")

    def content(name: str) -> pl.Expr:
        column = pl.col(name)
        return pl.when(column != share.short_name).then(column) if name == format.name_column else column

    hashes = pl.concat(
        part[table].filter(is_wanted).select("record", hash=pl.struct(map(content, columns)).hash())
        for table, columns in format.content_columns().items()
    )
    accepted = part[format.main].filter(is_wanted).select("record", "line")
    accepted = accepted.join(hashes.group_by("record").agg(pl.col("hash").bitwise_xor()), on="record")
    errors = part["issues"].filter(is_wanted, severity="error").unique("record")
    rejected = errors.select(
        "record", "line", is_valid_alone=pl.col("code").is_in(list(format.spanning_errors))
    )
    rows = pl.concat([accepted.with_columns(is_valid_alone=True), rejected], how="diagonal")
    return eager(rows.with_columns(index=pl.col("record") - first_record + first_index))


def _logs(files: list[File], runner: Runner, key: Callable[[Share], str]) -> dict[str, _Log]:
    logs: dict[str, _Log] = defaultdict(partial(_Log, runner))
    for part in numbered(files, runner, merge=False).parts:
        for first_record, share in part.numbered_shares():
            logs[key(share)].extend(part, share, first_record)
    return logs


def _any_row_differs(stored: pl.DataFrame, new: pl.DataFrame, last_index: int) -> bool:
    """The last record of the shorter log may have been cut."""
    validity_differs = pl.col("is_valid_alone") != pl.col("is_valid_alone_new")
    differs = (pl.col("hash") != pl.col("hash_new")) | (validity_differs & (pl.col("index") != last_index))
    return stored.join(new, on="index", suffix="_new").filter(differs).height > 0


def _any_row_matches(stored: pl.DataFrame, new: pl.DataFrame) -> bool:
    return stored.join(new, on=["index", "hash"]).height > 0


class _Overlap(NamedTuple):
    records: int
    """How many of the new log's first records the export has."""
    replaces_last_record: bool
    next_line: int | None
    """None if the new log has no more."""


def _overlap(stored: _Log, new: _Log) -> _Overlap | None:
    shared = min(stored.records, new.records)
    if not shared or _any_row_differs(stored.start(), new.start(), shared - 1):
        return None
    stored_rows, new_rows = stored.rows(shared), new.rows(shared + 1)
    if _any_row_differs(stored_rows, new_rows, shared - 1) or not _any_row_matches(stored_rows, new_rows):
        return None
    was_rejected = stored_rows.filter(~pl.col("is_valid_alone"), index=stored.records - 1).height > 0
    is_mended = was_rejected and new_rows["is_valid_alone"][shared - 1]
    if not is_mended and new.records <= stored.records:
        return _Overlap(shared, False, None)
    kept = shared - 1 if is_mended else shared
    last_line, next_line = new_rows["line"][kept - 1 : kept + 1]
    return _Overlap(kept, is_mended, next_line) if next_line > last_line else None


def _candidates(log: File, entries: list[InputEntry], plan: AppendPlan) -> set[str]:
    opening = log.addition.signature.opening if log.addition.signature else None
    twin = plan.log_key_of_twin(log.name)
    return {
        entry.log
        for entry in entries
        if entry.signature is None or entry.signature.opening == opening or entry.log == twin
    }


def match_by_rows(
    logs: list[File], export: Snapshot, formats: Mapping[str, Format], texts: Texts, plan: AppendPlan
) -> None:
    for name, format in formats.items():
        own = [log for log in logs if log.format and log.format.name == name]
        # Until they are combined, its records are in no table to compare.
        if own and not format.combines_records:
            _match_one_format(own, name, export, formats, texts, plan)


def _match_one_format(
    logs: list[File],
    format: str,
    export: Snapshot,
    formats: Mapping[str, Format],
    texts: Texts,
    plan: AppendPlan,
) -> None:
    entries = [entry for entry in export.listing.inputs if entry.format == format]
    undecided = [log for log in logs if log.name not in plan.skipped and log.name not in plan.grown]
    candidates = {log.name: _candidates(log, entries, plan) for log in undecided}
    wanted = set().union(*candidates.values())
    if not wanted:
        return
    stored_files = read_export(
        export, formats, texts.runner, lambda own: own.log in wanted, verify_and_restore=False
    )
    stored = _logs(stored_files, texts.runner, lambda share: share.addition.log)
    new = _logs(logs, texts.runner, lambda share: share.file)
    latest = {entry.log: entry for entry in entries if entry.log in wanted}
    for log in undecided:
        found = [
            (overlap, entry)
            for key, entry in latest.items()
            if key in candidates[log.name] and (overlap := _overlap(stored[key], new[log.name]))
        ]
        if not found:
            continue
        overlap, entry = max(found, key=lambda own: (own[0].records, own[0].next_line is None))
        if overlap.next_line is None:
            plan.skip_and_remember(
                log, entry.file, f"the export has all its records already, from {entry.file}"
            )
        elif plan.log_key_of_twin(log.name) == entry.log:
            plan.skip_and_remember(log, entry.file, f"its records are those of {jsonl_twin_of(log.name)}")
        else:
            start = texts.each(partial(prefix_before, overlap.next_line), [log.name])[log.name]
            plan.grown[log.name] = Growth(entry, start, overlap.replaces_last_record)
