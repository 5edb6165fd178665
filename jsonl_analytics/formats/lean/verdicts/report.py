"""Counts and reports judges' answers on their own, without gold labels."""

from dataclasses import replace

import polars as pl

from jsonl_analytics.core.quality import quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lean.verdicts.copies import doubts_about_labels
from jsonl_analytics.formats.lean.verdicts.tables import TERMS
from jsonl_analytics.frames import eager
from jsonl_analytics.query.grouping import By, Keys, each_part
from jsonl_analytics.reporting.grouped_table import grouped_table
from jsonl_analytics.reporting.model import Chart, Entry, ReportTable, Section
from jsonl_analytics.reporting.prose import percent
from jsonl_analytics.stats import sums
from jsonl_analytics.wording import counted

COUNTS = {
    "answers": sums.one(),
    "yes_answers": pl.col("verdict") == "YES",
    "no_answers": pl.col("verdict") == "NO",
    "unreadable": pl.col("verdict").is_null(),
    "repeated": pl.col("is_repeat"),
    "needs_review": pl.col("needs_review"),
}


def answer_counts(source: Tables, by: By = None) -> pl.DataFrame:
    keys = Keys.of(by, source, {})
    parts = each_part(source, keys, lambda rows: sums.of_part(eager(rows), keys.names, COUNTS))
    return keys.labelled(sums.total(parts, keys.names))


_MOST_CHARTED = 12


def section(answers: Tables, by: By, has_text: bool) -> Section:
    by_judge, by_both = answer_counts(answers, "judge"), answer_counts(answers, ["judge", "category"])
    note = "No category is the binary view."
    tables = [
        ReportTable("judges", "Answers by judge", by_judge, is_main=True),
        ReportTable("judge_by_category", "Answers by judge and category", by_both, note, rows=50),
    ]
    if by is not None:
        tables.insert(0, grouped_table(answers, by, has_text, answer_counts(answers, by), list(COUNTS)))
    found = quality(answers, has_text)
    entry = Entry(answers.name, answer_counts(answers).row(0, named=True), tables=tables, quality=found)
    bars = by_judge.head(_MOST_CHARTED).select(key="judge", value=pl.col("yes_answers") / pl.col("answers"))
    chart = Chart("yes_share", "How often each judge says YES", "bars", bars, "Share of its answers.")
    charts = [replace(chart, value_title="share of answers", is_share=True)]
    section = Section(answers.format.title, [entry], list(COUNTS), TERMS, quality=[found], charts=charts)
    labelled = answers.scan("verdicts").filter("single_label").select("single_label", "category", "extra")
    section.alerts = doubts_about_labels(labelled.collect())
    total = entry.metrics["answers"]
    section.summary = [
        f"{counted(by_judge.height, 'judge')} gave {counted(total, 'answer')}, and "
        f"{percent(entry.metrics['yes_answers'], total)} of those are YES.",
        "The score command sets them against gold labels.",
    ]
    return section
