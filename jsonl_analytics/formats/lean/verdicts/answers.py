"""Gathers every answer, from any number of files and batch jobs."""

from collections.abc import Sequence

import polars as pl

from jsonl_analytics.core.declarations import BOOL, STRING
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.analysis import table_of
from jsonl_analytics.formats.lean.taxonomy import CATEGORIES, known_label
from jsonl_analytics.formats.lean.verdicts.load import (
    QUESTION,
    judges_by_model,
    name_of_file,
    with_distinct_judges,
)
from jsonl_analytics.formats.lean.verdicts.words import answer_in
from jsonl_analytics.frames import eager

_SPELLINGS = "|".join(name.replace("_", r"[\s_/-]?") for name in CATEGORIES)
_SIGN = r"[^\pL\pN]"
_ID_AND_CATEGORY = rf"(?is)^(?P<before_category>.+{_SIGN})(?P<category>{_SPELLINGS})[\])]?$"
_LONGEST_SEPARATOR = 4


def answers_of(job: Tables, known_ids: pl.Series) -> pl.DataFrame:
    """A line that failed, or has no result, gives no answer."""
    rows = pl.concat(job.map(_read))
    if not rows.height:
        raise UsageError(f"{job.name}: no line of the batch job has an answer; give its output file")
    rows = _with_questions(rows, known_ids).with_columns(file_name=name_of_file(job))
    # Where the question names no category, the answer may. A label is no answer to a question that does.
    is_beside_the_point = pl.col("single_label") & pl.col("category").is_not_null()
    rows = rows.with_columns(
        category=pl.coalesce("category", "named"),
        verdict=pl.when(is_beside_the_point).then(None).otherwise("verdict"),
        single_label=pl.when(pl.col("category").is_null()).then("single_label"),
    )
    return rows.with_columns(judges_by_model(rows, joins_files=True), extra=pl.lit(None, STRING))


def _read(part: Part) -> pl.DataFrame:
    is_answer = pl.col("side") == "response"
    said = part["messages"].filter(is_answer, pl.col("choice").fill_null(0) == 0).select("record", "content")
    called = part["tool_calls"].filter(is_answer).select("record", content="arguments")
    texts = pl.concat([said, called]).group_by("record").agg(text=pl.col("content").str.join("\n"))
    results = part["requests"].filter("answered", ~pl.col("failed"))
    rows = (
        results.join(texts, on="record", how="left", maintain_order="left")
        .select(
            "custom_id", "model", file="result_file", line="result_line", text=pl.col("text").fill_null("")
        )
        .collect()
    )
    schema = {"verdict": STRING, "explanation": STRING, "named": STRING, "single_label": BOOL}
    found = pl.DataFrame([answer_in(text) for text in rows["text"]], schema, orient="row")
    return (
        rows.hstack(found)
        .with_columns(unreadable=pl.when(pl.col("verdict").is_null()).then("text"))
        .drop("text")
    )


def _with_questions(rows: pl.DataFrame, known_ids: pl.Series) -> pl.DataFrame:
    parts = pl.col("custom_id").str.extract_groups(_ID_AND_CATEGORY)
    rows = rows.with_columns(parts=parts).unnest("parts").with_columns(id=_problem_id(known_ids))
    spellings = rows["category"].drop_nulls().unique()
    category = pl.col("category").replace({spelt: known_label(spelt, CATEGORIES) for spelt in spellings})
    return rows.with_columns(category=pl.when(pl.col("id") != pl.col("custom_id")).then(category))


def _problem_id(known_ids: pl.Series) -> pl.Expr:
    """An id may end in a sign, so the gold ids say where: for `p1'::`, try `p1':`, then `p1'`, then `p1`."""

    def without_signs(count: str) -> pl.Expr:
        return pl.col("before_category").str.replace(rf"{_SIGN}{{{count}}}$", "")

    tries = [pl.col("custom_id"), *(without_signs(str(count)) for count in range(1, _LONGEST_SEPARATOR + 1))]
    known = (pl.when(text.is_in(known_ids.implode())).then(text) for text in tries)
    return pl.coalesce(*known, without_signs("1,"), "custom_id")


_COLUMNS = ("file", "line", "judge", "id", "category", "verdict", "explanation", "single_label")
_COLUMNS_TO_EXPLAIN = ("unreadable", "extra")


def all_answers(gold: Tables, sources: Sequence[Tables]) -> pl.DataFrame:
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


def _before_conditions(source: Tables) -> Tables | None:
    return source.unfiltered


def _is_batch_job(source: Tables) -> bool:
    return source.format.name == "batch"


def _rows_of(source: Tables, known_ids: pl.Series) -> pl.DataFrame:
    if _is_batch_job(source):
        return answers_of(source, known_ids).select(*_COLUMNS, *_COLUMNS_TO_EXPLAIN)
    as_given = pl.when(pl.col("verdict").is_null()).then("extra").str.json_path_match("$.unreadable_verdict")
    return eager(
        table_of(source, "verdicts").with_columns(unreadable=as_given).select(*_COLUMNS, *_COLUMNS_TO_EXPLAIN)
    )


def _whole_judges(source: Tables, known_ids: pl.Series) -> pl.DataFrame:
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


IS_YES = (pl.col("verdict") == "YES").fill_null(False)
_HAS_CATEGORY = pl.col("category").is_not_null()


def with_implied_answers(answers: pl.DataFrame) -> pl.DataFrame:
    """A judge that names a problem's category, or calls it clean, says NO to the other categories."""
    is_unclear = pl.col("verdict").is_null() | (IS_YES & ~_HAS_CATEGORY)
    is_clear = (IS_YES & _HAS_CATEGORY).any() | ~is_unclear.any()
    problems = answers.group_by("id", maintain_order=True).agg(verdict=pl.when(is_clear).then(pl.lit("NO")))
    implied = problems.join(pl.DataFrame({"category": CATEGORIES}), how="cross")
    return pl.concat([answers, implied.join(answers, on=["id", "category"], how="anti")], how="diagonal")


def looks_single_label(answers: pl.DataFrame) -> bool:
    """About one answer a problem, and those that name a category mostly say YES."""
    named = answers.filter(_HAS_CATEGORY)
    return 2 * named.filter(IS_YES).height > named.height and named.height < 2 * answers["id"].n_unique()


def has_several_labels(answers: pl.DataFrame) -> bool:
    return answers.filter(IS_YES, _HAS_CATEGORY)["id"].is_duplicated().any()
