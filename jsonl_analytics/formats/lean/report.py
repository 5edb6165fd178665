"""The report of Lean labels."""

from dataclasses import replace

import polars as pl

from jsonl_analytics.core.quality import quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.lean.analysis import breakdown, counts, has_lists
from jsonl_analytics.formats.lean.tables import TERMS
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.grouped_table import grouped_table
from jsonl_analytics.reporting.model import Chart, Entry, ReportTable, Section
from jsonl_analytics.wording import counted

_MOST_SOURCES, _MOST_TAGS = 10, 12
_NOTE = "In brackets: 95% Wilson intervals. A set chosen for its errors gives no benchmark's error rate."


def short(column: str) -> pl.Expr:
    """A category's name, for an axis or a heading."""
    return pl.col(column).str.replace("_(error|mismatch)$", "").str.replace("_", " ")


def _shares(name: str, title: str, frame: pl.DataFrame, more: str = "") -> ReportTable:
    note = ""
    if frame.height:
        note = f"Shares are of the {frame['total'][0]:,} {frame['share_of'][0].removeprefix('all ')}. {more}"
    columns = frame.drop("total", "share_of", "share_low", "share_high").columns
    return ReportTable(name, title, frame, note, columns, rows=40)


def _crossed(frame: pl.DataFrame, down: str, across: pl.Expr) -> pl.DataFrame:
    return frame.select(down, "problems", across=across).pivot("across", index=down, values="problems")


def confusion_table(counts: pl.DataFrame, title: str, note: str) -> ReportTable:
    down, across, _ = counts.columns
    grid = _crossed(counts, down, short(across).str.extract(r"^(\w+)"))
    return ReportTable("confusion", title, counts, note, shown=grid, is_main=True)


def confusion_chart(name: str, counts: pl.DataFrame, title: str) -> Chart:
    down, across, _ = counts.columns
    cells = counts.select(key=short(down), series=short(across), value="problems")
    return Chart(
        name,
        title,
        "heat",
        cells,
        "Problems. The diagonal is where they agree.",
        key_title=down,
        value_title=across,
    )


def section(gold: Tables, by: By, has_text: bool) -> Section:
    tables, charts = _of_primary_labels(gold)
    if has_lists(gold):
        more_tables, more_charts = _of_lists(gold)
        tables += more_tables
        charts = [chart for pair in zip(charts, more_charts, strict=True) for chart in pair]
    if by is not None:
        shown = ("category", "problems", "total", "share")
        tables.insert(0, grouped_table(gold, by, has_text, breakdown(gold, by), shown))
    found = quality(gold, has_text)
    entry = Entry(gold.name, counts(gold), tables=tables, quality=found)
    section = Section(gold.format.title, [entry], list(entry.metrics), TERMS, quality=[found], charts=charts)
    section.summary, section.notes = _summary(entry, breakdown(gold)), [_NOTE]
    return section


def _summary(entry: Entry, primary: pl.DataFrame) -> list[str]:
    problems, errors = counted(entry.metrics["problems"], "problem"), entry.metrics["errors"]
    sentences = [f"Of {problems}, {errors:,} {'has' if errors == 1 else 'have'} a semantic error."]
    ranked = primary.filter(pl.col("problems") > 0).sort("problems", descending=True, maintain_order=True)
    counts = [
        f"{name.replace('_', ' ')} ({count:,})" for name, count in ranked["category", "problems"].rows()
    ]
    if counts:
        is_tie = len(counts) > 1 and ranked["problems"][0] == ranked["problems"][1]
        rest = "" if len(counts) == 1 else f", {'level with' if is_tie else 'then'} {counts[1]}"
        sentences.append(f"The commonest kind in this set is {counts[0]}{rest}.")
    return sentences


def _of_primary_labels(gold: Tables) -> tuple[list[ReportTable], list[Chart]]:
    primary, by_source = breakdown(gold), breakdown(gold, "source")
    errors = pl.col("problems").filter(pl.col("verdict") == "YES").sum()
    sources = breakdown(gold, "source", "verdict").group_by("source").agg(pl.sum("problems"), errors=errors)
    sources = sources.sort(-pl.col("problems"), "source")
    largest = (
        sources.head(_MOST_SOURCES).select("source").join(by_source, on="source", maintain_order="left_right")
    )
    grid = _crossed(largest, "category", pl.col("source").replace("category", "category "))
    tables = [
        _shares("verdicts", "Verdicts", breakdown(gold, of="verdict")),
        replace(_shares("primary_categories", "Primary category", primary), is_main=True),
        ReportTable("sources", "Sources", sources),
        ReportTable("source_by_category", "Primary category by source", by_source, "Problems.", shown=grid),
    ]
    bars = primary.select(key=short("category"), value="share", low="share_low", high="share_high")
    note = "Share of the problems with an error, with 95% Wilson intervals."
    shares = Chart("categories", "Primary category", "bars", bars.drop_nulls("value"), note, is_share=True)
    cells = largest.select(key=short("category"), series="source", value="problems")
    heat = Chart(
        "source_by_category", "Primary category by source", "heat", cells, "Problems, by primary category."
    )
    return tables, [replace(shares, value_title="share of errors"), heat]


def _of_lists(gold: Tables) -> tuple[list[ReportTable], list[Chart]]:
    pairs, tags = breakdown(gold, of="cooccurrence"), breakdown(gold, of="detail_tag")
    either = breakdown(gold, of="primary_or_secondary")
    grid = _crossed(pairs, "primary_category", short("secondary_category").str.extract(r"^(\w+)"))
    pair_note = "Problems with the row's category as primary and the column's as secondary."
    tag_note = "A tag is listed under its own category, whatever the problem's."
    tables = [
        ReportTable("cooccurrence", "Primary by secondary category", pairs, pair_note, shown=grid),
        _shares(
            "primary_or_secondary", "Primary or secondary category", either, "A problem can have several."
        ),
        _shares("detail_tags", "Detail tags", tags, tag_note),
        _shares("meta_tags", "Meta tags", breakdown(gold, of="meta_tag")),
    ]
    bars = tags.sort(-pl.col("problems"), "tag").head(_MOST_TAGS).select(key="tag", value="problems")
    top = Chart(
        "tags", "Top detail tags", "bars", bars, "Problems that have the tag.", value_title="problems"
    )
    cells = pairs.select(key=short("primary_category"), series=short("secondary_category"), value="problems")
    note = "Problems, by primary and secondary category."
    heat = Chart("cooccurrence", "Categories that occur together", "heat", cells, note)
    return tables, [top, replace(heat, key_title="primary", value_title="secondary")]
