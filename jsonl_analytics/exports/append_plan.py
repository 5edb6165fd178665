"""Works out what an export lacks of some logs: which are new, which have grown, and which it has.

That is so for an export of format version 1, and for an earlier state of a log that was stored later.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import NamedTuple, TypeVar

import polars as pl

from jsonl_analytics.core.capabilities import Combining, Exporting, Preparing, Reconciling
from jsonl_analytics.core.declarations import PROVENANCE
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.core.tables import task_on
from jsonl_analytics.errors import InputError
from jsonl_analytics.exports.manifest import CoveredLog
from jsonl_analytics.exports.read import Snapshot, read_export
from jsonl_analytics.exports.single_files import raw_bytes
from jsonl_analytics.frames import eager
from jsonl_analytics.reading.copies import jsonl_twin_of
from jsonl_analytics.reading.files import Continuation, File, ReadOptions
from jsonl_analytics.reading.numbering import numbered
from jsonl_analytics.running.runners import Runner, Task
from jsonl_analytics.sources.members import members
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.sources.signatures import (
    Prefix,
    Probe,
    Signature,
    opening_of,
    plain_text,
    prefix_before,
    probe,
    sizes_by_opening,
)
from jsonl_analytics.sources.streams import Stream


class Growth(NamedTuple):
    entry: LogSegment
    """The stored lines that the log goes on from."""
    start: Prefix
    replaces_last_record: bool = False


class Skip(NamedTuple):
    """A log with nothing new."""

    format: str
    reason: str
    copy_of: str
    """The file that has its records."""


@dataclass
class AppendPlan:
    """Each goes by a file's name. A log that is neither `skipped` nor `grown` is added whole."""

    skipped: dict[str, Skip] = field(default_factory=dict)
    grown: dict[str, Growth] = field(default_factory=dict)
    log_key_by_file: dict[str, str] = field(default_factory=dict)
    covered: list[CoveredLog] = field(default_factory=list)
    """To remember, as no entry has their signatures."""

    def skip(self, name: str, format: str, stored_file: str) -> None:
        source = "" if stored_file == name else f", from {stored_file}"
        self.skipped[name] = Skip(format, f"the export has it already{source}", stored_file)

    def skip_and_remember(self, log: File, other_file: str, reason: str) -> None:
        if log.format and log.segment.signature:
            self.grown.pop(log.name, None)
            self.skipped[log.name] = Skip(log.format.name, reason, other_file)
            self.covered.append(CoveredLog(log.segment.signature, log.format.name, other_file))

    def add_whole(self, name: str) -> None:
        for decisions in (self.skipped, self.grown, self.log_key_by_file):
            decisions.pop(name, None)

    def log_key_of_twin(self, name: str) -> str | None:
        """For an X.json: the stored log that the X.jsonl beside it was found to be."""
        return self.log_key_by_file.get(jsonl_twin_of(name))

    def originals_in(self, format: str) -> dict[str, str]:
        """Give each file of this format that repeats another, in whole or at its start, with that other."""
        whole = {name: skip.copy_of for name, skip in self.skipped.items() if skip.format == format}
        grown = {name: growth.entry for name, growth in self.grown.items()}
        return whole | {name: entry.file for name, entry in grown.items() if entry.format == format}

    def decisions(self) -> tuple[set[str], dict[str, Growth]]:
        return set(self.skipped), dict(self.grown)

    def let_one_log_continue_each(self) -> None:
        """Where several go on from one stored log, the others are logs of their own that start alike."""
        continued = set()
        namesakes_first = sorted(self.grown, key=lambda name: name != self.grown[name].entry.file)
        for name in namesakes_first:
            if self.grown[name].entry.log in continued:
                del self.grown[name]
            else:
                continued.add(self.grown[name].entry.log)

    def path_now(self, stored: File) -> str:
        """A stored log may have moved, or be reached by another way."""
        paths = [name for name, key in self.log_key_by_file.items() if key == stored.segment.log]
        return paths[0] if paths and stored.name not in paths else stored.name

    def applied_to(self, options: ReadOptions, asset_ids: frozenset[str]) -> ReadOptions:
        formats = {name: skip.format for name, skip in self.skipped.items()}
        formats |= {name: growth.entry.format for name, growth in self.grown.items()}
        return replace(
            options,
            stored_asset_ids={
                name: asset_ids
                for name, own in formats.items()
                if Reconciling.of(options.formats[own]).asset_table
            },
            skipped={name: skip.reason for name, skip in self.skipped.items()},
            continued={
                name: Continuation(entry.format, entry.log, start)
                for name, (entry, start, _) in self.grown.items()
            },
        )


T = TypeVar("T")


@dataclass(frozen=True)
class Texts:
    inputs: Sequence[Input]
    runner: Runner

    def each(self, look: Callable[[Stream], T | None], names: Collection[str] | None = None) -> dict[str, T]:
        """By file, whatever `look` finds."""
        sources = [
            source
            for source in self.inputs
            if source.size is not None
            and (
                names is None
                or source.name in names
                or any(own.startswith(f"{source.name}/") for own in names)
            )
        ]
        tasks = (Task(partial(_look_into, source, look, names)) for source in sources)
        return {name: found for own in self.runner.results(tasks) for name, found in own.items()}


def _look_into(
    source: Input, look: Callable[[Stream], T | None], names: Collection[str] | None, _: object
) -> dict[str, T]:
    found = {}
    # Reading the file for its records tells what is wrong with it.
    with suppress(InputError):
        for member in members(source, lambda _: None):
            with suppress(InputError):
                if (names is None or member.name in names) and (own := look(member.open())) is not None:
                    found[member.name] = own
    return found


_NEXT_RECORD = re.compile(rb"[ \t]*\n+(?:\{|$)")


def match_with_export(texts: Texts, export: Snapshot, only_format: str | None) -> AppendPlan:
    entries = [entry for entry in export.listing.inputs if only_format in (None, entry.format)]
    covered = [log for log in export.listing.covered_logs if only_format in (None, log.format)]
    known: list[LogSegment | CoveredLog] = [*covered, *entries]
    by_whole: dict[Prefix, list[LogSegment | CoveredLog]] = defaultdict(list)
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
            if isinstance(same, LogSegment):
                plan.log_key_by_file[name] = same.log
        elif growth := _longest_growth(name, found, entries, texts, export):
            plan.log_key_by_file[name] = growth.entry.log
            if growth.entry is latest[growth.entry.log]:
                plan.grown[name] = growth
    return plan


def _shared_ending(name: str, stored: LogSegment | CoveredLog) -> tuple[bool, int]:
    """Of several stored copies, a file is the one whose path ends most like its own."""
    steps = zip(reversed(name.split("/")), reversed(stored.file.split("/")), strict=False)
    return isinstance(stored, LogSegment), len(list(takewhile(lambda pair: pair[0] == pair[1], steps)))


def _longest_growth(
    name: str, found: Probe, entries: list[LogSegment], texts: Texts, export: Snapshot
) -> Growth | None:
    def preference(entry: LogSegment) -> tuple[int, bool]:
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


def _last_reject(entry: LogSegment, export: Snapshot) -> bytes:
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
        if signature := log.segment.signature:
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


_FIRST_RECORDS = 20


class _Log:
    """One log's segments, each with the part that holds it."""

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
                tasks.append(task_on([part], partial(_rows, segment, first_index, limit)))
            first_index += segment.records
        return pl.concat(self._runner.results(tasks)).sort("index")

    @cached_property
    def start(self) -> pl.DataFrame:
        return self.rows(_FIRST_RECORDS)


def _rows(segment: LogSegment, first_index: int, limit: int, parts: list[Part]) -> pl.DataFrame:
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


def _content_columns(format: Format) -> Mapping[str, Collection[str]]:
    """These tell whether two records are the same, in any release and under any options."""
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


def _logs(files: list[File], runner: Runner, key: Callable[[LogSegment], str]) -> dict[str, _Log]:
    logs: dict[str, _Log] = defaultdict(partial(_Log, runner))
    for part in numbered(files, runner, merge=False).parts:
        for segment in part.segments:
            logs[key(segment)].segments.append((segment, part))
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
    if not shared or _any_row_differs(stored.start, new.start, shared - 1):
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


def _candidates(log: File, entries: list[LogSegment], plan: AppendPlan) -> set[str]:
    opening = log.segment.signature.opening if log.segment.signature else None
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
        if own and not isinstance(format, Combining):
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
    stored = _logs(stored_files, texts.runner, lambda segment: segment.log)
    new = _logs(logs, texts.runner, lambda segment: segment.file)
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
