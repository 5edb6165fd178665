"""Where the judges and the labels part: the labels to look at again, and a single-label judge's mix-ups."""

import polars as pl

from jsonl_analytics.formats.lean.analysis import CLEAN, confusion, has_lists, table_of
from jsonl_analytics.formats.lean.taxonomy import CATEGORIES
from jsonl_analytics.formats.lean_verdicts.analysis.cells import Answers
from jsonl_analytics.formats.lean_verdicts.analysis.single_label import IS_YES
from jsonl_analytics.frames import eager
from jsonl_analytics.tables.declarations import INT


def lenient_cells(answers: Answers, judge: str) -> pl.DataFrame:
    """Naming a secondary category disputes nothing."""
    view = answers.natural_view(judge)
    return answers.cells(judge, "lenient" if view == "category" and has_lists(answers.gold) else view)


def disputed(answers: Answers) -> pl.DataFrame:
    """The problems whose label some readable answer contradicts, those of most judges first."""
    against = pl.concat(
        lenient_cells(answers, judge)
        .filter(pl.col("verdict") != pl.col("expected"))
        .select("record", "category", "verdict", judge=pl.lit(judge))
        for judge in answers.judges
    )
    labels = table_of(answers.gold, "problems").select(
        "record", "id", label=pl.col("error_primary").fill_null(CLEAN)
    )
    against = against.join(eager(labels), on="record").with_columns(votes=pl.len().over("record", "category"))
    # Finding a second error is a milder dispute than denying the label itself.
    denies = ~IS_YES | (pl.col("label") == CLEAN)
    by_problem = (
        against.sort("votes", "category", descending=[True, False])
        .group_by("record", "id", "label")
        .agg(
            judges=pl.n_unique("judge").cast(INT),
            denying=pl.when(denies).then("judge").drop_nulls().n_unique(),
            votes=pl.max("votes"),
            suggested=pl.when(IS_YES).then("category").first(ignore_nulls=True),
        )
    )
    found = by_problem.sort("judges", "denying", "votes", "record", descending=[True, True, True, False])
    return found.drop("denying", "votes")


def confusion_of(answers: Answers, judge: str) -> pl.DataFrame:
    """The confusion matrix of a single-label judge."""
    counts = (
        answers.cells(judge, "category")
        .group_by("record")
        .agg(
            yes=IS_YES.sum(),
            no=(pl.col("verdict") == "NO").sum(),
            named=pl.when(IS_YES).then("category").max(),
            label=pl.when(pl.col("expected") == "YES").then("category").max().fill_null(CLEAN),
        )
    )
    answer = (
        pl.when(pl.col("yes") == 1).then("named")
        .when(pl.col("yes") > 1).then(pl.lit("several"))
        .when(pl.col("no") == len(CATEGORIES)).then(pl.lit(CLEAN))
        .otherwise(pl.lit("none"))
    )  # fmt: skip
    return confusion(counts.select("label", answer=answer))
