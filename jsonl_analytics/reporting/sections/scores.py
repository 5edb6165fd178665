"""The report of judges against the gold labels."""

import polars as pl

from jsonl_analytics.analysis.lean import scoring
from jsonl_analytics.analysis.lean.cells import BASELINES, VIEWS, Answers
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.reporting.cells import label_of
from jsonl_analytics.reporting.model import Chart, Document, Entry, Section, Table
from jsonl_analytics.reporting.sections.lean import short
from jsonl_analytics.reporting.sections.quality import quality

_HEADLINE = (
    "f1",
    "precision",
    "recall",
    "accuracy",
    "macro_f1",
    "view",
    "cells",
    *scoring.CONFUSION,
    "missing",
    "unreadable",
    "repeated",
    "unknown_id",
)
_BY_GROUP = (*scoring.CONFUSION, "f1")
_MOST_CHARTED = 6


def scores(gold: Corpus, verdicts: Corpus, has_text: bool) -> Document:
    answers = Answers(gold, verdicts)
    overall = scoring.score(answers, baselines=True)
    judges, baselines = overall.head(len(answers.judges)), overall.slice(len(answers.judges))
    views = pl.concat(scoring.score(answers, view=view) for view in VIEWS)
    by_category, by_source = (scoring.score(answers, by) for by in ("category", "source"))
    wrong = scoring.disagreements(answers)
    if not has_text:
        wrong = wrong.drop("explanation", "gold_explanation")

    entries = []
    for row in judges.iter_rows(named=True):
        judge = row.pop("judge")
        own_views, categories, sources, errors = (
            f.filter(judge=judge).drop("judge") for f in (views, by_category, by_source, wrong)
        )
        if row["view"] == "binary":
            own_views, categories = own_views.filter(view="binary"), categories.clear()
        shown = [
            name for name in ("id", "category", "expected", "verdict", "gold_explanation") if name in errors
        ]
        entry = Entry.of_row(judge, row)
        entry.tables = [
            Table(
                "views",
                "Views",
                own_views,
                "Lenient: either answer about a secondary category is right. Binary: is there any error?",
                ("view", "f1", "accuracy"),
            ),
            Table("by_category", "By category", categories, columns=("category", *_BY_GROUP)),
            Table("by_source", "By source", sources, columns=("source", *_BY_GROUP)),
            Table(
                "irregular_answers",
                "Missing, unreadable, repeated and unknown-id answers",
                answers.irregular(judge),
                columns=("kind", "id", "category", "line"),
                rows=10,
            ),
            Table("disagreements", "Disagreements", errors, columns=shown, rows=10),
        ]
        entries.append(entry)

    tables = [
        Table(
            "baselines",
            "Baselines",
            baselines,
            "A judge is worth having only if it beats both.",
            ("judge", *["view"] * (baselines.height > len(BASELINES)), "f1", "accuracy"),
        ),
        Table(
            "differences",
            "Paired differences between judges",
            differences := scoring.differences(answers),
            "The candidate judge minus the baseline judge, on the same problems.",
            ("candidate_judge", "baseline_judge", "metric", "difference", "p_value", "verdict"),
            rows=min(differences.height, 30),
        ),
    ]
    charted = pl.concat(
        [judges.head(_MOST_CHARTED), baselines.unique("judge", keep="first", maintain_order=True)]
    )
    charts = [
        Chart(
            f"judges_{name}",
            f"{label_of(name)} against the baselines",
            "With 95% intervals.",
            "bars",
            charted.select(
                key="judge",
                value=name,
                low=f"{name}_low",
                high=f"{name}_high",
                series=pl.when(pl.col("judge").is_in(list(BASELINES)))
                .then(pl.lit("baseline"))
                .otherwise(pl.lit("judge")),
            ),
            value_title=label_of(name),
            is_share=name == "accuracy",
        )
        for name in ("f1", "accuracy")
    ]
    per_category = by_category.filter(pl.col("judge").is_in(answers.judges[:_MOST_CHARTED])).select(
        key=short("category"), value="f1", series="judge"
    )
    charts.append(
        Chart(
            "f1_by_category",
            "F1 by category",
            "Few problems fall in each, so expect noise.",
            "bars",
            per_category.drop_nulls(),
            "",
            "F1",
        )
    )
    section = Section(
        f"Judges against {gold.name}",
        entries,
        _HEADLINE,
        notes=[
            "In brackets: 95% intervals that keep each problem's cells together.",
            "A missing or unreadable answer counts as wrong.",
        ],
        quality=[quality(side, has_text) for side in (gold, verdicts)],
        charts=charts,
        tables=tables,
    )
    return Document("How good are the judges?", "judges", [section])
