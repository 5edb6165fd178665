"""Every answer, from any number of files and batch jobs."""

from collections.abc import Sequence
from typing import TypeGuard

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.analysis import table_of
from jsonl_analytics.formats.lean_verdicts import batch_answers
from jsonl_analytics.formats.lean_verdicts.judges import QUESTION, with_distinct_judges
from jsonl_analytics.frames import eager
from jsonl_analytics.stats.source import Source
from jsonl_analytics.tables.tables import Tables

_COLUMNS = ("file", "line", "judge", "id", "category", "verdict", "explanation", "single_label")
_COLUMNS_TO_EXPLAIN = ("unreadable", "extra")


def all_answers(gold: Source, sources: Sequence[Source]) -> pl.DataFrame:
    """With `is_repeat`, and `is_unknown` for a problem that is not in the gold set."""
    ids = eager(table_of(gold, "problems").select("id"))["id"]
    whole_set = _before_conditions(gold)
    all_ids = ids if whole_set is None else eager(whole_set.scan("problems").select("id"))["id"]
    answers = pl.concat(with_distinct_judges([_whole_judges(source, all_ids) for source in sources]))
    return answers.with_columns(
        is_repeat=~pl.struct("judge", question=QUESTION).is_first_distinct(),
        is_unknown=~pl.col("id").is_in(all_ids.implode()),
        is_left_out=~pl.col("id").is_in(ids.implode()) & pl.col("id").is_in(all_ids.implode()),
    )


def _before_conditions(source: Source) -> Tables | None:
    return source.unfiltered if isinstance(source, Tables) else None


def _is_batch_job(source: Source) -> TypeGuard[Tables]:
    return isinstance(source, Tables) and source.format.name == "batch"


def _rows_of(source: Source, known_ids: pl.Series) -> pl.DataFrame:
    if _is_batch_job(source):
        return batch_answers.answers_of(source, known_ids).select(*_COLUMNS, *_COLUMNS_TO_EXPLAIN)
    as_given = pl.when(pl.col("verdict").is_null()).then("extra").str.json_path_match("$.unreadable_verdict")
    return eager(
        table_of(source, "verdicts").with_columns(unreadable=as_given).select(*_COLUMNS, *_COLUMNS_TO_EXPLAIN)
    )


def _whole_judges(source: Source, known_ids: pl.Series) -> pl.DataFrame:
    rows = _rows_of(source, known_ids)
    if (unfiltered := _before_conditions(source)) is None:
        return rows
    before, kept = _rows_of(unfiltered, known_ids), rows
    if _is_batch_job(source):
        # Its judges are named by the models that it has before any condition.
        kept = before.join(rows, on=["file", "line"], how="semi", maintain_order="left")
    partial = (
        kept.group_by("judge").len().join(before.group_by("judge").len(), on=["judge", "len"], how="anti")
    )
    if partial.height:
        raise UsageError(
            f"the condition leaves out some answers of {partial['judge'].min()!s}, which would count as "
            "wrong; put it on the problems, or choose whole judges"
        )
    return kept
