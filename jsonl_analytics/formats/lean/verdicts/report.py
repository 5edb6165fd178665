"""Counts and reports judges' answers on their own, without gold labels."""

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lean.verdicts.copies import doubts_about_labels
from jsonl_analytics.formats.lean.verdicts.tables import TERMS
from jsonl_analytics.frames import eager
from jsonl_analytics.query.grouping import By, Keys, map_rows_with_keys
from jsonl_analytics.reporting.charts import MOST_BARS, share_chart
from jsonl_analytics.reporting.model import Entry, ReportTable, Section
from jsonl_analytics.reporting.prose import percent
from jsonl_analytics.reporting.tables import MANY_ROWS, tables_by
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


def answer_counts(answers: Tables, by: By = None) -> pl.DataFrame:
    keys = Keys.of(by, answers)
    parts = map_rows_with_keys(answers, keys, lambda rows: sums.of_part(eager(rows), keys.names, COUNTS))
    return keys.labelled(sums.total(parts, keys.names))


def section(answers: Tables, by: By, has_text: bool) -> Section:
    totals = answer_counts(answers).row(0, named=True)
    by_judge, by_both = answer_counts(answers, "judge"), answer_counts(answers, ["judge", "category"])
    note = "No category is the binary view."
    tables = [
        *tables_by(answers, by, has_text, answer_counts, list(COUNTS)),
        ReportTable("judges", "Answers by judge", by_judge, is_main=True),
        ReportTable("judge_by_category", "Answers by judge and category", by_both, note, rows=MANY_ROWS),
    ]
    bars = by_judge.head(MOST_BARS).select(key="judge", value=pl.col("yes_answers") / pl.col("answers"))
    title, note = "How often each judge says YES", "Share of its answers."
    labelled = answers.scan("verdicts").filter("single_label").select("single_label", "category", "extra")
    return Section(
        answers.format.title,
        [Entry.of_run(answers, has_text, totals, tables)],
        terms=TERMS,
        alerts=doubts_about_labels(labelled.collect()),
        summary=[
            f"{counted(by_judge.height, 'judge')} gave {counted(totals['answers'], 'answer')}, and "
            f"{percent(totals['yes_answers'], totals['answers'])} of those are YES.",
            "The score command sets them against gold labels.",
        ],
        charts=[share_chart("yes_share", title, "bars", bars, note, of="answers")],
    )
