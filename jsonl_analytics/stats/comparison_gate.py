"""What `compare --fail-if-worse` asks of one metric, in any format."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from jsonl_analytics.errors import UsageError
from jsonl_analytics.reporting.model import Gate
from jsonl_analytics.stats.gates import unread_files
from jsonl_analytics.tables.tables import Counts
from jsonl_analytics.wording import some_of

Difference = dict[str, Any]


def tolerance_in(given: str, metric: str, number: str | None, is_rate: bool) -> float:
    """`number` is what follows the colon, if there is one."""
    try:
        tolerance = 0.0 if number is None else float(number)
    except ValueError:
        tolerance = math.nan
    if not 0 <= tolerance < math.inf:
        raise UsageError(f"--fail-if-worse {given}: a tolerance is a number from 0 up, as in {metric}:0.01")
    if tolerance > 1 and is_rate:
        raise UsageError(f"--fail-if-worse {given}: {metric} runs from 0 to 1, so one point is 0.01")
    return tolerance


def why_it_is_worse(row: Difference, tolerance: float) -> str | None:
    metric = row["metric"]
    if row["p_value"] is None:
        return f"{metric} cannot be tested, as its values overflow"
    if row["verdict"] != "worse" or _absolute_difference(row) <= tolerance:
        return None
    beyond = f", beyond the tolerance of {tolerance:g}" if tolerance else ""
    return f"{metric} is significantly worse in the candidate, by {_absolute_difference(row):.3g}{beyond}"


def why_it_passes(row: Difference, tolerance: float) -> str:
    metric = row["metric"]
    if row["verdict"] == "worse":
        return f"{metric} is worse by {_absolute_difference(row):.3g}, within the tolerance of {tolerance:g}"
    return f"{metric} is better" if row["verdict"] == "better" else f"{metric} is not significantly worse"


def unread_sides(baseline: Counts, candidate: Counts) -> Iterator[str]:
    for side, counts in (("baseline", baseline), ("candidate", candidate)):
        if unread := unread_files(counts.errors):
            yield f"the {side} has {unread}"


def joint_gate(gates: Mapping[str, Gate | None]) -> Gate | None:
    """Of all the candidates, by name."""
    judged = {name: gate for name, gate in gates.items() if gate is not None}
    if len(judged) <= 1:
        return next(iter(judged.values()), None)
    reasons = [f"{name}: {reason}" for name, gate in judged.items() for reason in gate.reasons]
    by_grounds: dict[str, list[str]] = {}
    for name, gate in judged.items():
        by_grounds.setdefault(gate.grounds, []).append(name)
    grounds = (f"for {some_of(names)}, {own}" for own, names in by_grounds.items())
    return Gate(reasons, "; ".join(grounds))


def _absolute_difference(row: Difference) -> float:
    return math.inf if row["difference"] is None else float(abs(row["difference"]))
