"""Builds the report of a comparison: its sentences, the leaderboard, the groups and a paper's table."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from jsonl_analytics.comparing.by_task import MOST_TASKS, TaskColumn, runs_by_task, stars_explained
from jsonl_analytics.comparing.method import Difference, Method, Wording
from jsonl_analytics.comparing.standings import CLEAR_VERDICTS, Standings, column_of
from jsonl_analytics.core.declarations import Glossary, Term
from jsonl_analytics.core.quality import quality
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.arranging import MOST_ABREAST, MOST_ROWS, meanings, warnings_of
from jsonl_analytics.reporting.cells import cell
from jsonl_analytics.reporting.charts import run_charts
from jsonl_analytics.reporting.model import (
    Chart,
    Document,
    Figure,
    PaperTable,
    ReportTable,
    RunTable,
    Section,
)
from jsonl_analytics.reporting.prose import Estimate, change
from jsonl_analytics.reporting.run_table import best_of
from jsonl_analytics.reporting.tables import grouped_table
from jsonl_analytics.run_names import short_names
from jsonl_analytics.stats.gates import LEAST_SHARE, Gate
from jsonl_analytics.stats.intervals import TOO_FEW, UNCLEAR
from jsonl_analytics.wording import counted, first_few, visible

_MOST_SENTENCES = 3


def sentences(standings: Standings, wording: Wording) -> list[str]:
    names = standings.board["run"].to_list()
    short = dict(zip(names, short_names(names), strict=True))
    if standings.has_one_candidate:
        return _one_candidate(standings, wording, short)
    return _sentences_on_many(standings, wording, short)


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


def _sentences_on_many(standings: Standings, wording: Wording, short: dict[str, str]) -> list[str]:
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


INTERVAL_CHART_NOTE = (
    "Candidate minus baseline, with 95% intervals. One that crosses the dashed line may be noise."
)
_MOST_PAPER_METRICS = 2
_MOST_CHARTED_GROUPS = 30
_SIDE_BY_SIDE = ("baseline", "candidate", "difference", "p_adjusted", "verdict")
_PAPER_INTERVAL = {"low": "difference_low", "high": "difference_high"}


def section(standings: Standings, wording: Wording, has_text: bool) -> Section:
    """Build the part of the report that every format has. `Method.describe` adds the rest."""
    runs, terms = standings.runs, wording.terms
    terms = Glossary(terms | {column_of(name): terms[name] for name in standings.directions})
    result = Section("", terms=terms, quality=[quality(log, has_text) for log in runs.logs])
    result.summary, result.figures = sentences(standings, wording), figures(standings, wording)
    if unranked := standings.board.filter(pl.col("rank").is_null())["run"].to_list():
        result.caveats = [
            f"No rank for {first_few(unranked)}: compared on less than {LEAST_SHARE:.0%} of the data."
        ]
    pieces = list(_value_tables(standings, terms))
    if standings.has_one_candidate:
        result.title = f"{runs.candidates[0].name} (candidate) against {runs.baseline.name} (baseline)"
    else:
        result.title = f"{len(runs.candidates)} candidates against {runs.baseline.name} (baseline)"
        result.main_table = _leaderboard(standings, terms)
        pieces += _difference_tables(standings, terms)
        result.charts = list(_charts(standings, terms))
        result.notes = [
            f"The p-values are adjusted for {len(runs.candidates)} candidates by Holm's method, and the "
            "verdicts follow them. The intervals are not adjusted. A run is tied with the best if a paired "
            "test cannot tell the two apart, allowing for the best having been picked from all the runs."
        ]
    result.tables = [ReportTable("leaderboard", "Leaderboard", standings.board, pieces=pieces)]
    return result


def document(standings: Standings, section: Section, gate: Gate | None) -> Document:
    return Document(
        "Is the candidate better?" if standings.has_one_candidate else "Which run is best?",
        "comparison",
        [section],
        gate=gate,
        candidates={run.name: standings.differences_of(run.name) for run in standings.runs.candidates},
        run_table=RunTable(standings.board, [_paper_table_of_runs(standings, section)]),
    )


def add_groups(
    report: Document, standings: Standings, method: Method[Any], by: By, groups: pl.DataFrame
) -> None:
    """Add the table by group. `groups` has `run`, then the keys, then `metric` and its test."""
    (section,), lead = report.sections, standings.lead_metric
    run_column = [] if standings.has_one_candidate else ["run"]
    table = grouped_table(standings.runs.baseline, by, method.request.has_text, groups.drop("run"), ())
    shown = replace(
        table,
        title=f"{table.title}: {section.terms[lead].label}",
        frame=groups.filter(metric=lead),
        note="The p-values are adjusted for the number of rows by Holm's method. JSON has the other metrics. "
        f"Overall: {method.average_in_words()}",
        columns=[*run_column, *table.keys, standings.count_column, *_SIDE_BY_SIDE],
        rows=table.rows if standings.has_one_candidate else MOST_ROWS,
    )
    pieces, papers = [shown], [_paper_table_of_groups(shown, [*run_column, *table.keys], section, lead)]
    if len(table.keys) == 1 and 0 < shown.frame[table.keys[0]].n_unique() <= MOST_TASKS:
        across, paper = _runs_by_group(section, standings, method, shown)
        pieces.append(across)
        papers.insert(0, paper)
    section.tables.insert(0, replace(table, frame=groups, pieces=pieces))
    if shown.frame.height <= _MOST_CHARTED_GROUPS:
        section.charts.insert(0, _group_chart(shown, [*table.keys, *run_column], section.terms[lead]))
    report.run_table = RunTable(groups, papers)
    report.settings["by"] = table.title.removeprefix("By ")


def _runs_by_group(
    section: Section, standings: Standings, method: Method[Any], groups: ReportTable
) -> tuple[ReportTable, PaperTable]:
    (key,), lead, baseline = groups.keys, standings.lead_metric, standings.runs.baseline.name
    term, runs = section.terms[lead], [baseline, *(run.name for run in standings.runs.candidates)]
    by_group = groups.frame.sort(key, nulls_last=True, maintain_order=True).partition_by(key, as_dict=True)
    labelled = [
        ("(none)" if value is None else visible(str(value)), tests) for (value,), tests in by_group.items()
    ]
    labelled.append(("Average", standings.differences.filter(metric=lead)))
    columns = [
        TaskColumn.of_tests(
            term._replace(label=label), standings.directions[lead], baseline, tests, standings.count_column
        )
        for label, tests in labelled
    ]
    family = "the groups and candidates, and for the average over the candidates"
    stars = stars_explained(short_names(runs)[0], method.test_in_words(lead), family)
    caption = f"The last column is the overall result. {method.average_in_words()} {stars}"
    return runs_by_task(section, runs, columns, f"{term.label} by run and {key}", caption)


def _leaderboard(standings: Standings, terms: Glossary) -> ReportTable:
    lead = column_of(standings.lead_metric)
    verdict = pl.when("is_baseline").then(pl.lit("baseline")).otherwise("verdict")
    board = standings.board.with_columns(verdict=verdict)
    columns = ["rank", "run", lead, "difference", "p_adjusted", "verdict", "tied_with_best"]
    if board["paired"].drop_nulls().n_unique() > 1:
        columns.append("paired")
    return ReportTable("", "", board, meanings([lead], terms), columns, rows=board.height)


def _in_natural_order(standings: Standings) -> pl.DataFrame:
    names = [run.name for run in (standings.runs.baseline, *standings.runs.candidates)]
    return pl.DataFrame({"run": names}).join(standings.board, on="run", maintain_order="left")


def _value_tables(standings: Standings, terms: Glossary) -> Iterator[ReportTable]:
    board, names = _in_natural_order(standings), list(map(column_of, standings.directions))
    for at in range(0, len(names), MOST_ABREAST):
        abreast = names[at : at + MOST_ABREAST]
        title = "Each run, continued" if at else "Each run"
        is_folded = standings.has_one_candidate or at > 0 or len(names) == 1
        yield ReportTable(
            "", title, board, meanings(abreast, terms), ["run", *abreast], board.height, is_folded
        )


def _difference_tables(standings: Standings, terms: Glossary) -> Iterator[ReportTable]:
    for name in list(standings.directions)[1:]:
        rows = standings.differences.filter(metric=name)
        title = f"Differences from the baseline: {terms[name].label}"
        yield ReportTable("", title, rows, columns=["run", *_SIDE_BY_SIDE], rows=rows.height, is_detail=True)


def _charts(standings: Standings, terms: Glossary) -> Iterator[Chart]:
    term, tests = terms[standings.lead_metric], standings.board.filter(~pl.col("is_baseline"))
    tests = tests.with_columns(key=pl.Series(short_names(tests["run"].to_list())))
    yield difference_chart("differences", f"{term.label}: difference from the baseline", tests, term)
    yield from run_charts(_in_natural_order(standings), list(map(column_of, standings.directions)), terms)


def _group_chart(table: ReportTable, labels: list[str], term: Term) -> Chart:
    key = pl.concat_str([pl.col(name).cast(pl.String).fill_null("(none)") for name in labels], separator=", ")
    tests = table.frame.sort(table.keys, nulls_last=True, maintain_order=True).with_columns(key=key)
    return difference_chart(table.name, table.title, tests, term)


def difference_chart(name: str, title: str, tests: pl.DataFrame, term: Term) -> Chart:
    """Draw each difference with its interval, under the label in the column `key`."""
    unit = f" ({term.unit})" if term.unit else ""
    return Chart(
        name,
        title,
        "intervals",
        tests.select("key", "low", "high", value="difference", series="verdict").drop_nulls("value"),
        INTERVAL_CHART_NOTE,
        value_title="percentage points"
        if term.kind == "rate"
        else f"difference in {term.in_a_sentence}{unit}",
        is_share=term.kind == "rate",
        reference=0,
    )


def _paper_table_of_runs(standings: Standings, section: Section) -> PaperTable:
    board = standings.board
    names = short_names(board["run"].to_list())
    baseline = names[board["is_baseline"].to_list().index(True)]
    lead, *others = list(standings.directions)[:_MOST_PAPER_METRICS]
    metrics = {column_of(lead): standings.directions[lead], "difference": 0, "p_adjusted": 0}
    metrics |= {column_of(name): standings.directions[name] for name in others}
    ties = [at for at, is_tied in enumerate(board["tied_with_best"]) if is_tied and at > 0]

    explanations = [
        f"Runs by {section.terms[lead].label}, with the paired difference from {baseline} and its p-value, "
        "adjusted by Holm's method. The best run in each column is in bold."
    ]
    if ties:
        explanations.append("† marks a run that cannot be told from the best.")
    caption = " ".join([*explanations, *warnings_of(section)])
    frame = board.rename(_PAPER_INTERVAL).with_columns(run=pl.Series(names))
    bold = set(_best_cells(standings))
    return PaperTable(caption, frame, ["run"], metrics, _paper_terms(section, lead), bold, ties)


def _best_cells(standings: Standings) -> Iterator[tuple[int, str]]:
    """Find the best run in each metric by the paired differences, as the ranks are found."""
    for name, direction in standings.directions.items():
        rows = standings.differences.filter(metric=name).drop_nulls("difference")
        by_run = dict(rows.select("run", "difference").rows()) | {standings.runs.baseline.name: 0.0}
        runs = enumerate(standings.board.drop_nulls("rank")["run"])
        gains = {at: by_run[run] * direction for at, run in runs if run in by_run}
        yield from ((at, column_of(name)) for at in best_of(gains))


def _paper_table_of_groups(shown: ReportTable, labels: list[str], section: Section, lead: str) -> PaperTable:
    metrics = dict.fromkeys(("baseline", "candidate", "difference", "p_adjusted"), 0)
    method = "The p-values are adjusted for the number of rows by Holm's method."
    caption = " ".join([f"{section.title}. {shown.title}.", method, *warnings_of(section)])
    frame = shown.frame.rename(_PAPER_INTERVAL)
    return PaperTable(caption, frame, labels, metrics, _paper_terms(section, lead))


def _paper_terms(section: Section, lead: str) -> Glossary:
    """Give the two runs' values and their difference the lead metric's unit."""
    kind = section.terms[lead].kind
    terms = {name: Term(kind, name.capitalize(), "") for name in ("baseline", "candidate")}
    terms["difference"] = Term("points" if kind == "rate" else kind, "Difference", "")
    return Glossary(section.terms | terms)
