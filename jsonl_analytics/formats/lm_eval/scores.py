"""Gives every score of a run or of a pair of runs, and their average over the tasks."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.declarations import INT, Glossary, Term
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lm_eval import scoring
from jsonl_analytics.formats.lm_eval.aggregations import CUSTOM, HIGHER_IS_BETTER, UNWEIGHTED
from jsonl_analytics.formats.lm_eval.scoring import AS_REPORTED, MapValues
from jsonl_analytics.formats.lm_eval.tables import SCORE_KEYS, SCORES
from jsonl_analytics.query.grouping import NO_KEYS, Keys
from jsonl_analytics.wording import first_few, suggestion, visible

AVERAGE = "average"
_DIRECTION = pl.when(pl.col("higher_is_better").fill_null(True)).then(1).otherwise(-1)


class Scores(NamedTuple):
    estimates: pl.DataFrame
    """These are the scores that could be recomputed, before they were tested."""
    tests: pl.DataFrame
    """Every score has a row here, with the columns of `paired.tested`."""
    reported: pl.DataFrame

    def of_one_run(self, name: str, keys: Sequence[str] = ()) -> pl.DataFrame:
        """Give the table `scores`."""
        columns = {"value": "baseline", "low": "baseline_low", "high": "baseline_high", "samples": "pairs"}
        rows = self.tests.with_columns(
            run=pl.lit(name), is_recomputed=pl.col("verdict") != AS_REPORTED, **columns
        )
        return rows.select(*keys, *SCORES.columns).cast(SCORES.schema)


def scores_of_run(run: Tables, keys: Keys = NO_KEYS, stated: Mapping[str, bool] = {}) -> Scores:
    scoring.require_one_model(run)
    return scores_of(scoring.values_of(run, keys), (run, run), keys.names, stated)


def scores_of(
    map_values: MapValues, runs: tuple[Tables, Tables], keys: list[str], stated: Mapping[str, bool]
) -> Scores:
    """`stated` has the metrics of which the user has said whether higher is better."""
    old, new = map(scoring.reported_scores, runs)
    reported, is_narrowed = _reported_by_either(old, new), bool(keys) or any(map(scoring.is_narrowed, runs))
    of_tasks = scoring.estimates(map_values, keys, reported)
    of_groups = scoring.estimates_of_groups(
        of_tasks, keys, reported.with_columns(documents=None) if is_narrowed else reported
    )
    estimates = _described(pl.concat([of_tasks, of_groups], how="diagonal_relaxed"), reported, stated)
    tests = scoring.tested(estimates)
    if not is_narrowed:  # A reported score is of all the documents.
        others = _described(_side_by_side(old, new).join(tests, on=SCORE_KEYS, how="anti"), reported, stated)
        tests = pl.concat([tests, others], how="diagonal_relaxed")
    if tests[":place"].has_nulls():
        tests = tests.with_columns(pl.col(":place").fill_null(reported.height))
        tests = tests.join(_order_of_filters(runs[0]), on=["task", "filter"], how="left")
    order = [*keys, ":place", "task", "^:turn$", "filter", "metric"]
    return Scores(estimates, tests.sort(order, nulls_last=True), reported)


def _order_of_filters(run: Tables) -> pl.DataFrame:
    """Without a results file, only the samples say which filter of a task is its first."""
    filters = run.gather(lambda part: part["samples"].select("task", "filter").unique(maintain_order=True))
    return filters.unique(maintain_order=True).with_row_index(":turn")


def _reported_by_either(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Where two runs aggregate a score differently, it cannot be recomputed for both."""
    aggregation, is_a_group = pl.col("aggregation"), pl.col("members").is_not_null()
    # A group whose tasks have equal scores fits both weightings, and was taken to be weighted.
    shared = (
        pl.when(is_a_group & (aggregation == UNWEIGHTED).any().over(SCORE_KEYS)).then(pl.lit(UNWEIGHTED))
        .when(aggregation.n_unique().over(SCORE_KEYS) > 1).then(pl.lit(CUSTOM))
        .otherwise(aggregation)
    )  # fmt: skip
    value = pl.when(~pl.col("value").has_nulls().over(SCORE_KEYS)).then("value")
    documents = pl.when(pl.n_unique("documents").over(SCORE_KEYS) == 1).then("documents")
    both = pl.concat([old, new]).with_columns(aggregation=shared, value=value, documents=documents)
    return both.unique(SCORE_KEYS, keep="first", maintain_order=True)


def _side_by_side(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    both = old.join(new, on=[*SCORE_KEYS, "documents"], nulls_equal=True)
    return both.select(
        *SCORE_KEYS,
        baseline="value",
        candidate="value_right",
        difference=pl.col("value_right") - pl.col("value"),
        pairs=pl.col("documents").cast(INT),
        verdict=pl.lit(AS_REPORTED),
        is_rate=False,
        is_bounded=False,
    )


def _described(scores: pl.DataFrame, reported: pl.DataFrame, stated: Mapping[str, bool]) -> pl.DataFrame:
    """Add each score's `direction`, whether it `is_group`, and its `:place` in the results files."""
    known = reported.with_row_index(":place").select(*SCORE_KEYS, ":place", "higher_is_better", "members")
    # Polars cannot tell the types of an empty mapping, and no metric has an empty name.
    by_user, by_name = (
        pl.col("metric").replace_strict(directions, default=None, return_dtype=pl.Boolean)
        for directions in ({"": True, **stated}, HIGHER_IS_BETTER)
    )
    scores = scores.join(known, on=SCORE_KEYS, how="left", maintain_order="left")
    scores = scores.with_columns(higher_is_better=pl.coalesce(by_user, "higher_is_better", by_name))
    return scores.with_columns(direction=_DIRECTION, is_group=pl.col("members").is_not_null())


class MainScores(NamedTuple):
    """Each task has a main score under each filter, and some of those make up the average."""

    of_tasks: pl.DataFrame
    averaged: pl.DataFrame

    @classmethod
    def of(cls, runs: Sequence[Scores], metric: str | None = None) -> "MainScores":
        """Choose the named metric, or else each task's first that is like an accuracy."""
        every = pl.concat(
            (run.tests.unique(SCORE_KEYS, maintain_order=True) for run in runs), how="diagonal_relaxed"
        )
        if metric is not None and metric not in every["metric"]:
            raise UsageError(
                f"--rank-by {metric}: no task has that metric; {suggestion(metric, every['metric'])}"
            )
        every = every.with_columns(
            pl.col("is_rate", "is_bounded").all().over(SCORE_KEYS),
            is_shared=(pl.col("verdict") != AS_REPORTED).sum().over(SCORE_KEYS) == len(runs),
        ).unique(SCORE_KEYS, keep="first", maintain_order=True)
        is_like_accuracy = pl.col("is_bounded") & (pl.col("direction") > 0)
        is_wanted = is_like_accuracy if metric is None else pl.col("metric") == metric
        preferred = every.with_row_index().sort(
            is_wanted, is_like_accuracy, "is_shared", descending=True, maintain_order=True
        )
        of_tasks = preferred.unique(["task", "filter"], keep="first").sort("index")

        shared = of_tasks.filter("is_shared")
        if metric is None and not shared.filter(is_wanted).height:
            is_wanted = pl.col("metric") == pl.col("metric").first()
        return cls(
            of_tasks, _outermost(shared.filter(is_wanted).unique("task", keep="first", maintain_order=True))
        )

    def average(self, scores: Scores, keys: Sequence[str] = ()) -> pl.DataFrame:
        """Give the test of the average, in which each task or outermost group counts once."""
        chosen = scores.estimates.join(self.averaged, on=SCORE_KEYS, how="semi").with_columns(
            metric=pl.lit(AVERAGE)
        )
        if self.averaged.height > 1:
            chosen = scoring.averaged(chosen, [*keys, "metric"])
        return scoring.tested(chosen.with_columns(direction=pl.lit(self.direction)))

    @property
    def direction(self) -> int:
        return int(self.averaged["direction"][0]) if self.averaged.height else 1

    def terms(self, runs: Sequence[Scores]) -> Glossary:
        """A metric is shown in percent if it runs from 0 to 1 in every task."""
        every = pl.concat(run.tests.select("metric", "is_rate", "verdict", "baseline") for run in runs)
        may_be_a_rate = (pl.col("verdict") == AS_REPORTED) & pl.col("baseline").fill_null(0).is_between(0, 1)
        are_rates = pl.col("is_rate").any() & (pl.col("is_rate") | may_be_a_rate).all()
        terms = Glossary(
            (metric, Term("rate" if is_rate else "mean", visible(metric), ""))
            for metric, is_rate in every.group_by("metric").agg(are_rates).rows()
        )
        terms[AVERAGE] = Term("rate" if self.averaged["is_bounded"].all() else "number", "Average", "")
        return terms

    def in_words(self) -> str:
        """Say which average is shown."""
        scores = scoring.names_of_scores(self.averaged)
        if not scores:
            return "No task can be recomputed in every run, so there is no average."
        if len(scores) == 1:
            return f"The average is only {scores[0]}."
        groups = ", and a group stands for its tasks" if self.averaged["is_group"].any() else ""
        return f"The average is a macro average of {first_few(scores, 12)}. Each counts once{groups}."


def _outermost(scores: pl.DataFrame) -> pl.DataFrame:
    """Leave out whatever shares a task with a larger group, so that no document counts twice."""
    tasks = [
        set(json.loads(members)) if members else {task}
        for task, members in scores.select("task", "members").rows()
    ]
    covered: set[str] = set()
    kept = []
    for at in sorted(range(len(tasks)), key=lambda at: (-len(tasks[at]), not scores["is_group"][at])):
        if covered.isdisjoint(tasks[at]):
            covered |= tasks[at]
            kept.append(at)
    return scores[sorted(kept)] if kept else scores
