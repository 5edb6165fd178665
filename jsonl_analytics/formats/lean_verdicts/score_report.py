"""The report of judges against the gold labels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from jsonl_analytics.formats.lean.analysis import has_lists
from jsonl_analytics.formats.lean.report import short
from jsonl_analytics.formats.lean_verdicts.analysis import scoring
from jsonl_analytics.formats.lean_verdicts.analysis.cells import BASELINES, VIEWS, Answers
from jsonl_analytics.formats.lean_verdicts.tables import TERMS
from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.model import Chart, Document, Entry, ReportTable, Section
from jsonl_analytics.tables.quality import quality
from jsonl_analytics.tables.tables import Tables

_HEADLINE = (
    *("f1", "precision", "recall", "accuracy", "macro_f1", "view", "cells", *scoring.CONFUSION),
    *("missing", "unreadable", "repeated", "unknown_id"),
)
_BY_GROUP = (*scoring.CONFUSION, "f1")
_NOTES = (
    "In brackets: 95% intervals that keep each problem's cells together.",
    "A missing or unreadable answer counts as wrong.",
)
_MOST_CHARTED = 6


def scores(gold: Tables, verdicts: Tables, has_text: bool) -> Document:
    answers = Answers(gold, verdicts)
    overall = scoring.score(answers, baselines=True)
    judges, baselines = overall.head(len(answers.judges)), overall.slice(len(answers.judges))
    views = [view for view in VIEWS if view != "lenient" or has_lists(gold)]
    details = {
        "views": pl.concat(scoring.score(answers, view=view) for view in views),
        "by_category": scoring.score(answers, "category"),
        "by_source": scoring.score(answers, "source"),
        "disagreements": scoring.disagreements(answers),
    }
    if not has_text:
        details["disagreements"] = details["disagreements"].drop("explanation", "gold_explanation")
    entries = [_entry(row, details, answers) for row in judges.iter_rows(named=True)]
    section = Section(f"Judges against {gold.name}", entries, _HEADLINE, TERMS, notes=list(_NOTES))
    section.directions = dict.fromkeys(("f1", "precision", "recall", "accuracy", "macro_f1"), 1)
    section.quality = [quality(side, has_text) for side in (gold, verdicts)]
    section.charts = list(_charts(judges, baselines, details["by_category"]))
    section.tables = list(_shared_tables(baselines, scoring.differences(answers)))
    return Document("How good are the judges?", "judges", [section])


def _entry(row: dict[str, Any], details: Frames, answers: Answers) -> Entry:
    judge = row.pop("judge")
    own = {name: frame.filter(judge=judge).drop("judge") for name, frame in details.items()}
    if row["view"] == "binary":
        own |= {"views": own["views"].filter(view="binary"), "by_category": own["by_category"].clear()}
    wrong, irregular = own["disagreements"], answers.irregular(judge)
    shown = [name for name in ("id", "category", "expected", "verdict", "gold_explanation") if name in wrong]
    views_note = "Lenient: either answer about a secondary category is right. Binary: is there any error?"
    irregular_title = "Missing, unreadable, repeated and unknown-id answers"
    entry = Entry.of_row(judge, row)
    entry.bases = dict.fromkeys(scoring.RATES, row["view"])
    entry.tables = [
        ReportTable("views", "Views", own["views"], views_note, ("view", "f1", "accuracy")),
        ReportTable("by_category", "By category", own["by_category"], columns=("category", *_BY_GROUP)),
        ReportTable("by_source", "By source", own["by_source"], columns=("source", *_BY_GROUP)),
        ReportTable(
            "irregular_answers",
            irregular_title,
            irregular,
            columns=("kind", "id", "category", "line"),
            rows=10,
        ),
        ReportTable("disagreements", "Disagreements", wrong, columns=shown, rows=10),
    ]
    return entry


def _shared_tables(baselines: pl.DataFrame, differences: pl.DataFrame) -> Iterator[ReportTable]:
    names = ["judge", "view"] if baselines.height > len(BASELINES) else ["judge"]
    note = "A judge is worth having only if it beats both."
    yield ReportTable("baselines", "Baselines", baselines, note, (*names, "f1", "accuracy"))
    note = "The candidate judge minus the baseline judge, on the same problems."
    shown = ("candidate_judge", "baseline_judge", "metric", "difference", "p_value", "verdict")
    yield ReportTable("differences", "Paired differences between judges", differences, note, shown, rows=30)


def _charts(judges: pl.DataFrame, baselines: pl.DataFrame, by_category: pl.DataFrame) -> Iterator[Chart]:
    baselines = baselines.unique("judge", keep="first", maintain_order=True)
    both = pl.concat(
        [judges.with_columns(series=pl.lit("judge")), baselines.with_columns(series=pl.lit("baseline"))]
    )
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
