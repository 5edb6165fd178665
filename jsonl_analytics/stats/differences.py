"""What the paired comparisons of all formats share."""

import polars as pl

from jsonl_analytics.tables.declarations import FLOAT, STRING

DIFFERENCE = pl.Schema(
    {"metric": STRING}
    | dict.fromkeys(("baseline", "candidate", "difference", "low", "high", "p_value"), FLOAT)
    | {"verdict": STRING}
)
OWN_INTERVALS = dict.fromkeys(("baseline_low", "baseline_high", "candidate_low", "candidate_high"), FLOAT)
"""Of each run's value on the paired rows. They are for the leaderboard."""

_NEARLY_ALL = 0.8


def common_hint(paired: int, unpaired: int) -> str:
    """For runs that do not pair up. Where little is shared, the common part is seldom what was meant."""
    share = paired / (paired + unpaired)
    if share >= _NEARLY_ALL:
        return "--common (common=True) compares the common part"
    return (
        f"only {share:.0%} is in both. If one run stopped early, --common (common=True) compares that part; "
        "if a file is one shard of a run, give the run's folder with --merge"
    )
