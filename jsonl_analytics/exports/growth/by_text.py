"""Matches logs by their signatures: with those of an export, and with each other."""

import re
from collections import defaultdict
from functools import partial
from itertools import takewhile

import polars as pl

from jsonl_analytics.exports.growth.plan import AppendPlan, Growth
from jsonl_analytics.exports.growth.texts import Texts
from jsonl_analytics.exports.manifest import CoveredLog, InputEntry
from jsonl_analytics.exports.rejects import raw_bytes
from jsonl_analytics.exports.snapshot import Snapshot
from jsonl_analytics.sources.signatures import (
    Prefix,
    Probe,
    Signature,
    opening_of,
    plain_text,
    probe,
    sizes_by_opening,
)
from jsonl_analytics.sources.streams import Stream
from jsonl_analytics.tables.reading.files import File

_NEXT_RECORD = re.compile(rb"[ \t]*\n+(?:\{|$)")


def match_with_export(texts: Texts, export: Snapshot, only_format: str | None) -> AppendPlan:
    entries = [entry for entry in export.listing.inputs if only_format in (None, entry.format)]
    covered = [log for log in export.listing.covered_logs if only_format in (None, log.format)]
    known: list[InputEntry | CoveredLog] = [*covered, *entries]
    by_whole: dict[Prefix, list[InputEntry | CoveredLog]] = defaultdict(list)
    for log in reversed(known):
        if log.signature:
            by_whole[log.signature.whole].append(log)
    latest = {entry.log: entry for entry in entries}

    plan = AppendPlan()
    sizes = sizes_by_opening(own.signature for own in known if own.signature)
    for name, found in texts.each(partial(probe, sizes=sizes)).items():
        if copies := by_whole.get(found.signature.whole):
            same = max(copies, key=partial(_shared_ending, name))
            plan.skip(name, same.format, same.file)
            if isinstance(same, InputEntry):
                plan.log_key_by_file[name] = same.log
        elif growth := _longest_growth(name, found, entries, texts, export):
            plan.log_key_by_file[name] = growth.entry.log
            if growth.entry is latest[growth.entry.log]:
                plan.grown[name] = growth
    return plan


def _shared_ending(name: str, stored: InputEntry | CoveredLog) -> tuple[bool, int]:
    """Of several stored copies, a file is the one whose path ends most like its own."""
    steps = zip(reversed(name.split("/")), reversed(stored.file.split("/")), strict=False)
    return isinstance(stored, InputEntry), len(list(takewhile(lambda pair: pair[0] == pair[1], steps)))


def _longest_growth(
    name: str, found: Probe, entries: list[InputEntry], texts: Texts, export: Snapshot
) -> Growth | None:
    def preference(entry: InputEntry) -> tuple[int, bool]:
        """The longest, and of two stored copies, the one with this log's name."""
        return entry.signature.whole.size if entry.signature else 0, entry.file == name

    for entry in sorted(entries, key=preference, reverse=True):
        if (signature := entry.signature) is None:
            continue
        if signature.whole in found.following:
            if not _NEXT_RECORD.match(found.following[signature.whole]):
                start = _start_of_cut_record(name, signature.whole, _last_reject(entry, export), texts)
                if start:
                    return Growth(entry, start, replaces_last_record=True)
            return Growth(entry, signature.whole)
        if signature.before_last_line.size and signature.before_last_line in found.following:
            # The writer has dropped a line that it did not finish. That stays among the rejects.
            cut_line = _last_reject(entry, export)
            if cut_line and b"\n" not in cut_line:
                return Growth(entry, signature.before_last_line)
    return None


def _last_reject(entry: InputEntry, export: Snapshot) -> bytes:
    """The text of the entry's last record, if that was rejected."""
    if not entry.rejected:
        return b""
    is_it = (pl.col("file") == entry.file) & (pl.col("record") == entry.end_record - 1)
    rows = export.rows("rejects", lambda rows: rows.filter(is_it).select("raw_text", "raw_base64"))
    return plain_text(raw_bytes(*rows.row(0))).strip() if rows.height else b""


def _start_of_cut_record(name: str, stored: Prefix, record: bytes, texts: Texts) -> Prefix | None:
    """None unless the stored text ends in that record."""
    if not record:
        return None

    def look(stream: Stream) -> Probe | None:
        return probe(stream, {opening_of(stream): [stored.size - len(record)]})

    found = texts.each(look, [name]).get(name)
    if found is None:
        return None
    ((start, following),) = found.following.items()
    return start if following.startswith(record[:32]) else None


def match_with_each_other(logs: list[File], texts: Texts, plan: AppendPlan) -> None:
    """Of two logs in one append, one is skipped if it is a copy of the other, or its start."""
    distinct: dict[Prefix, File] = {}
    by_opening: dict[str, dict[str, Signature]] = defaultdict(dict)
    for log in logs:
        if signature := log.addition.signature:
            first = distinct.setdefault(signature.whole, log)
            if first is log:
                by_opening[signature.opening][log.name] = signature
            else:
                plan.skip_and_remember(log, first.name, f"it is a copy of {first.name}")
    alike = {name: own for some in by_opening.values() if len(some) > 1 for name, own in some.items()}
    look = partial(probe, sizes=sizes_by_opening(alike.values()))
    for name, found in texts.each(look, alike.keys() - plan.skipped.keys()).items():
        for start in found.following.keys() & distinct.keys():
            if start.size < alike[name].whole.size:
                plan.skip_and_remember(distinct[start], name, f"{name} starts with all its lines")
