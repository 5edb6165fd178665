"""Builds the report of judges against the gold labels."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from jsonl_analytics.core.quality import quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lean.analysis import has_lists
from jsonl_analytics.formats.lean.report import confusion_chart, confusion_table, short
from jsonl_analytics.formats.lean.taxonomy import CATEGORIES
from jsonl_analytics.formats.lean.verdicts import disputes, scoring
from jsonl_analytics.formats.lean.verdicts.answers import has_several_labels, looks_single_label
from jsonl_analytics.formats.lean.verdicts.cells import VIEWS, Answers
from jsonl_analytics.formats.lean.verdicts.copies import doubts_about_labels, unread_keys
from jsonl_analytics.formats.lean.verdicts.scoring import (
    CONFUSION,
    RATES,
    Contest,
    contests_with_baselines,
    outcome,
)
from jsonl_analytics.formats.lean.verdicts.tables import TERMS
from jsonl_analytics.formats.lean.verdicts.words import category_of
from jsonl_analytics.frames import Frames
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.model import Chart, Document, Entry, ReportTable, Section, most_alike
from jsonl_analytics.reporting.prose import Estimate, with_interval
from jsonl_analytics.stats.intervals import SIGNIFICANT, TOO_FEW
from jsonl_analytics.wording import counted, once_each, shortened, some_of

_OUTCOMES = {
    "yes": "beats the baselines",
    "partly": "beats the baselines only in part",
    "not clearly": "does not clearly beat the baselines",
    TOO_FEW: "answered too few problems to be set against the baselines",
    "no": "does not beat the baselines",
}
_COMPARISONS = {"better": "above", "worse": "below"}


def against_baselines(judge: str, contests: list[Contest]) -> str:
    if outcome(contests) == TOO_FEW:
        return f"{judge} {_OUTCOMES[TOO_FEW]}."
    clauses = []
    for metric, baseline, test in contests:
        own, other = (
            with_interval(Estimate(value or 0), TERMS[metric]) for value in (test.candidate, test.baseline)
        )
        place = _COMPARISONS.get(test.verdict, "not clearly different from")
        clauses.append(f"its {TERMS[metric].in_a_sentence}, {own}, is {place} the {other} of {baseline}")
    return f"{judge} {_OUTCOMES[outcome(contests)]}: {', and '.join(clauses)}."


def sentences(
    entries: list[Entry], by_judge: dict[str, list[Contest]], differences: pl.DataFrame
) -> list[str]:
    if len(entries) == 1:
        return [against_baselines(entries[0].name, by_judge[entries[0].name])]
    by_outcome: dict[str, list[str]] = {}
    for judge, contests in by_judge.items():
        by_outcome.setdefault(outcome(contests), []).append(judge)
    clauses = [
        f"{'each of ' if len(judges) > 1 else ''}{some_of(judges, 3)} {words}"
        for key, words in _OUTCOMES.items()
        if (judges := by_outcome.get(key))
    ]
    return [*_best_judge(entries, differences), f"In F1 and accuracy, {'; '.join(clauses)}."]


def _best_judge(entries: list[Entry], differences: pl.DataFrame) -> list[str]:
    alike = most_alike(entries, "f1")
    if len(alike) < 2:
        return []
    best, *others = sorted(alike, key=lambda entry: -entry.metrics["f1"])
    rivals = [other.name for other in others]
    among = "" if len(alike) == len(entries) else f" of the {len(alike)} judges on the same questions"
    start = f"{best.name} has the highest F1{among}, {with_interval(best.estimate('f1'), TERMS['f1'])}"
    if ties := _tied_with(best.name, rivals, differences):
        return [f"{start}, but cannot be told from {some_of(ties, 3)}."]
    return [f"{start}, clearly above that of {some_of(rivals, 3)}."]


def _tied_with(best: str, rivals: list[str], differences: pl.DataFrame) -> list[str]:
    # Any judge could have come out best, so the correction is for all pairs.
    threshold = SIGNIFICANT / math.comb(len(rivals) + 1, 2)
    clear = differences.filter(pl.col("p_value") < threshold, metric="f1")
    apart = set(map(frozenset, clear.select("baseline_judge", "candidate_judge").rows()))
    return [rival for rival in rivals if frozenset((best, rival)) not in apart]


_EXAMPLES, _SAMPLED, _MANY = 2, 200, 0.25


def alerts(answers: Answers) -> Iterator[str]:
    """Where the scores are probably not those that the user is after."""
    undeclared = [
        judge
        for judge in answers.judges
        if not answers.is_single_label(judge) and looks_single_label(answers.given_by(judge))
    ]
    if undeclared:
        yield (
            f"{some_of(undeclared)}: the answers name about one category a problem, and the other five "
            "count as missing and wrong. If each is the judge's one label, give --single-label."
        )
    if (coverage := _coverage(answers)) and not answers.options.answered_only:
        yield f"{coverage} The rest count as wrong; --answered-only scores just those that have an answer."
    yield from once_each({judge: _misreadings(answers, judge) for judge in answers.judges})


def _misreadings(answers: Answers, judge: str) -> Iterator[str]:
    rows = answers.all.filter(judge=judge)
    unknown = rows.filter("is_unknown")["id"]
    if len(unknown) > _MANY * rows.height:
        yield f"Many answers are about ids that the labels lack, such as {spelt(unknown[0])}."
    if rows["is_repeat"].sum() > _MANY * rows.height:
        yield (
            "Many answers repeat a question, and only the first counts. Judges are told apart by the key "
            "judge or model, and questions by id and category."
        )
    if doubts := doubts_about_labels(rows):
        yield from doubts
    elif rows["category"].count() == 0 or answers.is_single_label(judge):
        for key in _keys_that_hold_categories(rows["extra"]):
            yield (
                f"The key {spelt(key)} holds categories, and is not read. If those are the judge's, rename "
                "it to category or, in a file without verdicts, to error_primary."
            )
    cells = answers.cells(judge, answers.natural_view(judge))
    is_perfect = cells["verdict"].eq_missing(cells["expected"]).all()
    if is_perfect and (unread := unread_keys(rows)):
        yield f"Every answer is right. If they copy the labels, the answer may be in {some_of(unread)}."
    asked = rows["category"].drop_nulls().n_unique()
    is_asked_each = not answers.is_single_label(judge) and not looks_single_label(rows)
    if is_asked_each and 0 < asked < len(CATEGORIES):
        yield f"Answers cover {asked} of the six categories, and the rest count as wrong; go by category."


def _keys_that_hold_categories(extras: pl.Series) -> list[str]:
    rows = [json.loads(text) for text in extras.head(_SAMPLED).drop_nulls()]
    uses = Counter(key for row in rows for key, value in row.items() if category_of(value))
    return [key for key, count in uses.items() if count > _MANY * min(len(extras), _SAMPLED)]


def caveats(answers: Answers, has_text: bool) -> Iterator[str]:
    binary = [judge for judge in answers.judges if answers.natural_view(judge) == "binary"]
    if 0 < len(binary) < len(answers.judges):
        yield f"{some_of(binary)}: scored in the binary view, which is easier. Compare within a view only."
    elif binary:
        yield "No answer names a category, so these scores are of the binary view: is there any error?"
    single = [judge for judge in answers.judges if answers.is_single_label(judge)]
    if several := [judge for judge in single if has_several_labels(answers.given_by(judge))]:
        yield f"{some_of(several)}: some problems have a YES for several categories, and each counts."
    if (coverage := _coverage(answers)) and answers.options.answered_only:
        yield f"{coverage} Only those are scored, which flatters a judge that skipped the hard ones."
        if len(set(map(answers.problems_digest, answers.judges))) > 1:
            yield "The judges are scored on different problems. A paired difference uses those of both."
    unreadable = answers.all.filter(pl.col("verdict").is_null(), ~pl.col("is_repeat"))
    if unreadable.height:
        examples = (
            unreadable["unreadable"]
            .drop_nulls()
            .unique(maintain_order=True)
            .head(_EXAMPLES if has_text else 0)
        )
        such_as = (
            ", such as " + " and ".join(f'"{shortened(text, 60)}"' for text in examples)
            if len(examples)
            else ""
        )
        yield f"Counted as wrong: {counted(unreadable.height, 'unreadable answer')}{such_as}."


def _coverage(answers: Answers) -> str | None:
    """None if every judge has some answer for every problem."""
    total = answers.problems.height
    answered = {judge: len(answers.answered_ids(judge)) for judge in answers.judges}
    partial = [f"{judge} answers {count:,}" for judge, count in answered.items() if count < total]
    return f"Of {counted(total, 'problem')}, {some_of(partial)}." if partial else None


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
    section.alerts = list(alerts(answers))
    section.caveats = list(caveats(answers, has_text))
    section.quality = [quality(tables, has_text) for tables in inputs]
    section.charts = list(_charts(judges, baselines, details["by_category"]))
    by_judge = {
        judge: contests_with_baselines(answers, judge, answers.natural_view(judge))
        for judge in answers.judges
    }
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
    by_view = {view: contests_with_baselines(answers, judge, view) for view in own["views"]["view"]}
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
