"""The answers that count, from any number of files and batch jobs."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeGuard

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.analysis import table_of
from jsonl_analytics.formats.lean.taxonomy import CATEGORIES
from jsonl_analytics.formats.lean_verdicts import batch_answers
from jsonl_analytics.formats.lean_verdicts.judges import QUESTION
from jsonl_analytics.frames import eager
from jsonl_analytics.stats.source import Source
from jsonl_analytics.tables.tables import Tables

_COLUMNS = ("file", "line", "judge", "id", "category", "verdict", "explanation", "single_label", "unreadable")
_IS_YES, _HAS_CATEGORY = (pl.col("verdict") == "YES").fill_null(False), pl.col("category").is_not_null()


def all_answers(gold: Source, sources: Sequence[Source]) -> pl.DataFrame:
    """With `is_repeat`, and `is_unknown` for a problem that is not in the gold set."""
    ids = eager(table_of(gold, "problems").select("id"))["id"]
    whole_set = _before_conditions(gold)
    all_ids = ids if whole_set is None else eager(whole_set.scan("problems").select("id"))["id"]
    answers = pl.concat(_named_apart([_whole_judges(source, all_ids) for source in sources]))
    return answers.with_columns(
        is_repeat=~pl.struct("judge", question=QUESTION).is_first_distinct(),
        is_unknown=~pl.col("id").is_in(all_ids.implode()),
        is_left_out=~pl.col("id").is_in(ids.implode()) & pl.col("id").is_in(all_ids.implode()),
    )


def _before_conditions(source: Source) -> Tables | None:
    return source.unfiltered if isinstance(source, Tables) else None


def _is_a_job(source: Source) -> TypeGuard[Tables]:
    return isinstance(source, Tables) and source.format.main != "verdicts"


def _rows_of(source: Source, known_ids: pl.Series) -> pl.DataFrame:
    if _is_a_job(source):
        return batch_answers.answers_of(source, known_ids).select(_COLUMNS)
    as_given = pl.when(pl.col("verdict").is_null()).then("extra").str.json_path_match("$.unreadable_verdict")
    return eager(table_of(source, "verdicts").with_columns(unreadable=as_given).select(_COLUMNS))


def _whole_judges(source: Source, known_ids: pl.Series) -> pl.DataFrame:
    rows = _rows_of(source, known_ids)
    if (unfiltered := _before_conditions(source)) is None:
        return rows
    before, kept = _rows_of(unfiltered, known_ids), rows
    if _is_a_job(source):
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


def _named_apart(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Judges of one name in different datasets get their file before it."""
    uses = Counter(judge for frame in frames for judge in frame["judge"].unique())
    is_shared = pl.col("judge").is_in([judge for judge, count in uses.items() if count > 1])
    file = pl.col("file").first().over("judge")
    name = (
        pl.when(file.str.ends_with(pl.col("judge"))).then(file).otherwise(pl.format("{}: {}", file, "judge"))
    )
    return [frame.with_columns(judge=pl.when(is_shared).then(name).otherwise("judge")) for frame in frames]


def with_implied_answers(own: pl.DataFrame) -> pl.DataFrame:
    """A judge that names a problem's category, or calls it clean, says NO to the other categories."""
    is_unclear = pl.col("verdict").is_null() | (_IS_YES & ~_HAS_CATEGORY)
    is_clear = (_IS_YES & _HAS_CATEGORY).any() | ~is_unclear.any()
    problems = own.group_by("id", maintain_order=True).agg(verdict=pl.when(is_clear).then(pl.lit("NO")))
    implied = problems.join(pl.DataFrame({"category": CATEGORIES}), how="cross")
    return pl.concat([own, implied.join(own, on=["id", "category"], how="anti")], how="diagonal")


def looks_single_label(own: pl.DataFrame) -> bool:
    """About one answer a problem, and those that name a category mostly say YES."""
    named = own.filter(_HAS_CATEGORY)
    says_yes = named.select(_IS_YES.sum()).item()
    return bool(2 * says_yes > named.height and named.height < 2 * own["id"].n_unique())
