"""Tells formats ahead of a long read, so that a question that fits none of them is refused at once."""

from contextlib import closing
from dataclasses import replace

from jsonl_analytics.errors import InputError
from jsonl_analytics.sources.chunks import HEAD_BYTES
from jsonl_analytics.sources.members import members
from jsonl_analytics.sources.paths import Input
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.reading.detection import open_log
from jsonl_analytics.tables.reading.options import ReadOptions

_MOST_OPENED = 50


def possible_formats(inputs: list[Input], options: ReadOptions) -> list[Format]:
    """Those of the inputs, or all where the start of a few files cannot tell."""
    if options.only_format:
        return [options.formats[options.only_format]]
    found = {}
    for at, source in enumerate(inputs):
        format = _format_at_start(source, options) if at < _MOST_OPENED else None
        if format is None:
            return [format for format in options.formats.values() if format.is_detected]
        found[format.name] = format
    return list(found.values())


def _format_at_start(source: Input, options: ReadOptions) -> Format | None:
    if source.size is None:
        return None  # A pipe can be read only once.
    try:
        with closing(members(source, lambda _: None)) as all_members:
            member = next(all_members, None)
            if member is None or member.name != source.name:
                return None  # An archive may hold anything further on.
            return open_log(member, replace(options, chunk_bytes=HEAD_BYTES)).format
    except InputError:
        return None
