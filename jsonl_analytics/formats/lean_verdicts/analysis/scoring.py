"""Scores judges. Intervals leave out one problem at a time, which keeps its six cells together."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jsonl_analytics.formats.lean.analysis import ALIASES, table_of
from jsonl_analytics.formats.lean.taxonomy import CATEGORIES
from jsonl_analytics.formats.lean_verdicts.analysis.cells import BASELINES, Answers
from jsonl_analytics.frames import eager
from jsonl_analytics.stats import intervals
from jsonl_analytics.stats.grouping import Keys
from jsonl_analytics.tables.declarations import FLOAT, INT, STRING
from jsonl_analytics.tables.format import By

Floats = NDArray[np.float64]

CONFUSION = ("true_positives", "false_positives", "false_negatives", "true_negatives")
RATES = ("precision", "recall", "f1", "accuracy", "macro_precision", "macro_recall", "macro_f1")
_COUNTS = ("cells", *CONFUSION, "missing", "unreadable", "problems")


def _rates(counts: Floats) -> dict[str, Floats]:
    """From confusion counts by sample and category. NaN where undefined; a macro mean passes those over."""

    def plain(four: Floats) -> dict[str, Floats]:
        tp, fp, fn, tn = np.moveaxis(four, -1, 0)
        accuracy = (tp + tn) / (tp + fp + fn + tn)
        return {
            "precision": tp / (tp + fp),
            "recall": tp / (tp + fn),
            "f1": 2 * tp / (2 * tp + fp + fn),
            "accuracy": accuracy,
        }

    with np.errstate(invalid="ignore"):
        each = plain(counts)
        macro = {
            f"macro_{name}": np.nansum(each[name], axis=1) / (~np.isnan(each[name])).sum(axis=1)
            for name in RATES[:3]
        }
        return plain(counts.sum(axis=1)) | macro


def _replicates(cells: pl.DataFrame) -> dict[str, Floats]:
    """Each rate on all the problems, then without each problem in turn."""
    problem, category = (
        cells[name].fill_null("" if name == "category" else 0).rank("dense").to_numpy() - 1
        for name in ("record", "category")
    )
    counts = np.zeros((problem.max() + 1, category.max() + 1, len(CONFUSION)))
    counts[problem, category] = cells.select(CONFUSION).to_numpy()
    whole = counts.sum(axis=0, keepdims=True)
    return _rates(np.concatenate([whole, whole - counts]))


def _estimate(replicates: Floats) -> tuple[float | None, float | None]:
    """The value and its jackknife standard error."""
    value, others = replicates[0], replicates[1:]
    if np.isnan(value):
        return None, None
    error = np.sqrt(((others - value) ** 2).sum() * (len(others) - 1) / len(others))
    return float(value), None if np.isnan(error) else float(error)


def _scored(cells: pl.DataFrame) -> dict[str, Any]:
    status = pl.col("status")
    row = cells.select(
        pl.sum(*CONFUSION),
        cells=pl.len(),
        missing=(status == "missing").sum(),
        unreadable=(status == "unreadable").sum(),
        problems=pl.col("record").n_unique(),
    ).row(0, named=True)
    for name, replicates in _replicates(cells).items():
        row[name], row[f"{name}:error"] = _estimate(replicates)
    return row


def _entrants(answers: Answers, view: str | None, baselines: bool) -> Iterator[tuple[str, str, pl.DataFrame]]:
    views = {judge: view or answers.natural_view(judge) for judge in answers.judges}
    yield from ((judge, own, answers.cells(judge, own)) for judge, own in views.items())
    for own in dict.fromkeys(views.values()) if baselines else ():
        yield from ((name, own, answers.baseline_cells(name, own)) for name in BASELINES)


def _keys_of_cells(answers: Answers, by: By) -> tuple[Keys, pl.DataFrame]:
    """A key may come from the problem or from the cell's `category`, which is null in the binary view."""
    categories = pl.LazyFrame({"category": [] if by is None else [None, *CATEGORIES]}, {"category": STRING})
    problems = table_of(answers.gold, "problems").drop("category", strict=False)
    cells = problems.join(categories, how="cross")
    keys = Keys.of(by, cells, ALIASES)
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
        cells = cells.with_columns(judge=pl.lit(judge), view=pl.lit(own)).sort(
            "judge", *keys.names, nulls_last=True
        )
        groups = cells.partition_by("judge", *keys.names)
        names = pl.concat(
            group.select("judge", "view", *keys.names).head(1) for group in [cells.clear(), *groups]
        )
        frames.append(names.hstack(pl.DataFrame([_scored(group) for group in groups], schema=schema)))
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
    """Each later judge minus each earlier one that answered in the same view."""
    entrants = [
        (judge, own, _replicates(cells))
        for judge, own, cells in _entrants(answers, view, False)
        if cells.height
    ]
    rows = []
    for (first, own, old), (second, other, new) in combinations(entrants, 2):
        for name in ("precision", "recall", "f1", "accuracy", "macro_f1") if own == other else ():
            difference, error = _estimate(new[name] - old[name])
            problems = len(old[name]) - 1
            test = intervals.paired_test(difference, error, problems)
            values = _estimate(old[name])[0], _estimate(new[name])[0], difference
            verdict = intervals.verdict(difference, test.p_value, problems)
            rows.append((first, second, own, name, *values, *test, verdict))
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
