"""Whether a judge beats always answering NO and always answering YES."""

from typing import NamedTuple

from jsonl_analytics.formats.lean_verdicts.analysis import rates
from jsonl_analytics.formats.lean_verdicts.analysis.cells import BASELINES, Answers
from jsonl_analytics.stats.intervals import TOO_FEW

_FEWEST_PROBLEMS = 10
"""With fewer, a judge that is right throughout shows no spread, and any difference would look certain."""


class Contest(NamedTuple):
    """A judge against the baseline that is the better one in this metric."""

    metric: str
    baseline: str
    test: rates.Difference


def contests(answers: Answers, judge: str, view: str) -> list[Contest]:
    """For F1 and for accuracy, on the judge's own problems. A metric that is undefined has none."""
    own = rates.patterns(answers.cells(judge, view))
    tests = {
        name: rates.differences(rates.patterns(answers.baseline_cells(name, view, [judge])), own)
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
