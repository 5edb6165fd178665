"""Reads what is new in some logs, and puts it after the stored parts that it has to do with."""

import secrets
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.core.capabilities import Combining, Copies, Exporting, Pricing, Reconciling
from jsonl_analytics.core.declarations import INT, STRING
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.core.quality import losses
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.exports import append_plan
from jsonl_analytics.exports.append_plan import AppendPlan, Growth, Texts
from jsonl_analytics.exports.read import Snapshot, read_export
from jsonl_analytics.reading import assembly
from jsonl_analytics.reading.assembly import ClassifiedFiles
from jsonl_analytics.reading.files import File, ReadOptions
from jsonl_analytics.reading.numbering import MERGED, name_new_runs, numbered
from jsonl_analytics.running.runners import Runner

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


def _parts_holding(entry: LogSegment, stored: list[File]) -> tuple[list[Part], int]:
    """With the index of its share in them. A small file may lie in the part of an earlier one."""
    position = next(at for at, file in enumerate(stored) if file.segment.reading == entry.reading)
    owner = max(at for at in range(position + 1) if stored[at].parts)
    return stored[owner].parts, position - owner


def _without_reject(part: Part, at: int, record: int) -> Part:
    """The record's number stays unused."""
    segments = list(part.segments)
    segments[at] = replace(segments[at], records=segments[at].records - 1, rejected=segments[at].rejected - 1)
    for table in ("issues", "rejects"):
        part = _without(part, table, pl.col("record").eq_missing(record))
    return replace(part, segments=tuple(segments))


def _without(part: Part, table: str, is_gone: pl.Expr) -> Part:
    return part.with_revised(table).with_view(table, partial(_remaining, table, is_gone))


def _remaining(table: str, is_gone: pl.Expr, part: Part) -> pl.LazyFrame:
    return part[table].filter(~is_gone)


def read_new(
    texts: Texts,
    options: ReadOptions,
    export: Snapshot | None,
    read: Callable[[ReadOptions], list[File]],
    formats: Collection[str],
) -> tuple[ClassifiedFiles, AppendPlan]:
    """Files of any other than these formats are left out."""
    plan = AppendPlan()
    if export:
        # `--format` can ask for a stored log to be read otherwise. A schema is for the logs that are new.
        asked = options.formats[options.only_format] if options.only_format else None
        plan = append_plan.match_with_export(
            texts, export, asked.name if asked and asked.rules.is_detected else None
        )
    asset_ids = (
        _stored_asset_ids(export, options.formats) if export and (plan.skipped or plan.grown) else frozenset()
    )

    def read_by_plan(asset_ids: frozenset[str]) -> ClassifiedFiles:
        files = read(plan.applied_to(options, asset_ids))
        for file in files:
            if file.format and file.format.name not in formats:
                file.format, file.parts = None, []
        return assembly.classify_files(files, texts.runner)

    found, read_under = read_by_plan(asset_ids), plan.decisions()
    append_plan.match_with_each_other(found.logs, texts, plan)
    if export:
        append_plan.match_by_rows(found.logs, export, options.formats, texts, plan)
    sent_again = _copies_to_add(found.logs, export, options.formats, texts.runner, plan)
    for name in sent_again:
        plan.add_whole(name)
    plan.let_one_log_continue_each()
    if plan.decisions() != read_under:
        asset_ids = asset_ids.union(*(file.asset_ids for file in found.files))
        found = read_by_plan(asset_ids)  # A part may hold several files, so none can be cut out of it.
    for log in (log for log in found.logs if log.name in sent_again):
        # Under a key of its own, it is not taken for the stored log that has grown.
        log.segment = replace(log.segment, log=secrets.token_hex(8))
    return found, plan


def _copies_to_add(
    logs: list[File], export: Snapshot | None, formats: Mapping[str, Format], runner: Runner, plan: AppendPlan
) -> list[str]:
    """A format that combines records may know that a copy is new work, as a job that was sent again is."""
    names = []
    for format in formats.values():
        originals = plan.originals_in(format.name)
        files = [log for log in logs if log.format and log.format.name == format.name]
        has_news = files or any(name != original for name, original in originals.items())
        if isinstance(format, Combining) and originals and has_news:
            stored = _stored_files(export, formats, runner, format.name)
            copies = Copies(originals, [log.name for log in files], plan.skipped.keys())
            names += format.copies_to_add(numbered(stored + files, runner, merge=False), copies)
    return names


def _stored_files(
    export: Snapshot | None, formats: Mapping[str, Format], runner: Runner, name: str
) -> list[File]:
    if export is None:
        return []
    return read_export(export, formats, runner, lambda entry: entry.format == name, verify_and_restore=False)


def _stored_asset_ids(export: Snapshot, formats: Mapping[str, Format]) -> frozenset[str]:
    asset_tables = {Reconciling.of(format).asset_table for format in formats.values()}
    ids: set[str] = set()
    for table in (table for table in export.listing.tables if table in asset_tables):
        ids.update(export.rows(table, lambda rows: rows.select("file_id").drop_nulls()).to_series())
    return frozenset(ids)


def with_stored(
    new: ClassifiedFiles,
    plan: AppendPlan,
    export: Snapshot | None,
    options: ReadOptions,
    runner: Runner,
    needs_all: bool,
) -> list[Tables]:
    """A run or a format that gains nothing is not read, unless all are needed."""
    entries = export.listing.inputs if export else []
    # Whatever could not be read leaves nothing behind, so fetching it again mends all.
    new = new._replace(files=[file for file in new.files if not file.is_unreadable])
    _name_runs(new.logs, plan, entries, options.merge)
    if not export:
        return assembly.assemble(new, runner, options.merge)

    file_issues = export.rows("issues", lambda rows: rows.filter(pl.col("record").is_null()))
    read_at_last = new.read_names.intersection(file_issues.filter(IS_OF_AN_UNREAD_FILE)["file"])
    needs_all = needs_all or bool(read_at_last)
    growing = {(log.format.name, log.segment.name) for log in new.logs if log.format}
    pooled = {log.format.main for log in new.logs if log.format and not log.format.has_separate_runs}

    def is_needed(entry: LogSegment) -> bool:
        return (
            needs_all or (entry.format, entry.name) in growing or options.formats[entry.format].main in pooled
        )

    stored = read_export(export, options.formats, runner, is_needed)
    for log in new.logs:
        if log.name in plan.grown:
            remove_cut_end(plan.grown[log.name], stored)
    for file in stored:
        remove_issues_of_unread(read_at_last, file)
        file.parts = [_met_at(plan.path_now(file), part) for part in file.parts]
    next_records: dict[str, int] = {}
    for entry in (entry for entry in entries if not is_needed(entry)):
        main = options.formats[entry.format].main
        next_records[main] = max(next_records.get(main, 1), entry.end_record)
    _drop_listed_faults(new.files, file_issues)
    return assembly.assemble(new._replace(files=stored + new.files), runner, options.merge, next_records)


def _met_at(path: str, part: Part) -> Part:
    return replace(part, stored=part.stored and part.stored._replace(path_now=path))


def _name_runs(logs: list[File], plan: AppendPlan, entries: list[LogSegment], merge: bool) -> None:
    unnamed: dict[str, list[File]] = {}
    for log in logs:
        if log.name in plan.grown:
            log.name_run(plan.grown[log.name].entry.name)
        elif log.format and log.format.has_separate_runs and merge:
            log.name_run(MERGED)
        elif log.format:
            unnamed.setdefault(log.format.name, []).append(log)
    for format, own in unnamed.items():
        name_new_runs(own, [entry.name for entry in entries if entry.format == format])


def _drop_listed_faults(files: list[File], file_issues: pl.DataFrame) -> None:
    """A file that is skipped is met again each time that its folder is appended."""
    listed = set(file_issues.select("file", "code", "message").rows())
    for file in (file for file in files if not file.format):
        file.faults = [fault for fault in file.faults if (file.name, fault.code, fault.message) not in listed]


_SCHEMA = {"file": STRING, "outcome": STRING, "records": INT, "rejected": INT, "detail": STRING}


def outcomes_of_files(new: ClassifiedFiles, plan: AppendPlan, all_tables: list[Tables]) -> pl.DataFrame:
    records, rejected = Counter[str](), Counter[str]()
    for segment in (
        own for tables in all_tables for part in tables.new_only().parts for own in part.segments
    ):
        records[segment.file] += segment.records
        rejected[segment.file] += segment.rejected
    unreadable = set(new.unreadable)
    rows = [
        (name, "failed" if name in unreadable else "skipped", 0, 0, why) for name, why in new.skipped.items()
    ]
    for log in new.logs:
        outcome = "failed" if log.has_failed else "grown" if log.name in plan.grown else "added"
        rows.append((log.name, outcome, records[log.name], rejected[log.name], _detail(log, plan)))
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def _detail(log: File, plan: AppendPlan) -> str:
    if log.has_failed:
        return "it ends early; its whole lines were added, and the rest will be once the file has it"
    growth = plan.grown.get(log.name)
    if growth is None:
        return f"as {log.segment.name}"
    detail = f"{log.segment.name} goes on"
    return f"{detail}, and its cut last line was read again" if growth.replaces_last_record else detail


def notes_on_new_records(all_tables: list[Tables]) -> list[str]:
    found: list[str] = []
    for tables in all_tables:
        if (added := tables.new_only()).parts:
            found += (note for run in added.runs() for note in losses(run, has_text=True))
            found += Exporting.of(tables.format).export_notes(tables)
        else:
            found += (f"{run}: {note}" for run, note in tables.notes)
        found += Pricing.of(tables.format).cost_notes(tables)
    return found
