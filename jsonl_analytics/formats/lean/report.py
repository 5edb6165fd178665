"""Declares the report of Lean labels, and the confusion matrix that other Lean reports show."""

from dataclasses import replace

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lean.analysis import breakdown, counts, has_lists
from jsonl_analytics.formats.lean.tables import CATEGORIES, TERMS
from jsonl_analytics.query.grouping import By
from jsonl_analytics.query.lists import caveats_on_lists
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.charts import count_chart, estimates, heat_chart, share_chart
from jsonl_analytics.reporting.model import Chart, Entry, ReportTable, Section
from jsonl_analytics.reporting.tables import crossed, share_table, shown_as, tables_by
from jsonl_analytics.wording import counted

_BY_GROUP = ("category", "problems", "total", "share")
_HEADINGS = ("prob", "spec", "form", "dom", "def", "quant")
_MOST_SOURCES, _MOST_LABELS = 10, 40
_NOTE = "In brackets: 95% Wilson intervals. A set chosen for its errors gives no benchmark's error rate."


def section(gold: Tables, by: By, has_text: bool) -> Section:
    primary = breakdown(gold)
    tables, charts = _of_primary_labels(gold, primary)
    if has_lists(gold):
        more_tables, more_charts = _of_secondary_labels_and_tags(gold)
        tables += more_tables
        charts = [chart for pair in zip(charts, more_charts, strict=True) for chart in pair]
    groups = [_shortened(table) for table in tables_by(gold, by, has_text, breakdown, _BY_GROUP)]
    entry = Entry.of_run(gold, has_text, counts(gold).row(0, named=True), groups + tables)
    if groups:
        entry.groups = replace(groups[0], frame=counts(gold, by))
    summary = _summary(entry, primary)
    caveats = list(caveats_on_lists(gold, by, "problem"))
    return Section(
        gold.format.title,
        [entry],
        terms=TERMS,
        summary=summary,
        caveats=caveats,
        notes=[_NOTE],
        charts=charts,
    )


def _shortened(table: ReportTable) -> ReportTable:
    if table.frame.height <= table.rows:
        return table
    noted = replace(table, note="A category without a problem is left out.")
    return shown_as(noted, table.frame.filter(pl.col("problems") > 0))


def _summary(entry: Entry, primary: pl.DataFrame) -> list[str]:
    problems, errors = counted(entry.metrics["problems"], "problem"), entry.metrics["errors"]
    sentences = [f"Of {problems}, {spelt(errors)} {'has' if errors == 1 else 'have'} a semantic error."]
    ranked = primary.filter(pl.col("problems") > 0).sort("problems", descending=True, maintain_order=True)
    kinds = [
        f"{name.replace('_', ' ')} ({spelt(count)})" for name, count in ranked["category", "problems"].rows()
    ]
    if kinds:
        is_tie = len(kinds) > 1 and ranked["problems"][0] == ranked["problems"][1]
        rest = "" if len(kinds) == 1 else f", {'level with' if is_tie else 'then'} {kinds[1]}"
        sentences.append(f"The commonest kind in this set is {kinds[0]}{rest}.")
    return sentences


def _of_primary_labels(gold: Tables, primary: pl.DataFrame) -> tuple[list[ReportTable], list[Chart]]:
    errors = pl.col("problems").filter(pl.col("verdict") == "YES").sum()
    sources = breakdown(gold, "source", "verdict").group_by("source").agg(pl.sum("problems"), errors=errors)
    sources = sources.sort(-pl.col("problems"), "source")
    by_source = breakdown(gold, "source")
    cells = (
        sources.head(_MOST_SOURCES).select("source").join(by_source, on="source", maintain_order="left_right")
    )
    cells = cells.select("category", "source", "problems")
    name, title = "source_by_category", "Primary category by source"
    tables = [
        _shares("verdicts", "Verdicts", breakdown(gold, of="verdict")),
        replace(_shares("primary_categories", "Primary category", primary), is_main=True),
        ReportTable("sources", "Sources", sources),
        crossed(ReportTable(name, title, by_source, "Problems."), cells),
    ]
    bars = estimates(primary, short("category"), "share").drop_nulls("value")
    note = "Share of the problems with an error, with 95% Wilson intervals."
    return tables, [
        share_chart("categories", "Primary category", "bars", bars, note, of="errors"),
        heat_chart(name, title, cells.with_columns(short("category")), "Problems, by primary category."),
    ]


def _of_secondary_labels_and_tags(gold: Tables) -> tuple[list[ReportTable], list[Chart]]:
    pairs, tags = breakdown(gold, of="cooccurrence"), breakdown(gold, of="detail_tag")
    either = breakdown(gold, of="primary_or_secondary")
    cells = pairs.select("primary_category", "secondary_category", "problems")
    pair_note = "Problems with the row's category as primary and the column's as secondary."
    tag_note = "A tag is listed under its own category, whatever the problem's."
    tables = [
        _category_matrix(
            ReportTable("cooccurrence", "Primary by secondary category", pairs, pair_note), cells
        ),
        _shares(
            "primary_or_secondary", "Primary or secondary category", either, "A problem can have several."
        ),
        _shares("detail_tags", "Detail tags", tags, tag_note),
        _shares("meta_tags", "Meta tags", breakdown(gold, of="meta_tag")),
    ]
    top_tags = tags.select("tag", "problems").sort(-pl.col("problems"), "tag")
    cells = cells.with_columns(short("primary_category"), short("secondary_category"))
    note = "Problems, by primary and secondary category."
    return tables, [
        count_chart("tags", "Top detail tags", top_tags, "Problems that have the tag."),
        heat_chart("cooccurrence", "Categories that occur together", cells, note, ("primary", "secondary")),
    ]


def _shares(name: str, title: str, frame: pl.DataFrame, remark: str = "") -> ReportTable:
    return replace(share_table(name, title, frame, remark), rows=_MOST_LABELS)


def confusion_table(counts: pl.DataFrame, title: str, note: str) -> ReportTable:
    return _category_matrix(ReportTable("confusion", title, counts, note, is_main=True), counts)


def confusion_chart(name: str, counts: pl.DataFrame, title: str) -> Chart:
    axes = counts.columns[:2]
    note = "Problems. The diagonal is where they agree."
    return heat_chart(name, title, counts.with_columns(map(short, axes)), note, axes)


def _category_matrix(table: ReportTable, cells: pl.DataFrame) -> ReportTable:
    """Cross two columns of categories, with headings so short that the table fits 80 columns."""
    down, across, _ = cells.columns
    table = replace(table, note=f"{table.note} The columns are in the order of the rows.")
    return crossed(table, cells.with_columns(short(down), pl.col(across).replace(CATEGORIES, _HEADINGS)))


def short(column: str) -> pl.Expr:
    """Shorten the categories' names, for an axis or a heading."""
    return pl.col(column).str.replace("_(error|mismatch)$", "").str.replace("_", " ")
