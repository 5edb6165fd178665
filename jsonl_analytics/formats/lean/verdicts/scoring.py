"""Scores judges, and sets them against each other and against the baselines."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jsonl_analytics.core.declarations import FLOAT, INT, STRING, Column
from jsonl_analytics.formats.lean.analysis import ALIASES, table_of
from jsonl_analytics.formats.lean.taxonomy import CATEGORIES
from jsonl_analytics.formats.lean.verdicts.cells import BASELINES, Answers
from jsonl_analytics.frames import eager
from jsonl_analytics.query.grouping import By, Keys
from jsonl_analytics.stats import intervals
from jsonl_analytics.stats.intervals import TOO_FEW

Floats = NDArray[np.float64]

CONFUSION = ("true_positives", "false_positives", "false_negatives", "true_negatives")
RATES = ("precision", "recall", "f1", "accuracy", "macro_precision", "macro_recall", "macro_f1")

_MACRO_AVERAGED = ("precision", "recall", "f1")
_BASE = len(CONFUSION) + 1


class Estimate(NamedTuple):
    value: float | None
    error: float | None


class Difference(NamedTuple):
    baseline: float | None
    candidate: float | None
    difference: float | None
    low: float | None
    high: float | None
    p_value: float | None
    verdict: str


def patterns(cells: pl.DataFrame) -> pl.DataFrame:
    """Each problem's outcomes as one number, with a digit for each category: 0 for no cell, or else 1 to 4.

    Problems with the same pattern move a rate alike, so the work is by pattern and not by problem.
    """
    outcome = pl.sum_horizontal(pl.col(name).cast(pl.Int64) * at for at, name in enumerate(CONFUSION, 1))
    places = {name: _BASE**at for at, name in enumerate(CATEGORIES)}
    place = pl.col("category").replace_strict(places, default=1, return_dtype=pl.Int64)
    return cells.select("record", pattern=outcome * place).group_by("record").sum()


def _counts(of_patterns: pl.Series) -> Floats:
    """By pattern, category and outcome."""
    digits = of_patterns.to_numpy()[:, None] // _BASE ** np.arange(len(CATEGORIES)) % _BASE
    return np.asarray(digits[:, :, None] == np.arange(1, _BASE), dtype=np.float64)


def _plain_rates(counts: Floats) -> dict[str, Floats]:
    tp, fp, fn, tn = np.moveaxis(counts, -1, 0)
    return {
        "precision": tp / (tp + fp),
        "recall": tp / (tp + fn),
        "f1": 2 * tp / (2 * tp + fp + fn),
        "accuracy": (tp + tn) / (tp + fp + fn + tn),
    }


def _replicates(of_patterns: pl.Series, problems: Floats) -> dict[str, Floats]:
    """Each rate on all the problems, then without one of each pattern. NaN where it is undefined."""
    counts = _counts(of_patterns)
    whole = (counts * problems[:, None, None]).sum(axis=0, keepdims=True)
    samples = np.concatenate([whole, whole - counts])
    with np.errstate(invalid="ignore"):
        rates, by_category = _plain_rates(samples.sum(axis=1)), _plain_rates(samples)
        for name in _MACRO_AVERAGED:
            defined = ~np.isnan(by_category[name])
            rates[f"macro_{name}"] = np.nansum(by_category[name], axis=1) / defined.sum(axis=1)
    return rates


def _estimate(replicates: Floats, problems: Floats) -> Estimate:
    value, others, count = replicates[0], replicates[1:], problems.sum()
    if np.isnan(value):
        return Estimate(None, None)
    error = np.sqrt((problems * (others - value) ** 2).sum() * (count - 1) / count)
    return Estimate(float(value), None if np.isnan(error) else float(error))


def estimates(of_problems: pl.DataFrame) -> dict[str, Estimate]:
    """From `patterns`."""
    kinds = of_problems.group_by("pattern").len().sort("pattern")
    problems = kinds["len"].cast(pl.Float64).to_numpy()
    return {name: _estimate(own, problems) for name, own in _replicates(kinds["pattern"], problems).items()}


def rate_differences(baseline: pl.DataFrame, candidate: pl.DataFrame) -> dict[str, Difference]:
    """From two judges' `patterns`, on the problems that both have. Empty if there is none."""
    both = baseline.join(candidate, on="record")
    if not both.height:
        return {}
    kinds = both.group_by("pattern", "pattern_right").len().sort("pattern", "pattern_right")
    problems = kinds["len"].cast(pl.Float64).to_numpy()
    old, new = _replicates(kinds["pattern"], problems), _replicates(kinds["pattern_right"], problems)
    found = {}
    for name in RATES:
        difference, error = _estimate(new[name] - old[name], problems)
        test = intervals.paired_test(difference, error, both.height)
        values = _estimate(old[name], problems).value, _estimate(new[name], problems).value, difference
        found[name] = Difference(*values, *test, intervals.verdict(difference, test.p_value, both.height))
    return found


_COMPARED = ("precision", "recall", "f1", "accuracy", "macro_f1")
_COUNTS = ("cells", *CONFUSION, "missing", "unreadable", "problems")


def _scored(cells: pl.DataFrame) -> dict[str, Any]:
    status = pl.col("status")
    row = cells.select(
        pl.sum(*CONFUSION),
        cells=pl.len(),
        missing=(status == "missing").sum(),
        unreadable=(status == "unreadable").sum(),
        problems=pl.col("record").n_unique(),
    ).row(0, named=True)
    for name, estimate in estimates(patterns(cells)).items():
        row[name], row[f"{name}:error"] = estimate
    return row


def _entrants(answers: Answers, view: str | None, baselines: bool) -> Iterator[tuple[str, str, pl.DataFrame]]:
    views = {judge: view or answers.natural_view(judge) for judge in answers.judges}
    yield from ((judge, own, answers.cells(judge, own)) for judge, own in views.items())
    for own in dict.fromkeys(views.values()) if baselines else ():
        yield from ((name, own, answers.baseline_cells(name, own, answers.judges)) for name in BASELINES)


def _keys_of_cells(answers: Answers, by: By) -> tuple[Keys, pl.DataFrame]:
    """A key may come from the problem or from the cell's `category`, which is null in the binary view."""
    categories = pl.LazyFrame({"category": [] if by is None else [None, *CATEGORIES]}, {"category": STRING})
    problems = table_of(answers.gold, "problems").drop("category", strict=False)
    cells = problems.join(categories, how="cross")
    gold = answers.gold.with_format(answers.gold.format.with_columns({"category": Column(STRING, "")}))
    keys = Keys.of(by, gold, ALIASES)
    return keys, eager(keys.added_to(cells).select("record", "category", *keys.names))


def score(answers: Answers, by: By = None, view: str | None = None, baselines: bool = False) -> pl.DataFrame:
    keys, key_of_cell = _keys_of_cells(answers, by)
    schema = (
        dict.fromkeys(RATES, FLOAT) | dict.fromkeys(_COUNTS, INT) | {f"{name}:error": FLOAT for name in RATES}
    )
    frames = []
    for judge, own, cells in _entrants(answers, view, baselines):
        if keys.names:
            cells = cells.join(
                key_of_cell, on=["record", "category"], nulls_equal=True, maintain_order="left"
            )
        cells = cells.select(
            "record", "category", "status", *CONFUSION, *keys.names, judge=pl.lit(judge), view=pl.lit(own)
        )
        groups = cells.partition_by("judge", *keys.names)
        names = pl.concat(
            group.select("judge", "view", *keys.names).head(1) for group in [cells.clear(), *groups]
        )
        scores = names.hstack(pl.DataFrame([_scored(group) for group in groups], schema=schema))
        frames.append(scores.sort("judge", *keys.names, nulls_last=True))
    frame = (
        pl.concat(frames)
        if frames
        else pl.DataFrame(schema=dict.fromkeys(["judge", "view", *keys.names], STRING) | schema)
    )
    for name in RATES:
        half = pl.lit(intervals.margin(frame[f"{name}:error"], frame["problems"]))
        low, high = intervals.rate_bounds(pl.col(name), half, pl.col("problems"))
        frame = frame.with_columns(low.alias(f"{name}_low"), high.alias(f"{name}_high")).drop(f"{name}:error")
    if not keys.names:
        own_rows = answers.all.group_by("judge").agg(
            repeated=(pl.col("is_repeat") & ~pl.col("is_unknown")).sum().cast(INT),
            unknown_id=pl.col("is_unknown").sum().cast(INT),
        )
        frame = frame.join(own_rows, on="judge", how="left", maintain_order="left")
        frame = frame.with_columns(pl.col("repeated", "unknown_id").fill_null(0))
    return keys.labelled(frame.select(pl.exclude("^.*_(low|high)$"), pl.col("^.*_(low|high)$")))


def differences(answers: Answers, view: str | None = None) -> pl.DataFrame:
    """Each later judge minus each earlier one that answered in the same view, on the problems of both."""
    entrants = [(judge, own, patterns(cells)) for judge, own, cells in _entrants(answers, view, False)]
    rows = []
    for (first, own, old), (second, other, new) in combinations(entrants, 2):
        found = rate_differences(old, new) if own == other else {}
        rows += [(first, second, own, name, *found[name]) for name in _COMPARED if found]
    schema = dict.fromkeys(("baseline_judge", "candidate_judge", "view", "metric"), STRING) | dict.fromkeys(
        ("baseline", "candidate", "difference", "low", "high", "p_value"), FLOAT
    )
    return pl.DataFrame(rows, schema=schema | {"verdict": STRING}, orient="row")


def disagreements(answers: Answers, view: str | None = None) -> pl.DataFrame:
    gold = eager(table_of(answers.gold, "problems").select("record", "gold_explanation"))
    question = ("judge", "id", "source", "category")
    columns = (*question, "expected", "verdict", "status", "explanation", "gold_explanation")
    frames = [
        cells.filter(pl.col("false_positives") | pl.col("false_negatives"))
        .join(gold, on="record", maintain_order="left")
        .with_columns(judge=pl.lit(judge))
        .select(columns)
        for judge, _, cells in _entrants(answers, view, False)
    ]
    return pl.concat([pl.DataFrame(schema=dict.fromkeys(columns, STRING)), *frames])


_FEWEST_PROBLEMS = 10
"""With fewer, a judge that is right throughout shows no spread, and any difference would look certain."""


class Contest(NamedTuple):
    """A judge against the baseline that is the better one in this metric."""

    metric: str
    baseline: str
    test: Difference


def contests_with_baselines(answers: Answers, judge: str, view: str) -> list[Contest]:
    """For F1 and for accuracy, on the judge's own problems. A metric that is undefined has none."""
    own = patterns(answers.cells(judge, view))
    tests = {
        name: rate_differences(patterns(answers.baseline_cells(name, view, [judge])), own)
        for name in BASELINES
    }
    found = []
    for metric in ("f1", "accuracy"):
        rivals = [Contest(metric, name, test[metric]) for name, test in tests.items() if test]
        if rivals := [rival for rival in rivals if rival.test.difference is not None]:
            found.append(max(rivals, key=lambda rival: rival.test.baseline or 0))
    if own.height < _FEWEST_PROBLEMS:
        return [contest._replace(test=contest.test._replace(verdict=TOO_FEW)) for contest in found]
    return found


def outcome(found: list[Contest]) -> str:
    verdicts = {contest.test.verdict for contest in found}
    if verdicts == {"better"}:
        return "yes"
    if verdicts <= {TOO_FEW}:
        return TOO_FEW
    if "better" in verdicts:
        return "partly"
    return "no" if "worse" in verdicts else "not clearly"
