"""Fits the reranking mixture.

Written as `error + weight * max(lm, floor)`, the mixture gets a token right on one interval of the weight
for a given floor, and on one interval of the floor for a given weight. So either can be found exactly, by
a sweep, along a grid of the other.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jsonl_analytics import limits

Floats = NDArray[np.float64]

_MAX_WEIGHT = 1e6
_LOWEST_FLOOR = -1e12
# A gap narrower than this could be an artefact of rounding.
_MIN_GAP = 1e-9


class _Point(NamedTuple):
    correct: int
    weight: float
    floor: float


def fit(rivals: pl.DataFrame, folds: int) -> list[tuple[float, float]]:
    """Fit `a` and `b` of `(1 - a) * error + max(a * lm, b)`: to all the tokens, then without each fold."""
    scores = pl.concat([rivals["target_lm"], rivals["lm_score"]]).drop_nulls().sort().to_numpy()
    if not len(scores):
        return [(0.0, 0.0)] * (folds + 1)
    contests, ceiling = _Contests(rivals, folds), float(scores[-1]) + 2
    # With few tokens the accuracy is jagged, and a finer search is cheap.
    steps = int(np.clip(100_000 // rivals.height, 16, 64))
    quantiles = np.unique(np.quantile(scores, np.linspace(0, 1, steps), method="lower"))
    floors = [*quantiles, *(scores[0] - [1, 8, 1e3])]
    shares = (np.arange(steps) + 0.5) / steps
    # NumPy releases the GIL, and the sweeps do not depend on each other. Its error state is per thread.
    with ThreadPoolExecutor(
        min(pl.thread_pool_size(), limits.MAX_THREADS), initializer=partial(np.seterr, all="ignore")
    ) as pool:
        weights = shares / (1 - shares)
        trials = [
            *pool.map(lambda floor: contests.best_weights(float(floor), folds + 1), floors),
            *pool.map(lambda weight: contests.best_floors(float(weight), folds + 1, ceiling), weights),
        ]
        best = [_best(points) for points in zip(*trials, strict=True)]
        starts = sorted((points[0] for points in trials), key=lambda point: -point.correct)
        best[0] = _best(pool.map(lambda start: _refined(contests, start, ceiling), starts[: steps // 6]))
    return [(share := point.weight / (1 + point.weight), share * point.floor) for point in best]


def _refined(contests: "_Contests", best: _Point, ceiling: float) -> _Point:
    for reach in (0.1, 0.025):
        for weight in np.minimum(best.weight * (1 + reach * np.array([-1, -0.5, 0, 0.5, 1])), _MAX_WEIGHT):
            best = _best([best, *contests.best_floors(float(weight), 1, ceiling)])
        best = _best([best, *contests.best_weights(best.floor, 1)])
    return best


def _best(points: Iterable[_Point]) -> _Point:
    return max(points, key=lambda point: point.correct)


class _Contests:
    """Each target meets each of its rivals. Fit 0 sees every token, and fit k + 1 all but fold k."""

    def __init__(self, rivals: pl.DataFrame, folds: int) -> None:
        firsts = rivals["record"].is_first_distinct()
        self.starts = firsts.arg_true().to_numpy().astype(np.intp)
        self.error_lead = (rivals["target_error"] - rivals["error_score"]).to_numpy()
        self.target_lm = rivals["target_lm"].fill_null(-np.inf).to_numpy()
        self.rival_lm = rivals["lm_score"].fill_null(-np.inf).to_numpy()
        fold_of_token = rivals["fold"].filter(firsts).to_numpy()
        self.seen = (fold_of_token != np.arange(-1, folds)[:, None]).astype(np.int8)

    def best_weights(self, floor: float, fits: int) -> list[_Point]:
        gain = np.maximum(self.target_lm, floor) - np.maximum(self.rival_lm, floor)
        turn = -self.error_lead / gain
        low = np.where(gain > 0, np.maximum(turn, 0), 0)
        high = np.where(gain < 0, turn, np.where((gain > 0) | (self.error_lead > 0), np.inf, 0))
        best = self._sweep(low, np.minimum(high, _MAX_WEIGHT), fits)
        return [_Point(correct, weight, floor) for correct, weight in best]

    def best_floors(self, weight: float, fits: int, ceiling: float) -> list[_Point]:
        # As the floor rises, the target's gain in LM score shrinks from its full size to nothing.
        needed = -self.error_lead / weight
        full = np.where(self.target_lm == self.rival_lm, 0, self.target_lm - self.rival_lm)
        wins_low, wins_high = full > needed, needed < 0
        low = np.where(wins_low, _LOWEST_FLOOR, np.where(wins_high, self.rival_lm + needed, ceiling))
        high = np.where(wins_high, ceiling, np.where(wins_low, self.target_lm - needed, _LOWEST_FLOOR))
        best = self._sweep(np.maximum(low, _LOWEST_FLOOR), np.minimum(high, ceiling), fits)
        return [_Point(correct, weight, floor) for correct, floor in best]

    def _sweep(self, low: Floats, high: Floats, fits: int) -> list[tuple[int, float]]:
        """For each fit, give the most tokens that one value gets right, and such a value."""
        low, high = np.maximum.reduceat(low, self.starts), np.minimum.reduceat(high, self.starts)
        winnable = np.flatnonzero(low < high)
        edges = np.concatenate([low[winnable], high[winnable]])
        order = np.argsort(edges)
        edges, seen = edges[order], self.seen[:fits].take(winnable, axis=1)
        wide = np.flatnonzero(np.diff(edges) > _MIN_GAP * np.maximum(np.abs(edges[1:]), 1e-3))
        if not len(wide):
            return [(0, 1.0)] * fits
        # `take` is faster than indexing.
        depth_changes = np.concatenate([seen, -seen], axis=1).take(order, axis=1)
        depth = depth_changes.cumsum(axis=1, dtype=np.int32).take(wide, axis=1)
        return [
            (int(row[at]), _inside(*edges[wide[at] :][:2]))
            for row, at in zip(depth, depth.argmax(axis=1), strict=True)
        ]


def _inside(low: float, high: float) -> float:
    """Choose the middle of an interval, or a modest value where one end is only a limit of the search."""
    if low == _LOWEST_FLOOR and high > low / 2:
        return float(high - 1)
    return float(min((low + high) / 2, 2 * low + 1) if high == _MAX_WEIGHT else (low + high) / 2)
