"""Puts the new logs of an append after the stored parts that they bear on, and tells what became of each."""

from collections import Counter
from dataclasses import replace
from pathlib import PurePath

import polars as pl

from jsonl_analytics.core.capabilities import Combining, Exporting, Pricing
from jsonl_analytics.core.declarations import INT, STRING
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.core.quality import losses
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.exports.append_plan import AppendPlan
from jsonl_analytics.exports.read import StoredExport, read_export
from jsonl_analytics.reading.assembly import ClassifiedFiles, assemble
from jsonl_analytics.reading.files import File, Growth, ReadOptions
from jsonl_analytics.reading.numbering import MERGED, name_new_runs
from jsonl_analytics.running.runners import Runner

_CODES_OF_AN_UNREAD_FILE = ("unreadable_log", "skipped_log")
_IS_OF_AN_UNREAD_FILE = pl.col("code").is_in(_CODES_OF_AN_UNREAD_FILE)
_OUTCOMES = {
    "file": STRING,
    "outcome": STRING,
    "records": INT,
    "rejected": INT,
    "detail": STRING,
    "left_out": INT,
}


def with_stored(
    new: ClassifiedFiles,
    plan: AppendPlan,
    export: StoredExport | None,
    options: ReadOptions,
    runner: Runner,
    needs_all: bool,
) -> list[Tables]:
    """Assemble stored and new parts. A run or a format that gains nothing is read only if `needs_all`."""
    segments = export.manifest.inputs if export else []
    # Whatever could not be read leaves nothing behind, so fetching it again mends all.
    new = new._replace(files=[file for file in new.files if not file.is_unreadable])
    _name_runs(new.logs, plan, segments, options.merge)
    if not export:
        return assemble(new, runner, options.merge)

    file_issues = export.rows("issues", lambda rows: rows.filter(pl.col("record").is_null()))
    _drop_listed_faults(new.files, file_issues)
    read_at_last = new.read_names.intersection(file_issues.filter(_IS_OF_AN_UNREAD_FILE)["file"])
    growing = {(log.format.name, log.segment.name) for log in new.logs if log.format}
    pooled = {log.format.main for log in new.logs if log.format and not log.format.has_separate_runs}

    def is_needed(segment: LogSegment) -> bool:
        if needs_all or read_at_last:
            return True
        return (segment.format, segment.name) in growing or options.formats[segment.format].main in pooled

    stored = read_export(export, options.formats, runner, is_needed)
    for log in new.logs:
        if log.name in plan.grown:
            _remove_cut_end(plan.grown[log.name], stored)
    for file in stored:
        path = plan.path_now(file)
        file.parts = [
            _with_current_path(path, _without_issues_of_unread(read_at_last, part)) for part in file.parts
        ]

    next_records: dict[str, int] = {}
    for segment in (segment for segment in segments if not is_needed(segment)):
        main = options.formats[segment.format].main
        next_records[main] = max(next_records.get(main, 1), segment.end_record)
    return assemble(new._replace(files=stored + new.files), runner, options.merge, next_records)


def _name_runs(logs: list[File], plan: AppendPlan, stored: list[LogSegment], merge: bool) -> None:
    unnamed: dict[str, list[File]] = {}
    for log in logs:
        if log.name in plan.grown:
            log.name_run(plan.grown[log.name].stored.name)
        elif log.format and log.format.has_separate_runs and merge:
            log.name_run(MERGED)
        elif run := _stored_run_of_folder(log, plan, stored):
            log.name_run(run)
        elif log.format:
            unnamed.setdefault(log.format.name, []).append(log)
    for format, files in unnamed.items():
        name_new_runs(files, [segment.name for segment in stored if segment.format == format])


def _stored_run_of_folder(log: File, plan: AppendPlan, stored: list[LogSegment]) -> str | None:
    """Where a folder is a run, a new file in it joins the stored files, wherever the folder now lies."""
    if log.format is None or log.label == PurePath(log.name):
        return None
    paths_now = {key: name for name, key in plan.stored_keys.items()}
    for segment in (segment for segment in stored if segment.format == log.format.name):
        paths = segment.file, paths_now.get(segment.log, segment.file)
        if log.label in (log.format.path_of_run(PurePath(path)) for path in paths):
            return segment.name
    return None


def _drop_listed_faults(files: list[File], file_issues: pl.DataFrame) -> None:
    """Drop the faults that the export lists, as each append of a folder meets its skipped files again."""
    listed = set(file_issues.select("file", "code", "message").rows())
    for file in (file for file in files if not file.format):
        file.faults = [fault for fault in file.faults if (file.name, fault.code, fault.message) not in listed]


def _remove_cut_end(growth: Growth, stored: list[File]) -> None:
    """Remove what the export says about the cut end of a log, now that the log goes on."""
    position = next(
        at for at, file in enumerate(stored) if file.segment.reading_key == growth.stored.reading_key
    )
    # A small file may lie in the part of an earlier one.
    holder = max(at for at in range(position + 1) if stored[at].parts)
    parts, last_record = stored[holder].parts, growth.stored.end_record - 1
    is_about_the_cut = (pl.col("code") == "cut_file") & (pl.col("file") == growth.stored.file)
    for at, part in enumerate(parts):
        if part.issue_counts["cut_file"]:
            parts[at] = _without(part, "issues", is_about_the_cut)
        if growth.replaces_last_record and part.first_record <= last_record < part.end_record:
            parts[at] = _without_reject(parts[at], position - holder, last_record)


def _without_reject(part: Part, segment_index: int, record: int) -> Part:
    """Take a rejected record out of a part. Its number stays unused."""
    segments = list(part.segments)
    segment = segments[segment_index]
    segments[segment_index] = segment.changed(
        records=segment.records - 1, rejected=segment.rejected - 1, last_reject_bytes=0
    )
    for table in ("issues", "rejects"):
        part = _without(part, table, pl.col("record").eq_missing(record))
    return replace(part, segments=tuple(segments))


def _without_issues_of_unread(names: set[str], part: Part) -> Part:
    if names and any(part.issue_counts[code] for code in _CODES_OF_AN_UNREAD_FILE):
        return _without(part, "issues", _IS_OF_AN_UNREAD_FILE & pl.col("file").is_in(list(names)))
    return part


def _without(part: Part, table: str, is_gone: pl.Expr) -> Part:
    return part.with_revised(table).filtered(table, ~is_gone)


def _with_current_path(path: str, part: Part) -> Part:
    return replace(part, stored=part.stored and part.stored._replace(path_now=path))


def outcomes_of_files(
    new: ClassifiedFiles, plan: AppendPlan, all_tables: list[Tables], kept: list[Tables]
) -> pl.DataFrame:
    """Give the rows of `Appended.logs`. `kept` is what the settings leave of the tables."""
    records, rejected = Counter[str](), Counter[str]()
    new_parts = (part for tables in all_tables for part in tables.new_only().parts)
    for segment in (segment for part in new_parts for segment in part.segments):
        records[segment.file] += segment.records
        rejected[segment.file] += segment.rejected
    unreadable, left_out = new.unreadable, _new_lines_by_file(all_tables) - _new_lines_by_file(kept)
    rows = [
        (name, "failed" if name in unreadable else "skipped", 0, 0, why, 0)
        for name, why in new.skipped.items()
    ]
    for log in new.logs:
        outcome = "failed" if log.has_failed else "grown" if log.name in plan.grown else "added"
        name = log.name
        rows.append((name, outcome, records[name], rejected[name], _detail(log, plan), left_out[name]))
    return pl.DataFrame(rows, _OUTCOMES, orient="row")


def _new_lines_by_file(all_tables: list[Tables]) -> Counter[str]:
    def of_part(part: Part) -> pl.LazyFrame:
        return Combining.of(part.format).lines_of(part[part.format.main]).group_by("file").len()

    counts = Counter[str]()
    for new in (tables.new_only() for tables in all_tables):
        for file, count in new.gather(of_part).rows() if new.parts else ():
            counts[file] += count
    return counts


def _detail(log: File, plan: AppendPlan) -> str:
    if log.has_failed:
        return "it ends early; its whole lines were added, and the rest will be once the file has it"
    growth = plan.grown.get(log.name)
    if growth is None:
        return f"as {log.segment.name}"
    detail = f"{log.segment.name} goes on"
    return f"{detail}, and its cut last line was read again" if growth.replaces_last_record else detail


def notes_on_new_records(all_tables: list[Tables]) -> list[str]:
    notes: list[str] = []
    for tables in all_tables:
        if (added := tables.new_only()).parts:
            notes += (note for run in added.runs() for note in losses(run, has_text=True))
            notes += Exporting.of(tables.format).export_notes(tables)
        else:
            notes += (f"{run}: {note}" for run, note in tables.notes)
        notes += Pricing.of(tables.format).cost_notes(tables)
    return notes
