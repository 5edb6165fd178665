"""A comparison as a table for a spreadsheet or a paper."""

from collections.abc import Iterator

import polars as pl

from jsonl_analytics.ranking.leaderboard import column_of
from jsonl_analytics.ranking.standings import Standings
from jsonl_analytics.reporting.glossary import Glossary, Term
from jsonl_analytics.reporting.model import PaperTable, ReportTable, Section, Sheet
from jsonl_analytics.reporting.opening import warnings_of
from jsonl_analytics.reporting.sheets import best_of
from jsonl_analytics.run_names import short_names

_MOST_METRICS = 2
_INTERVAL = {"low": "difference_low", "high": "difference_high"}


def _terms(section: Section, lead: str) -> Glossary:
    """These columns are in the lead metric's unit."""
    kind = section.terms[lead].kind
    own = {name: Term(kind, name.capitalize(), "") for name in ("baseline", "candidate")}
    own["difference"] = Term("points" if kind == "rate" else kind, "Difference", "")
    return Glossary(section.terms | own)


def of_runs(standings: Standings, section: Section) -> Sheet:
    board = standings.board
    names = short_names(board["run"].to_list())
    baseline = names[board["is_baseline"].to_list().index(True)]
    lead, *others = list(standings.directions)[:_MOST_METRICS]
    metrics = {column_of(lead): standings.directions[lead], "difference": 0, "p_adjusted": 0}
    metrics |= {column_of(name): standings.directions[name] for name in others}
    ties = [at for at, is_tied in enumerate(board["tied_with_best"]) if is_tied and at > 0]

    sentences = [
        f"Runs by {section.terms[lead].label}, with the paired difference from {baseline} and its p-value, "
        "adjusted by Holm's method. The best run in each column is in bold."
    ]
    if ties:
        sentences.append("† marks a run that cannot be told from the best.")
    caption = " ".join([*sentences, *warnings_of(section)])
    frame = board.rename(_INTERVAL).with_columns(run=pl.Series(names))
    bold = set(_best_cells(standings))
    return Sheet(board, [PaperTable(caption, frame, ["run"], metrics, _terms(section, lead), bold, ties)])


def _best_cells(standings: Standings) -> Iterator[tuple[int, str]]:
    """By the paired differences, as the ranks are."""
    for name, direction in standings.directions.items():
        rows = standings.differences.filter(metric=name).drop_nulls("difference")
        by_run = dict(rows.select("run", "difference").rows()) | {standings.runs.baseline.name: 0.0}
        runs = enumerate(standings.board.drop_nulls("rank")["run"])
        gains = {at: by_run[run] * direction for at, run in runs if run in by_run}
        yield from ((at, column_of(name)) for at in best_of(gains))


def of_groups(groups: pl.DataFrame, shown: ReportTable, section: Section, lead: str) -> Sheet:
    labels = [name for name in shown.columns or () if name == "run" or name in shown.keys]
    metrics = dict.fromkeys(("baseline", "candidate", "difference", "p_adjusted"), 0)
    method = "The p-values are adjusted for the number of rows by Holm's method."
    caption = " ".join([f"{section.title}. {shown.title}.", method, *warnings_of(section)])
    paper = PaperTable(caption, shown.frame.rename(_INTERVAL), labels, metrics, _terms(section, lead))
    return Sheet(groups, [paper])
