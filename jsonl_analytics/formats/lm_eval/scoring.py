"""Recomputes each score from the samples, for one run or for the pairs of two.

One run is treated as its own partner, so the same steps give its intervals. A score that is no plain mean
gets its standard error from the jackknife over documents.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.core.declarations import FLOAT
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import InputError
from jsonl_analytics.formats.lm_eval import aggregations, names
from jsonl_analytics.formats.lm_eval.aggregations import (
    IS_A_LOGARITHM,
    MEAN,
    UNWEIGHTED,
    WEIGHTED,
    as_published,
)
from jsonl_analytics.formats.lm_eval.tables import RESULTS, SCORE_KEYS
from jsonl_analytics.frames import eager
from jsonl_analytics.query.grouping import NO_KEYS, Keys
from jsonl_analytics.stats import intervals, paired, sums
from jsonl_analytics.stats.paired import RUNS
from jsonl_analytics.wording import first_few

AS_REPORTED = "as reported"

MapValues = Callable[[Callable[[pl.DataFrame], pl.DataFrame]], Iterable[pl.DataFrame]]
"""This applies a function to frames with a row for each metric of each sample, or pair of samples.

They have any group keys, `SCORE_KEYS`, and each run's two values, as `baseline` and `baseline:second`.
"""

_TERMS = ("count", "sum_of_first", "sum_of_second", "sum_of_products")
_IS_A_GROUP = pl.col("members").is_not_null()


def name_of_score(task: str, filter_name: str, metric: str) -> str:
    return f"{metric} on {task}" + ("" if filter_name == "none" else f" ({filter_name})")


def names_of_scores(scores: pl.DataFrame) -> list[str]:
    return [name_of_score(*row) for row in scores.select(SCORE_KEYS).rows()]


def lacks_samples(part: Part) -> bool:
    """Tell whether a condition left some of the part's samples out of the export that it comes from."""
    return part.heights.get("samples", 0) < part.records - part.rejected


def reported_scores(run: Tables) -> pl.DataFrame:
    """Give the rows of `results` that count."""
    return _all_reported(run).filter("is_latest")


def _all_reported(run: Tables) -> pl.DataFrame:
    files = [part for part in run.parts if "results" in part.heights]
    return pl.concat(
        [RESULTS.frame([]), *replace(run, parts=files).stream(lambda part: eager(part["results"]))]
    )


def require_one_model(run: Tables) -> None:
    files = _all_reported(run).drop_nulls("model").unique("model", keep="last", maintain_order=True)
    if files.height > 1:
        models, time = first_few(files["model"].to_list()), names.time_of(files["file"][-1])
        raise InputError(
            f"{run.name}: it holds the results of several models ({models}); give each a folder of its own, "
            f"or name one model's files, as with *{time}*"
        )


def values_of(run: Tables, keys: Keys = NO_KEYS) -> MapValues:
    """Map over one run's latest samples, each as its own partner."""
    keys.require_row_by_row()

    def values(part: Part) -> pl.DataFrame:
        samples = keys.added_to(part["samples"].filter("is_latest")).select(
            "record", *keys.names, "task", "filter"
        )
        rows = samples.join(part["sample_metrics"], on="record", maintain_order="left_right")
        sides = {
            side + end: name for side in RUNS for end, name in (("", "value"), (":second", "second_value"))
        }
        return eager(rows.select(*keys.names, *SCORE_KEYS, **sides))

    return lambda function: run.map(lambda part: function(values(part)))


def scores_of_samples(run: Tables) -> pl.DataFrame:
    """Give only the scores of the tasks, as `baseline`. A perplexity that overflows is infinite."""
    totals = _totals(values_of(run), [], reported_scores(run))
    score = pl.col("baseline:score")
    return totals.with_columns(baseline=pl.when(IS_A_LOGARITHM).then(score.exp()).otherwise(score))


def estimates(map_values: MapValues, keys: list[str], reported: pl.DataFrame) -> pl.DataFrame:
    """Give `paired.estimates` of each score of a task that can be recomputed, with what is known of it."""
    cell = [*keys, *SCORE_KEYS]
    totals = _totals(map_values, keys, reported).drop_nulls("aggregation")
    means = paired.estimates(pl.concat(map_values(partial(_sums_of_pseudo_values, cell, totals))), cell)
    means = means.join(totals, on=cell, nulls_equal=True, maintain_order="left")
    old, new = (pl.col(f"{side}:score") for side in RUNS)
    is_a_mean = pl.col("aggregation") == MEAN
    is_a_share = is_a_mean & (pl.col("min_value") >= 0) & (pl.col("max_value") <= 1)
    return means.with_columns(
        pl.col("^.*:is_binary$") & is_a_mean,
        baseline=old,
        candidate=new,
        difference=new - old,
        is_rate=is_a_share | (pl.col("aggregation") == "f1"),
        is_bounded=is_a_share | pl.col("aggregation").is_in(aggregations.OF_CLASSES),
    )


def _totals(map_values: MapValues, keys: list[str], reported: pl.DataFrame) -> pl.DataFrame:
    """Give each score's sums, its `aggregation` if that can be applied, and each run's `:score`."""
    has_both = pl.col("baseline").is_not_null() & pl.col("candidate").is_not_null()
    values = {"min_value": pl.min_horizontal(RUNS), "max_value": pl.max_horizontal(RUNS)}
    for side in RUNS:
        values |= {
            f"{side}:{name}": pl.when(has_both).then(term)
            for name, term in zip(_TERMS, _terms(side), strict=True)
        }
    sides = [(pl.col(side), pl.col(f"{side}:second")) for side in RUNS]
    values["with_two_values"] = pl.any_horizontal(second.is_not_null() for _, second in sides)
    values["with_one_value"] = pl.any_horizontal(
        first.is_not_null() & second.is_null() for first, second in sides
    )
    values["non_binary"] = pl.any_horizontal(~intervals.is_binary(value) for side in sides for value in side)
    cell = [*keys, *SCORE_KEYS]
    totals = sums.total(map_values(lambda rows: sums.of_part(rows, cell, values)), cell)

    # A score that is not finite in the results file cannot be had from the finite samples.
    stated = pl.when(pl.col("value").is_not_null()).then("aggregation").otherwise(pl.lit(aggregations.CUSTOM))
    totals = totals.join(
        reported.filter(~_IS_A_GROUP).select(*SCORE_KEYS, aggregation=stated),
        on=SCORE_KEYS,
        how="left",
        maintain_order="left",
    )
    usual = pl.col("metric").replace_strict(aggregations.DEFAULTS, default=MEAN)
    totals = totals.with_columns(pl.col("aggregation").fill_null(usual))
    fitting = aggregations.applicable(
        pl.col("with_two_values") > 0, pl.col("with_one_value") > 0, pl.col("non_binary") == 0
    )
    return totals.with_columns(aggregation=fitting).with_columns(
        aggregations.statistic(*(pl.col(f"{side}:{name}") for name in _TERMS)).alias(f"{side}:score")
        for side in RUNS
    )


def _terms(side: str) -> tuple[pl.Expr, ...]:
    first, second = pl.col(side), pl.col(f"{side}:second").fill_null(0)
    return first.is_not_null().cast(FLOAT), first, second, first * second


def _sums_of_pseudo_values(cell: list[str], totals: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """The standard error of the mean of the pseudo-values is the jackknife's error of the score."""
    rows = rows.join(totals, on=cell, nulls_equal=True, maintain_order="left")
    pseudo_values = {}
    for side in RUNS:
        of_all = [pl.col(f"{side}:{name}") for name in _TERMS]
        without_it = aggregations.statistic(
            *(total - term for total, term in zip(of_all, _terms(side), strict=True))
        )
        score = pl.col(f"{side}:score")
        pseudo_value = (score + (of_all[0] - 1) * (score - without_it)).fill_null(score)
        is_plain = (pl.col("aggregation") == MEAN) | pl.col(side).is_null()
        pseudo_values[side] = pl.when(is_plain).then(side).otherwise(pseudo_value)
    return paired.sums_of(rows.select(*cell, **pseudo_values), cell)


def _rescaled(
    means: pl.DataFrame, function: Callable[[pl.Expr], pl.Expr], slope: Callable[[pl.Expr], pl.Expr]
) -> pl.DataFrame:
    """Apply a function to the estimates of perplexities. Their errors follow to first order."""
    old, new = (slope(pl.col(side)) for side in RUNS)
    of_old, of_new, of_difference = (pl.col(f"{name}:error") ** 2 for name in (*RUNS, "difference"))
    variance = old**2 * of_old + new**2 * of_new - old * new * (of_old + of_new - of_difference)
    columns = {
        **{side: function(pl.col(side)) for side in RUNS},
        "difference": function(pl.col("candidate")) - function(pl.col("baseline")),
        "baseline:error": old * of_old.sqrt(),
        "candidate:error": new * of_new.sqrt(),
        "difference:error": variance.clip(0).sqrt(),
    }
    return means.with_columns(
        pl.when(IS_A_LOGARITHM).then(sums.finite(column)).otherwise(name).alias(name)
        for name, column in columns.items()
    )


def estimates_of_groups(of_tasks: pl.DataFrame, keys: list[str], reported: pl.DataFrame) -> pl.DataFrame:
    """Average the tasks of each group that has them all. A task weighs by its `documents`, if known."""
    groups = reported.filter(_IS_A_GROUP, pl.col("aggregation").is_in([WEIGHTED, UNWEIGHTED]))
    tasks = pl.Series([json.loads(members) for members in groups["members"]], dtype=pl.List(pl.String))
    members = groups.select(
        "filter", "metric", group="task", is_weighted=pl.col("aggregation") == WEIGHTED, task=tasks
    )
    strata = (
        of_tasks.join(members.with_columns(tasks=tasks.list.len()).explode("task"), on=SCORE_KEYS)
        .join(reported.select(*SCORE_KEYS, "documents"), on=SCORE_KEYS, how="left")
        .filter(pl.n_unique("task").over("group", "filter", "metric") == pl.col("tasks"))
    )
    size = pl.when("is_weighted").then(pl.coalesce("documents", "pairs"))
    return averaged(strata.with_columns(task="group"), [*keys, *SCORE_KEYS], size)


def averaged(strata: pl.DataFrame, keys: list[str], size: pl.Expr | None = None) -> pl.DataFrame:
    """Average the scores as they are published. A mean of perplexities is a logarithm again, like them."""
    aggregation = pl.when(IS_A_LOGARITHM.all()).then(pl.lit("perplexity")).otherwise(pl.lit(MEAN))
    kinds = strata.group_by(keys).agg(pl.col("is_rate", "is_bounded").all(), aggregation=aggregation)
    means = paired.averaged(_rescaled(strata, pl.Expr.exp, pl.Expr.exp), keys, size)
    means = means.join(kinds, on=keys, nulls_equal=True, maintain_order="left")
    return _rescaled(means, pl.Expr.log, lambda value: 1 / value)


def tested(means: pl.DataFrame) -> pl.DataFrame:
    """Test scores that have a `direction`. A perplexity is tested on its logarithm, and then turned back."""
    tests = paired.tested(means)
    old, new = (as_published(pl.col(side)) for side in RUNS)
    of_ratio = (sums.finite(old * (pl.col(end).exp() - 1)) for end in ("low", "high"))
    return tests.with_columns(
        *(
            as_published(pl.col(side + end)).alias(side + end)
            for side in RUNS
            for end in ("", "_low", "_high")
        ),
        *(
            pl.when(IS_A_LOGARITHM).then(bound).otherwise(end).alias(end)
            for end, bound in zip(("low", "high"), of_ratio, strict=True)
        ),
        difference=new - old,
    )


def is_narrowed(run: Tables) -> bool:
    return run.unfiltered is not None or any(map(lacks_samples, run.parts))
