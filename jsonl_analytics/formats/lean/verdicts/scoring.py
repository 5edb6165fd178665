"""Scores judges, and sets them against each other and against the baselines.

Standard errors come from a jackknife, which leaves out all the cells of one problem at a time.
"""

from collections.abc import Iterator
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jsonl_analytics.core.declarations import FLOAT, INT, STRING, Column
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lean.tables import CATEGORIES
from jsonl_analytics.formats.lean.verdicts.cells import BASELINES, Answers
from jsonl_analytics.frames import eager
from jsonl_analytics.query.grouping import By, Keys
from jsonl_analytics.query.lists import with_a_row_for_each_value
from jsonl_analytics.stats import intervals
from jsonl_analytics.stats.intervals import TOO_FEW

Floats = NDArray[np.float64]

CONFUSION = ("true_positives", "false_positives", "false_negatives", "true_negatives")
RATES = ("precision", "recall", "f1", "accuracy", "macro_precision", "macro_recall", "macro_f1")

_MACRO_AVERAGED = ("precision", "recall", "f1")
_BASE = len(CONFUSION) + 1
_COMPARED = ("precision", "recall", "f1", "accuracy", "macro_f1")
_COUNTS = ("cells", *CONFUSION, "missing", "unreadable", "problems")
_SCORES = {
    **dict.fromkeys(RATES, FLOAT),
    **dict.fromkeys(_COUNTS, INT),
    **{f"{name}:error": FLOAT for name in RATES},
}
_FEWEST_PROBLEMS = 10
"""With fewer problems, a judge that is right throughout shows no spread, and any difference looks certain."""


class Difference(NamedTuple):
    baseline: float | None
    candidate: float | None
    difference: float | None
    low: float | None
    high: float | None
    p_value: float | None
    verdict: str


class Contest(NamedTuple):
    """A contest sets a judge against the baseline that is the better one in a metric."""

    metric: str
    baseline: str
    test: Difference


def score(answers: Answers, by: By = None, view: str | None = None, baselines: bool = False) -> pl.DataFrame:
    keys, cell_keys = _keys_of_cells(answers, by)
    names = ["judge", "view", *keys.names]
    frames = []
    for judge, judge_view, cells in _entrants(answers, view, baselines):
        if keys.names:
            cells = cells.join(cell_keys, on=["record", "category"], nulls_equal=True, maintain_order="left")
        cells = cells.select("record", "category", "status", *CONFUSION, *keys.names)
        cells = cells.with_columns(judge=pl.lit(judge), view=pl.lit(judge_view))
        groups = cells.partition_by(names)
        group_names = pl.concat(group.select(names).head(1) for group in [cells.clear(), *groups])
        scores = group_names.hstack(pl.DataFrame(list(map(_scores, groups)), schema=_SCORES))
        frames.append(scores.sort("judge", *keys.names, nulls_last=True))
    frame = pl.concat(frames) if frames else pl.DataFrame(schema=dict.fromkeys(names, STRING) | _SCORES)
    if not keys.names:
        irregular = answers.all.group_by("judge").agg(
            repeated=(pl.col("is_repeat") & ~pl.col("is_unknown")).sum().cast(INT),
            unknown_id=pl.col("is_unknown").sum().cast(INT),
        )
        frame = frame.join(irregular, on="judge", how="left", maintain_order="left")
        frame = frame.with_columns(pl.col("repeated", "unknown_id").fill_null(0))
    for name in RATES:
        margin = pl.lit(intervals.margin(frame[f"{name}:error"], frame["problems"].cast(pl.Int64) - 1))
        low, high = intervals.rate_bounds(pl.col(name), margin, pl.col("problems"))
        frame = frame.with_columns(low.alias(f"{name}_low"), high.alias(f"{name}_high")).drop(f"{name}:error")
    return keys.labelled(frame)


def _entrants(
    answers: Answers, view: str | None, baselines: bool = False
) -> Iterator[tuple[str, str, pl.DataFrame]]:
    """Give the name, the view and the cells of each judge, and then of any baselines in those views."""
    views = {judge: view or answers.natural_view(judge) for judge in answers.judges}
    for judge, judge_view in views.items():
        yield judge, judge_view, answers.cells(judge, judge_view)
    if baselines:
        for judge_view, name in product(dict.fromkeys(views.values()), BASELINES):
            yield name, judge_view, answers.baseline_cells(name, judge_view, answers.judges)


def with_category(gold: Tables) -> Tables:
    return gold.with_format(gold.format.with_columns({"category": Column(STRING, "")}))


def _keys_of_cells(answers: Answers, by: By) -> tuple[Keys, pl.DataFrame]:
    """A key may come from the problem or from the cell's `category`, which is null in the binary view."""
    categories = pl.LazyFrame({"category": [] if by is None else [None, *CATEGORIES]}, {"category": STRING})
    gold = with_a_row_for_each_value(answers.gold, by)
    cells = gold.scan("problems").drop("category", strict=False).join(categories, how="cross")
    keys = Keys.of(by, with_category(gold))
    return keys, eager(keys.added_to(cells).select("record", "category", *keys.names))


def _scores(cells: pl.DataFrame) -> dict[str, Any]:
    status = pl.col("status")
    row = cells.select(
        pl.sum(*CONFUSION),
        cells=pl.len(),
        missing=(status == "missing").sum(),
        unreadable=(status == "unreadable").sum(),
        problems=pl.col("record").n_unique(),
    ).row(0, named=True)
    kinds = _patterns(cells).group_by("pattern").len().sort("pattern")
    problems = kinds["len"].cast(FLOAT).to_numpy()
    for name, replicates in _replicates(kinds["pattern"], problems).items():
        row[name], row[f"{name}:error"] = _value_and_error(replicates, problems)
    return row


def differences(answers: Answers, view: str | None = None) -> pl.DataFrame:
    """Give each later judge minus each earlier one of the same view, on the problems of both."""
    entrants = [
        (judge, judge_view, _patterns(cells)) for judge, judge_view, cells in _entrants(answers, view)
    ]
    rows = []
    for (baseline, baseline_view, old), (candidate, candidate_view, new) in combinations(entrants, 2):
        if baseline_view == candidate_view and (by_rate := _rate_differences(old, new)):
            rows += [(baseline, candidate, baseline_view, name, *by_rate[name]) for name in _COMPARED]
    names = dict.fromkeys(("baseline_judge", "candidate_judge", "view", "metric"), STRING)
    schema = names | dict.fromkeys(Difference._fields, FLOAT) | {"verdict": STRING}
    return pl.DataFrame(rows, schema=schema, orient="row")


def disagreements(answers: Answers, view: str | None = None) -> pl.DataFrame:
    gold = eager(answers.gold.scan("problems").select("record", "gold_explanation"))
    question = ("judge", "id", "source", "category")
    columns = (*question, "expected", "verdict", "status", "explanation", "gold_explanation")
    frames = [
        cells.filter(pl.col("false_positives") | pl.col("false_negatives"))
        .join(gold, on="record", maintain_order="left")
        .with_columns(judge=pl.lit(judge))
        .select(columns)
        for judge, _, cells in _entrants(answers, view)
    ]
    return pl.concat([pl.DataFrame(schema=dict.fromkeys(columns, STRING)), *frames])


def contests_with_baselines(answers: Answers, judge: str, view: str) -> list[Contest]:
    """Hold a contest in F1 and one in accuracy, on the judge's problems. An undefined metric has none."""
    patterns = _patterns(answers.cells(judge, view))
    tests = {
        name: _rate_differences(_patterns(answers.baseline_cells(name, view, [judge])), patterns)
        for name in BASELINES
    }
    contests = []
    for metric in ("f1", "accuracy"):
        rivals = [Contest(metric, name, test[metric]) for name, test in tests.items() if test]
        if rivals := [rival for rival in rivals if rival.test.difference is not None]:
            contests.append(max(rivals, key=lambda rival: rival.test.baseline or 0))
    if patterns.height < _FEWEST_PROBLEMS:
        return [contest._replace(test=contest.test._replace(verdict=TOO_FEW)) for contest in contests]
    return contests


def outcome(contests: list[Contest]) -> str:
    """Say whether a judge beats the baselines."""
    verdicts = {contest.test.verdict for contest in contests}
    if verdicts == {"better"}:
        return "yes"
    if verdicts <= {TOO_FEW}:
        return TOO_FEW
    if "better" in verdicts:
        return "partly"
    return "no" if "worse" in verdicts else "not clearly"


def _patterns(cells: pl.DataFrame) -> pl.DataFrame:
    """Give each problem's outcomes as a number with a digit for each category: 0 for no cell, or 1 to 4.

    Problems with the same pattern move a rate alike, so the work is by pattern and not by problem.
    """
    outcome = pl.sum_horizontal(pl.col(name).cast(pl.Int64) * at for at, name in enumerate(CONFUSION, 1))
    places = {name: _BASE**at for at, name in enumerate(CATEGORIES)}
    place = pl.col("category").replace_strict(places, default=1, return_dtype=pl.Int64)
    return cells.select("record", pattern=outcome * place).group_by("record").sum()


def _rate_differences(baseline: pl.DataFrame, candidate: pl.DataFrame) -> dict[str, Difference]:
    """Compare two judges' `_patterns` on the problems that both have. Give nothing if there are none."""
    both = baseline.join(candidate, on="record")
    if not both.height:
        return {}
    kinds = both.group_by("pattern", "pattern_right").len().sort("pattern", "pattern_right")
    problems = kinds["len"].cast(FLOAT).to_numpy()
    old, new = _replicates(kinds["pattern"], problems), _replicates(kinds["pattern_right"], problems)
    by_rate = {}
    for name in _COMPARED:
        before, _ = _value_and_error(old[name], problems)
        after, _ = _value_and_error(new[name], problems)
        difference, error = _value_and_error(new[name] - old[name], problems)
        test = intervals.paired_test(difference, error, both.height - 1)
        verdict = intervals.verdict(difference, test.p_value, both.height)
        by_rate[name] = Difference(before, after, difference, *test, verdict)
    return by_rate


def _replicates(patterns: pl.Series, problems: Floats) -> dict[str, Floats]:
    """Give each rate on all the problems, and then without one of each pattern. An undefined rate is NaN."""
    digits = patterns.to_numpy()[:, None] // _BASE ** np.arange(len(CATEGORIES)) % _BASE
    # The axes are the pattern, the category and the outcome.
    counts = np.asarray(digits[:, :, None] == np.arange(1, _BASE), dtype=np.float64)
    whole = (counts * problems[:, None, None]).sum(axis=0, keepdims=True)
    samples = np.concatenate([whole, whole - counts])
    with np.errstate(invalid="ignore"):
        rates, by_category = _plain_rates(samples.sum(axis=1)), _plain_rates(samples)
        for name in _MACRO_AVERAGED:
            defined = ~np.isnan(by_category[name])
            rates[f"macro_{name}"] = np.nansum(by_category[name], axis=1) / defined.sum(axis=1)
    return rates


def _plain_rates(counts: Floats) -> dict[str, Floats]:
    tp, fp, fn, tn = np.moveaxis(counts, -1, 0)
    return {
        "precision": tp / (tp + fp),
        "recall": tp / (tp + fn),
        "f1": 2 * tp / (2 * tp + fp + fn),
        "accuracy": (tp + tn) / (tp + fp + fn + tn),
    }


def _value_and_error(replicates: Floats, problems: Floats) -> tuple[float | None, float | None]:
    value, others, count = replicates[0], replicates[1:], problems.sum()
    if np.isnan(value):
        return None, None
    error = np.sqrt((problems * (others - value) ** 2).sum() * (count - 1) / count)
    return float(value), None if np.isnan(error) else float(error)
