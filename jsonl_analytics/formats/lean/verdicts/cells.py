"""Sets each judge's answers beside the gold labels: one row for every question, answered or not."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.analysis import has_lists, labels, table_of
from jsonl_analytics.formats.lean.taxonomy import CATEGORIES
from jsonl_analytics.formats.lean.verdicts.answers import all_answers, with_implied_answers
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
    """The answers that count: each judge's first to each question."""

    def __init__(self, gold: Tables, sources: Sequence[Tables], options: ScoringOptions) -> None:
        self.gold, self.options = gold, options
        self.problems = labels(gold, "binary")
        given = all_answers(gold, sources)
        self.judges: list[str] = given["judge"].unique(maintain_order=True).to_list()
        self.all = given.filter(~pl.col("is_left_out"))
        is_by_category = pl.col("category").is_not_null() | pl.col("single_label")
        self._category_judges = set(given.filter(is_by_category)["judge"].unique())
        self._single_label = (
            self._category_judges
            if options.single_label
            else set(given.filter("single_label")["judge"].unique())
        )
        first = self.all.filter(~pl.col("is_repeat"), ~pl.col("is_unknown"))
        self._own = {judge: own for (judge,), own in first.partition_by("judge", as_dict=True).items()}
        self._cells: dict[tuple[str, str], pl.DataFrame] = {}
        primary_labels = eager(table_of(gold, "problems").select("id", "error_primary"))
        for of_one_judge in self._own.values():
            refuse_copied_labels(of_one_judge, primary_labels)

    def natural_view(self, judge: str) -> str:
        return "category" if judge in self._category_judges else "binary"

    def is_single_label(self, judge: str) -> bool:
        return judge in self._single_label

    def given_by(self, judge: str) -> pl.DataFrame:
        return self._own.get(judge, self.all.clear())

    def answered_ids(self, judge: str) -> pl.Series:
        """A cell that was left blank is no answer."""
        return self.given_by(judge).filter(pl.coalesce("verdict", "unreadable").is_not_null())["id"].unique()

    def cells(self, judge: str, view: str) -> pl.DataFrame:
        """With `expected`, `verdict` (null if there is none to use) and `status`."""
        self._require_view(view)
        key = judge, "category" if view == "lenient" else view  # These two differ only in what is right.
        if key not in self._cells:
            self._cells[key] = self._answered(self.questions(view, [judge]), judge, view)
        return _judged(self._cells[key], view)

    def _answered(self, questions: pl.DataFrame, judge: str, view: str) -> pl.DataFrame:
        own = self.given_by(judge).select("id", "category", "verdict", "explanation")
        if self.is_single_label(judge):
            own = with_implied_answers(own)
        own = own.with_columns(answered=True)
        if view == "binary":
            cells = questions.join(_binary(own), on="id", how="left", maintain_order="left")
        else:
            cells = questions.join(own, on=["id", "category"], how="left", maintain_order="left")
        status = (
            pl.when(pl.col("verdict").is_not_null()).then(pl.lit("answered"))
            .when("answered").then(pl.lit("unreadable"))
            .otherwise(pl.lit("missing"))
        )  # fmt: skip
        return cells.with_columns(status=status).drop("answered")

    def baseline_cells(self, name: str, view: str, judges: Sequence[str]) -> pl.DataFrame:
        """On the problems on which any of these judges is scored."""
        constant = {"verdict": pl.lit(BASELINES[name]), "status": pl.lit("answered")}
        return _judged(self.questions(view, judges).with_columns(**constant), view)

    def problems_digest(self, judge: str) -> int:
        """The same for judges that are scored on the same problems."""
        return int(self.questions("binary", [judge])["record"].hash().sum())

    def _require_view(self, view: str) -> None:
        if view not in VIEWS:
            raise UsageError(f"unknown view {view!r}; use one of {', '.join(VIEWS)}")
        if view == "lenient" and not has_lists(self.gold):
            raise UsageError("the lenient view needs the secondary categories: pass the dataset, not a frame")

    def questions(self, view: str, judges: Sequence[str]) -> pl.DataFrame:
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

    def irregular(self, judge: str) -> pl.DataFrame:
        """Every answer that is missing, unreadable, repeated or about an unknown problem."""
        kind = (
            pl.when("is_unknown").then(pl.lit("unknown_id"))
            .when("is_repeat").then(pl.lit("repeated"))
            .when(pl.col("verdict").is_null()).then(pl.lit("unreadable"))
        )  # fmt: skip
        given = self.all.filter(judge=judge).select(
            kind.alias("kind"), "id", "category", "file", "line", answer="unreadable"
        )
        missing = self.cells(judge, self.natural_view(judge)).filter(status="missing")
        return pl.concat(
            [given.drop_nulls("kind"), missing.select("id", "category", kind="status")], how="diagonal"
        )


def _binary(own: pl.DataFrame) -> pl.DataFrame:
    """A problem's own binary answer. Failing that, one YES among the six is YES, and six NOs are NO."""
    direct = own.filter(pl.col("category").is_null()).drop("category")
    is_yes, is_no = pl.col("verdict") == "YES", pl.col("verdict") == "NO"
    others = own.join(direct, on="id", how="anti", maintain_order="left")
    counts = (
        others.with_columns(explanation=pl.when(is_yes).then("explanation"))
        .group_by("id")
        .agg(
            pl.col("explanation").first(ignore_nulls=True), yes=is_yes.sum(), no=is_no.sum(), answers=pl.len()
        )
    )
    verdict = (
        pl.when(pl.col("yes") > 0)
        .then(pl.lit("YES"))
        .when(pl.col("no") == len(CATEGORIES))
        .then(pl.lit("NO"))
    )
    derived = counts.select(
        "id", verdict.alias("verdict"), "explanation", answered=pl.col("answers") == len(CATEGORIES)
    )
    return pl.concat([direct, derived])


def _judged(cells: pl.DataFrame, view: str) -> pl.DataFrame:
    if view == "lenient":
        # Either answer about a secondary category is right.
        found = pl.col("is_secondary") & (pl.col("verdict") == "YES")
        cells = cells.with_columns(expected=pl.when(found).then(pl.lit("YES")).otherwise("expected"))
    positive, right = pl.col("expected") == "YES", pl.col("verdict").eq_missing(pl.col("expected"))
    return cells.with_columns(
        true_positives=positive & right,
        false_positives=~positive & ~right,
        false_negatives=positive & ~right,
        true_negatives=~positive & right,
    )
