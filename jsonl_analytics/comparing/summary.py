"""Sums up a comparison in a few sentences and figures, which follow the adjusted verdicts."""

import polars as pl

from jsonl_analytics.comparing.method import Difference, Wording
from jsonl_analytics.comparing.standings import CLEAR_VERDICTS, Standings
from jsonl_analytics.core.declarations import Glossary
from jsonl_analytics.reporting.cells import cell
from jsonl_analytics.reporting.model import Figure
from jsonl_analytics.reporting.prose import Estimate, change
from jsonl_analytics.run_names import short_names
from jsonl_analytics.stats.intervals import TOO_FEW, UNCLEAR
from jsonl_analytics.wording import counted, first_few

_MOST_SENTENCES = 3


def sentences(standings: Standings, wording: Wording) -> list[str]:
    names = standings.board["run"].to_list()
    short = dict(zip(names, short_names(names), strict=True))
    if standings.has_one_candidate:
        return _one_candidate(standings, wording, short)
    return _leaderboard(standings, wording, short)


def _row(standings: Standings, run: str, metric: str) -> Difference:
    return standings.differences.filter(run=run, metric=metric).row(0, named=True)


def _change(row: Difference, terms: Glossary) -> str:
    term = terms[row["metric"]]
    if row["difference"] is None:
        return f"{term.in_a_sentence} cannot be compared"
    difference = Estimate(row["difference"], row["low"], row["high"])
    return f"{term.in_a_sentence} {change(difference, term, row['verdict'] in CLEAR_VERDICTS)}"


def _one_candidate(standings: Standings, wording: Wording, short: dict[str, str]) -> list[str]:
    (candidate,), terms = standings.runs.candidates, wording.terms
    old, new = short[standings.runs.baseline.name], short[candidate.name]
    row = _row(standings, candidate.name, wording.metric)
    if row["verdict"] == TOO_FEW:
        claim = f"There is too little data to tell {new} from {old}"
    elif row["verdict"] not in CLEAR_VERDICTS and wording.left_out:
        left_out = first_few(wording.left_out, 3)
        claim = f"{new} and {old} may differ in {left_out}, which could not be compared"
    elif row["verdict"] not in CLEAR_VERDICTS:
        claim = f"There is no clear difference between {new} and {old}"
    elif wording.metric in wording.without_direction:
        claim = f"{new} differs from {old}"
    else:
        claim = f"{new} is {row['verdict']} than {old}"
    part = " on the part that both have" if standings.board["rank"].has_nulls() else ""
    pause = ";" if wording.left_out and row["verdict"] == UNCLEAR else ":"
    summary = [f"{claim}{part}{pause} {_change(row, terms)}."]

    others = standings.differences.filter(pl.col("metric").is_in(list(standings.directions)))
    for verdict in (verdict for verdict in CLEAR_VERDICTS if verdict != row["verdict"]):
        metrics = [
            name for name in others.filter(verdict=verdict)["metric"] if name not in wording.without_direction
        ]
        if metrics:
            summary.append(
                f"It is {verdict} in {first_few([terms[name].in_a_sentence for name in metrics], 3)}."
            )
    moved = others.filter(pl.col("verdict").is_in(CLEAR_VERDICTS), pl.col("metric") != wording.metric)
    clauses = [
        _change(other, terms) for other in moved.to_dicts() if other["metric"] in wording.without_direction
    ]
    if clauses:
        summary.append(f"Its {' and its '.join(clauses[:2])}.")
    return summary[:_MOST_SENTENCES]


def _leaderboard(standings: Standings, wording: Wording, short: dict[str, str]) -> list[str]:
    board, baseline = standings.board, short[standings.runs.baseline.name]
    best, term = board.row(0, named=True), wording.terms[wording.metric]
    first = f"{short[best['run']]} ranks first of {board.height} runs"
    if wording.metric in wording.without_direction:
        return [f"{short[best['run']]} has the highest {term.in_a_sentence} of {board.height} runs."]
    if best["is_baseline"]:
        summary = [f"The baseline {first} by {term.in_a_sentence}."]
    else:
        row = _row(standings, best["run"], wording.metric)
        doubt = "" if row["verdict"] in CLEAR_VERDICTS else ", which may be chance"
        summary = [f"{first}: against {baseline}, {_change(row, wording.terms)}{doubt}."]

    ties = [short[name] for name in board.slice(1).filter("tied_with_best")["run"]]
    if ties and wording.left_out:
        summary.append(
            f"It ties with {first_few(ties, 3)} in {term.in_a_sentence}, but they may differ in "
            f"{first_few(wording.left_out, 3)}."
        )
    elif ties:
        summary.append(f"It cannot be told from {first_few(ties, 3)}.")
    elif board["rank"].count() > 1:
        summary.append("It is clearly ahead of every other ranked run.")
    better, worse = ((board["verdict"] == verdict).sum() for verdict in CLEAR_VERDICTS)
    candidates = counted(board.height - 1, "candidate")
    losses = f" and {worse} clearly lost to it" if worse else ""
    summary.append(f"Of {candidates}, {better or 'none'} clearly beat the baseline{losses}.")
    return summary


def figures(standings: Standings, wording: Wording) -> list[Figure]:
    """Give the headline figures of the only candidate, or of the best."""
    terms, metric = wording.terms, wording.metric
    best = standings.board.filter(~pl.col("is_baseline"))["run"][0]
    row, label = _row(standings, best, metric), terms[metric].label
    role = "candidate" if standings.has_one_candidate else "first candidate"
    values = [
        Figure(f"{label}, {name}", *cell(row[side], metric, terms, (row[f"{side}_low"], row[f"{side}_high"])))
        for side, name in (("baseline", "baseline"), ("candidate", role))
    ]
    return [
        *values,
        Figure("Difference", *cell(row["difference"], metric, terms, (row["low"], row["high"]), signed=True)),
        Figure(
            "p" if standings.has_one_candidate else "Adjusted p",
            *cell(row["p_adjusted"], "p_adjusted", terms),
        ),
        Figure(standings.count_column.capitalize(), f"{row[standings.count_column]:,}"),
    ]
