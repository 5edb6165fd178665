"""Measures and reports how far two sets of labels agree on the primary label, clean being a seventh."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import polars as pl

from jsonl_analytics.core.declarations import FLOAT, INT, Glossary, Term
from jsonl_analytics.core.quality import quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.analysis import CLEAN, confusion
from jsonl_analytics.formats.lean.report import confusion_chart, confusion_table
from jsonl_analytics.frames import eager
from jsonl_analytics.query.grouping import By, Keys
from jsonl_analytics.reporting.model import Document, Entry, ReportTable, Section
from jsonl_analytics.reporting.prose import with_interval
from jsonl_analytics.reporting.tables import grouped_table
from jsonl_analytics.stats import intervals, student, sums
from jsonl_analytics.wording import counted

_SCHEMA = dict.fromkeys(("problems", "changed", "added", "removed"), INT) | {
    f"{name}{end}": FLOAT for name in ("share", "kappa") for end in ("", "_low", "_high")
}
_ROUNDING = 1e-20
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
_LABEL_KEYS = {"error_primary", "primary", "expected_verdict", "verdict"}

PairCounts = Counter[tuple[str, str]]


def agreement(old: Tables, new: Tables, by: By = None) -> pl.DataFrame:
    """A problem is in the group that the first set gives it, so one that was added is in none."""
    keys = Keys.of(by, old)
    pairs = _matched(old, new, keys)
    if not keys.names:
        return _measures(pairs)
    groups = pairs.drop_nulls("before").sort(keys.names, nulls_last=True).partition_by(keys.names)
    rows = pl.concat(group.select(keys.names).head(1).hstack(_measures(group)) for group in groups)
    return keys.labelled(rows.drop("added"))


def _matched(old: Tables, new: Tables, keys: Keys) -> pl.DataFrame:
    """Give a row for each id of either set. `before` or `after` is null if that set lacks it."""
    before = _labels(keys.added_to(old.scan("problems")), "before", keys.names)
    after = _labels(new.scan("problems"), "after", [])
    both = before.join(after, on="id", how="full", coalesce=True, maintain_order="left_right")
    if not both.drop_nulls(["before", "after"]).height:
        raise UsageError("the two sets of labels have no id in common")
    return both.with_columns(
        source=pl.coalesce("source", "source_right"), same_code=pl.col("code") == pl.col("code_right")
    )


def _labels(problems: pl.LazyFrame, side: str, more: list[str]) -> pl.DataFrame:
    label = pl.col("error_primary").fill_null(CLEAN).alias(side)
    why = pl.col("gold_explanation").alias(f"explanation_{side}")
    labels = eager(problems.select("id", "source", *more, label, why, code=pl.col("lean_code").hash()))
    if labels["id"].is_duplicated().any():
        raise UsageError("an id is there twice in one set of labels; give each problem one row")
    return labels


def _measures(pairs: pl.DataFrame) -> pl.DataFrame:
    both = pairs.drop_nulls(["before", "after"])
    changed = both.filter(pl.col("before") != pl.col("after")).height
    row: dict[str, Any] = {"problems": both.height, "changed": changed}
    row |= {"added": pairs["before"].null_count(), "removed": pairs["after"].null_count()}
    share = sums.ratio(pl.lit(both.height - changed, FLOAT), pl.lit(both.height))
    low, high = intervals.wilson(share, pl.lit(both.height))
    row |= pl.select(share=share, share_low=low, share_high=high).row(0, named=True)
    table = Counter({(old, new): count for old, new, count in both.group_by("before", "after").len().rows()})
    row["kappa"] = _kappa(table, row["share"])
    if row["kappa"] is not None:
        row["kappa_low"], row["kappa_high"] = _kappa_interval(table, row)
    return pl.DataFrame([row], _SCHEMA)


def _share_alike(table: PairCounts) -> float:
    return sum(count for (old, new), count in table.items() if old == new) / table.total()


def _kappa(table: PairCounts, share: float | None) -> float | None:
    """Give Cohen's kappa at this share of agreement, or None if chance alone gives full agreement."""
    before, after = Counter[str](), Counter[str]()
    for (old, new), count in table.items():
        before[old] += count
        after[new] += count
    by_chance, pairs = sum(before[label] * after[label] for label in before), table.total() ** 2
    if share is None or by_chance == pairs:
        return None
    return (share * pairs - by_chance) / (pairs - by_chance)


def _jackknife_error(table: PairCounts, kappa: float) -> float | None:
    """Give None where leaving a problem out changes nothing, or leaves no kappa."""
    squares = 0.0
    for cell, count in sorted(table.items()):
        rest = table - Counter([cell])
        without = _kappa(rest, _share_alike(rest))
        if without is None:
            return None
        squares += count * (without - kappa) ** 2
    return math.sqrt(squares * (table.total() - 1) / table.total()) if squares > _ROUNDING else None


def _kappa_interval(table: PairCounts, row: dict[str, Any]) -> tuple[float | None, float | None]:
    if table.total() < 2:
        return None, None
    error = _jackknife_error(table, row["kappa"])
    if error is None:
        # The interval of the share is carried over.
        low, high = _kappa(table, row["share_low"]), _kappa(table, row["share_high"])
        return None if low is None else max(low, -1), high
    half = error * student.critical_value(table.total() - 1)
    return max(row["kappa"] - half, -1), min(row["kappa"] + half, 1)


def document(old: Tables, new: Tables, by: By, has_text: bool) -> Document:
    pairs = _matched(old, new, Keys((), ()))
    counts = confusion(pairs.select("before", "after").drop_nulls())
    entry = Entry.of_row(new.name, _measures(pairs).row(0, named=True))
    if by is not None:
        entry.tables.append(grouped_table(old, by, has_text, agreement(old, new, by), list(_TERMS)))
    entry.tables.append(
        confusion_table(
            counts, "Confusion matrix", "A row is the first set's label, and a column is the second's."
        )
    )
    entry.tables += _listings(pairs, has_text)
    section = Section(f"{new.name} against {old.name}", [entry], list(_TERMS), _TERMS, notes=[_NOTE])
    section.summary = _sentences(entry, counts)
    section.key_metrics = ("share", "kappa", "changed", "added", "removed")
    section.caveats = list(_caveats(pairs, old, new))
    section.quality = [quality(side, has_text) for side in (old, new)]
    section.charts = [confusion_chart("confusion", counts, "Labels before and after")]
    return Document("How far do the labels agree?", "agreement", [section])


def _sentences(entry: Entry, counts: pl.DataFrame) -> list[str]:
    metrics = entry.metrics
    same = f"{metrics['problems'] - metrics['changed']:,} of the {counted(metrics['problems'], 'problem')}"
    kappa = ""
    if metrics["kappa"] is not None:
        kappa = f"; Cohen's kappa is {with_interval(entry.estimate('kappa'), _TERMS['kappa'])}"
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
    if named := _LABEL_KEYS & (old.condition_names | new.condition_names):
        yield (
            f"The condition looks at {min(named)}, so a problem whose label changed may count as added or "
            "removed, which overstates the agreement."
        )
