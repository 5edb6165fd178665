"""A batch job's output as answers: `custom_id` has the question, and the model's text the verdict."""

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.taxonomy import CATEGORIES, known_label
from jsonl_analytics.formats.lean_verdicts.judges import judges_by_model, name_of_file
from jsonl_analytics.formats.lean_verdicts.words import answer_in
from jsonl_analytics.tables.declarations import BOOL, STRING
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables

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
