"""The report of judges against the gold labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from jsonl_analytics.formats.lean.analysis import has_lists
from jsonl_analytics.formats.lean.report import confusion_chart, confusion_table, short
from jsonl_analytics.formats.lean_verdicts import score_notes
from jsonl_analytics.formats.lean_verdicts.analysis import disputes, scoring
from jsonl_analytics.formats.lean_verdicts.analysis.baselines import contests, outcome
from jsonl_analytics.formats.lean_verdicts.analysis.cells import VIEWS, Answers
from jsonl_analytics.formats.lean_verdicts.analysis.rates import CONFUSION, RATES
from jsonl_analytics.formats.lean_verdicts.summary import against_baselines, sentences
from jsonl_analytics.formats.lean_verdicts.tables import TERMS
from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.model import Chart, Document, Entry, ReportTable, Section
from jsonl_analytics.tables.quality import quality
from jsonl_analytics.tables.tables import Tables

_HEADLINE = (
    *("f1", "precision", "recall", "accuracy", "macro_f1", "view", "cells", *CONFUSION),
    *("missing", "unreadable", "repeated", "unknown_id"),
)
_BY_GROUP = (*CONFUSION, "f1")
_NOTES = (
    "In brackets: 95% intervals that keep each problem's cells together.",
    "A missing or unreadable answer counts as wrong.",
)
_TEXT = ("explanation", "gold_explanation", "answer")
_MOST_CHARTED = 6


def scores(answers: Answers, inputs: Sequence[Tables], has_text: bool) -> Document:
    """`inputs` are the gold labels, and then the answers' datasets."""
    judges, baselines = _judges_and_baselines(answers, view=None)
    views = [view for view in VIEWS if view != "lenient" or has_lists(answers.gold)]
    judges_by_view, baselines_by_view = zip(
        *(_judges_and_baselines(answers, view) for view in views), strict=True
    )
    details = {
        "views": pl.concat(judges_by_view),
        "by_category": scoring.score(answers, "category"),
        "by_source": scoring.score(answers, "source"),
        "disagreements": scoring.disagreements(answers),
    }
    section = Section(f"Judges against {inputs[0].name}", [], _HEADLINE, TERMS)
    section.directions = dict.fromkeys(("f1", "precision", "recall", "accuracy", "macro_f1"), 1)
    section.alerts = list(score_notes.alerts(answers))
    section.caveats = list(score_notes.caveats(answers, has_text))
    section.quality = [quality(tables, has_text) for tables in inputs]
    section.charts = list(_charts(judges, baselines, details["by_category"]))
    by_judge = {judge: contests(answers, judge, answers.natural_view(judge)) for judge in answers.judges}
    for row in judges.iter_rows(named=True):
        _add_judge(section, row, details, answers, has_text)
    differences = scoring.differences(answers)
    section.summary = sentences(section.entries, by_judge, differences)
    section.key_metrics = ("f1", "precision", "recall", "accuracy", "missing")
    section.notes = [*(against_baselines(*item) for item in by_judge.items()), *_NOTES]
    section.tables = list(_shared_tables(answers, differences, baselines, pl.concat(baselines_by_view)))
    settings = {name: "yes" for name, is_set in answers.options._asdict().items() if is_set}
    return Document("How good are the judges?", "judges", [section], settings=settings)


def _judges_and_baselines(answers: Answers, view: str | None) -> tuple[pl.DataFrame, pl.DataFrame]:
    both = scoring.score(answers, view=view, baselines=True)
    return both.head(len(answers.judges)), both.slice(len(answers.judges))


def _add_judge(
    section: Section, row: dict[str, Any], details: Frames, answers: Answers, has_text: bool
) -> None:
    judge = row.pop("judge")
    own = {name: frame.filter(judge=judge).drop("judge") for name, frame in details.items()}
    if row["view"] == "binary":
        own |= {"views": own["views"].filter(view="binary"), "by_category": own["by_category"].clear()}
    by_view = {view: contests(answers, judge, view) for view in own["views"]["view"]}
    own["views"] = own["views"].with_columns(beats_baselines=pl.Series(list(map(outcome, by_view.values()))))
    own["irregular_answers"] = answers.irregular(judge)
    if not has_text:
        own = {name: frame.drop(_TEXT, strict=False) for name, frame in own.items()}

    entry = Entry.of_row(judge, row)
    entry.bases = dict.fromkeys(RATES, (row["view"], answers.problems_digest(judge)))
    entry.tables = list(_own_tables(own))
    if answers.is_single_label(judge):
        counts = disputes.confusion_of(answers, judge)
        entry.tables.append(confusion_table(counts, "Confusion matrix", "The label, by the judge's answer."))
        if len(answers.judges) <= _MOST_CHARTED:
            section.charts.append(confusion_chart(f"confusion_{judge}", counts, f"Confusion matrix: {judge}"))
    section.entries.append(entry)


def _own_tables(own: Frames) -> Iterator[ReportTable]:
    note = "Lenient: either answer about a secondary category is right. Binary: is there any error?"
    yield ReportTable("views", "Views", own["views"], note, ("view", "f1", "accuracy", "beats_baselines"))
    yield ReportTable("by_category", "By category", own["by_category"], columns=("category", *_BY_GROUP))
    yield ReportTable("by_source", "By source", own["by_source"], columns=("source", *_BY_GROUP))

    irregular, title = own["irregular_answers"], "Missing, unreadable, repeated and unknown-id answers"
    shown = [name for name in ("kind", "id", "category", "line", "answer") if name in irregular]
    table = ReportTable("irregular_answers", title, irregular, columns=shown, rows=10)
    unreadable_first = irregular.sort(pl.col("kind") != "unreadable", maintain_order=True)
    yield replace(table, pieces=[replace(table, frame=unreadable_first)])

    wrong = own["disagreements"]
    shown = [name for name in ("id", "category", "expected", "verdict", "gold_explanation") if name in wrong]
    yield ReportTable("disagreements", "Disagreements", wrong, columns=shown, rows=10)


def _shared_tables(
    answers: Answers, differences: pl.DataFrame, baselines: pl.DataFrame, in_views: pl.DataFrame
) -> Iterator[ReportTable]:
    note = "A judge is worth having only if it beats both."
    yield ReportTable(
        "view_baselines", "Baselines", in_views, note, ("view", "judge", "f1", "accuracy"), is_main=True
    )
    yield ReportTable("baselines", "", baselines, rows=0)  # People see them among those of every view.
    note = "The candidate judge minus the baseline judge, on the same problems."
    shown = ("candidate_judge", "baseline_judge", "metric", "difference", "p_value", "verdict")
    yield ReportTable("differences", "Paired differences between judges", differences, note, shown, rows=30)
    note = "How many judges contradict each, and the category that most name instead. See show --worst."
    yield ReportTable(
        "disputed", "Labels to look at again", disputes.disputed(answers).drop("record"), note, rows=10
    )


def _charts(judges: pl.DataFrame, baselines: pl.DataFrame, by_category: pl.DataFrame) -> Iterator[Chart]:
    both = pl.concat(
        [judges.with_columns(series=pl.lit("judge")), baselines.with_columns(series=pl.lit("baseline"))]
    )
    if both["view"].n_unique() > 1:
        both = both.sort("view", descending=True, maintain_order=True)
        both = both.with_columns(judge=pl.format("{} ({})", "judge", "view"))
    for name in ("f1", "accuracy"):
        label = TERMS[name].label
        bars = both.select(key="judge", value=name, low=f"{name}_low", high=f"{name}_high", series="series")
        chart = Chart(f"judges_{name}", f"{label} against the baselines", "bars", bars, "With 95% intervals.")
        yield replace(chart, value_title=label, is_share=name == "accuracy")
    if judges.height > _MOST_CHARTED:
        return
    bars = by_category.select(key=short("category"), value="f1", series="judge").drop_nulls()
    note = "Few problems fall in each, so expect noise."
    yield Chart("f1_by_category", "F1 by category", "bars", bars, note, value_title="F1")
