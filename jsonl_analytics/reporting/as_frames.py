"""Gives the tables of a report as frames, under the names that they have in JSON."""

from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.model import Document, Section


def frames_by_name(report: Document) -> Frames:
    """A name that an earlier section has too gets the number of its section, as that of a chart does."""
    frames: Frames = {}
    if report.candidates:
        frames["metrics"] = _stacked(report.candidates, "run")
    if report.issues is not None:
        frames["issues"] = report.issues
    for number, section in enumerate(report.sections, 1):
        for name, frame in _of_section(section, report.entry_noun).items():
            frames[f"{name}_{number}" if name in frames else name] = frame
    return frames


def _of_section(section: Section, noun: str) -> Frames:
    by_entry: dict[str, Frames] = defaultdict(dict)
    for entry in section.entries:
        by_entry["metrics"][entry.name] = pl.DataFrame([entry.as_row()])
        for table in entry.tables:
            by_entry[table.name][entry.name] = table.frame
        if entry.quality:
            by_entry["issue_examples"][entry.name] = entry.quality.examples
    frames = {table.name: table.frame for table in section.tables}
    for name, of_entries in by_entry.items():
        frames[name] = _stacked(of_entries, noun) if len(section.entries) > 1 else of_entries.popitem()[1]
    return {name: frame for name, frame in frames.items() if name}


def _stacked(frames: Mapping[str, pl.DataFrame], noun: str) -> pl.DataFrame:
    """Put the frames of several runs or judges together, with a first column that names each."""
    named = [
        frame if noun in frame else frame.select(pl.repeat(name, pl.len()).alias(noun), pl.all())
        for name, frame in frames.items()
    ]
    return pl.concat(named, how="diagonal_relaxed")
