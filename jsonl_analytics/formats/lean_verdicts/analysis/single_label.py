"""Judges that name one category a problem."""

import polars as pl

from jsonl_analytics.formats.lean.taxonomy import CATEGORIES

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
