"""Reads inputs into files and their parts: makes a task of each chunk, and puts the results in order."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.chunks import Chunk
from jsonl_analytics.sources.members import Advance, ArchiveCutError, Member, members
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.sources.ranges import Range
from jsonl_analytics.sources.signatures import Signature, signature_of_file
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.ingest import ingest
from jsonl_analytics.tables.part import Addition, Part, with_frames, without_frames
from jsonl_analytics.tables.reading import ranges, small_files
from jsonl_analytics.tables.reading.detection import NoJsonError, NotALogError, drained, open_log, open_rest
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.options import ReadOptions
from jsonl_analytics.tables.running.runners import Keeping, Runner, Task
from jsonl_analytics.validation.issues import Fault

Ingest = Callable[[], list[Part]]
Work = Keeping[list[Part] | Signature]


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
            for part in with_frames(result, handles):
                _place(part, files)
            self._advance(done)
        for file in self._arrays:
            if not file.faults and sum(part.open_arrays for part in file.parts) > 0:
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
        self._files.append(File(name, source.name, within, stored_asset_ids=asset_ids))
        return self._files[-1]

    def _tasks_of_input(self, source: Input) -> Iterator[Work]:
        if plan := ranges.plan(source, self._options):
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

    def _tasks_of_ranges(self, source: Input, plan: ranges.Plan) -> Iterator[Work]:
        yield from self._task_of_small_files()
        file = self._new_file(source.name, source, source.within)
        file.format = plan.format
        if plan.ranges[0].style.array:
            self._arrays.append(file)
        self._under_way.append(([file], 0))
        yield Task(partial(_signed, plan.ranges[0]))
        for own in plan.ranges:
            size = own.end - own.start
            yield self._task(partial(ranges.ingest_range, own, plan.format, plan.options), [file], size, size)

    def _tasks_of_member(self, member: Member, file: File) -> Iterator[Work]:
        options = self._options
        if member.name in options.skipped:
            file.skipped = options.skipped[member.name]
            return
        try:
            if continuation := options.continued.get(member.name):
                log = open_rest(member, options, continuation)
                file.addition = Addition(continuation.log, first_line=log.first_line)
            else:
                log = open_log(member, options)
            file.format = log.format
            start = list(islice(log.chunks, 2))
            if not continuation and small_files.can_share(log, start, options):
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
            ingest_files = partial(small_files.ingest_together, texts, format, self._options.wanted_tables)
            yield self._task(ingest_files, [file for file, _ in small], size)


def _ingest_chunk(chunk: Chunk, format: Format, wanted: Collection[str]) -> list[Part]:
    return [ingest(chunk, format, wanted)]


def _signed(first: Range, _: object) -> tuple[list[Part] | Signature, list[Any]]:
    return signature_of_file(first.path, first.name, first.file_size), []


def _ingested(ingest_some: Ingest, _: object) -> tuple[list[Part] | Signature, list[Any]]:
    return without_frames(ingest_some())


def _place(part: Part, files: list[File]) -> None:
    """Name its files, and number its lines on from the part before it."""
    shares = (
        share._replace(file=f.name, origin=f.origin) for share, f in zip(part.shares, files, strict=True)
    )
    earlier = files[0].parts
    first_line = earlier[-1].line_shift + earlier[-1].line_ends if earlier else files[0].addition.first_line
    earlier.append(replace(part, shares=tuple(shares), line_shift=first_line))
