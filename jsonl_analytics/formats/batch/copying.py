"""A copy of a job is its input lines, ready to submit again."""

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.validation.issues import quote

_IS_A_RESULT = (
    (pl.col("file") == pl.col("result_file")) & (pl.col("line") == pl.col("result_line"))
).fill_null(False)


def require_inputs(tables: Tables) -> None:
    """Leaving out a request that has no input line would lose it without a sign."""
    places = tables.gather(lambda part: part["requests"].filter(_IS_A_RESULT).select("file", "line").head(1))
    for file, line in places.head(1).rows():
        raise UsageError(
            f"{file}:{line}: this result has no input line to write; give the job's input file too, "
            'from the same folder, or add --where "result_file <> file OR NOT answered"'
        )
    ids = tables.gather(lambda part: part["requests"].select("record", key=pl.col("custom_id").hash()))
    for record in ids.filter(pl.col("key").is_duplicated())["record"].head(1):
        shared = tables.scan("requests").filter(record=record).collect()["custom_id"].item()
        raise UsageError(f"the custom_id {quote(shared)} would be there twice; copy each job on its own")
