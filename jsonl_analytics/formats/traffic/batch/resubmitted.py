"""Finds the copies of a job's input that were submitted again, and that an append must not skip."""

import polars as pl

from jsonl_analytics.core.capabilities import Copies
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic.batch.load import IS_A_LONE_RESULT
from jsonl_analytics.frames import repeated_values


def inputs_sent_again(tables: Tables, copies: Copies) -> list[str]:
    return _Jobs(tables.gather(_lines_of), copies).sent_again()


def _lines_of(part: Part) -> pl.LazyFrame:
    """An export may have a line `answered` by a `result_file`."""
    if part.export:
        lines = part["requests"].filter(~IS_A_LONE_RESULT).with_columns(is_input=True)
    else:
        lines = part["_halves"].with_columns(answered=False, result_file=pl.lit(None, pl.String))
    return lines.select("file", "is_input", "answered", "result_file", key=pl.col("custom_id").hash())


def _folder(file: str) -> str:
    return file.rpartition("/")[0]


class _Jobs:
    def __init__(self, lines: pl.DataFrame, copies: Copies) -> None:
        originals = copies.originals
        self._originals, self._appended = originals, {*copies.decoded, *originals}
        copies_read = set(copies.decoded).intersection(copies.whole)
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
        return original in self._appended or has_second_result or lines["answered"].all()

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
