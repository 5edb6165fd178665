"""Ranks runs of any records against a baseline."""

from collections.abc import Mapping

import polars as pl

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.custom.analysis.columns import (
    in_order_of_interest,
    is_identifier,
    label_of,
    main_columns,
)
from jsonl_analytics.formats.custom.analysis.comparison import Comparison, Method, p_value
from jsonl_analytics.ranking.leaderboard import Lead, leaderboard
from jsonl_analytics.ranking.runs import Runs
from jsonl_analytics.ranking.standings import Standings, all_differences, shared_metrics

_MOST_RANKED = 30


def standings_of(runs: Runs, found: Mapping[str, Comparison], method: Method, lead: str | None) -> Standings:
    differences, columns = all_differences(found), main_columns(runs.baseline)
    shared = shared_metrics(differences)
    if lead is not None and lead not in shared:
        raise UsageError(f"--rank-by {lead}: it is a key, or some run has no number there")
    telling = [name for name in shared if not is_identifier(name, columns[name])] or shared
    # What is the same in every run, such as the length of the prompt, ranks nothing.
    differing = differences.filter(pl.col("difference") != 0)["metric"]
    telling = [name for name in telling if name in differing] or telling
    lead = lead or in_order_of_interest(telling, method.lower_is_better)[0]
    directions = {
        name: -1 if name in method.lower_is_better else 1 for name in [lead, *telling][:_MOST_RANKED]
    }
    path = label_of(lead, columns[lead])

    def p_value_between(one: str, other: str) -> float | None:
        return p_value(runs.named(one), runs.named(other), method.on, path)

    whole = (
        differences.filter(metric=lead).select((pl.col("pairs") + pl.col("only_in_baseline")).max()).item()
    )
    board = leaderboard(
        runs.baseline.name, differences, Lead(lead, directions[lead], p_value_between, whole), "pairs"
    )
    return Standings(runs, differences, board, directions, "pairs")
