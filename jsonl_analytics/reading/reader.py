"""Reads inputs into files and their parts: makes a task of each chunk, and puts the results in order."""

import os
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, groupby, islice
from typing import Any, NamedTuple

import polars as pl

from jsonl_analytics.core.capabilities import Combining, Reconciling
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.ingest import Decoded, ingest
from jsonl_analytics.core.part import LogSegment, Part, with_frames, without_frames
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.frames import Frames, eager
from jsonl_analytics.reading.detection import Log, drained, open_log, open_rest
from jsonl_analytics.reading.files import File, NoJsonError, NotALogError, ReadOptions
from jsonl_analytics.running.runners import WORKERS, Keeping, LocalRunner, Runner, Task
from jsonl_analytics.running.storage import Packed
from jsonl_analytics.sources.chunks import HEAD_BYTES, Chunk, with_lf
from jsonl_analytics.sources.members import Advance, ArchiveCutError, Member, is_plain, members
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.sources.ranges import Range
from jsonl_analytics.sources.scanner import Style, record_line
from jsonl_analytics.sources.signatures import Signature, signature_of_file
from jsonl_analytics.validation.issues import Fault

_SHORT_ROW_BYTES = 1000


class Plan(NamedTuple):
    format: Format
    options: ReadOptions
    ranges: list[Range]


def plan_ranges(source: Input, options: ReadOptions) -> Plan | None:
    """None for a file that is small, or that can be read only from its start. Only its start is read."""
    size = source.size or 0
    if source.path is None or size <= options.chunk_bytes or not options.is_read_whole(source.name):
        return None
    try:
        with source.path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if not is_plain(head[:512]):
            return None
        with closing(members(source, lambda _: None)) as only_member:
            log = open_log(next(only_member), replace(options, chunk_bytes=HEAD_BYTES))
    except (InputError, OSError):
        return None  # Reading it whole tells what is wrong.
    if log.is_sheet or not record_line(log.style).search(with_lf(head)):
        return None
    # Each chunk has a fixed cost, but long rows, child tables and more workers leave no memory for more.
    if WORKERS <= 2 and not options.wanted_tables and len(head) < _SHORT_ROW_BYTES * head.count(b"\n"):
        options = replace(options, chunk_bytes=options.chunk_bytes * 3 // 2)
    starts = range(0, size, options.chunk_bytes)
    ends = [*starts[1:], size]
    ranges = [
        Range(source.path, source.name, size, log.style, *span) for span in zip(starts, ends, strict=True)
    ]
    return Plan(log.format, options, ranges)


def ingest_range(own: Range, format: Format, options: ReadOptions) -> list[Decoded]:
    chunks = own.chunks(options.is_record, options.chunk_bytes)
    return [ingest(chunk, format, options.wanted_tables) for chunk in chunks]


_LINE_ENDS = (b"\n", b"\r")


def can_share(log: Log, first_chunks: list[Chunk], options: ReadOptions) -> bool:
    """A line that opens an object always starts a record, so nothing reaches from one file into the next."""
    if not options.shares_chunks or len(first_chunks) != 1 or log.stream.cut or log.style != Style():
        return False
    if isinstance(log.format, Combining) or (log.format.has_separate_runs and not options.merge):
        return False
    data = first_chunks[0].data
    return data.startswith(b"{") and 2 * len(data) <= options.chunk_bytes


def ingest_together(files: list[tuple[str, bytes]], format: Format, wanted: Collection[str]) -> list[Decoded]:
    """One part, in which each file has a share and counts its lines from 0."""
    texts = [data if data.endswith(_LINE_ENDS) else data + b"\n" for _, data in files]
    ends = accumulate(map(len, texts))
    added = frozenset(
        end for end, (_, data) in zip(ends, files, strict=True) if not data.endswith(_LINE_ENDS)
    )
    decoded = ingest(Chunk(b"".join(texts), Style(), added_line_ends=added), format, wanted)
    if len(files) == 1:
        return [decoded]

    names = pl.Series([name for name, _ in files])
    first_lines = pl.Series([0, *accumulate(with_lf(text).count(b"\n") for text in texts[:-1])])
    frames: Frames = dict(decoded.part.frames)
    for table, frame in frames.items():
        if "line" in frame:
            owners = _owners(frame, first_lines)
            frames[table] = frame.with_columns(
                file=names.gather(owners), line=frame["line"] - first_lines.gather(owners)
            )
    part = replace(decoded.part, frames=frames, segments=_segments(decoded.part, first_lines))
    return [decoded._replace(part=part, asset_ids=_asset_ids(decoded, first_lines))]


def _owners(rows: pl.DataFrame, first_lines: pl.Series) -> pl.Series:
    """The index of each row's file."""
    return first_lines.search_sorted(rows["line"].cast(pl.Int64), side="right") - 1


def _segments(part: Part, first_lines: pl.Series) -> tuple[LogSegment, ...]:
    def count_by_file(rows: pl.LazyFrame) -> Counter[int]:
        return Counter(dict(_owners(eager(rows.select("line")), first_lines).value_counts().rows()))

    accepted = count_by_file(part[part.format.main])
    rejected = count_by_file(part["issues"].filter(severity="error").unique("record"))
    segments, first_record = [], 0
    for at in range(len(first_lines)):
        segments.append(LogSegment.of().spanning(first_record, accepted[at] + rejected[at], rejected[at]))
        first_record = segments[-1].end_record
    return tuple(segments)


def _asset_ids(decoded: Decoded, first_lines: pl.Series) -> list[frozenset[str]]:
    part, table = decoded.part, Reconciling.of(decoded.part.format).asset_table
    by_file: list[set[str]] = [set() for _ in first_lines]
    if table and any(decoded.asset_ids):
        lines = part[part.format.main].select("record", "line")
        mapped = eager(part[table].select("record", "file_id").join(lines, on="record"))
        for at, file_id in zip(_owners(mapped, first_lines), mapped["file_id"], strict=True):
            by_file[at].add(file_id)
    return list(map(frozenset, by_file))


Ingest = Callable[[], list[Decoded]]
Work = Keeping[list[Decoded] | Signature]


class Reader:
    def __init__(self, options: ReadOptions, runner: Runner, advance: Advance) -> None:
        self._options, self._runner, self._advance = options, runner, advance
        self._files: list[File] = []
        self._arrays: list[File] = []
        self._small: list[tuple[File, Chunk]] = []
        self._small_bytes = 0
        # For each task under way: its files, and the bytes of input that are done when it is.
        self._under_way: deque[tuple[list[File], int]] = deque()

    def read(self, inputs: Sequence[Input]) -> list[File]:
        tasks = chain(chain.from_iterable(map(self._tasks_of_input, inputs)), self._task_of_small_files())
        for result, handles in self._runner.keep(tasks):
            files, done = self._under_way.popleft()
            if isinstance(result, Signature):
                files[0].sign(result)
                continue
            for decoded, frames in zip(result, handles, strict=True):
                _place(decoded._replace(part=replace(decoded.part, frames=frames)), files)
            self._advance(done)
        for file in self._arrays:
            if not file.faults and file.open_arrays > 0:
                file.faults = [
                    Fault("cut_file", None, "the JSON array is never closed, so records may be missing")
                ]
        return self._files

    def _task(self, ingest: Ingest, files: list[File], size: int, done: int = 0) -> Work:
        self._under_way.append((files, done))
        holds_gil = files[0].format is not None and files[0].format.holds_gil
        return Task(partial(_ingested, ingest), text_bytes=size, holds_gil=holds_gil)

    def _new_file(self, name: str, source: Input, within: str | None) -> File:
        asset_ids = self._options.stored_asset_ids.get(name, frozenset())
        self._files.append(File(LogSegment.of(name, source.name), within, asset_ids=asset_ids))
        return self._files[-1]

    def _tasks_of_input(self, source: Input) -> Iterator[Work]:
        if plan := plan_ranges(source, self._options):
            yield from self._tasks_of_ranges(source, plan)
            return
        first = len(self._files)
        try:
            if source.within and source.size is None:
                exists = source.path is not None and source.path.exists()
                raise NoJsonError(
                    source.name, "not a regular file" if exists else "it is a link that leads nowhere"
                )
            for member in members(source, self._advance):
                yield from self._tasks_of_member(member, self._new_file(member.name, source, member.within))
            if len(self._files) == first:
                raise NotALogError(source.name, "the archive is empty")
        except InputError as error:
            if not isinstance(error, ArchiveCutError):
                for member_file in self._files[first:]:  # An archive's checksum covers them all.
                    member_file.format, member_file.faults, member_file.skipped = None, [], None
            self._new_file(source.name, source, source.within).give_up(error, self._options.is_for_an_append)
        self._refuse_a_named_file_without_logs(source, self._files[first:])

    def _refuse_a_named_file_without_logs(self, source: Input, files: list[File]) -> None:
        if source.within or source.name in self._options.skipped:
            return
        last = files[-1]
        if last.name != source.name or last.format or (self._options.is_for_an_append and last.is_unreadable):
            return
        is_cut_after_some_members = len(files) > 1 and any(fault.code == "cut_file" for fault in last.faults)
        if not is_cut_after_some_members:
            raise InputError(f"{source.name}: {last.skipped}")

    def _tasks_of_ranges(self, source: Input, plan: Plan) -> Iterator[Work]:
        yield from self._task_of_small_files()
        file = self._new_file(source.name, source, source.within)
        file.format = plan.format
        if plan.ranges[0].style.array:
            self._arrays.append(file)
        self._under_way.append(([file], 0))
        yield Task(partial(_signed, plan.ranges[0]))
        for own in plan.ranges:
            size = own.end - own.start
            yield self._task(partial(ingest_range, own, plan.format, plan.options), [file], size, size)

    def _tasks_of_member(self, member: Member, file: File) -> Iterator[Work]:
        options = self._options
        if member.name in options.skipped:
            file.skipped = options.skipped[member.name]
            return
        try:
            if continuation := options.continued.get(member.name):
                log = open_rest(member, options, continuation)
                file.segment = replace(file.segment, log=continuation.log, first_line=log.first_line)
            else:
                log = open_log(member, options)
            file.format = log.format
            start = list(islice(log.chunks, 2))
            if not continuation and can_share(log, start, options):
                file.sign(log.signer.signature())
                yield from self._add_small_file(file, start[0])
                return
            yield from self._task_of_small_files()
            for chunk in chain(drained(start), log.chunks):
                ingest_chunk = partial(_ingest_chunk, chunk, log.format, options.wanted_tables)
                yield self._task(ingest_chunk, [file], len(chunk.data))
        except InputError as error:
            if not str(error).startswith(member.name):
                raise  # The fault lies in the archive around it.
            file.give_up(error, self._options.is_for_an_append)
            return
        file.sign(log.signer.signature())
        if log.stream.cut:
            file.is_cut_short = True
            file.faults = [
                Fault("cut_file", None, "the file ends early; the complete lines before that were read")
            ]
        if log.style.array:
            self._arrays.append(file)

    def _add_small_file(self, file: File, chunk: Chunk) -> Iterator[Work]:
        is_full = self._small_bytes + len(chunk.data) > self._options.chunk_bytes
        if self._small and (is_full or self._small[0][0].format is not file.format):
            yield from self._task_of_small_files()
        self._small.append((file, chunk))
        self._small_bytes += len(chunk.data)

    def _task_of_small_files(self) -> Iterator[Work]:
        small, size = self._small, self._small_bytes
        self._small, self._small_bytes = [], 0
        if small and (format := small[0][0].format):
            texts = [(file.name, chunk.data) for file, chunk in small]
            ingest_files = partial(ingest_together, texts, format, self._options.wanted_tables)
            yield self._task(ingest_files, [file for file, _ in small], size)


def _ingest_chunk(chunk: Chunk, format: Format, wanted: Collection[str]) -> list[Decoded]:
    return [ingest(chunk, format, wanted)]


def _signed(first: Range, _: object) -> tuple[list[Decoded] | Signature, list[Any]]:
    return signature_of_file(first.path, first.name, first.file_size), []


def _ingested(ingest_some: Ingest, _: object) -> tuple[list[Decoded] | Signature, list[Any]]:
    all_decoded = ingest_some()
    bare = [decoded._replace(part=replace(decoded.part, frames=None)) for decoded in all_decoded]
    return bare, [decoded.part.frames for decoded in all_decoded]


def _place(decoded: Decoded, files: list[File]) -> None:
    """Give a part to the first of its files, and number its lines on from that file's earlier parts."""
    segments = []
    for file, counted, asset_ids in zip(files, decoded.part.segments, decoded.asset_ids, strict=True):
        segments.append(file.segment.spanning(counted.first_record, counted.records, counted.rejected))
        file.asset_ids |= asset_ids
    first = files[0]
    first_line = first.segment.first_line + first.line_ends
    first.parts.append(replace(decoded.part, segments=tuple(segments), line_shift=first_line))
    first.line_ends += decoded.line_ends
    first.open_arrays += decoded.open_arrays


def read_remotely(
    inputs: Sequence[Input], options: ReadOptions, runner: Runner, advance: Advance
) -> Iterator[File]:
    """Large plain files go out in ranges. A worker reads any others whole, some neighbours at a time."""
    batches = list(_batches(inputs, options))
    whole = runner.keep(
        Task(partial(_read_batch, some, options)) for in_ranges, some in batches if not in_ranges
    )
    for in_ranges, some in batches:
        if in_ranges:
            yield from Reader(options, runner, advance).read(some)
            continue
        files, handles = next(whole)
        for file in files:
            file.parts = with_frames(file.parts, [handles.pop(0) for _ in file.parts])
            yield file
        advance(sum(source.size or 0 for source in some))


def _batches(inputs: Sequence[Input], options: ReadOptions) -> Iterator[tuple[bool, list[Input]]]:
    for in_ranges, same in groupby(inputs, lambda source: plan_ranges(source, options) is not None):
        batch, size = [], 0
        for source in same:
            if source.size is None and not source.within:
                raise UsageError(f"{source.name}: workers cannot read a pipe; give a file on shared storage")
            batch.append(source)
            size += source.size or 0
            if not in_ranges and size > options.chunk_bytes:
                yield in_ranges, batch
                batch, size = [], 0
        if batch:
            yield in_ranges, batch


def _read_batch(inputs: list[Input], options: ReadOptions, _: object) -> tuple[list[File], list[Any]]:
    for source in inputs:
        if source.path and not os.path.lexists(source.path):
            raise InputError(f"{source.name}: a worker cannot see {source.path}; put it on shared storage")
    files = Reader(options, LocalRunner(hold=Packed.of, threads=1), lambda _: None).read(inputs)
    all_frames = []
    for file in files:
        file.parts, frames = without_frames(file.parts)
        all_frames += frames
    return files, all_frames
