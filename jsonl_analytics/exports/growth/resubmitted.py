"""Finds the copies of a batch job's input that were submitted again, and so are not to be skipped."""

from collections.abc import Mapping

import polars as pl

from jsonl_analytics.exports.growth.plan import AppendPlan
from jsonl_analytics.exports.read import read_export
from jsonl_analytics.exports.snapshot import Snapshot
from jsonl_analytics.frames import repeated_values
from jsonl_analytics.tables.format import Format
from jsonl_analytics.tables.reading.files import File
from jsonl_analytics.tables.reading.numbering import numbered
from jsonl_analytics.tables.running.runners import Runner


def inputs_sent_again(
    logs: list[File], export: Snapshot | None, formats: Mapping[str, Format], runner: Runner, plan: AppendPlan
) -> list[str]:
    """`logs` have been read, and `plan` says which files are copies, in whole or at their start."""
    names = []
    for format in (format for format in formats.values() if format.combines_records):
        originals = {name: skip.copy_of for name, skip in plan.skipped.items() if skip.format == format.name}
        originals |= {
            name: grown.entry.file for name, grown in plan.grown.items() if grown.entry.format == format.name
        }
        files = [log for log in logs if log.format and log.format.name == format.name]
        if originals and (files or any(name != original for name, original in originals.items())):
            stored = _stored_files(export, formats, runner, format.name)
            lines = numbered(stored + files, runner, merge=False).gather(format.lines_to_combine)
            names += _Jobs(lines, originals, plan, {log.name for log in files}).sent_again()
    return names


def _stored_files(
    export: Snapshot | None, formats: Mapping[str, Format], runner: Runner, name: str
) -> list[File]:
    if export is None:
        return []
    return read_export(export, formats, runner, lambda entry: entry.format == name, verify_and_restore=False)


def _folder(file: str) -> str:
    return file.rpartition("/")[0]


class _Jobs:
    """`originals` gives each copy's original, and `read` names the files whose new lines are in `lines`."""

    def __init__(
        self, lines: pl.DataFrame, originals: dict[str, str], plan: AppendPlan, read: set[str]
    ) -> None:
        self._originals, self._given = originals, read | originals.keys()
        copies_read = read & plan.skipped.keys()
        by_file = lines.filter("is_input").partition_by("file", as_dict=True)
        self._inputs = {}
        for name, original in originals.items():
            if (rows := by_file.get((name if name in copies_read else original,))) is not None:
                self._inputs[name] = rows
        self._copied_results = {
            (_folder(original), _folder(name))
            for name, original in originals.items()
            if name not in self._inputs
        }
        unpaired = lines.filter(~pl.col("answered"), ~pl.col("file").is_in(list(copies_read)))
        folder = pl.col("file").str.extract("^(.*)/").fill_null("")
        self._unpaired_by_folder = unpaired.with_columns(folder=folder).partition_by("folder", as_dict=True)
        self._no_lines = lines.clear()

    def sent_again(self) -> list[str]:
        jobs = {name: self._originals[name] for name in self._inputs if self._is_a_second_job(name)}
        # Where a copy stands beside its original, the new results are the copy's.
        outdone = {first for name, first in jobs.items() if name != first and _folder(name) == _folder(first)}
        return [name for name in jobs if name not in outdone]

    def _is_a_second_job(self, name: str) -> bool:
        original, lines, results = self._originals[name], self._inputs[name], self._results_beside(name)
        has_result = lines["key"].is_in(results.implode())
        has_two_results = lines["key"].is_in(repeated_values(results).implode())
        has_second_result = ((has_result & lines["answered"]) | has_two_results).any()
        if name == original:  # A second result for only some lines is a retry of those, or a stray.
            return has_second_result and has_result.all()
        if self._is_with_the_first_job(name):
            return has_second_result
        # An input that is gone from its folder may have moved, to wait for late results.
        return original in self._given or has_second_result or lines["answered"].all()

    def _is_with_the_first_job(self, name: str) -> bool:
        """Whether its folder holds that job's files, or copies of that job's results."""
        files = [self._originals[name], *self._inputs[name]["result_file"].drop_nulls().unique()]
        here = _folder(name)
        return any(home == here or (home, here) in self._copied_results for home in map(_folder, files))

    def _results_beside(self, name: str) -> pl.Series:
        """The keys of the new results in its folder that no other input there is waiting for."""
        lines = self._unpaired_by_folder.get((_folder(name),), self._no_lines)
        others = lines.filter("is_input", ~pl.col("file").is_in([name, self._originals[name]]))
        return lines.filter(~pl.col("is_input")).join(others, on="key", how="anti")["key"]
