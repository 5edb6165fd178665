"""The report of two sets of labels."""

from collections.abc import Iterator

import polars as pl

from jsonl_analytics.formats.lean.agreement import agreement, matched, summary
from jsonl_analytics.formats.lean.analysis import confusion
from jsonl_analytics.formats.lean.report import confusion_chart, confusion_table
from jsonl_analytics.reporting.glossary import Glossary, Term
from jsonl_analytics.reporting.model import Document, Entry, ReportTable, Section
from jsonl_analytics.reporting.prose import with_interval
from jsonl_analytics.stats.grouped_table import grouped_table
from jsonl_analytics.stats.grouping import Keys
from jsonl_analytics.tables.format import By
from jsonl_analytics.tables.quality import quality
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import counted

_TERMS = Glossary(
    share=Term("rate", "Same label", "Share of the problems in both sets that have the same primary label."),
    kappa=Term("number", "Cohen's kappa", "Agreement beyond chance: 1 is full, and 0 is none."),
    problems=Term("count", "In both sets", "Problems whose id is in both."),
    changed=Term("count", "Changed", "Those with another primary label."),
    added=Term("count", "Added", "Problems that only the second set has."),
    removed=Term("count", "Removed", "Problems that only the first set has."),
)
_NOTE = (
    "In brackets: 95% intervals. Clean is a seventh label; secondary categories and tags are not compared."
)
_LABELS = {"error_primary", "primary", "expected_verdict", "verdict"}


def document(old: Tables, new: Tables, by: By, has_text: bool) -> Document:
    pairs = matched(old, new, Keys((), ()))
    counts = confusion(pairs.select("before", "after").drop_nulls())
    entry = Entry.of_row(new.name, summary(pairs).row(0, named=True))
    if by is not None:
        entry.tables.append(grouped_table(old, by, has_text, agreement(old, new, by), list(_TERMS)))
    entry.tables.append(
        confusion_table(counts, "Confusion matrix", "The first set's label, by the second's.")
    )
    entry.tables += _listings(pairs, has_text)
    section = Section(f"{new.name} against {old.name}", [entry], list(_TERMS), _TERMS, notes=[_NOTE])
    section.summary = _summary(entry, counts)
    section.key_metrics = ("share", "kappa", "changed", "added", "removed")
    section.caveats = list(_caveats(pairs, old, new))
    section.quality = [quality(side, has_text) for side in (old, new)]
    section.charts = [confusion_chart("confusion", counts, "Labels before and after")]
    return Document("How far do the labels agree?", "agreement", [section])


def _summary(entry: Entry, counts: pl.DataFrame) -> list[str]:
    metrics = entry.metrics
    same = f"{metrics['problems'] - metrics['changed']:,} of the {counted(metrics['problems'], 'problem')}"
    kappa = (
        ""
        if metrics["kappa"] is None
        else f"; Cohen's kappa is {with_interval(entry.estimate('kappa'), _TERMS['kappa'])}"
    )
    sentences = [f"The two sets give the same label to {same} that both have{kappa}."]
    moves = counts.filter(pl.col("before") != pl.col("after")).sort("problems", descending=True)
    (before, after, most), (_, _, next_most) = moves.head(2).rows()
    if most > next_most:
        sentences.append(f"The commonest change is from {before} to {after} ({most:,}).".replace("_", " "))
    return sentences


def _listings(pairs: pl.DataFrame, has_text: bool) -> Iterator[ReportTable]:
    before, after = pl.col("before"), pl.col("after")
    reasons = ["explanation_before", "explanation_after"] if has_text else []
    changed = pairs.filter(before != after).select("id", "source", before, after, "same_code", *reasons)
    yield ReportTable(
        "changed",
        "Changed labels",
        changed,
        columns=["id", "before", "after", *reasons[1:]],
        rows=10,
        is_main=True,
    )
    yield ReportTable("added", "Added problems", pairs.filter(before.is_null()).select("id", "source", after))
    yield ReportTable(
        "removed", "Removed problems", pairs.filter(after.is_null()).select("id", "source", before)
    )


def _caveats(pairs: pl.DataFrame, old: Tables, new: Tables) -> Iterator[str]:
    if rewritten := pairs.filter(~pl.col("same_code")).height:
        yield f"The Lean code differs under {counted(rewritten, 'id')}, where both labels may be right."
    if old.counts.rejected or new.counts.rejected:
        yield "A problem that validation rejected in one set counts as added or removed."
    if named := _LABELS & (old.condition_names | new.condition_names):
        yield (
            f"The condition looks at {min(named)}, so a problem whose label changed may count as added or "
            "removed, which overstates the agreement."
        )
