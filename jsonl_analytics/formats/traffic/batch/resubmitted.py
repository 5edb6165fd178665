"""Finds the copies of a job's input that were submitted again, and that an append must not skip."""

import polars as pl

from jsonl_analytics.core.capabilities import Copies
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.traffic.batch.pairing import folder_of, keyed_lines
from jsonl_analytics.frames import repeated_values


def inputs_sent_again(tables: Tables, copies: Copies) -> list[str]:
    columns = ("file", "is_input", "answered", "result_file", "key")
    jobs = _Jobs(tables.gather(lambda part: keyed_lines(part).select(columns)), copies)
    second_jobs = {name: copies.originals[name] for name in jobs.inputs if jobs.is_a_second_job(name)}
    # Where a copy stands beside its original, the new results are the copy's.
    outdone = {
        original
        for name, original in second_jobs.items()
        if name != original and folder_of(name) == folder_of(original)
    }
    return [name for name in second_jobs if name not in outdone]


class _Jobs:
    """The results that lie beside a copy of an input file tell whether it is a job of its own."""

    def __init__(self, lines: pl.DataFrame, copies: Copies) -> None:
        originals = copies.originals
        self._originals, self._appended = originals, {*copies.decoded, *originals}
        copies_read = set(copies.decoded).intersection(copies.whole)
        by_file = lines.filter("is_input").partition_by("file", as_dict=True)
        self.inputs: dict[str, pl.DataFrame] = {}
        """Each copy of an input file has its lines here, or those of its original if it was not read."""
        for name, original in originals.items():
            if (rows := by_file.get((name if name in copies_read else original,))) is not None:
                self.inputs[name] = rows
        self._copied_results = {
            (folder_of(original), folder_of(name))
            for name, original in originals.items()
            if name not in self.inputs
        }
        unpaired = lines.filter(~pl.col("answered"), ~pl.col("file").is_in(list(copies_read)))
        folder = pl.col("file").replace({file: folder_of(file) for file in unpaired["file"].unique()})
        self._unpaired_by_folder = unpaired.with_columns(folder=folder).partition_by("folder", as_dict=True)
        self._no_lines = lines.clear()

    def is_a_second_job(self, name: str) -> bool:
        original, lines, results = self._originals[name], self.inputs[name], self._results_beside(name)
        has_result = lines["key"].is_in(results.implode())
        # Lines without an id may share a key within one job.
        has_two_results = lines["key"].is_in(repeated_values(results).implode()) & lines["key"].is_unique()
        has_second_result = ((has_result & lines["answered"]) | has_two_results).any()
        if name == original:  # A second result for only some lines is a retry of those, or a stray.
            return has_second_result and has_result.all()
        if self._is_with_the_first_job(name):
            return has_second_result
        # An input that is gone from its folder may have moved, to wait for late results.
        return original in self._appended or has_second_result or lines["answered"].all()

    def _is_with_the_first_job(self, name: str) -> bool:
        """Tell whether the copy's folder holds the first job's files, or copies of that job's results."""
        files = [self._originals[name], *self.inputs[name]["result_file"].drop_nulls().unique()]
        here = folder_of(name)
        return any(home == here or (home, here) in self._copied_results for home in map(folder_of, files))

    def _results_beside(self, name: str) -> pl.Series:
        """Give the keys of the new results in the copy's folder that no other input there is waiting for."""
        lines = self._unpaired_by_folder.get((folder_of(name),), self._no_lines)
        others = lines.filter("is_input", ~pl.col("file").is_in([name, self._originals[name]]))
        return lines.filter(~pl.col("is_input")).join(others, on="key", how="anti")["key"]
