"""Counts the gold labels and breaks them down. A labelled set is small, so its labels are held in memory."""

from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.declarations import BOOL, INT
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lean.tables import CATEGORIES, VERDICTS
from jsonl_analytics.frames import eager
from jsonl_analytics.query.grouping import By, Keys
from jsonl_analytics.query.lists import with_a_row_for_each_value
from jsonl_analytics.stats import intervals, sums

ALIASES = {"verdict": pl.col("expected_verdict"), "primary": pl.col("error_primary")}
CLEAN = "clean"
"""A problem without an error has this seventh label."""

_HAS_ERROR = pl.col("expected_verdict") == "YES"


class _Subject(NamedTuple):
    """A breakdown counts the problems that have each label of its subject."""

    rows: pl.DataFrame
    """Each row has a `record`, and then the columns of one of its labels."""
    always_listed: pl.DataFrame | None
    """These labels are listed even if no problem has them."""
    among_errors: bool = True


def has_lists(gold: Tables) -> bool:
    """A frame of problems comes without their secondary categories and tags."""
    return gold.has_table("tags")


def _list_table(gold: Tables, name: str) -> pl.LazyFrame:
    if gold.is_from_frame:
        raise UsageError(f"this needs the {name} table: pass the dataset, and narrow it with where()")
    return gold.scan(name)


def _secondary(gold: Tables) -> pl.DataFrame:
    return eager(_list_table(gold, "secondary_categories").select("record", "category")).unique()


def counts(gold: Tables, by: By = None) -> pl.DataFrame:
    gold = with_a_row_for_each_value(gold, by)
    keys = Keys.of(by, gold)
    problems = eager(keys.added_to(gold.scan("problems")))
    values = {"problems": sums.one(), "errors": _HAS_ERROR, "clean": ~_HAS_ERROR}
    return keys.labelled(sums.total([sums.of_part(problems, keys.names, values)], keys.names))


def labels(gold: Tables, view: str) -> pl.DataFrame:
    """Give each question of a view, with the answer that is `expected`."""
    problems = gold.scan("problems")
    if view == "binary":
        return eager(problems.select("record", "id", "source", expected="expected_verdict"))
    if view != "category":
        raise UsageError(f"unknown view {view!r}; use binary or category")
    cells = _crossed(eager(problems.select("record", "id", "source", "error_primary")), _categories())
    is_primary = pl.col("category").eq_missing(pl.col("error_primary"))
    expected = pl.when(is_primary).then(pl.lit("YES")).otherwise(pl.lit("NO"))
    cells = cells.with_columns(expected=expected).drop("error_primary")
    if not has_lists(gold):
        return cells.with_columns(is_secondary=pl.lit(None, BOOL))
    secondary = _secondary(gold).with_columns(is_secondary=True)
    cells = cells.join(secondary, on=["record", "category"], how="left", maintain_order="left")
    return cells.with_columns(pl.col("is_secondary").fill_null(False))


def confusion(pairs: pl.DataFrame) -> pl.DataFrame:
    """Count `problems` for each pair of labels in two columns. The second may hold other values too."""
    down, across = pairs.columns
    known = [*CATEGORIES, CLEAN]
    others = sorted(set(pairs[across].unique()) - set(known))
    every_pair = _crossed(pl.DataFrame({down: known}), pl.DataFrame({across: known + others}))
    counts = pairs.group_by(down, across).agg(problems=pl.len().cast(INT))
    return every_pair.join(counts, on=[down, across], how="left", maintain_order="left").fill_null(0)


def breakdown(gold: Tables, by: By = None, of: str = "primary") -> pl.DataFrame:
    rows, always_listed, among_errors = _subject(gold, of)
    gold = with_a_row_for_each_value(gold, by)
    keys = Keys.of(by, gold)
    label = rows.columns[1:]
    group = ["_all", *keys.names]  # The constant makes one group where there are no keys.
    problems = keys.added_to(gold.scan("problems"))
    is_counted = _HAS_ERROR | (not among_errors)
    groups = eager(problems.select("record", *keys.names, _all=True, is_counted=is_counted))
    totals = groups.group_by(group).agg(total=pl.sum("is_counted").cast(INT)).sort(group, nulls_last=True)
    labelled = rows.unique().join(groups.filter("is_counted"), on="record")
    counts = labelled.group_by(*group, *label).agg(problems=pl.len().cast(INT))
    if always_listed is None:
        place = pl.col("category").replace_strict(CATEGORIES, range(len(CATEGORIES)), default=None)
        order = [*group, place] if "category" in label else group
        frame = counts.join(totals, on=group, nulls_equal=True)
        frame = frame.sort(*order, -pl.col("problems"), "tag", nulls_last=True)
    else:
        frame = _crossed(totals, always_listed)
        frame = frame.join(counts, on=group + label, how="left", nulls_equal=True, maintain_order="left")
    frame = frame.with_columns(pl.col("problems").fill_null(0))
    frame = frame.with_columns(share=sums.ratio("problems", "total"))
    low, high = intervals.wilson(pl.col("share"), pl.col("total"))
    share_of = "problems with an error" if among_errors else "all problems"
    if keys.names:
        share_of += " in the group"
    frame = frame.select(*keys.names, *label, "problems", "total", "share", share_low=low, share_high=high)
    return keys.labelled(frame.with_columns(share_of=pl.lit(share_of)))


def _subject(gold: Tables, of: str) -> _Subject:
    problems = gold.scan("problems")
    primary = problems.select("record", category="error_primary").drop_nulls()
    match of:
        case "verdict":
            rows = eager(problems.select("record", verdict="expected_verdict"))
            return _Subject(rows, pl.DataFrame({"verdict": VERDICTS}), among_errors=False)
        case "primary":
            return _Subject(eager(primary), _categories())
        case "secondary":
            return _Subject(_secondary(gold), _categories())
        case "primary_or_secondary":
            return _Subject(pl.concat([eager(primary), _secondary(gold)]), _categories())
        case "cooccurrence":
            pairs = eager(primary).join(_secondary(gold), on="record")
            names = {"category": "primary_category", "category_right": "secondary_category"}
            return _Subject(pairs.rename(names), _crossed(_categories(), _categories()).rename(names))
        case "detail_tag":
            tags = _list_table(gold, "tags").filter(kind="detail")
            return _Subject(eager(tags.select("record", "category", "tag")), None)
        case "meta_tag":
            tags = _list_table(gold, "tags").filter(kind="meta")
            return _Subject(eager(tags.select("record", "tag")), None, among_errors=False)
    known = "verdict, primary, secondary, primary_or_secondary, cooccurrence, detail_tag, meta_tag"
    raise UsageError(f"cannot break down {of!r}; use one of {known}")


def _categories() -> pl.DataFrame:
    return pl.DataFrame({"category": CATEGORIES})


def _crossed(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
    return left.join(right, how="cross", maintain_order="left_right")
