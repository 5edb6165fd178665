"""A judge's rates. Their errors leave out one problem at a time, which keeps its six cells together."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jsonl_analytics.formats.lean.taxonomy import CATEGORIES
from jsonl_analytics.stats import intervals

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


def differences(baseline: pl.DataFrame, candidate: pl.DataFrame) -> dict[str, Difference]:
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
