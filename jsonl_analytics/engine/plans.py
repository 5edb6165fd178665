"""Shares a large plain file out among workers, so that its text passes through nobody else."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from jsonl_analytics.engine.content import Content, Summary, load_chunk
from jsonl_analytics.engine.files import LoadedFile, Options, Piece, detected, ending_faults
from jsonl_analytics.errors import InputError
from jsonl_analytics.loaders import registry
from jsonl_analytics.sources.chunks import HEAD_BYTES, record_line, with_lf
from jsonl_analytics.sources.members import is_plain, members
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.sources.ranges import Range

_SHORT_ROW = 1000


@dataclass(frozen=True)
class Plan:
    source: Input
    format_name: str
    options: Options
    ranges: list[Range]

    def file(self, pieces: list[Piece]) -> LoadedFile:
        name, faults = self.source.name, ending_faults(pieces, self.ranges[0].style, is_cut=False)
        return LoadedFile(name, name, self.source.within, self.format_name, pieces, faults)


def plan(source: Input, options: Options, chunks_in_a_range: int, has_room: bool = False) -> Plan | None:
    """None for a file that is small, or that can be read only from its start. Only its start is read."""
    size = source.size
    if source.path is None or size <= options.chunk_bytes * chunks_in_a_range:
        return None
    try:
        with source.path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        for member in members(source, lambda _: None) if is_plain(head[:512]) else ():
            format, style, _, _ = detected(member, replace(options, chunk_bytes=HEAD_BYTES))
            if record_line(style).search(with_lf(head)):
                # Each chunk has a fixed cost, but long rows and child tables take too much memory for more.
                if has_room and not options.keep_source and len(head) < _SHORT_ROW * head.count(b"\n"):
                    options = replace(options, chunk_bytes=options.chunk_bytes * 3 // 2)
                step = options.chunk_bytes * chunks_in_a_range
                starts = range(0, size, step)
                ranges = [
                    Range(source.path, source.name, size, style, at, min(at + step, size)) for at in starts
                ]
                return Plan(source, format.name, options, ranges)
    except (InputError, OSError):
        pass  # Reading it whole tells what is wrong.
    return None


def load_range(part: Range, format_name: str, options: Options) -> Iterator[tuple[Summary, Content]]:
    for chunk in part.chunks(registry.is_record, options.chunk_bytes):
        yield load_chunk(chunk, format_name, options.keep_source)
