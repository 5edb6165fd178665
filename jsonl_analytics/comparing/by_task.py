"""Builds the table for a paper: a row for each run, a column for each task, and then the average."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from jsonl_analytics.comparing.standings import CLEAR_VERDICTS
from jsonl_analytics.core.declarations import FLOAT, Term
from jsonl_analytics.reporting.arranging import warnings_of
from jsonl_analytics.reporting.model import PaperTable, ReportTable, Section
from jsonl_analytics.reporting.run_table import best_of
from jsonl_analytics.run_names import short_names

MOST_TASKS = 60


class TaskColumn(NamedTuple):
    term: Term
    """Its label is the column's heading."""
    direction: int
    values: dict[str, float | None]
    """Each run has its value here."""
    differing: Sequence[str] = ()
    """These runs differ significantly from the baseline."""

    @classmethod
    def of_tests(
        cls, term: Term, direction: int, baseline: str, tests: pl.DataFrame, count: str
    ) -> "TaskColumn":
        """Make a column from each candidate's test. The baseline's value is from its largest pairing."""
        largest = tests.sort(count, descending=True, nulls_last=True, maintain_order=True)
        values = {baseline: largest["baseline"][0], **dict(tests.select("run", "candidate").rows())}
        differing = tests.filter(pl.col("verdict").is_in(CLEAR_VERDICTS))["run"].to_list()
        return cls(term, direction, values, differing)


def runs_by_task(
    section: Section, runs: Sequence[str], columns: Sequence[TaskColumn], title: str, caption: str
) -> tuple[ReportTable, PaperTable]:
    """Give the table for the page, and the same for LaTeX. The section gets the terms of its columns."""
    # The columns are numbered, so that no name of a task is taken for one of ours.
    by_name = {f"task {at}": column for at, column in enumerate(columns)}
    section.terms.update({name: column.term for name, column in by_name.items()})
    frame = pl.DataFrame({"run": short_names(runs)}).with_columns(
        pl.Series(name, [column.values.get(run) for run in runs], FLOAT) for name, column in by_name.items()
    )
    bold, stars = set(), set()
    for name, column in by_name.items():
        gains = {at: value * column.direction for at, value in enumerate(frame[name]) if value is not None}
        bold |= {(at, name) for at in best_of(gains)}
        stars |= {(at, name) for at, run in enumerate(runs) if run in column.differing}
    if bold:
        caption = f"{caption} The best value in each column is in bold."
    table = ReportTable("", title, frame, caption, rows=len(runs), bold=bold, stars=stars)
    directions = {name: column.direction for name, column in by_name.items()}
    remarks = [remark for remark in warnings_of(section) if remark not in caption]
    in_full = " ".join([f"{title}.", caption, *remarks])
    return table, PaperTable(
        in_full, frame, ["run"], directions, section.terms, bold, stars=stars, is_wide=True
    )


def stars_explained(baseline: str, test: str, family: str) -> str:
    return (
        f"* marks a significant difference from the baseline, {baseline} (p < 0.05, {test}), "
        f"after Holm's correction over {family}."
    )
