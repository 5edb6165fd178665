"""Finds the copies of a batch job's input that were submitted again, and so are not to be skipped."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from jsonl_analytics.exports.growth.plan import AppendPlan
from jsonl_analytics.exports.growth.texts import Texts
from jsonl_analytics.exports.read import read_export
from jsonl_analytics.exports.snapshot import Snapshot
from jsonl_analytics.tables.format import Format, Whereabouts
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.numbering import numbered


def names_of(
    logs: list[File], export: Snapshot | None, formats: Mapping[str, Format], texts: Texts, plan: AppendPlan
) -> list[str]:
    """`logs` were read, and `plan` says which of them and of the other files the export does not need."""
    copies = {name: (skip.format, skip.copy_of) for name, skip in plan.skipped.items()}
    copies |= {name: (growth.entry.format, growth.entry.file) for name, growth in plan.grown.items()}
    new_by_place: dict[tuple[str, PurePosixPath], list[File]] = {}
    for log in logs:
        if log.format and log.format.combines_records and log.name not in plan.skipped:
            new_by_place.setdefault((log.format.name, PurePosixPath(log.name).parent), []).append(log)

    names = []
    for name, (format, original) in copies.items():
        beside = [
            log for log in new_by_place.get((format, PurePosixPath(name).parent), ()) if log.name != name
        ]
        if beside and (lines := _lines_of(name, logs, export, formats, texts, plan)):
            copied, new = (numbered(files, texts.runner, merge=False) for files in (lines, beside))
            if formats[format].was_sent_again(copied, new, _whereabouts(name, original, plan)):
                names.append(name)
    return names


def _lines_of(
    name: str,
    logs: list[File],
    export: Snapshot | None,
    formats: Mapping[str, Format],
    texts: Texts,
    plan: AppendPlan,
) -> list[File]:
    key = plan.log_key_by_file.get(name)
    if export and key:
        return read_export(
            export, formats, texts.runner, lambda entry: entry.log == key, verify_and_restore=False
        )
    return [log for log in logs if log.name == name]


def _whereabouts(name: str, original: str, plan: AppendPlan) -> Whereabouts:
    if PurePosixPath(name).parent == PurePosixPath(original).parent:
        return "same folder"
    is_stored = name in plan.log_key_by_file
    return "perhaps moved" if is_stored and original not in plan.log_key_by_file else "another folder"
