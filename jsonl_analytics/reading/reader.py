"""Reads inputs into files and their parts: makes a task of each chunk, and puts the results in order.

A large plain file goes out as byte ranges, which the tasks read for themselves. Small files are decoded
together. Any other file is cut into chunks here.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from jsonl_analytics.core.capabilities import Combining, Reconciling
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.ingest import Decoded, ingest, ingest_together
from jsonl_analytics.core.part import LogSegment, with_frames, without_frames
from jsonl_analytics.errors import InputError, UsageError
from jsonl_analytics.reading.detection import (
    NoJsonError,
    NotALogError,
    OpenLog,
    drained,
    give_up,
    open_log,
    open_rest,
    peek_at_log,
)
from jsonl_analytics.reading.files import File, ReadOptions, Skip
from jsonl_analytics.running.runners import WORKERS, Keeping, LocalRunner, Runner, Task
from jsonl_analytics.running.storage import Packed
from jsonl_analytics.sources.chunks import HEAD_BYTES, Chunk, Range, with_lf
from jsonl_analytics.sources.members import Advance, ArchiveCutError, Member, is_plain, members
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.sources.scanner import Style, record_line
from jsonl_analytics.sources.signatures import Signature, signature_of_file
from jsonl_analytics.sources.stores import StoreError
from jsonl_analytics.validation.issues import Fault

_SHORT_ROW_BYTES = 1000
_ENDS_EARLY = Fault("cut_file", None, "the file ends early; the complete lines before that were read")
_NEVER_CLOSED = Fault("cut_file", None, "the JSON array is never closed, so records may be missing")

_Result = list[Decoded] | Signature


class _RangePlan(NamedTuple):
    format: Format
    options: ReadOptions
    ranges: list[Range]
    start: Chunk
    """These first bytes of the file were read to make the plan."""


def read_logs(inputs: Sequence[Input], options: ReadOptions, runner: Runner, advance: Advance) -> list[File]:
    if runner.is_remote:
        return list(_read_remotely(inputs, options, runner, advance))
    return _Reader(options, runner, advance).read(inputs)


class _Reader:
    def __init__(self, options: ReadOptions, runner: Runner, advance: Advance) -> None:
        self._options, self._runner, self._advance = options, runner, advance
        self._files: list[File] = []
        self._small: list[tuple[File, Chunk]] = []
        self._small_bytes = 0
        # Each task under way has its files here, and the bytes of input that are done when it is.
        self._under_way: deque[tuple[list[File], int]] = deque()

    def read(self, inputs: Sequence[Input]) -> list[File]:
        tasks = chain(chain.from_iterable(map(self._tasks_of_input, inputs)), self._task_of_small_files())
        for result, handles in self._runner.keep(tasks):
            files, done = self._under_way.popleft()
            if isinstance(result, Signature):
                files[0].sign(result)
                continue
            for decoded, frames in zip(result, handles, strict=True):
                _place(decoded, frames, files)
            self._advance(done)
        for file in self._files:
            if file.is_array and file.open_arrays > 0 and not file.faults:
                file.faults = [_NEVER_CLOSED]
        return self._files

    def _tasks_of_input(self, source: Input) -> Iterator[Keeping[_Result]]:
        if plan := plan_ranges(source, self._options):
            yield from self._tasks_of_ranges(source, plan)
            return
        first = len(self._files)
        try:
            if source.within and source.size is None:
                exists = isinstance(source.path, Path) and source.path.exists()
                raise NoJsonError(
                    source.name, "not a regular file" if exists else "it is a link that leads nowhere"
                )
            for member in members(source, self._advance):
                yield from self._tasks_of_member(member, self._new_file(member.name, source, member.within))
            if len(self._files) == first:
                raise NotALogError(source.name, "the archive is empty")
        except StoreError:
            raise
        except InputError as error:
            if not isinstance(error, ArchiveCutError):
                for member_file in self._files[first:]:  # An archive's checksum covers them all.
                    member_file.format, member_file.faults, member_file.skipped = None, [], None
            give_up(self._new_file(source.name, source, source.within), error, self._options)
        self._refuse_a_named_file_without_logs(source, self._files[first:])

    def _refuse_a_named_file_without_logs(self, source: Input, files: list[File]) -> None:
        if source.within or isinstance(self._options.known_logs.get(source.name), Skip):
            return
        last = files[-1]
        if last.name != source.name or last.format or (self._options.is_for_an_append and last.is_unreadable):
            return
        is_cut_after_a_member = len(files) > 1 and any(fault.code == "cut_file" for fault in last.faults)
        if not is_cut_after_a_member:
            raise InputError(f"{source.name}: {last.skipped}")

    def _tasks_of_ranges(self, source: Input, plan: _RangePlan) -> Iterator[Keeping[_Result]]:
        yield from self._task_of_small_files()
        file = self._new_file(source.name, source, source.within)
        file.format, file.is_array = plan.format, plan.ranges[0].style.array
        self._under_way.append(([file], 0))
        yield Task(partial(_sign_file, plan.ranges[0]))
        file.holds_gil = plan.format.holds_gil(
            plan.start, plan.options.chunk_bytes, plan.options.wanted_tables
        )
        for byte_range in plan.ranges:
            size = byte_range.end - byte_range.start
            yield self._task(
                partial(_ingest_range, byte_range, plan.format, plan.options), [file], size, size
            )

    def _tasks_of_member(self, member: Member, file: File) -> Iterator[Keeping[_Result]]:
        options, known = self._options, self._options.known_logs.get(member.name)
        if isinstance(known, Skip):
            file.skipped = known.reason
            return
        try:
            if known:
                log = open_rest(member, options, known)
                file.segment = file.segment.changed(log=known.stored.log, first_line=log.first_line)
            else:
                log = open_log(member, options)
            file.format = log.format
            start = list(islice(log.chunks, 2))
            if start:
                file.holds_gil = log.format.holds_gil(start[0], len(start[0].data), options.wanted_tables)
            if not known and can_share(log, start, options):
                file.sign(log.signer.signature())
                yield from self._add_small_file(file, start[0])
                return
            yield from self._task_of_small_files()
            for chunk in chain(drained(start), log.chunks):
                yield self._task(
                    partial(ingest, chunk, log.format, options.wanted_tables), [file], len(chunk.data)
                )
        except InputError as error:
            # An error starts with the name of what is at fault, which may be the archive around the member.
            if isinstance(error, StoreError) or not error.for_command_line.startswith(member.name):
                raise
            give_up(file, error, options)
            return
        file.sign(log.signer.signature())
        file.is_array, file.is_cut_short = log.style.array, log.stream.cut
        if file.is_cut_short:
            file.faults = [_ENDS_EARLY]

    def _add_small_file(self, file: File, chunk: Chunk) -> Iterator[Keeping[_Result]]:
        is_full = self._small_bytes + len(chunk.data) > self._options.chunk_bytes
        if self._small and (is_full or self._small[0][0].format is not file.format):
            yield from self._task_of_small_files()
        self._small.append((file, chunk))
        self._small_bytes += len(chunk.data)

    def _task_of_small_files(self) -> Iterator[Keeping[_Result]]:
        small, size = self._small, self._small_bytes
        self._small, self._small_bytes = [], 0
        if small and (format := small[0][0].format):
            texts = [(file.name, chunk.data) for file, chunk in small]
            decode = partial(ingest_together, texts, format, self._options.wanted_tables)
            yield self._task(decode, [file for file, _ in small], size)

    def _new_file(self, name: str, source: Input, within: str | None) -> File:
        file, known = File(LogSegment.of(name, source.name), within), self._options.known_logs.get(name)
        if known and Reconciling.of(self._options.formats[known.format]).asset_table:
            file.asset_ids = self._options.known_asset_ids
        self._files.append(file)
        return file

    def _task(
        self, decode: Callable[[], Decoded | list[Decoded]], files: list[File], size: int, done: int = 0
    ) -> Keeping[_Result]:
        self._under_way.append((files, done))
        return Task(partial(_decode_and_keep, decode), text_bytes=size, holds_gil=files[0].holds_gil)


def plan_ranges(source: Input, options: ReadOptions) -> _RangePlan | None:
    """Cut a file into byte ranges, unless it is small or can be read only from its start."""
    size = source.size or 0
    if source.path is None or size <= options.chunk_bytes or source.name in options.known_logs:
        return None
    try:
        with source.path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError:
        return None  # Reading it whole tells what is wrong.
    log = peek_at_log(source, options) if is_plain(head[:512]) else None
    if log is None or log.is_spreadsheet or not record_line(log.style).search(with_lf(head)):
        return None
    # Each chunk has a fixed cost, but long rows, child tables and more workers leave no memory for more.
    if WORKERS <= 2 and not options.wanted_tables and len(head) < _SHORT_ROW_BYTES * head.count(b"\n"):
        options = replace(options, chunk_bytes=options.chunk_bytes * 3 // 2)
    ranges = [
        Range(source.path, source.name, size, log.style, start, min(start + options.chunk_bytes, size))
        for start in range(0, size, options.chunk_bytes)
    ]
    return _RangePlan(log.format, options, ranges, Chunk(head, log.style))


def can_share(log: OpenLog, first_chunks: list[Chunk], options: ReadOptions) -> bool:
    """Tell whether a file can be decoded in one chunk with others."""
    if not options.shares_chunks or len(first_chunks) != 1 or log.stream.cut or log.style != Style():
        return False
    if isinstance(log.format, Combining) or (log.format.has_separate_runs and not options.merge):
        return False
    # A line that opens an object always starts a record, so nothing reaches from one file into the next.
    data = first_chunks[0].data
    return data.startswith(b"{") and 2 * len(data) <= options.chunk_bytes


def _ingest_range(byte_range: Range, format: Format, options: ReadOptions) -> list[Decoded]:
    chunks = byte_range.chunks(options.is_record, options.chunk_bytes)
    return [ingest(chunk, format, options.wanted_tables) for chunk in chunks]


def _sign_file(byte_range: Range, _: object) -> tuple[_Result, list[Any]]:
    return signature_of_file(byte_range.path, byte_range.name, byte_range.file_size), []


def _decode_and_keep(decode: Callable[[], Decoded | list[Decoded]], _: object) -> tuple[_Result, list[Any]]:
    """Give the frames apart from their parts, for the runner to keep."""
    result = decode()
    all_decoded = result if isinstance(result, list) else [result]
    bare = [decoded._replace(part=replace(decoded.part, frames=None)) for decoded in all_decoded]
    return bare, [decoded.part.frames for decoded in all_decoded]


def _place(decoded: Decoded, frames: Any, files: list[File]) -> None:
    """Give a part to the first of its files, and number its lines on from that file's earlier parts."""
    segments = []
    for file, counted, asset_ids in zip(files, decoded.part.segments, decoded.asset_ids, strict=True):
        segments.append(file.segment.spanning(counted.first_record, counted.records, counted.rejected))
        file.asset_ids |= asset_ids
    first = files[0]
    first_line = first.segment.first_line + first.line_ends
    first.parts.append(replace(decoded.part, frames=frames, segments=tuple(segments), line_shift=first_line))
    first.line_ends += decoded.line_ends
    first.open_arrays += decoded.open_arrays


def _read_remotely(
    inputs: Sequence[Input], options: ReadOptions, runner: Runner, advance: Advance
) -> Iterator[File]:
    """Large plain files go out in ranges. A worker reads any others whole, a few neighbours at a time."""
    batches = list(_batches(inputs, options))
    whole = runner.keep(
        Task(partial(_read_batch, batch, options)) for in_ranges, batch in batches if not in_ranges
    )
    for in_ranges, batch in batches:
        if in_ranges:
            yield from _Reader(options, runner, advance).read(batch)
            continue
        files, handles = next(whole)
        for file in files:
            file.parts = with_frames(file.parts, [handles.pop(0) for _ in file.parts])
            yield file
        advance(sum(source.size or 0 for source in batch))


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
        if isinstance(source.path, Path) and not os.path.lexists(source.path):
            raise InputError(f"{source.name}: a worker cannot see {source.path}; put it on shared storage")
    files = _Reader(options, LocalRunner(hold=Packed.of, threads=1), lambda _: None).read(inputs)
    all_frames = []
    for file in files:
        file.parts, frames = without_frames(file.parts)
        all_frames += frames
    return files, all_frames
