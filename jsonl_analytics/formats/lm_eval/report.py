"""Declares the report of the harness's output, and what a comparison shares with it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from jsonl_analytics.comparing.by_task import TaskColumn, runs_by_task
from jsonl_analytics.core.declarations import Term
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lm_eval import scoring
from jsonl_analytics.formats.lm_eval.scores import AVERAGE, MainScores, Scores, scores_of_run
from jsonl_analytics.formats.lm_eval.tables import SCORE_KEYS
from jsonl_analytics.query.grouping import By, Keys, listed
from jsonl_analytics.reporting.model import Chart, Entry, ReportTable, RunTable, Section
from jsonl_analytics.reporting.prose import leader, with_interval
from jsonl_analytics.reporting.tables import grouped_table
from jsonl_analytics.run_names import natural_order
from jsonl_analytics.stats.gates import contradictions
from jsonl_analytics.wording import counted, first_few, once_each, visible

MOST_CHARTED_SCORES = 30
_MOST_COLUMNS = 30
MOST_ROWS = 200
_COUNTS = {
    "tasks": Term("count", "Tasks", "Tasks with a score, not counting groups."),
    "samples": Term("count", "Samples", "Documents, each counted once for each filter."),
}
_INTERVALS = (
    "Scores are recomputed from the samples. In brackets: 95% intervals, which take the documents as "
    "independent. They are Wilson's for zeros and ones, Student's for other means, and else the jackknife's."
)


def further_keys(by: By) -> By:
    """Every score is by run, task and filter already."""
    return [
        key for key in listed(by) if not (isinstance(key, str) and key in ("run", "task", "filter"))
    ] or None


def section(tables: Tables, by: By, has_text: bool) -> Section:
    runs = sorted(tables.runs(), key=lambda run: natural_order(run.name))
    all_scores = list(map(scores_of_run, runs))
    main = MainScores.of(all_scores)
    entries = [
        _entry(run, scores, main, further_keys(by), has_text, len(runs) == 1)
        for run, scores in zip(runs, all_scores, strict=True)
    ]
    result = Section(tables.format.title, entries, [AVERAGE, *_COUNTS], main.terms(all_scores))
    result.terms.update(_COUNTS)
    result.directions = {AVERAGE: main.direction}
    result.summary = [_summary(entries, result.terms[AVERAGE], main)]
    result.alerts, result.notes = list(alerts(runs)), [_INTERVALS]
    result.caveats = [main.in_words(), *caveats(runs, all_scores)]

    rows = pl.concat(scores.of_one_run(run.name) for run, scores in zip(runs, all_scores, strict=True))
    columns = [
        TaskColumn(term, direction, dict(of_task.select("run", "value").rows()))
        for term, direction, of_task in task_columns(main, rows)
    ]
    if main.averaged.height > 1:
        columns.append(
            TaskColumn(
                result.terms[AVERAGE],
                main.direction,
                {entry.name: entry.metrics[AVERAGE] for entry in entries},
            )
        )
    table, paper = runs_by_task(
        result, [run.name for run in runs], columns, "Scores by run and task", main.in_words()
    )
    if len(runs) > 1:
        result.tables = [replace(table, is_main=True)]
    if further_keys(by) is None:
        result.run_table = RunTable(rows, [paper])
    result.charts = [
        _chart(rows.join(main.of_tasks.filter("is_rate"), on=SCORE_KEYS, how="semi", maintain_order="left"))
    ]
    return result


def _entry(run: Tables, scores: Scores, main: MainScores, by: By, has_text: bool, is_alone: bool) -> Entry:
    rows, average = scores.of_one_run(run.name), main.average(scores)
    value, low, high = (
        average.select("baseline", "baseline_low", "baseline_high").row(0) if average.height else [None] * 3
    )
    samples = run.gather(lambda part: part["samples"].select(pl.col("is_latest").sum())).to_series().sum()
    metrics = {AVERAGE: value, f"{AVERAGE}_low": low, f"{AVERAGE}_high": high}
    metrics |= {"tasks": rows.filter(~pl.col("is_group"))["task"].n_unique(), "samples": samples}
    shown = [*SCORE_KEYS, "value", "samples"]
    tables = [ReportTable("scores", "Scores", rows, pieces=[_for_people(rows, shown, is_main=is_alone)])]
    if by is not None:
        keys = Keys.of(by, run)
        groups = keys.labelled(scores_of_run(run, keys).of_one_run(run.name, keys.names))
        tables.append(grouped_table(run, by, has_text, groups, shown))
    entry = Entry.of_run(run, has_text, metrics, tables)
    judged = tables[-1]
    entry.groups = replace(judged, keys=[*judged.keys, *SCORE_KEYS])
    return entry


def _for_people(rows: pl.DataFrame, shown: list[str], is_main: bool) -> ReportTable:
    remark = (
        pl.when(~pl.col("is_recomputed"))
        .then(pl.lit(scoring.AS_REPORTED))
        .when("is_group")
        .then(pl.lit("group"))
    )
    rows = rows.with_columns(remark=remark)
    columns = [*shown, "remark"] if rows["remark"].count() else shown
    return ReportTable("", "Scores", rows, columns=columns, rows=MOST_ROWS, is_main=is_main)


def _summary(entries: list[Entry], term: Term, main: MainScores) -> str:
    estimates = {entry.name: entry.estimate(AVERAGE) for entry in entries if entry.has(AVERAGE)}
    if len(estimates) > 1:
        return leader(estimates, term, main.direction)
    entry = entries[0]
    if not estimates:
        tasks = counted(max(entry.metrics["tasks"] for entry in entries), "task")
        return f"There are scores for {tasks}, and none can be averaged."
    scores = scoring.names_of_scores(main.averaged)
    subject = scores[0] if len(scores) == 1 else f"the average of {len(scores)} scores"
    return f"For {entry.name}, {subject} is {with_interval(estimates[entry.name], term)}."


def alerts(runs: Sequence[Tables]) -> Iterator[str]:
    for run in runs:
        yield from (
            f"{run.name} does not agree with its results file: {text}." for text in contradictions(run)
        )


def caveats(runs: Sequence[Tables], all_scores: Sequence[Scores]) -> Iterator[str]:
    return once_each(
        {run.name: _caveats_of(run, scores) for run, scores in zip(runs, all_scores, strict=True)}
    )


def _caveats_of(run: Tables, scores: Scores) -> Iterator[str]:
    def named(rows: pl.DataFrame) -> str:
        return first_few(scoring.names_of_scores(rows))

    if (copied := scores.tests.filter(verdict=scoring.AS_REPORTED)).height:
        yield f"The samples cannot give these, so they are as reported, and not tested: {named(copied)}."
    logged = scoring.scores_of_samples(run).select(SCORE_KEYS)
    if (lost := logged.join(scores.tests, on=SCORE_KEYS, how="anti", maintain_order="left")).height:
        yield f"There is no score for {named(lost)}, as it cannot be worked out from these samples."
    if (
        metrics := scores.tests.filter(pl.col("higher_is_better").is_null())["metric"]
        .unique(maintain_order=True)
        .to_list()
    ):
        yield f"The direction of {first_few(metrics)} is unknown, so higher counts as better."


def task_columns(main: MainScores, rows: pl.DataFrame) -> Iterator[tuple[Term, int, pl.DataFrame]]:
    """Give the heading, the direction and the rows of each task's column. Groups stand in for many tasks."""
    scores = main.of_tasks
    if scores.height > _MOST_COLUMNS:
        members = scores.filter("is_group")["members"].str.json_decode(pl.List(pl.String)).explode()
        scores = scores.filter(~pl.col("task").is_in(members.implode()))
    for task, filter_name, metric, direction, is_rate in scores.select(
        *SCORE_KEYS, "direction", "is_rate"
    ).rows():
        detail = metric if filter_name == "none" else f"{metric}, {filter_name}"
        term = Term("rate" if is_rate else "mean", visible(f"{task} ({detail})"), "")
        yield term, direction, rows.filter(task=task, filter=filter_name, metric=metric)


def with_filter_in_task(rows: pl.DataFrame) -> pl.DataFrame:
    """Most tasks have no filter, so a table for people spares its column."""
    filtered = pl.when(pl.col("filter") != "none").then(pl.format("{} ({})", "task", "filter"))
    return rows.with_columns(task=filtered.otherwise("task"))


def _chart(rows: pl.DataFrame) -> Chart:
    points = with_filter_in_task(rows).select("value", "low", "high", key="task", series="run")
    first = points["key"].unique(maintain_order=True).head(MOST_CHARTED_SCORES)
    points = points.filter(pl.col("key").is_in(first.implode())).drop_nulls("value")
    note = "Each task's main score, if it runs from 0 to 1. With 95% intervals."
    return Chart("scores", "Scores by task", "intervals", points, note, value_title="score", is_share=True)
