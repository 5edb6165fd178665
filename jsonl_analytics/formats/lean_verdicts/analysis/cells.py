"""Sets each judge's answers beside the gold labels: one row for every question, answered or not."""

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.analysis import has_lists, labels, table_of
from jsonl_analytics.formats.lean.taxonomy import CATEGORIES
from jsonl_analytics.frames import eager
from jsonl_analytics.stats.source import Source
from jsonl_analytics.tables.tables import Tables

VIEWS = ("category", "lenient", "binary")
BASELINES = {"always NO": "NO", "always YES": "YES"}


class Answers:
    """The answers that count: each judge's first to each question."""

    def __init__(self, gold: Source, verdicts: Source) -> None:
        _require_whole_judges(verdicts)
        self.gold = gold
        self.all = eager(
            table_of(verdicts, "verdicts").select(
                "file", "line", "judge", "id", "category", "verdict", "explanation"
            )
        )
        self._problems = labels(gold, "binary")
        self.all = self.all.with_columns(
            is_repeat=~pl.struct("judge", "id", "category").is_first_distinct(),
            is_unknown=~pl.col("id").is_in(self._problems["id"].implode()),
        )
        self.judges: list[str] = self.all["judge"].unique(maintain_order=True).to_list()
        self._by_category = set(self.all.filter(pl.col("category").is_not_null())["judge"])
        if whole_set := _before_conditions(gold):
            known = eager(whole_set.scan("problems").select("id"))["id"]
            self.all = self.all.filter(~(pl.col("is_unknown") & pl.col("id").is_in(known.implode())))
        self._first = self.all.filter(~pl.col("is_repeat")).with_columns(answered=True)

    def natural_view(self, judge: str) -> str:
        return "category" if judge in self._by_category else "binary"

    def cells(self, judge: str, view: str) -> pl.DataFrame:
        """With `expected`, `verdict` (null if there is none to use) and `status`."""
        own = self._first.filter(judge=judge).select("id", "category", "verdict", "explanation", "answered")
        questions = self._questions(view)
        if view == "binary":
            cells = questions.join(_binary(own), on="id", how="left", maintain_order="left")
        else:
            cells = questions.join(own, on=["id", "category"], how="left", maintain_order="left")
        status = (
            pl.when(pl.col("verdict").is_not_null())
            .then(pl.lit("answered"))
            .when("answered")
            .then(pl.lit("unreadable"))
        )
        return _judged(cells.with_columns(status=status.otherwise(pl.lit("missing"))).drop("answered"), view)

    def baseline_cells(self, name: str, view: str) -> pl.DataFrame:
        constant = {
            "verdict": pl.lit(BASELINES[name]),
            "explanation": pl.lit(None, pl.String),
            "status": pl.lit("answered"),
        }
        return _judged(self._questions(view).with_columns(**constant), view)

    def _questions(self, view: str) -> pl.DataFrame:
        if view not in VIEWS:
            raise UsageError(f"unknown view {view!r}; use one of {', '.join(VIEWS)}")
        if view == "lenient" and not has_lists(self.gold):
            raise UsageError("the lenient view needs the secondary categories: pass the dataset, not a frame")
        if view == "binary":
            return self._problems.with_columns(category=pl.lit(None, pl.String))
        return labels(self.gold, "category")

    def irregular(self, judge: str) -> pl.DataFrame:
        """Every answer that is missing, unreadable, repeated or about an unknown problem."""
        kind = (
            pl.when("is_unknown").then(pl.lit("unknown_id"))
            .when("is_repeat").then(pl.lit("repeated"))
            .when(pl.col("verdict").is_null()).then(pl.lit("unreadable"))
        )  # fmt: skip
        given = (
            self.all.filter(judge=judge)
            .select(kind.alias("kind"), "id", "category", "file", "line")
            .drop_nulls("kind")
        )
        missing = (
            self.cells(judge, self.natural_view(judge))
            .filter(status="missing")
            .select(pl.col("status").alias("kind"), "id", "category")
        )
        return pl.concat([given, missing], how="diagonal")


def _before_conditions(source: Source) -> Tables | None:
    return source.unfiltered if isinstance(source, Tables) else None


def _require_whole_judges(verdicts: Source) -> None:
    if (unfiltered := _before_conditions(verdicts)) is None:
        return
    before, after = (
        eager(table_of(own, "verdicts").group_by("judge").len()) for own in (unfiltered, verdicts)
    )
    if judges := after.join(before, on=["judge", "len"], how="anti")["judge"].to_list():
        raise UsageError(
            f"the condition leaves out some answers of {min(judges)}, which would count as wrong; "
            "put it on the problems, or choose whole judges"
        )


def _binary(own: pl.DataFrame) -> pl.DataFrame:
    """A judge's own binary answers. Failing any, one YES among the six is YES, and six NOs are NO."""
    direct = own.filter(pl.col("category").is_null())
    if direct.height:
        return direct.drop("category")
    says = pl.col("verdict")
    return own.group_by("id").agg(
        verdict=pl.when((says == "YES").any())
        .then(pl.lit("YES"))
        .when((says == "NO").sum() == len(CATEGORIES))
        .then(pl.lit("NO")),
        explanation=pl.col("explanation").filter(says == "YES").first(),
        answered=pl.len() == len(CATEGORIES),
    )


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
