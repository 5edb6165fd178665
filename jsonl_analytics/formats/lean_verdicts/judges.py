"""Who gave each answer, and which answers repeat an earlier one."""

import polars as pl

from jsonl_analytics.tables.declarations import PROVENANCE
from jsonl_analytics.tables.findings import Findings, finding, later_repeats
from jsonl_analytics.tables.tables import Tables

QUESTION = pl.struct("id", category=pl.when(pl.col("single_label").is_null()).then("category"))
"""A single label answers for the whole problem."""


def name_of_file(tables: Tables, file: str = "file") -> pl.Expr:
    names = {share.file: share.short_name for part in tables.parts for share in part.shares}
    return pl.col(file).replace(names)


def judges_by_model(answers: pl.DataFrame) -> pl.Series:
    """In a file of several models, each is a judge. `judge` holds the file's name, which any other keeps."""
    model, file = pl.col("model"), pl.col("judge")
    rows = answers.with_columns(is_named=model.is_not_null() & (model.drop_nulls().n_unique().over(file) > 1))
    # One model may have answered the same questions in two files, as under two prompts.
    named = rows.filter("is_named").unique(["judge", "model", "id", "category"])
    twice = named.filter(pl.struct("model", "id", "category").is_duplicated())["model"]
    name = pl.when(model.is_in(twice.implode())).then(pl.format("{}: {}", file, model)).otherwise(model)
    return rows.select(pl.when("is_named").then(name).otherwise(file).alias("judge")).to_series()


def reconcile(tables: Tables) -> Findings:
    model = pl.col("extra").str.json_path_match("$.model")
    columns = (*PROVENANCE, "judge", "id", "category", "single_label")
    answers = tables.gather(lambda part: part["verdicts"].select(*columns, model=model))
    given = answers["judge"]
    if answers["model"].count():
        is_unnamed = (pl.col("judge") == name_of_file(tables)) | (pl.col("judge") == pl.col("model"))
        by_file = answers.with_columns(judge=name_of_file(tables), model=pl.when(is_unnamed).then("model"))
        is_default = pl.col("judge") == name_of_file(tables)
        answers = answers.with_columns(
            judge=pl.when(is_default).then(judges_by_model(by_file)).otherwise("judge")
        )
    repeats = later_repeats(answers.with_columns(question=QUESTION), "judge", "question")
    is_repeat = pl.col("record").is_in(repeats["record"].implode())
    changed = answers.filter(is_repeat | (pl.col("judge") != given))
    message = pl.format("already answered at {}, and the first answer counts", "earlier_place")
    return Findings(
        [finding(repeats, "repeated_answer", "id", message)],
        updates={"verdicts": changed.select("record", "judge", is_repeat=is_repeat)},
    )
