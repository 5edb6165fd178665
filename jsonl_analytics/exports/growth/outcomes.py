"""Says what an append did with each file."""

from collections import Counter

import polars as pl

from jsonl_analytics.exports.growth.plan import AppendPlan
from jsonl_analytics.tables.declarations import INT, STRING
from jsonl_analytics.tables.quality import losses
from jsonl_analytics.tables.reading.assembly import ClassifiedFiles
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.tables import Tables

_SCHEMA = {"file": STRING, "outcome": STRING, "records": INT, "rejected": INT, "detail": STRING}


def of_files(new: ClassifiedFiles, plan: AppendPlan, all_tables: list[Tables]) -> pl.DataFrame:
    records, rejected = Counter[str](), Counter[str]()
    for share in (own for tables in all_tables for part in tables.new_only().parts for own in part.shares):
        records[share.file] += share.records
        rejected[share.file] += share.rejected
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
        return f"as {log.run}"
    detail = f"{log.run} goes on"
    return f"{detail}, and its cut last line was read again" if growth.replaces_last_record else detail


def notes(all_tables: list[Tables]) -> list[str]:
    found: list[str] = []
    for tables in all_tables:
        if (added := tables.new_only()).parts:
            found += (note for run in added.runs() for note in losses(run, has_text=True))
            found += tables.format.export_notes(tables)
        else:
            found += (f"{run}: {note}" for run, note in tables.notes)
        found += tables.format.notes_on_added_columns(tables)
    return found
