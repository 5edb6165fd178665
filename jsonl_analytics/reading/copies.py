"""Finds the logs of one command that are copies of each other.

An `X.json` with the records of the `X.jsonl` beside it is its twin, and is skipped. Any other copy is read,
and gets a note.
"""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from jsonl_analytics.core.capabilities import Combining
from jsonl_analytics.core.part import LogSegment, Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.frames import eager
from jsonl_analytics.reading.files import File
from jsonl_analytics.reading.numbering import numbered
from jsonl_analytics.running.runners import Runner
from jsonl_analytics.sources.paths import Input


def jsonl_twin_of(json_name: str) -> str:
    return json_name + "l"


def possible_twins(files: list[File]) -> list[tuple[File, File]]:
    """Pair each X.json with its X.jsonl."""
    logs = {file.name: file for file in files if file.format and not file.export}
    return [
        (file, logs[jsonl_twin_of(name)])
        for name, file in logs.items()
        if name.endswith(".json") and jsonl_twin_of(name) in logs
    ]


def skip_twins(files: list[File], runner: Runner) -> None:
    for copy, original in possible_twins(files):
        if _digest(copy, runner) == _digest(original, runner):
            copy.format, copy.parts = None, []
            copy.skipped = f"its records are those of {PurePosixPath(original.name).name}"


def _digest(file: File, runner: Runner) -> object:
    """Give a value that is equal for files with equal records, however those are laid out."""
    tables = numbered([file], runner, merge=True)
    format = tables.format
    names = [name for name, table in format.tables.items() if not table.is_optional]
    if not isinstance(format, Combining):  # Otherwise the records are still in internal tables.
        names = [name for name in names if not name.startswith("_")]
    places = ["file", "line", format.name_column or "file"]

    def sum_of_hashes(part: Part) -> int:
        return sum(sum(eager(part[name].drop(places, strict=False)).hash_rows()) for name in names)

    return format.name, tables.counts, sum(tables.map(sum_of_hashes))


def _signed_segments(tables: Tables) -> Iterator[tuple[str, LogSegment]]:
    """Give one segment for each reading of a log, with the digest of the log's text."""
    readings = {segment.reading_key: segment for part in tables.parts for segment in part.segments}
    for segment in readings.values():
        if segment.signature:
            yield segment.signature.whole.digest, segment


def _first_and_a_count(notes: list[str]) -> list[str]:
    return [f"{notes[0]} (and so for {len(notes) - 1:,} more)"] if len(notes) > 1 else notes


def with_doubles_noted(tables: Tables, inputs: Sequence[Input]) -> Tables:
    other_names = {source.name: source.other_names for source in inputs if source.other_names}
    first_with: dict[str, LogSegment] = {}
    for run in tables.runs():
        copies = []
        for digest, segment in _signed_segments(run):
            if (first := first_with.setdefault(digest, segment)) is not segment:
                copies.append(f"{segment.file} is a copy of {first.file}, so the same log is counted twice")
        origins = dict.fromkeys(
            part.export or segment.origin for part in run.parts for segment in part.segments
        )
        paths = [
            f"{origin} was given twice, the second time as {other_names[origin][0]}, and is read once"
            for origin in origins
            if origin in other_names
        ]
        for note in (*_first_and_a_count(copies), *_first_and_a_count(paths)):
            tables = tables.with_note(run.name, note)
    return tables


def is_same_log(one: Tables, other: Tables) -> bool:
    digests, others = ({digest for digest, _ in _signed_segments(side)} for side in (one, other))
    return bool(digests) and digests == others


def with_sameness_noted(candidate: Tables, baseline: Tables) -> Tables:
    if not is_same_log(candidate, baseline):
        return candidate
    return candidate.with_note(candidate.name, "it is the same log as the baseline, given twice")
