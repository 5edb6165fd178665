"""Ties each run's files together: names the tasks and filters, keeps the latest evaluation of each task,
and holds the samples against the results that were reported for them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.declarations import ISSUES, STRING
from jsonl_analytics.core.ingest import count_codes
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lm_eval import names, scoring
from jsonl_analytics.formats.lm_eval.aggregations import is_close
from jsonl_analytics.formats.lm_eval.tables import RESULTS, SCORE_KEYS
from jsonl_analytics.frames import eager
from jsonl_analytics.wording import counted, first_few

CONTRADICTIONS = {
    "missing_samples": "a task has fewer samples than the results file counts",
    "surplus_samples": "a task has a document twice, or more samples than the results file counts",
    "different_score": "the samples give another score than the results file reports",
}
_IS_A_CONTRADICTION = pl.col("code").is_in(list(CONTRADICTIONS))


class _Log(NamedTuple):
    """A log is one file, with all that was appended to it."""

    file: str
    time: str
    parts: list[Part]
    reported: pl.DataFrame
    """A results file has its rows here. A file of samples has none."""

    def view(self, table: str, *columns: pl.Expr) -> "_Log":
        with_columns = partial(_with_columns, table, columns)
        return self._replace(parts=[part.with_view(table, with_columns) for part in self.parts])


class _Evaluation(NamedTuple):
    """These are the latest files of one task or group, as indices of the run's logs."""

    samples: int | None
    results: int | None


def linked(tables: Tables) -> Tables:
    parts: list[Part] = []
    for run in tables.runs():
        logs = _logs_of(run)
        tasks = _tasks_of_samples(logs)
        latest = _latest_evaluations(logs, tasks)
        logs = [_labelled(run, logs, at, tasks.get(at), latest) for at in range(len(logs))]
        if run.new_only().parts:  # An export lists its contradictions already.
            logs = _with_contradictions(run, logs, latest)
        parts += (part for log in logs for part in log.parts)
        for note in _notes(logs, tasks, latest):
            tables = tables.with_note(run.name, note)
    # A results file has no records, so their numbers cannot restore the order.
    places = {(part.segments[0].reading_key, part.first_record): at for at, part in enumerate(tables.parts)}
    return replace(
        tables, parts=sorted(parts, key=lambda part: places[part.segments[0].reading_key, part.first_record])
    )


def _logs_of(run: Tables) -> list[_Log]:
    by_key: dict[str, list[Part]] = {}
    for part in run.parts:
        by_key.setdefault(part.segments[0].log, []).append(part)
    logs = []
    for parts in by_key.values():
        file, of_log = parts[0].segments[0].file, replace(run, parts=parts)
        reported = (
            of_log.gather(lambda part: part["results"]) if of_log.has_rows("results") else RESULTS.frame([])
        )
        logs.append(_Log(file, names.time_of(file), parts, reported))
    return logs


def _tasks_of_samples(logs: list[_Log]) -> dict[int, str]:
    tasks_by_time = {log.time: log.reported["task"].to_list() for log in logs if log.reported.height}
    return {
        at: names.task_of(log.file, tasks_by_time.get(log.time, ()))
        for at, log in enumerate(logs)
        if any(part.records for part in log.parts)
    }


def _latest_evaluations(logs: list[_Log], tasks: dict[int, str]) -> dict[str, _Evaluation]:
    """Of two files with the same time, as after an old release wrote over one, the last to be read counts."""
    by_task_and_time: dict[tuple[str, str], _Evaluation] = {}
    for at, log in enumerate(logs):
        for task in [tasks[at]] if at in tasks else log.reported["task"].unique(maintain_order=True):
            earlier = by_task_and_time.get((task, log.time), _Evaluation(None, None))
            by_task_and_time[task, log.time] = earlier._replace(
                **{"samples" if at in tasks else "results": at}
            )
    return {task: by_task_and_time[task, time] for task, time in sorted(by_task_and_time)}


def _labelled(
    run: Tables, logs: list[_Log], at: int, task: str | None, latest: dict[str, _Evaluation]
) -> _Log:
    log = logs[at]
    if task is None:
        current = [name for name, evaluation in latest.items() if evaluation.results == at]
        return log.view("results", pl.col("task").is_in(current).alias("is_latest"))
    reported = [other.reported for other in logs if other.time == log.time and other.reported.height]
    filters = (
        reported[-1].filter(task=task)["filter"].unique(maintain_order=True).to_list() if reported else []
    )
    is_latest = pl.lit(latest[task].samples == at).alias("is_latest")
    return log.view(
        "samples", pl.lit(task).alias("task"), is_latest, _filter_of(replace(run, parts=log.parts), filters)
    )


def _filter_of(log: Tables, reported_filters: list[str]) -> pl.Expr:
    """Before release 0.4.7 a sample names no filter. A document's lines then follow the task's filters."""
    unnamed = log.gather(
        lambda part: part["samples"].filter(pl.col("filter").is_null()).select("record", "doc_id")
    )
    turns = unnamed.select(pl.int_range(pl.len()).over("doc_id")).to_series()
    count = turns.n_unique()
    filters = reported_filters or (
        ["none"] if count <= 1 else [f"filter {turn + 1}" for turn in range(count)]
    )
    named = pl.Series(filters).gather(turns.clip(upper_bound=len(filters) - 1))
    by_record = pl.col("record").replace_strict(unnamed["record"], named, default=None, return_dtype=STRING)
    return pl.col("filter").fill_null(by_record)


def _with_columns(table: str, columns: tuple[pl.Expr, ...], part: Part) -> pl.LazyFrame:
    return part[table].with_columns(columns)


def _with_contradictions(run: Tables, logs: list[_Log], latest: dict[str, _Evaluation]) -> list[_Log]:
    """List them anew, with the results file if there is one. An issue has its task as its `field`."""
    run = replace(run, parts=[part for log in logs for part in log.parts])
    scores = scoring.scores_of_samples(run).select(*SCORE_KEYS, recomputed="baseline")
    stored = run.gather(lambda part: part["issues"].filter(_IS_A_CONTRADICTION))
    issues: dict[int, list[pl.DataFrame]] = {at: [] for at in range(len(logs))}
    for task, (samples, results) in latest.items():
        holder = samples if results is None else results
        assert holder is not None
        parts = [] if samples is None else logs[samples].parts
        if any(map(scoring.lacks_samples, parts)):  # What a filter left out of an export cannot be counted.
            issues[holder].append(stored.filter(field=task, file=logs[holder].file))
            continue
        reported = logs[holder].reported.filter(task=task).join(scores, on=SCORE_KEYS, how="left")
        for code, message in _faults(task, reported, replace(run, parts=parts)):
            issues[holder].append(
                ISSUES.frame([(logs[holder].file, None, "error", code, task, message, None)])
            )
    return [_with_issues(log, pl.concat([ISSUES.frame([]), *issues[at]])) for at, log in enumerate(logs)]


def _faults(task: str, reported: pl.DataFrame, samples: Tables) -> Iterator[tuple[str, str]]:
    for metric in reported.filter(pl.col("members").is_not_null(), pl.col("aggregation").is_null())["metric"]:
        yield "different_score", f"the {metric} of the group {task} is no mean of the scores of its tasks"
    reported = reported.filter(pl.col("members").is_null())
    counts: dict[str, int] = {}
    if samples.parts:
        documents = samples.gather(lambda part: part["samples"].select("filter", "doc_id"))
        if (repeats := documents.filter(documents.is_duplicated())).height:
            yield (
                "surplus_samples",
                f"{task} has the doc_id {repeats['doc_id'][0]} more than once under one filter",
            )
            return
        counts = dict(documents["filter"].value_counts().rows())
    for filter_name, expected in reported.select("filter", "documents").unique(maintain_order=True).rows():
        count = counts.get(filter_name, 0)
        is_as_reported = count > 0 if expected is None else count == expected
        if not is_as_reported:
            under = "" if filter_name == "none" else f" under the filter {filter_name}"
            theirs = "reports a score" if expected is None else f"counts {expected:,}"
            remedy = "" if samples.parts else "; the harness writes them with --log_samples"
            code = "surplus_samples" if count > (expected or 1) else "missing_samples"
            yield code, f"{task} has {counted(count, 'sample')}{under}, and the results file {theirs}{remedy}"
            return
    for row in reported.drop_nulls(["value", "recomputed"]).iter_rows(named=True):
        if not is_close(row["value"], row["recomputed"]):
            score = scoring.name_of_score(task, row["filter"], row["metric"])
            values = f"{row['recomputed']:.7g} by the samples, and {row['value']:.7g} in the results file"
            yield "different_score", f"{score} is {values}"


def _with_issues(log: _Log, issues: pl.DataFrame) -> _Log:
    """Give a log these contradictions in place of any that an export has stored for it."""
    parts = []
    for part in log.parts:
        added = issues if part is log.parts[-1] else issues.clear()
        if added.height or not part.issue_counts.keys().isdisjoint(CONTRADICTIONS):
            counts = part.issue_counts.copy()
            for code in CONTRADICTIONS:
                del counts[code]
            part = replace(part, issue_counts=counts + count_codes(added)).with_revised("issues")
            part = part.with_view("issues", partial(_replacing_contradictions, added))
        parts.append(part.with_revised("results") if log.reported.height else part)
    return log._replace(parts=parts)


def _replacing_contradictions(issues: pl.DataFrame, part: Part) -> pl.LazyFrame:
    return pl.concat([eager(part["issues"].filter(~_IS_A_CONTRADICTION)), issues]).lazy()


def _notes(logs: list[_Log], tasks: dict[int, str], latest: dict[str, _Evaluation]) -> Iterator[str]:
    if older := [PurePath(logs[at].file).name for at, task in tasks.items() if latest[task].samples != at]:
        yield f"a task was evaluated again, so the latest counts, and not {first_few(older)}"
    if bare := [task for task, evaluation in latest.items() if evaluation.results is None]:
        yield (
            f"there is no results file for {first_few(bare)}, so it is unknown whether the samples are "
            "complete and which groups there are, and each metric has the usual aggregation and direction "
            "of its name"
        )
    limited = [
        task
        for task, (_, results) in latest.items()
        if results is not None
        and logs[results]
        .reported.filter(pl.col("documents") < pl.col("documents_in_split"), task=task)
        .height
    ]
    if limited:
        yield f"the harness evaluated only some of the documents of {first_few(limited)}, as under --limit"
