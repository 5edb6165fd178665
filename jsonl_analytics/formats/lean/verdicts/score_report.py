"""Declares the report of judges against the gold labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from jsonl_analytics.core.quality import Quality, quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lean.analysis import has_lists
from jsonl_analytics.formats.lean.report import confusion_chart, confusion_table, short
from jsonl_analytics.formats.lean.verdicts import disputes, scoring
from jsonl_analytics.formats.lean.verdicts.cells import VIEWS, Answers
from jsonl_analytics.formats.lean.verdicts.score_warnings import alerts, caveats
from jsonl_analytics.formats.lean.verdicts.scoring import (
    CONFUSION,
    RATES,
    Contest,
    contests_with_baselines,
    outcome,
)
from jsonl_analytics.formats.lean.verdicts.tables import TERMS
from jsonl_analytics.frames import Frames
from jsonl_analytics.query.grouping import By, listed
from jsonl_analytics.query.lists import caveats_on_lists
from jsonl_analytics.reporting.charts import MOST_SERIES, estimates, metric_chart
from jsonl_analytics.reporting.model import Chart, Document, Entry, ReportTable, Section, most_alike
from jsonl_analytics.reporting.prose import Estimate, with_interval
from jsonl_analytics.reporting.tables import example_table, grouped_table, shown_as
from jsonl_analytics.stats.intervals import SIGNIFICANT, TOO_FEW
from jsonl_analytics.wording import first_few

_MAIN_METRICS = ("f1", "precision", "recall", "accuracy")
_HEADLINE = (
    *(*_MAIN_METRICS, "macro_f1", "view", "cells", *CONFUSION),
    *("missing", "unreadable", "repeated", "unknown_id"),
)
_BY_GROUP = (*CONFUSION, "f1")
_TEXT_COLUMNS = ("explanation", "gold_explanation", "answer")
_MOST_DIFFERENCES = 30
_NOTES = (
    "In brackets: 95% intervals that keep each problem's cells together.",
    "The category view asks six questions about each problem: one for each category of error.",
    "A missing or unreadable answer counts as wrong.",
)
_OUTCOMES = {
    "yes": "beats the baselines",
    "partly": "beats the baselines only in part",
    "not clearly": "does not clearly beat the baselines",
    TOO_FEW: "answered too few problems to be set against the baselines",
    "no": "does not beat the baselines",
}
_COMPARISONS = {"better": "above", "worse": "below"}


def scores(answers: Answers, inputs: Sequence[Tables], by: By, has_text: bool) -> Document:
    """Score every judge. `inputs` are the gold labels, and then the datasets of the answers."""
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
    entries = [_entry(row, details, answers, has_text) for row in judges.iter_rows(named=True)]
    if by is not None:
        _add_groups(entries, answers, by, has_text)
    contests = {
        judge: contests_with_baselines(answers, judge, answers.natural_view(judge))
        for judge in answers.judges
    }
    differences = scoring.differences(answers)
    section = Section(
        f"Judges against {inputs[0].name}",
        entries,
        _HEADLINE,
        TERMS,
        key_metrics=(*_MAIN_METRICS, "missing"),
        directions=dict.fromkeys((*_MAIN_METRICS, "macro_f1"), 1),
        quality=[_quality(tables, has_text) for tables in inputs],
        summary=_summary(entries, contests, differences),
        alerts=list(alerts(answers)),
        caveats=[*caveats(answers, has_text), *caveats_on_lists(answers.gold, by, "problem")],
        notes=[*(_against_baselines(judge, contests[judge]) for judge in contests), *_NOTES],
        charts=list(_charts(entries, judges, baselines, details["by_category"])),
        tables=list(_shared_tables(answers, differences, baselines, pl.concat(baselines_by_view))),
    )
    settings = {name: "yes" for name, is_set in answers.options._asdict().items() if is_set}
    if by is not None:
        settings["by"] = ", ".join(map(str, listed(by)))
    return Document("How good are the judges?", "judges", [section], settings=settings)


def _quality(tables: Tables, has_text: bool) -> Quality:
    """A caveat tells of the unreadable answers already."""
    account = quality(tables, has_text)
    return replace(account, doubts=[doubt for doubt in account.doubts if doubt.code != "unreadable_verdict"])


def _add_groups(entries: list[Entry], answers: Answers, by: By, has_text: bool) -> None:
    groups, gold = scoring.score(answers, by), scoring.with_category(answers.gold)
    for entry in entries:
        frame = groups.filter(judge=entry.name).drop("judge").select(pl.exclude("view"), "view")
        table = grouped_table(gold, by, has_text, frame, ("problems", "f1", "accuracy"))
        entry.tables = [table, *(other for other in entry.tables if other.name != table.name)]


def _judges_and_baselines(answers: Answers, view: str | None) -> tuple[pl.DataFrame, pl.DataFrame]:
    both = scoring.score(answers, view=view, baselines=True)
    return both.head(len(answers.judges)), both.slice(len(answers.judges))


def _entry(row: dict[str, Any], details: Frames, answers: Answers, has_text: bool) -> Entry:
    judge = row.pop("judge")
    frames = {name: frame.filter(judge=judge).drop("judge") for name, frame in details.items()}
    if row["view"] == "binary":
        frames["views"] = frames["views"].filter(view="binary")
        frames["by_category"] = frames["by_category"].clear()
    outcomes = [outcome(contests_with_baselines(answers, judge, view)) for view in frames["views"]["view"]]
    frames["views"] = frames["views"].with_columns(beats_baselines=pl.Series(outcomes))
    frames["irregular_answers"] = answers.irregular(judge)
    if not has_text:
        frames = {name: frame.drop(_TEXT_COLUMNS, strict=False) for name, frame in frames.items()}

    entry = Entry.of_row(judge, row)
    entry.bases = dict.fromkeys(RATES, (row["view"], answers.problems_digest(judge)))
    entry.tables = list(_tables_of_judge(frames))
    if row["view"] == "category":
        note = "A row is the gold label, and a column is the judge's answer."
        table = confusion_table(disputes.confusion_of(answers, judge), "Confusion matrix", note)
        # It is the main result only for a judge that gives one label.
        pieces = [replace(piece, is_main=answers.is_single_label(judge)) for piece in table.pieces]
        entry.tables.append(replace(table, pieces=pieces))
    return entry


def _tables_of_judge(frames: Frames) -> Iterator[ReportTable]:
    note = "Lenient: either answer about a secondary category is right. Binary: is there any error?"
    yield ReportTable("views", "Views", frames["views"], note, ("view", "f1", "accuracy", "beats_baselines"))
    for key in ("category", "source"):
        yield ReportTable(f"by_{key}", f"By {key}", frames[f"by_{key}"], columns=(key, *_BY_GROUP))

    irregular, title = frames["irregular_answers"], "Missing, unreadable, repeated and unknown-id answers"
    table = example_table("irregular_answers", title, irregular, ("kind", "id", "category", "line", "answer"))
    yield shown_as(table, irregular.sort(pl.col("kind") != "unreadable", maintain_order=True))
    shown = ("id", "category", "expected", "verdict", "gold_explanation")
    yield example_table("disagreements", "Disagreements", frames["disagreements"], shown)


def _shared_tables(
    answers: Answers, differences: pl.DataFrame, baselines: pl.DataFrame, in_views: pl.DataFrame
) -> Iterator[ReportTable]:
    note, shown = "A judge is worth having only if it beats both.", ["view", "judge", "f1", "accuracy"]
    yield ReportTable("view_baselines", "Baselines", in_views, note, shown, is_main=True)
    yield ReportTable("baselines", "", baselines, rows=0)  # People see them among those of every view.
    title = "Paired differences between judges"
    note = "The candidate judge minus the baseline judge, on the same problems."
    shown = ["candidate_judge", "baseline_judge", "metric", "difference", "p_value", "verdict"]
    yield ReportTable("differences", title, differences, note, shown, rows=_MOST_DIFFERENCES)
    note = "How many judges contradict each, and the category that most name instead. See show --worst."
    disputed = disputes.disputed(answers).drop("record")
    yield example_table("disputed", "Labels to look at again", disputed, note=note)


def _charts(
    entries: list[Entry], judges: pl.DataFrame, baselines: pl.DataFrame, by_category: pl.DataFrame
) -> Iterator[Chart]:
    both = pl.concat(
        [judges.with_columns(series=pl.lit("judge")), baselines.with_columns(series=pl.lit("baseline"))]
    )
    if both["view"].n_unique() > 1:
        both = both.sort("view", descending=True, maintain_order=True)
        both = both.with_columns(judge=pl.format("{} ({})", "judge", "view"))
    for name in ("f1", "accuracy"):
        title = f"{TERMS[name].label} against the baselines"
        bars = estimates(both, "judge", name, series="series")
        yield metric_chart(f"judges_{name}", title, "bars", bars, "With 95% intervals.", TERMS[name])
    if len(entries) > MOST_SERIES:
        return
    bars = by_category.select(key=short("category"), value="f1", series="judge").drop_nulls()
    note = "Few problems fall in each, so expect noise."
    yield metric_chart("f1_by_category", "F1 by category", "bars", bars, note, TERMS["f1"])
    for entry in entries:
        for table in entry.tables:
            if table.name == "confusion":
                yield confusion_chart(f"confusion_{entry.name}", table.frame, f"{table.title}: {entry.name}")


def _summary(
    entries: list[Entry], by_judge: dict[str, list[Contest]], differences: pl.DataFrame
) -> list[str]:
    if len(entries) == 1:
        sentence = _against_baselines(entries[0].name, by_judge[entries[0].name])
        return [f"In the {entries[0].metrics['view']} view, {sentence}"]
    by_outcome: dict[str, list[str]] = {}
    for judge, contests in by_judge.items():
        by_outcome.setdefault(outcome(contests), []).append(judge)
    clauses = [
        f"{'each of ' if len(judges) > 1 else ''}{first_few(judges, 3)} {words}"
        for key, words in _OUTCOMES.items()
        if (judges := by_outcome.get(key))
    ]
    views = {entry.metrics["view"] for entry in entries}
    view = f"the {views.pop()} view" if len(views) == 1 else "each judge's own view"
    return [*_best_judge(entries, differences), f"In the F1 and accuracy of {view}, {'; '.join(clauses)}."]


def _against_baselines(judge: str, contests: list[Contest]) -> str:
    if outcome(contests) == TOO_FEW:
        return f"{judge} {_OUTCOMES[TOO_FEW]}."
    clauses = []
    for metric, baseline, test in contests:
        of_judge, of_baseline = (
            with_interval(Estimate(value or 0), TERMS[metric]) for value in (test.candidate, test.baseline)
        )
        place = _COMPARISONS.get(test.verdict, "not clearly different from")
        label = TERMS[metric].in_a_sentence
        clauses.append(f"its {label}, {of_judge}, is {place} the {of_baseline} of {baseline}")
    return f"{judge} {_OUTCOMES[outcome(contests)]}: {', and '.join(clauses)}."


def _best_judge(entries: list[Entry], differences: pl.DataFrame) -> list[str]:
    alike = most_alike(entries, "f1")
    if len(alike) < 2:
        return []
    best, *others = sorted(alike, key=lambda entry: -entry.metrics["f1"])
    rivals = [other.name for other in others]
    among = "" if len(alike) == len(entries) else f" of the {len(alike)} judges on the same questions"
    view, f1 = best.metrics["view"], best.in_words("f1", TERMS)
    start = f"In the {view} view, {best.name} has the highest F1{among}, {f1}"
    if ties := _tied_with(best.name, rivals, differences):
        return [f"{start}, but cannot be told from {first_few(ties, 3)}."]
    return [f"{start}, clearly above that of {first_few(rivals, 3)}."]


def _tied_with(best: str, rivals: list[str], differences: pl.DataFrame) -> list[str]:
    # Any judge could have come out best, so the correction is for all pairs.
    threshold = SIGNIFICANT / math.comb(len(rivals) + 1, 2)
    clear = differences.filter(pl.col("p_value") < threshold, metric="f1")
    apart = set(map(frozenset, clear.select("baseline_judge", "candidate_judge").rows()))
    return [rival for rival in rivals if frozenset((best, rival)) not in apart]
