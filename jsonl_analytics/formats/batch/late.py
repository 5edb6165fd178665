"""Pairs new lines with the requests of an export. A pair that is stored stays as it is."""

from pathlib import PurePosixPath

import polars as pl

from jsonl_analytics.formats.batch import stored
from jsonl_analytics.formats.batch.matching import NUMBER, Lines
from jsonl_analytics.tables.tables import Tables


def _by_file(rows: pl.DataFrame, *columns: str) -> Lines:
    return {file: own.select(columns) for (file,), own in rows.partition_by("file", as_dict=True).items()}


class Earlier:
    """The stored requests that share an id with a new line."""

    def __init__(self, tables: Tables, inputs: Lines, results: Lines) -> None:
        keys = pl.concat(rows["key"] for rows in (*inputs.values(), *results.values()))
        self._rows = stored.with_ids(tables, keys).cast({"record": NUMBER})
        self._logs = {part.shares[0].file: part.shares[0].addition.log for part in tables.parts}

    def has_inputs(self) -> bool:
        return not self._rows["is_lone_result"].all()

    def clashes(self, inputs: Lines) -> list[pl.DataFrame]:
        """The new lines of a grown input file whose id one of its stored lines has."""
        sent = self._rows.filter(~pl.col("is_lone_result"))
        return [
            rows.join(sent.filter(log=self._logs[file]), on="key", how="semi").select("record")
            for file, rows in inputs.items()
        ]

    def with_waiting(self, inputs: Lines) -> Lines:
        """Where one path has held several jobs, a result is for the latest line with its id."""
        found = _by_file(self._rows.filter(~pl.col("answered")), "record", "key")
        for file, rows in inputs.items():
            found[file] = pl.concat([found[file], rows]) if file in found else rows
        return {file: rows.filter(pl.col("key").is_last_distinct()) for file, rows in found.items()}

    def lone_results(self) -> Lines:
        rows = self._rows.filter("is_lone_result").with_columns(size=pl.lit(0, NUMBER))
        return _by_file(rows, "record", "has_failed", "key", "size")

    def answered_already(self, results: Lines) -> list[pl.DataFrame]:
        """The results whose input line, in their folder, has another."""
        pairs = _by_file(self._rows.filter("answered", ~pl.col("is_lone_result")), "key")
        found = []
        for file, rows in results.items():
            near = [
                own for name, own in pairs.items() if PurePosixPath(name).parent == PurePosixPath(file).parent
            ]
            if near:
                found.append(rows.join(pl.concat(near), on="key", how="semi").select("record"))
        return found
