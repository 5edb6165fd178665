"""The gold labels, and their breakdowns. A labelled set is small, so its labels are held in memory."""

from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.taxonomy import CATEGORIES, VERDICTS
from jsonl_analytics.frames import eager
from jsonl_analytics.query.grouping import By, Keys
from jsonl_analytics.stats import intervals, sums

ALIASES = {"verdict": pl.col("expected_verdict"), "primary": pl.col("error_primary")}
CLEAN = "clean"
"""The seventh label, of a problem without an error."""
HAS_ERROR = pl.col("expected_verdict") == "YES"


def has_lists(source: Tables) -> bool:
    """A frame of problems comes without their secondary categories and tags."""
    return source.has_table("tags")


def table_of(source: Tables, name: str) -> pl.LazyFrame:
    if source.is_from_frame and name != source.format.main:
        raise UsageError(f"this needs the {name} table: pass the dataset, and narrow it with where()")
    return source.scan(name)


def categories() -> pl.DataFrame:
    return pl.DataFrame({"category": CATEGORIES})


def _secondary(source: Tables) -> pl.DataFrame:
    return eager(table_of(source, "secondary_categories").select("record", "category")).unique()


def counts(source: Tables) -> dict[str, int]:
    totals = table_of(source, "problems").select(
        problems=pl.len(), errors=HAS_ERROR.sum(), clean=(~HAS_ERROR).sum()
    )
    return totals.collect().row(0, named=True)


def labels(source: Tables, view: str) -> pl.DataFrame:
    """`expected` is the answer that the protocol wants."""
    problems = table_of(source, "problems")
    if view == "binary":
        return eager(problems.select("record", "id", "source", expected="expected_verdict"))
    if view != "category":
        raise UsageError(f"unknown view {view!r}; use binary or category")
    cells = eager(problems.select("record", "id", "source", "error_primary")).join(
        categories(), how="cross", maintain_order="left_right"
    )
    is_primary = pl.col("category").eq_missing(pl.col("error_primary"))
    cells = cells.with_columns(expected=pl.when(is_primary).then(pl.lit("YES")).otherwise(pl.lit("NO")))
    if not has_lists(source):
        return cells.drop("error_primary").with_columns(is_secondary=pl.lit(None, pl.Boolean))
    marked = cells.join(
        _secondary(source).with_columns(is_secondary=True),
        on=["record", "category"],
        how="left",
        maintain_order="left",
    )
    return marked.drop("error_primary").with_columns(pl.col("is_secondary").fill_null(False))


def confusion(pairs: pl.DataFrame) -> pl.DataFrame:
    """`problems` for each combination of two columns of labels. The second may hold other values too."""
    down, across = pairs.columns
    others = sorted(set(pairs[across].unique()) - {*CATEGORIES, CLEAN})
    every = pl.DataFrame({down: [*CATEGORIES, CLEAN]}).join(
        pl.DataFrame({across: [*CATEGORIES, CLEAN, *others]}), how="cross", maintain_order="left_right"
    )
    counts = pairs.group_by(down, across).agg(problems=pl.len().cast(pl.Int64))
    return every.join(counts, on=[down, across], how="left", maintain_order="left").fill_null(0)


class _Subject(NamedTuple):
    rows: pl.DataFrame
    """`record`, and the labels that it has."""
    always: pl.DataFrame | None
    """The labels to list even at zero."""
    among_errors: bool = True


def _subject(source: Tables, of: str) -> _Subject:
    problems = table_of(source, "problems")
    primary = problems.select("record", category="error_primary").drop_nulls()
    match of:
        case "verdict":
            rows = eager(problems.select("record", verdict="expected_verdict"))
            return _Subject(rows, pl.DataFrame({"verdict": VERDICTS}), among_errors=False)
        case "primary":
            return _Subject(eager(primary), categories())
        case "secondary":
            return _Subject(_secondary(source), categories())
        case "primary_or_secondary":
            return _Subject(pl.concat([eager(primary), _secondary(source)]), categories())
        case "cooccurrence":
            pairs = eager(primary).join(_secondary(source), on="record")
            every = categories().join(categories(), how="cross", maintain_order="left_right")
            names = {"category": "primary_category", "category_right": "secondary_category"}
            return _Subject(pairs.rename(names), every.rename(names))
        case "detail_tag":
            tags = table_of(source, "tags").filter(kind="detail")
            return _Subject(eager(tags.select("record", "category", "tag")), None)
        case "meta_tag":
            tags = table_of(source, "tags").filter(kind="meta")
            return _Subject(eager(tags.select("record", "tag")), None, among_errors=False)
    known = "verdict, primary, secondary, primary_or_secondary, cooccurrence, detail_tag, meta_tag"
    raise UsageError(f"cannot break down {of!r}; use one of {known}")


def breakdown(source: Tables, by: By = None, of: str = "primary") -> pl.DataFrame:
    keys = Keys.of(by, source, ALIASES)
    rows, always, among_errors = _subject(source, of)
    label = rows.columns[1:]
    group = ["_all", *keys.names]
    problems = eager(
        keys.added_to(table_of(source, "problems")).select(
            "record", *keys.names, _all=True, counts=HAS_ERROR | (not among_errors)
        )
    )
    totals = (
        problems.group_by(group).agg(total=pl.col("counts").sum().cast(pl.Int64)).sort(group, nulls_last=True)
    )
    found = (
        rows.unique()
        .join(problems.filter("counts"), on="record")
        .group_by(*group, *label)
        .agg(problems=pl.len().cast(pl.Int64))
    )
    if always is None:
        order = (
            pl.col("category").replace_strict(CATEGORIES, range(len(CATEGORIES)), default=None)
            if "category" in label
            else pl.col("_all")
        )
        frame = found.join(totals, on=group, nulls_equal=True).sort(
            *group, order, -pl.col("problems"), "tag", nulls_last=True
        )
    else:
        frame = totals.join(always, how="cross", maintain_order="left_right")
        frame = frame.join(found, on=group + label, how="left", nulls_equal=True, maintain_order="left")
    frame = frame.with_columns(pl.col("problems").fill_null(0)).with_columns(
        share=sums.ratio("problems", "total")
    )
    low, high = intervals.wilson(pl.col("share"), pl.col("total"))
    share_of = "problems with an error" if among_errors else "all problems"
    if keys.names:
        share_of += " in the group"
    frame = frame.select(*keys.names, *label, "problems", "total", "share", share_low=low, share_high=high)
    return keys.labelled(frame.with_columns(share_of=pl.lit(share_of)))
