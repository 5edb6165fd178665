"""Scores judges, and sets them against each other."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import polars as pl

from jsonl_analytics.formats.lean.analysis import ALIASES, table_of
from jsonl_analytics.formats.lean.taxonomy import CATEGORIES
from jsonl_analytics.formats.lean_verdicts.analysis import rates
from jsonl_analytics.formats.lean_verdicts.analysis.cells import BASELINES, Answers
from jsonl_analytics.formats.lean_verdicts.analysis.rates import CONFUSION, RATES
from jsonl_analytics.frames import eager
from jsonl_analytics.stats import intervals
from jsonl_analytics.stats.grouping import Keys
from jsonl_analytics.tables.declarations import FLOAT, INT, STRING
from jsonl_analytics.tables.format import By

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
    for name, estimate in rates.estimates(rates.patterns(cells)).items():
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
    entrants = [(judge, own, rates.patterns(cells)) for judge, own, cells in _entrants(answers, view, False)]
    rows = []
    for (first, own, old), (second, other, new) in combinations(entrants, 2):
        found = rates.differences(old, new) if own == other else {}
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
