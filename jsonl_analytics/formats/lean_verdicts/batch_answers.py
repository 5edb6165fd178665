"""A batch job's output as answers: `custom_id` has the question, and the model's text the verdict."""

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.taxonomy import CATEGORIES
from jsonl_analytics.formats.lean_verdicts.judges import judges_by_model, name_of_file
from jsonl_analytics.formats.lean_verdicts.words import answer_in, letters_of
from jsonl_analytics.tables.declarations import BOOL, STRING
from jsonl_analytics.tables.part import Part
from jsonl_analytics.tables.tables import Tables

_SPELLINGS = "|".join(name.replace("_", r"[\s_/-]?") for name in CATEGORIES)
_ID_AND_CATEGORY = rf"(?is)^(?P<start>.+[^\pL\pN])(?P<category>{_SPELLINGS})[\])]?$"
_LONGEST_SEPARATOR = 4


def answers_of(job: Tables, known_ids: pl.Series) -> pl.DataFrame:
    """A line that failed, or has no result, gives no answer."""
    rows = pl.concat(job.map(_read))
    if not rows.height:
        raise UsageError(f"{job.name}: no line of the batch job has an answer; give its output file")
    rows = _with_questions(rows, known_ids).with_columns(
        judge=name_of_file(job), single_label=pl.lit(None, BOOL)
    )
    return rows.with_columns(judges_by_model(rows))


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
    schema = {"verdict": STRING, "explanation": STRING}
    found = pl.DataFrame([answer_in(text) for text in rows["text"]], schema, orient="row")
    return (
        rows.hstack(found)
        .with_columns(unreadable=pl.when(pl.col("verdict").is_null()).then("text"))
        .drop("text")
    )


def _with_questions(rows: pl.DataFrame, known_ids: pl.Series) -> pl.DataFrame:
    """An id may end in a sign that looks like a separator, so the gold ids say where it ends."""
    custom_id, start = pl.col("custom_id"), pl.col("start")
    rows = rows.with_columns(custom_id.str.extract_groups(_ID_AND_CATEGORY).alias("parts")).unnest("parts")
    cuts = (start.str.replace(rf"[^\pL\pN]{{{length}}}$", "") for length in range(1, _LONGEST_SEPARATOR + 1))
    known = pl.coalesce(pl.when(own.is_in(known_ids.implode())).then(own) for own in (custom_id, *cuts))
    categories = {letters_of(name): name for name in CATEGORIES}
    category = pl.col("category").str.to_lowercase().str.replace_all(r"[\s_/-]", "").replace(categories)
    rows = rows.with_columns(id=pl.coalesce(known, start.str.replace(r"[^\pL\pN]+$", ""), custom_id))
    return rows.with_columns(category=pl.when(pl.col("id") != custom_id).then(category))
