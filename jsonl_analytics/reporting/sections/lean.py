"""The reports of Lean labels, and of judges' answers on their own."""

import polars as pl

from jsonl_analytics.analysis.lean import labels
from jsonl_analytics.analysis.lean.answers import COUNTS, answer_counts
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.reporting.model import Chart, Entry, Options, Section, Table
from jsonl_analytics.reporting.sections.grouped import grouped_table
from jsonl_analytics.reporting.sections.quality import quality

_MOST_SOURCES, _MOST_TAGS = 10, 12


def short(column: str) -> pl.Expr:
    """A category's name, for an axis or a heading."""
    return pl.col(column).str.replace("_(error|mismatch)$", "").str.replace("_", " ")


def _counts(name: str, title: str, frame: pl.DataFrame, more: str = "") -> Table:
    note = (
        f"Shares are of the {frame['total'][0]:,} {frame['share_of'][0].removeprefix('all ')}. {more}"
        if frame.height
        else ""
    )
    columns = [
        column for column in frame.columns if column not in ("total", "share_of", "share_low", "share_high")
    ]
    return Table(name, title, frame, note, columns, rows=40)


def _crossed(frame: pl.DataFrame, down: str, across: pl.Expr) -> pl.DataFrame:
    return frame.select(down, "problems", across=across).pivot("across", index=down, values="problems")


def label_sections(corpus: Corpus, options: Options) -> list[Section]:
    def of(subject: str, by: str | None = None) -> pl.DataFrame:
        return labels.breakdown(corpus, by, subject)

    primary, by_source, pairs, tags = (
        of("primary"),
        of("primary", "source"),
        of("cooccurrence"),
        of("detail_tag"),
    )
    verdicts_by_source = of("verdict", "source")
    sources = verdicts_by_source.group_by("source").agg(
        pl.sum("problems"), errors=pl.col("problems").filter(pl.col("verdict") == "YES").sum()
    )
    sources = sources.sort(-pl.col("problems"), "source")
    largest = (
        sources.head(_MOST_SOURCES).select("source").join(by_source, on="source", maintain_order="left_right")
    )
    source_name = pl.col("source").replace("category", "category ")
    tables = [
        _counts("verdicts", "Verdicts", of("verdict")),
        _counts("primary_categories", "Primary category", primary),
        Table("sources", "Sources", sources),
        Table(
            "source_by_category",
            "Primary category by source",
            by_source,
            "Problems.",
            shown=_crossed(largest, "category", source_name),
        ),
        Table(
            "cooccurrence",
            "Primary by secondary category",
            pairs,
            "Problems with the row's category as primary and the column's as secondary.",
            shown=_crossed(pairs, "primary_category", short("secondary_category").str.extract(r"^(\w+)")),
        ),
        _counts(
            "primary_or_secondary",
            "Primary or secondary category",
            of("primary_or_secondary"),
            "A problem can have several.",
        ),
        _counts(
            "detail_tags",
            "Detail tags",
            tags,
            "A tag is listed under its own category, whatever the problem's.",
        ),
        _counts("meta_tags", "Meta tags", of("meta_tag")),
    ]
    if options.by is not None:
        shown = ("category", "problems", "total", "share")
        tables.insert(
            0, grouped_table(corpus, options, labels.ALIASES, labels.breakdown(corpus, options.by), shown)
        )
    top_tags = tags.sort(-pl.col("problems"), "tag").head(_MOST_TAGS)
    charts = [
        Chart(
            "categories",
            "Primary category",
            "Share of the problems with an error, with 95% Wilson intervals.",
            "bars",
            primary.select(
                key=short("category"), value="share", low="share_low", high="share_high"
            ).drop_nulls("value"),
            value_title="share of errors",
            is_share=True,
        ),
        Chart(
            "tags",
            "Top detail tags",
            "Problems that have the tag.",
            "bars",
            top_tags.select(key="tag", value="problems"),
            "",
            "problems",
        ),
        Chart(
            "source_by_category",
            "Source by category",
            "Problems, by primary category.",
            "heat",
            largest.select(key=short("category"), series="source", value="problems"),
        ),
        Chart(
            "cooccurrence",
            "Categories that occur together",
            "Problems, by primary and secondary category.",
            "heat",
            pairs.select(key=short("primary_category"), series=short("secondary_category"), value="problems"),
            "primary",
            "secondary",
        ),
    ]
    entry = Entry(
        corpus.name,
        labels.counts(corpus),
        tables=tables,
        quality=(found := quality(corpus, options.has_text)),
    )
    notes = [
        "In brackets: 95% Wilson intervals. A set chosen for its errors gives no benchmark's error rate."
    ]
    return [
        Section(
            corpus.format.title, [entry], list(entry.metrics), notes=notes, quality=[found], charts=charts
        )
    ]


def answer_sections(corpus: Corpus, options: Options) -> list[Section]:
    by_judge = answer_counts(corpus, "judge")
    tables = [
        Table("judges", "Answers by judge", by_judge),
        Table(
            "judge_by_category",
            "Answers by judge and category",
            answer_counts(corpus, ["judge", "category"]),
            "No category is the binary view.",
            rows=50,
        ),
    ]
    if options.by is not None:
        tables.insert(0, grouped_table(corpus, options, {}, answer_counts(corpus, options.by), list(COUNTS)))
    found = quality(corpus, options.has_text)
    entry = Entry(corpus.name, answer_counts(corpus).row(0, named=True), tables=tables, quality=found)
    bars = by_judge.head(_MOST_TAGS).select(key="judge", value=pl.col("yes_answers") / pl.col("answers"))
    chart = Chart(
        "yes_share",
        "How often each judge says YES",
        "Share of its answers.",
        "bars",
        bars,
        "",
        "share of answers",
        True,
    )
    notes = ["The score command sets these answers against gold labels."]
    return [Section(corpus.format.title, [entry], list(COUNTS), notes=notes, quality=[found], charts=[chart])]
