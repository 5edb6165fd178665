"""Reads what is new in some logs, and joins it to those stored parts that it has to do with."""

import secrets
from collections.abc import Callable, Collection, Mapping

import polars as pl

from jsonl_analytics.exports.growth import by_rows, by_text, outdated_issues, resubmitted
from jsonl_analytics.exports.growth.plan import AppendPlan
from jsonl_analytics.exports.growth.texts import Texts
from jsonl_analytics.exports.manifest import InputEntry
from jsonl_analytics.exports.read import read_export
from jsonl_analytics.exports.snapshot import Snapshot
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.reading import assembly
from jsonl_analytics.tables.reading.assembly import ClassifiedFiles
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.numbering import MERGED, name_new_runs
from jsonl_analytics.tables.reading.options import ReadOptions
from jsonl_analytics.tables.running.runners import Runner
from jsonl_analytics.tables.tables import Tables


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
        plan = by_text.match_with_export(texts, export, asked.name if asked and asked.is_detected else None)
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
    by_text.match_with_each_other(found.logs, texts, plan)
    if export:
        by_rows.match_by_rows(found.logs, export, options.formats, texts, plan)
    sent_again = resubmitted.inputs_sent_again(found.logs, export, options.formats, texts.runner, plan)
    for name in sent_again:
        plan.add_whole(name)
    plan.let_one_log_continue_each()
    if plan.decisions() != read_under:
        asset_ids = asset_ids.union(*(share.asset_ids for file in found.files for share in file.shares))
        found = read_by_plan(asset_ids)  # A part may hold several files, so none can be cut out of it.
    for log in (log for log in found.logs if log.name in sent_again):
        # Under a key of its own, it is not taken for the stored log that has grown.
        log.addition = log.addition._replace(log=secrets.token_hex(8))
    return found, plan


def _stored_asset_ids(export: Snapshot, formats: Mapping[str, Format]) -> frozenset[str]:
    ids: set[str] = set()
    for format in formats.values():
        if format.asset_table and format.asset_table in export.listing.tables:
            ids.update(
                export.rows(format.asset_table, lambda rows: rows.select("file_id").drop_nulls()).to_series()
            )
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
    read_at_last = new.read_names.intersection(
        file_issues.filter(outdated_issues.IS_OF_AN_UNREAD_FILE)["file"]
    )
    needs_all = needs_all or bool(read_at_last)
    growing = {(log.format.name, log.run) for log in new.logs if log.format}
    pooled = {log.format.main for log in new.logs if log.format and not log.format.has_separate_runs}

    def is_needed(entry: InputEntry) -> bool:
        return (
            needs_all or (entry.format, entry.name) in growing or options.formats[entry.format].main in pooled
        )

    stored = read_export(export, options.formats, runner, is_needed)
    for log in new.logs:
        if log.name in plan.grown:
            outdated_issues.remove_cut_end(plan.grown[log.name], stored)
    for file in stored:
        outdated_issues.remove_issues_of_unread(read_at_last, file)
        file.addition = file.addition._replace(path_now=plan.path_now(file))
    next_records: dict[str, int] = {}
    for entry in (entry for entry in entries if not is_needed(entry)):
        main = options.formats[entry.format].main
        next_records[main] = max(next_records.get(main, 1), entry.end_record)
    _drop_listed_faults(new.files, file_issues)
    return assembly.assemble(new._replace(files=stored + new.files), runner, options.merge, next_records)


def _name_runs(logs: list[File], plan: AppendPlan, entries: list[InputEntry], merge: bool) -> None:
    unnamed: dict[str, list[File]] = {}
    for log in logs:
        if log.name in plan.grown:
            log.run = plan.grown[log.name].entry.name
        elif log.format and log.format.has_separate_runs and merge:
            log.run = MERGED
        elif log.format:
            unnamed.setdefault(log.format.name, []).append(log)
    for format, own in unnamed.items():
        name_new_runs(own, [entry.name for entry in entries if entry.format == format])


def _drop_listed_faults(files: list[File], file_issues: pl.DataFrame) -> None:
    """A file that is skipped is met again each time that its folder is appended."""
    listed = set(file_issues.select("file", "code", "message").rows())
    for file in (file for file in files if not file.format):
        file.faults = [fault for fault in file.faults if (file.name, fault.code, fault.message) not in listed]
