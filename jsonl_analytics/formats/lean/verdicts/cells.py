"""Sets each judge's answers beside the gold labels: one row for every question, answered or not."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.analysis import has_lists, labels
from jsonl_analytics.formats.lean.tables import CATEGORIES
from jsonl_analytics.formats.lean.verdicts.answers import HAS_CATEGORY, IS_YES, all_answers
from jsonl_analytics.formats.lean.verdicts.copies import refuse_copied_labels
from jsonl_analytics.frames import eager

VIEWS = ("category", "lenient", "binary")
BASELINES = {"always NO": "NO", "always YES": "YES"}


class ScoringOptions(NamedTuple):
    single_label: bool = False
    """A category without an answer is a NO."""
    answered_only: bool = False
    """Each judge is scored on the problems that it has an answer for."""


class Answers:
    """Judges are scored from these answers. Only a judge's first answer to a question counts."""

    def __init__(self, gold: Tables, datasets: Sequence[Tables], options: ScoringOptions) -> None:
        self.gold, self.options = gold, options
        self.problems = labels(gold, "binary")
        answers = all_answers(gold, datasets)
        self.judges: list[str] = answers["judge"].unique(maintain_order=True).to_list()
        self.all = answers.filter(~pl.col("is_left_out"))
        self._category_judges = set(answers.filter(HAS_CATEGORY | pl.col("single_label"))["judge"].unique())
        self._single_label_judges = set(answers.filter("single_label")["judge"].unique())
        if options.single_label:
            self._single_label_judges = self._category_judges
        counted = self.all.filter(~pl.col("is_repeat"), ~pl.col("is_unknown"))
        self._by_judge = counted.partition_by("judge", as_dict=True)
        self._cells: dict[tuple[str, str], pl.DataFrame] = {}
        primary_labels = eager(gold.scan("problems").select("id", "error_primary"))
        for answers_of_judge in self._by_judge.values():
            refuse_copied_labels(answers_of_judge, primary_labels)

    def natural_view(self, judge: str) -> str:
        return "category" if judge in self._category_judges else "binary"

    def is_single_label(self, judge: str) -> bool:
        return judge in self._single_label_judges

    def of_judge(self, judge: str) -> pl.DataFrame:
        return self._by_judge.get((judge,), self.all.clear())

    def answered_ids(self, judge: str) -> pl.Series:
        """A cell that was left blank is no answer."""
        return self.of_judge(judge).filter(pl.coalesce("verdict", "unreadable").is_not_null())["id"].unique()

    def cells(self, judge: str, view: str) -> pl.DataFrame:
        """Give each question with `expected`, `verdict` (null if there is none to use) and `status`."""
        if view not in VIEWS:
            raise UsageError(f"unknown view {view!r}; use one of {', '.join(VIEWS)}")
        if view == "lenient" and not has_lists(self.gold):
            raise UsageError("the lenient view needs the secondary categories: pass the dataset, not a frame")
        key = judge, "category" if view == "lenient" else view  # These two differ only in what is right.
        if key not in self._cells:
            self._cells[key] = self._cells_with_status(judge, view)
        return _judged(self._cells[key], view)

    def baseline_cells(self, name: str, view: str, judges: Sequence[str]) -> pl.DataFrame:
        """Give a baseline's cells for the problems on which any of these judges is scored."""
        constant = {"verdict": pl.lit(BASELINES[name]), "status": pl.lit("answered")}
        return _judged(self._questions(view, judges).with_columns(**constant), view)

    def problems_digest(self, judge: str) -> int:
        """The digest is the same for judges that are scored on the same problems."""
        return int(self._questions("binary", [judge])["record"].hash().sum())

    def irregular(self, judge: str) -> pl.DataFrame:
        """List every answer that is missing, unreadable, repeated or about an unknown problem."""
        kind = (
            pl.when("is_unknown").then(pl.lit("unknown_id"))
            .when("is_repeat").then(pl.lit("repeated"))
            .when(pl.col("verdict").is_null()).then(pl.lit("unreadable"))
        )  # fmt: skip
        answers = self.all.filter(judge=judge).select(
            kind.alias("kind"), "id", "category", "file", "line", answer="unreadable"
        )
        missing = self.cells(judge, self.natural_view(judge)).filter(status="missing")
        return pl.concat(
            [answers.drop_nulls("kind"), missing.select("id", "category", kind="status")], how="diagonal"
        )

    def _cells_with_status(self, judge: str, view: str) -> pl.DataFrame:
        answers = self.of_judge(judge).select("id", "category", "verdict", "explanation")
        if self.is_single_label(judge):
            answers = _with_implied_answers(answers)
        answers, question = answers.with_columns(answered=True), ["id", "category"]
        if view == "binary":
            answers, question = _as_binary(answers), ["id"]
        cells = self._questions(view, [judge]).join(answers, on=question, how="left", maintain_order="left")
        status = (
            pl.when(pl.col("verdict").is_not_null()).then(pl.lit("answered"))
            .when("answered").then(pl.lit("unreadable"))
            .otherwise(pl.lit("missing"))
        )  # fmt: skip
        return cells.with_columns(status=status).drop("answered")

    def _questions(self, view: str, judges: Sequence[str]) -> pl.DataFrame:
        if view == "binary":
            questions = self.problems.with_columns(category=pl.lit(None, pl.String))
        else:
            questions = self._category_questions
        if not self.options.answered_only:
            return questions
        answered = pl.concat(map(self.answered_ids, judges))
        return questions.filter(pl.col("id").is_in(answered.implode()))

    @cached_property
    def _category_questions(self) -> pl.DataFrame:
        return labels(self.gold, "category")


def _with_implied_answers(answers: pl.DataFrame) -> pl.DataFrame:
    """A judge that names a problem's category, or calls it clean, says NO to the other categories."""
    is_unclear = pl.col("verdict").is_null() | (IS_YES & ~HAS_CATEGORY)
    is_clear = (IS_YES & HAS_CATEGORY).any() | ~is_unclear.any()
    problems = answers.group_by("id", maintain_order=True).agg(verdict=pl.when(is_clear).then(pl.lit("NO")))
    implied = problems.join(pl.DataFrame({"category": CATEGORIES}), how="cross")
    return pl.concat([answers, implied.join(answers, on=["id", "category"], how="anti")], how="diagonal")


def _as_binary(answers: pl.DataFrame) -> pl.DataFrame:
    """Keep a problem's binary answer. Failing that, one YES among the six is YES, and six NOs are NO."""
    direct = answers.filter(~HAS_CATEGORY).drop("category")
    by_category = answers.join(direct, on="id", how="anti", maintain_order="left")
    by_category = by_category.with_columns(explanation=pl.when(IS_YES).then("explanation"))
    is_all_no = (pl.col("verdict") == "NO").sum() == len(CATEGORIES)
    derived = by_category.group_by("id").agg(
        verdict=pl.when(IS_YES.any()).then(pl.lit("YES")).when(is_all_no).then(pl.lit("NO")),
        explanation=pl.col("explanation").first(ignore_nulls=True),
        answered=pl.len() == len(CATEGORIES),
    )
    return pl.concat([direct, derived])


def _judged(cells: pl.DataFrame, view: str) -> pl.DataFrame:
    if view == "lenient":
        # Either answer about a secondary category is right.
        is_named = pl.col("is_secondary") & IS_YES
        cells = cells.with_columns(expected=pl.when(is_named).then(pl.lit("YES")).otherwise("expected"))
    positive, right = pl.col("expected") == "YES", pl.col("verdict").eq_missing(pl.col("expected"))
    return cells.with_columns(
        true_positives=positive & right,
        false_positives=~positive & ~right,
        false_negatives=positive & ~right,
        true_negatives=~positive & right,
    )
