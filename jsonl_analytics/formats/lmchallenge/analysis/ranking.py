"""Ranks LM Challenge runs against a baseline."""

from collections.abc import Mapping

from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge.analysis.comparison import Comparison, p_value
from jsonl_analytics.formats.lmchallenge.analysis.definitions import (
    CHALLENGES,
    ESTIMATES,
    direction,
    main_metrics,
)
from jsonl_analytics.formats.lmchallenge.analysis.pairing import Pairing, Side
from jsonl_analytics.ranking.leaderboard import Lead, leaderboard
from jsonl_analytics.ranking.runs import Runs
from jsonl_analytics.ranking.standings import Standings, all_differences, shared_metrics
from jsonl_analytics.wording import suggestion

_LEADS = ("mean_logp", "mrr", "reranking_heldout_accuracy", "reranking_accuracy")


def check_metric(rank_by: str, known: list[str] = ESTIMATES) -> None:
    if rank_by.lower() not in known:
        raise UsageError(f"--rank-by {rank_by}: the runs have no such metric; {suggestion(rank_by, known)}")


def sides_of(runs: Runs) -> dict[str, Side]:
    """By name."""
    return {runs.baseline.name: Side(runs.baseline, "baseline")} | {
        run.name: Side(run, "candidate") for run in runs.candidates
    }


def standings_of(
    runs: Runs, sides: Mapping[str, Side], found: Mapping[str, Comparison], rank_by: str | None
) -> Standings:
    differences = all_differences(found)
    shared = shared_metrics(differences)
    if rank_by is not None:
        check_metric(rank_by, shared)
    lead = rank_by.lower() if rank_by else next(name for name in (*_LEADS, *shared) if name in shared)

    def p_value_between(one: str, other: str) -> float | None:
        return p_value(Pairing(sides[one], sides[other], common=True), lead)

    board = leaderboard(
        runs.baseline.name, differences, Lead(lead, direction(lead), p_value_between), "tokens"
    )
    main = {name: way for name, way in main_metrics(CHALLENGES).items() if name in board}
    if lead == "entropy":
        del main["mean_logp"]  # Its own negative.
    return Standings(runs, differences, board, {lead: direction(lead)} | main, "tokens")
