"""Who gave each answer, and which answers repeat an earlier one."""

from collections import Counter

import polars as pl

from jsonl_analytics.tables.declarations import PROVENANCE
from jsonl_analytics.tables.findings import Findings, finding, later_repeats
from jsonl_analytics.tables.tables import Tables

QUESTION = pl.struct("id", category=pl.when(pl.col("single_label").is_null()).then("category"))
"""A single label answers for the whole problem."""


def name_of_file(tables: Tables) -> pl.Expr:
    names = {share.file: share.short_name for part in tables.parts for share in part.shares}
    return pl.col("file").replace(names)


def judges_by_model(answers: pl.DataFrame, joins_files: bool = False) -> pl.Series:
    """In a file of several models, each is a judge. Any other answer goes by its `file_name`.

    `joins_files` makes one judge of a model's files that share no question, as of a job and its retry.
    """
    model, file_name = pl.col("model"), pl.col("file_name")
    # One model may have answered the same questions in two files, as under two prompts.
    has_several = model.is_not_null() & (model.drop_nulls().n_unique().over(file_name) > 1)
    rows = answers.with_columns(has_several=has_several)
    questions = rows.filter(pl.col("has_several") | joins_files).unique(
        ["file_name", "model", "id", "category"]
    )
    twice = questions.filter(pl.struct("model", "id", "category").is_duplicated())["model"]
    is_twice = model.is_in(twice.implode())
    is_continued = ~is_twice & (file_name.n_unique().over(model) > 1) & joins_files
    name = (
        pl.when("has_several", is_twice).then(pl.format("{}: {}", file_name, model))
        .when(pl.col("has_several") | is_continued).then(model)
        .otherwise(file_name)
    )  # fmt: skip
    return rows.select(judge=name).to_series()


def with_distinct_judges(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Judges of one name in different datasets get their file before it."""
    uses = Counter(judge for frame in frames for judge in frame["judge"].unique())
    is_shared = pl.col("judge").is_in([judge for judge, count in uses.items() if count > 1])
    file, judge = pl.col("file").first().over("judge"), pl.col("judge")
    with_file = pl.when(file.str.ends_with(judge)).then(file).otherwise(pl.format("{}: {}", file, judge))
    renamed, taken = [], set[str]()
    for number, frame in enumerate(frames, 1):
        frame = frame.with_columns(judge=pl.when(is_shared).then(with_file).otherwise(judge))
        # Frames have no file to tell them apart.
        frame = frame.with_columns(
            judge=pl.when(judge.is_in(list(taken))).then(judge + f" {number}").otherwise(judge)
        )
        taken.update(frame["judge"].unique())
        renamed.append(frame)
    return renamed


def _with_default_judges(answers: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    """A row that names no judge has its file's name so far."""
    rows = answers.with_columns(file_name=name_of_file(tables))
    has_no_judge = pl.col("judge") == pl.col("file_name")
    # The rows that an earlier append named by their model still count among the file's models.
    rows = rows.with_columns(model=pl.when(has_no_judge | (pl.col("judge") == pl.col("model"))).then("model"))
    return rows.with_columns(judge=pl.when(has_no_judge).then(judges_by_model(rows)).otherwise("judge"))


def reconcile(tables: Tables) -> Findings:
    model = pl.col("extra").str.json_path_match("$.model")
    columns = (*PROVENANCE, "judge", "id", "category", "single_label")
    given = tables.gather(lambda part: part["verdicts"].select(*columns, model=model))
    answers = _with_default_judges(given, tables) if given["model"].count() else given
    repeats = later_repeats(answers.with_columns(question=QUESTION), "judge", "question")
    is_repeat = pl.col("record").is_in(repeats["record"].implode())
    changed = answers.filter(is_repeat | (pl.col("judge") != given["judge"]))
    message = pl.format("already answered at {}, and the first answer counts", "earlier_place")
    return Findings(
        [finding(repeats, "repeated_answer", "id", message)],
        updates={"verdicts": changed.select("record", "judge", is_repeat=is_repeat)},
    )
