"""The requests of an export that share an id with a new line. A pair that is stored stays as it is."""

from pathlib import PurePosixPath

import polars as pl

from jsonl_analytics.formats.batch.matching import NUMBER, Lines
from jsonl_analytics.formats.batch.requests import IS_A_LONE_RESULT
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.declarations import BOOL, INT, STRING
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables

_SCHEMA = {
    "record": INT,
    "answered": BOOL,
    "file": STRING,
    "log": STRING,
    "key": pl.UInt64(),
    "has_failed": BOOL,
    "is_lone_result": BOOL,
}


def _by_file(rows: pl.DataFrame, *columns: str) -> Lines:
    return {file: own.select(columns) for (file,), own in rows.partition_by("file", as_dict=True).items()}


class StoredRequests:
    def __init__(self, tables: Tables, inputs: Lines, results: Lines) -> None:
        keys = [rows["key"] for rows in (*inputs.values(), *results.values())]
        self._rows = _with_ids(tables, keys).cast({"record": NUMBER})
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
        found = dict(inputs)
        for file, waiting in _by_file(self._rows.filter(~pl.col("answered")), "record", "key").items():
            rows = pl.concat([waiting, inputs[file]]) if file in inputs else waiting
            found[file] = rows.filter(pl.col("key").is_last_distinct())
        return found

    def lone_results(self) -> Lines:
        rows = self._rows.filter("is_lone_result").with_columns(size=pl.lit(0, NUMBER))
        return _by_file(rows, "record", "has_failed", "key", "size")

    def answered_already(self, results: Lines, apart_from: pl.DataFrame) -> list[pl.DataFrame]:
        """The results whose input line, in their folder, has another."""
        pairs = _by_file(self._rows.filter("answered", ~pl.col("is_lone_result")), "key")
        found = []
        for file, rows in results.items():
            near = [
                own for name, own in pairs.items() if PurePosixPath(name).parent == PurePosixPath(file).parent
            ]
            if near:
                with_a_pair = rows.join(pl.concat(near), on="key", how="semi")
                found.append(with_a_pair.join(apart_from, on="record", how="anti"))
        return found


def _with_ids(tables: Tables, keys: list[pl.Series]) -> pl.DataFrame:
    """The stored requests whose `custom_id` has one of these hashes."""

    stored = tables.stored_only()
    if not (keys and stored.parts):
        return pl.DataFrame(schema=_SCHEMA)
    wanted = pl.concat(keys).implode()

    def matching(part: Part) -> pl.DataFrame:
        rows = part["requests"].select(
            "record",
            "answered",
            file=pl.lit(part.shares[0].addition.path_now),
            log=pl.lit(part.shares[0].addition.log),
            key=pl.col("custom_id").hash(),
            has_failed="failed",
            is_lone_result=IS_A_LONE_RESULT,
        )
        return eager(rows.filter(pl.col("key").is_in(wanted)))

    return pl.concat(stored.stream(matching))
