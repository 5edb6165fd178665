"""Builds the report of a comparison: the leaderboard, the differences by group, and a paper's table."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import polars as pl

from jsonl_analytics.comparing.gate import joint_gate
from jsonl_analytics.comparing.standings import LEAST_SHARE, Standings, column_of
from jsonl_analytics.comparing.summary import Wording, figures, sentences
from jsonl_analytics.core.glossary import Glossary, Term
from jsonl_analytics.core.quality import quality
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.arranging import MOST_ABREAST, MOST_ROWS, meanings, warnings_of
from jsonl_analytics.reporting.grouped_table import grouped_table
from jsonl_analytics.reporting.model import Chart, Document, PaperTable, ReportTable, Section, Sheet
from jsonl_analytics.reporting.run_charts import run_charts
from jsonl_analytics.reporting.run_table import best_of
from jsonl_analytics.run_names import short_names
from jsonl_analytics.stats.gates import Gate
from jsonl_analytics.wording import some_of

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


_MOST_CHARTED_GROUPS = 30
_SIDE_BY_SIDE = ("baseline", "candidate", "difference", "p_adjusted", "verdict")


def section(standings: Standings, wording: Wording, has_text: bool) -> Section:
    """A format adds its notes and, for a single candidate, its own `main_table`."""
    runs, terms = standings.runs, wording.terms
    terms = Glossary(terms | {column_of(name): terms[name] for name in standings.directions})
    found = Section("", terms=terms, quality=[quality(log, has_text) for log in runs.logs])
    found.summary, found.figures = sentences(standings, wording), figures(standings, wording)
    found.caveats = list(_unranked(standings))
    table = ReportTable("leaderboard", "Leaderboard", standings.board)
    if len(runs.candidates) == 1:
        found.title = f"{runs.candidates[0].name} (candidate) against {runs.baseline.name} (baseline)"
        found.tables = [replace(table, pieces=list(_value_tables(standings, terms, is_detail=True)))]
        return found
    found.title = f"{len(runs.candidates)} candidates against {runs.baseline.name} (baseline)"
    found.main_table = _leaderboard(standings, terms)
    pieces = [*_value_tables(standings, terms, is_detail=False), *_difference_tables(standings, terms)]
    found.tables = [replace(table, pieces=pieces)]
    found.charts = list(_charts(standings, terms))
    found.notes = [
        f"The p-values are adjusted for {len(runs.candidates)} candidates by Holm's method, and the verdicts "
        "follow them. The intervals are not adjusted. A run is tied with the best if a paired test cannot "
        "tell the two apart, allowing for the best having been picked from all the runs."
    ]
    return found


def _unranked(standings: Standings) -> Iterator[str]:
    names = standings.board.filter(pl.col("rank").is_null())["run"].to_list()
    if names:
        yield f"No rank for {some_of(names)}: compared on less than {LEAST_SHARE:.0%} of the data."


def _unjudged(section: Section) -> list[str]:
    """A checkpoint whose log is empty must not slip through the gate."""
    skipped = pl.concat(own.examples for own in section.quality).filter(code="skipped_log")["file"]
    return [f"{file} was not judged, as it is empty or of no known format" for file in skipped]


def document(
    standings: Standings, section: Section, gates: Mapping[str, Gate | None], allowed: Collection[str] = ()
) -> Document:
    gate = joint_gate(gates)
    if gate is not None and "skipped_log" not in allowed:
        gate = gate._replace(reasons=gate.reasons + _unjudged(section))
    names = [run.name for run in standings.runs.candidates]
    return Document(
        "Is the candidate better?" if len(names) == 1 else "Which run is best?",
        "comparison",
        [section],
        gate=gate,
        candidates={name: standings.differences_of(name) for name in names},
        sheet=of_runs(standings, section),
    )


def with_groups(
    report: Document, standings: Standings, by: By, groups: pl.DataFrame, has_text: bool
) -> Document:
    """`groups` has `run`, then the keys, then `metric` and its test."""
    (section,), lead = report.sections, standings.lead_metric
    has_many = len(standings.runs.candidates) > 1
    table = grouped_table(standings.runs.baseline, by, has_text, groups.drop("run"), ())
    shown = replace(
        table,
        title=f"{table.title}: {section.terms[lead].label}",
        frame=groups.filter(metric=lead),
        note="The p-values are adjusted for the number of rows by Holm's method. JSON has the other metrics.",
        columns=[*(["run"] if has_many else []), *table.keys, standings.count_column, *_SIDE_BY_SIDE],
        rows=MOST_ROWS if has_many else table.rows,
    )
    section.tables.insert(0, replace(table, frame=groups, pieces=[shown]))
    if shown.frame.height <= _MOST_CHARTED_GROUPS:
        section.charts.insert(0, _group_chart(shown, section.terms[lead], has_many))
    sheet = of_groups(groups, shown, section, lead)
    return replace(report, sheet=sheet, settings=report.settings | {"by": table.title.removeprefix("By ")})


def _verdict_or_baseline() -> pl.Expr:
    return pl.when("is_baseline").then(pl.lit("baseline")).otherwise("verdict")


def _leaderboard(standings: Standings, terms: Glossary) -> ReportTable:
    lead = column_of(standings.lead_metric)
    board = standings.board.with_columns(verdict=_verdict_or_baseline())
    columns = ["rank", "run", lead, "difference", "p_adjusted", "verdict", "tied_with_best"]
    if board["paired"].drop_nulls().n_unique() > 1:
        columns.append("paired")
    return ReportTable("", "", board, meanings([lead], terms), columns, rows=board.height)


def _in_natural_order(standings: Standings) -> pl.DataFrame:
    names = [run.name for run in (standings.runs.baseline, *standings.runs.candidates)]
    return pl.DataFrame({"run": names}).join(standings.board, on="run", maintain_order="left")


def _value_tables(standings: Standings, terms: Glossary, is_detail: bool) -> Iterator[ReportTable]:
    board, names = _in_natural_order(standings), list(map(column_of, standings.directions))
    for at in range(0, len(names), MOST_ABREAST):
        some = names[at : at + MOST_ABREAST]
        title = "Each run, continued" if at else "Each run"
        is_folded = is_detail or at > 0 or len(names) == 1
        yield ReportTable("", title, board, meanings(some, terms), ["run", *some], board.height, is_folded)


def _difference_tables(standings: Standings, terms: Glossary) -> Iterator[ReportTable]:
    for name in list(standings.directions)[1:]:
        rows = standings.differences.filter(metric=name)
        title = f"Differences from the baseline: {terms[name].label}"
        yield ReportTable("", title, rows, columns=["run", *_SIDE_BY_SIDE], rows=rows.height, is_detail=True)


def difference_chart(name: str, title: str, tests: pl.DataFrame, term: Term) -> Chart:
    """`tests` has a `key` for each difference."""
    return Chart(
        name,
        title,
        "intervals",
        tests.select("key", "low", "high", value="difference", series="verdict").drop_nulls("value"),
        "Candidate minus baseline, with 95% intervals. One that crosses the dashed line may be noise.",
        value_title="percentage points"
        if term.kind == "rate"
        else f"difference in {term.in_a_sentence}" + (f" ({term.unit})" if term.unit else ""),
        is_share=term.kind == "rate",
        reference=0,
    )


def _charts(standings: Standings, terms: Glossary) -> Iterator[Chart]:
    term, tests = terms[standings.lead_metric], standings.board.filter(~pl.col("is_baseline"))
    tests = tests.with_columns(key=pl.Series(short_names(tests["run"].to_list())))
    yield difference_chart("differences", f"{term.label}: difference from the baseline", tests, term)
    yield from run_charts(_in_natural_order(standings), list(map(column_of, standings.directions)), terms)


def _group_chart(table: ReportTable, term: Term, has_many: bool) -> Chart:
    labels = [*table.keys, "run"] if has_many else table.keys
    key = pl.concat_str([pl.col(name).cast(pl.String).fill_null("(none)") for name in labels], separator=", ")
    tests = table.frame.sort(table.keys, nulls_last=True, maintain_order=True).with_columns(key=key)
    return difference_chart(table.name, table.title, tests, term)
