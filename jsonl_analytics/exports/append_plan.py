"""Works out what an export lacks of some logs, and reads only that.

A log is skipped if the export or another log has all of it. It has grown if the export has its start.
Any other log is added whole. Signatures of the text decide this where they can, and else the records do.
"""

import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple, TypeVar

from jsonl_analytics.core.capabilities import Combining, Copies, Reconciling
from jsonl_analytics.core.part import LogSegment
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError
from jsonl_analytics.exports.manifest import CoveredLog
from jsonl_analytics.exports.overlap import hashed_logs, overlap_of
from jsonl_analytics.exports.read import StoredExport, read_export
from jsonl_analytics.exports.rejects import last_rejected_text
from jsonl_analytics.reading.assembly import ClassifiedFiles, classify_files
from jsonl_analytics.reading.copies import jsonl_twin_of
from jsonl_analytics.reading.files import File, Growth, ReadOptions, Skip
from jsonl_analytics.reading.numbering import numbered
from jsonl_analytics.running.runners import Runner, Task
from jsonl_analytics.sources.members import members
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.sources.signatures import (
    Prefix,
    Probe,
    Signature,
    opening_of,
    prefix_before,
    probe,
    sizes_by_opening,
)
from jsonl_analytics.sources.stores import StoreError
from jsonl_analytics.sources.streams import Stream

T = TypeVar("T")

_NEXT_RECORD = re.compile(rb"[ \t]*\n+(?:\{|$)")


class _Reject(NamedTuple):
    size: int
    start: bytes


@dataclass
class AppendPlan:
    """The plan says what to do with each log, by its file's name."""

    skipped: dict[str, Skip] = field(default_factory=dict)
    grown: dict[str, Growth] = field(default_factory=dict)
    stored_keys: dict[str, str] = field(default_factory=dict)
    """Each of these files is the stored log with this key, or goes on from it."""
    covered: list[CoveredLog] = field(default_factory=list)
    """The manifest must remember these skipped logs, as no stored log has their signatures."""

    @property
    def known_logs(self) -> dict[str, Skip | Growth]:
        return {**self.skipped, **self.grown}

    def skip_and_remember(self, log: File, original: str, reason: str) -> None:
        if log.format and log.segment.signature:
            self.grown.pop(log.name, None)
            self.skipped[log.name] = Skip(log.format.name, original, reason)
            self.covered.append(CoveredLog(log.segment.signature, log.format.name, original))

    def add_whole(self, name: str) -> None:
        for decisions in (self.skipped, self.grown, self.stored_keys):
            decisions.pop(name, None)

    def let_one_log_continue_each(self) -> None:
        """Where several logs go on from one stored log, the others are separate logs that start alike."""
        continued = set()
        namesakes_first = sorted(self.grown, key=lambda name: name != self.grown[name].original)
        for name in namesakes_first:
            if self.grown[name].stored.log in continued:
                del self.grown[name]
            else:
                continued.add(self.grown[name].stored.log)

    def path_now(self, stored: File) -> str:
        """Give the path of a stored log, which may have moved, or be reached by another way."""
        paths = [name for name, key in self.stored_keys.items() if key == stored.segment.log]
        return paths[0] if paths and stored.name not in paths else stored.name


class Planner:
    """A planner fills in its `plan` while it reads what is new."""

    def __init__(
        self,
        inputs: Sequence[Input],
        options: ReadOptions,
        export: StoredExport | None,
        runner: Runner,
        read: Callable[[ReadOptions], list[File]],
        as_stored: Callable[[Tables], Tables],
    ) -> None:
        """`read` reads the inputs. `as_stored` gives new records the values that an export would store."""
        self._inputs, self._options, self._export, self._runner = inputs, options, export, runner
        self._read, self._as_stored = read, as_stored
        self._asset_ids: frozenset[str] = frozenset()
        self._sent_again: list[str] = []
        self.plan = AppendPlan()

    def read_new(self) -> ClassifiedFiles:
        """Make the plan, and read what the export lacks."""
        plan = self.plan

        # Most logs are known by their text, and need not be decoded.
        if self._export:
            self._match_with_export(self._export)
        known_by_text, self._asset_ids = plan.known_logs, self._stored_asset_ids()
        new = self.read_by_plan(self._options)

        # The rest may turn out to repeat each other, or stored records.
        self._match_with_each_other(new.logs)
        for name, format in self._options.formats.items():
            logs = [log for log in new.logs if log.format and log.format.name == name]
            if isinstance(format, Combining):  # Until they are combined, its records cannot be compared.
                self._sent_again += self._copies_to_add(logs, name, format)
            elif self._export and logs:
                self._match_by_records(logs, name, self._export)
        for name in self._sent_again:
            plan.add_whole(name)
        plan.let_one_log_continue_each()

        # A part may hold several files, so none can be cut out of it, and a changed plan is read anew.
        self._asset_ids = self._asset_ids.union(*(file.asset_ids for file in new.files))
        if plan.known_logs != known_by_text or self._sent_again:
            return self.read_by_plan(self._options)
        return new

    def read_by_plan(self, options: ReadOptions) -> ClassifiedFiles:
        files = self._read(replace(options, known_logs=self.plan.known_logs, known_asset_ids=self._asset_ids))
        new = classify_files(files, self._runner)
        for log in new.logs:
            if log.name in self._sent_again:
                # With a new key, it is not taken for a stored log that has grown.
                log.segment = log.segment.changed(log=secrets.token_hex(8))
        return new

    def _match_with_export(self, export: StoredExport) -> None:
        # `--format` can ask for a stored log to be read otherwise. A schema is only for the new logs.
        only = self._options.only_format
        if only and not self._options.formats[only].rules.is_detected:
            only = None
        segments = [segment for segment in export.manifest.inputs if only in (None, segment.format)]
        covered = [log for log in export.manifest.covered_logs if only in (None, log.format)]
        known: list[LogSegment | CoveredLog] = [*covered, *segments]
        by_text: dict[Prefix, list[LogSegment | CoveredLog]] = defaultdict(list)
        for log in reversed(known):
            if log.signature:
                by_text[log.signature.whole].append(log)
        latest = {segment.log: segment for segment in segments}

        sizes = sizes_by_opening(log.signature for log in known if log.signature)
        for name, probed in look_into(self._inputs, self._runner, partial(probe, sizes=sizes)).items():
            if copies := by_text.get(probed.signature.whole):
                same = max(copies, key=partial(_likeness_of_path, name))
                source = "" if same.file == name else f", from {same.file}"
                self.plan.skipped[name] = Skip(same.format, same.file, f"the export has it already{source}")
                if isinstance(same, LogSegment):
                    self.plan.stored_keys[name] = same.log
            elif growth := self._longest_growth(name, probed, segments, export):
                self.plan.stored_keys[name] = growth.stored.log
                if growth.stored is latest[growth.stored.log]:
                    self.plan.grown[name] = growth

    def _longest_growth(
        self, name: str, probed: Probe, segments: list[LogSegment], export: StoredExport
    ) -> Growth | None:
        def preference(segment: LogSegment) -> tuple[int, bool]:
            """Prefer the longest text, and of two stored copies, the one with this log's name."""
            return segment.signature.whole.size if segment.signature else 0, segment.file == name

        for stored in sorted(segments, key=preference, reverse=True):
            if (signature := stored.signature) is None:
                continue
            if signature.whole in probed.following:
                if not _NEXT_RECORD.match(probed.following[signature.whole]):
                    start = self._start_of_cut_record(name, signature.whole, _last_reject(stored, export))
                    if start:
                        return Growth(stored, start, replaces_last_record=True)
                return Growth(stored, signature.whole)
            before = signature.before_last_line
            has_lost_a_line = before.size and before in probed.following
            if (
                has_lost_a_line
                and 0 < _last_reject(stored, export).size <= signature.whole.size - before.size
            ):
                # The writer has dropped a line that it did not finish. That stays among the rejects.
                return Growth(stored, before)
        return None

    def _start_of_cut_record(self, name: str, stored_text: Prefix, record: _Reject) -> Prefix | None:
        """Give the text before a record, or None unless the stored text ends in that record."""

        def look(stream: Stream) -> Probe | None:
            return probe(stream, {opening_of(stream): [stored_text.size - record.size]})

        probed = look_into(self._inputs, self._runner, look, [name]).get(name) if record.size else None
        if probed is None:
            return None
        ((start, following),) = probed.following.items()
        return start if following.startswith(record.start) else None

    def _stored_asset_ids(self) -> frozenset[str]:
        """Give the assets that stored records refer to, if some of those records will not be read again."""
        ids: set[str] = set()
        if self._export and self.plan.known_logs:
            asset_tables = {Reconciling.of(format).asset_table for format in self._options.formats.values()}
            for table in (table for table in self._export.manifest.tables if table in asset_tables):
                ids.update(
                    self._export.rows(table, lambda rows: rows.select("file_id").drop_nulls())["file_id"]
                )
        return frozenset(ids)

    def _match_with_each_other(self, logs: list[File]) -> None:
        """Skip a log that is a copy of another in this append, or the start of one."""
        distinct: dict[Prefix, File] = {}
        by_opening: dict[str, dict[str, Signature]] = defaultdict(dict)
        for log in logs:
            if signature := log.segment.signature:
                first = distinct.setdefault(signature.whole, log)
                if first is log:
                    by_opening[signature.opening][log.name] = signature
                else:
                    self.plan.skip_and_remember(log, first.name, f"it is a copy of {first.name}")
        alike = {name: group[name] for group in by_opening.values() if len(group) > 1 for name in group}
        look = partial(probe, sizes=sizes_by_opening(alike.values()))
        undecided = alike.keys() - self.plan.skipped.keys()
        for name, probed in look_into(self._inputs, self._runner, look, undecided).items():
            for start in probed.following.keys() & distinct.keys():
                if start.size < alike[name].whole.size:
                    self.plan.skip_and_remember(distinct[start], name, f"{name} starts with all its lines")

    def _match_by_records(self, logs: list[File], format: str, export: StoredExport) -> None:
        plan, known = self.plan, self.plan.known_logs
        segments = [segment for segment in export.manifest.inputs if segment.format == format]
        undecided = [log for log in logs if log.name not in known]
        candidates = {log.name: self._keys_to_compare(log, segments) for log in undecided}
        wanted = set().union(*candidates.values())
        if not wanted:
            return
        stored_files = self._stored_files(lambda segment: segment.log in wanted)
        stored_logs = hashed_logs(numbered(stored_files, self._runner, merge=False), lambda log: log.log)
        new_tables = self._as_stored(numbered(logs, self._runner, merge=False))
        new_logs = hashed_logs(new_tables, lambda log: log.file)
        latest = {segment.log: segment for segment in segments if segment.log in wanted}
        for log in undecided:
            twin = jsonl_twin_of(log.name)
            twin_key = plan.stored_keys.get(twin)
            overlaps = [
                (overlap, stored)
                for key, stored in latest.items()
                if key in candidates[log.name]
                and (overlap := overlap_of(stored_logs[key], new_logs[log.name], is_twin=key == twin_key))
            ]
            if not overlaps:
                continue
            overlap, stored = max(overlaps, key=lambda pair: (pair[0].records, pair[0].next_line is None))
            if overlap.next_line is None:
                reason = f"the export has all its records already, from {stored.file}"
                plan.skip_and_remember(log, stored.file, reason)
            elif twin_key == stored.log:
                plan.skip_and_remember(log, stored.file, f"its records are those of {twin}")
            else:
                look = partial(prefix_before, overlap.next_line)
                start = look_into(self._inputs, self._runner, look, [log.name])[log.name]
                plan.grown[log.name] = Growth(stored, start, overlap.replaces_last_record)

    def _keys_to_compare(self, log: File, segments: list[LogSegment]) -> set[str]:
        """Name the stored logs that have no signature, that open as this log does, or that are its twin."""
        opening = log.segment.signature.opening if log.segment.signature else None
        twin = self.plan.stored_keys.get(jsonl_twin_of(log.name))
        return {
            stored.log
            for stored in segments
            if stored.signature is None or stored.signature.opening == opening or stored.log == twin
        }

    def _copies_to_add(self, logs: list[File], name: str, format: Combining) -> list[str]:
        """Ask the format which copies are new work, as the input of a job that was sent again is."""
        # To add a copy of a log that was pruned would bring its rows back.
        pruned = {log.file for log in self._export.manifest.inputs if log.pruned} if self._export else set()
        originals = {
            file: log.original
            for file, log in self.plan.known_logs.items()
            if log.format == name and log.original not in pruned
        }
        has_news = logs or any(file != original for file, original in originals.items())
        if not originals or not has_news:
            return []
        files = self._stored_files(lambda segment: segment.format == name) + logs
        copies = Copies(originals, [log.name for log in logs], self.plan.skipped.keys())
        return format.copies_to_add(numbered(files, self._runner, merge=False), copies)

    def _stored_files(self, is_wanted: Callable[[LogSegment], bool]) -> list[File]:
        if self._export is None:
            return []
        return read_export(
            self._export, self._options.formats, self._runner, is_wanted, verify_and_restore=False
        )


def _likeness_of_path(name: str, stored: LogSegment | CoveredLog) -> tuple[bool, int]:
    """Of several stored copies, a file is taken for the one whose path ends most like the file's."""
    steps = zip(reversed(name.split("/")), reversed(stored.file.split("/")), strict=False)
    return isinstance(stored, LogSegment), len(list(takewhile(lambda pair: pair[0] == pair[1], steps)))


def _last_reject(stored: LogSegment, export: StoredExport) -> _Reject:
    """Describe the text of the segment's last record. It has no size unless it was rejected."""
    if stored.last_reject_bytes or not stored.rejected:
        return _Reject(stored.last_reject_bytes, b"{")
    text = last_rejected_text(stored, partial(export.rows, "rejects"))
    return _Reject(len(text), text[:32])


def look_into(
    inputs: Sequence[Input],
    runner: Runner,
    look: Callable[[Stream], T | None],
    names: Collection[str] | None = None,
) -> dict[str, T]:
    """Call `look` on the text of every file, or of the named ones. Give its results by file, without None."""

    def is_wanted(source: Input) -> bool:
        if names is None or source.name in names:
            return True
        return any(name.startswith(f"{source.name}/") for name in names)

    sources = (source for source in inputs if source.size is not None and is_wanted(source))
    tasks = (Task(partial(_look_into_members, source, look, names)) for source in sources)
    return {name: result for results in runner.results(tasks) for name, result in results.items()}


def _look_into_members(
    source: Input, look: Callable[[Stream], T | None], names: Collection[str] | None, _: object
) -> dict[str, T]:
    results = {}
    with _passing_over_bad_files():
        for member in members(source, lambda _: None):
            with _passing_over_bad_files():
                if (names is None or member.name in names) and (result := look(member.open())) is not None:
                    results[member.name] = result
    return results


@contextmanager
def _passing_over_bad_files() -> Iterator[None]:
    """Reading a file for its records tells what is wrong with it.

    A store's error is raised: that second reading could succeed, and the log would be added twice.
    """
    try:
        yield
    except StoreError:
        raise
    except InputError:
        pass
