"""Builds what `by=` adds to a report: a table of the groups, and their charts and leader."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from jsonl_analytics.core.capabilities import UserDefined
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.glossary import Term
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query.grouping import By, Keys, listed
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.chart_frames import estimates
from jsonl_analytics.reporting.model import Chart, ReportTable, Section
from jsonl_analytics.reporting.prose import Estimate, leader
from jsonl_analytics.reporting.tables import MANY_ROWS

_MEANS_ABREAST, _MOST_CHARTED_GROUPS = 3, 30


def tables_by(
    tables: Tables,
    by: By,
    has_text: bool,
    measure: Callable[[Tables, By], pl.DataFrame],
    shown: Sequence[str],
) -> list[ReportTable]:
    """Give the table of the groups that `measure` works out, or no table if the user asked for none."""
    return [] if by is None else [grouped_table(tables, by, has_text, measure(tables, by), shown)]


def grouped_table(
    tables: Tables, by: By, has_text: bool, frame: pl.DataFrame, shown: Sequence[str]
) -> ReportTable:
    """Show the keys, with which `frame` starts, and those of the `shown` columns that it has."""
    keys = Keys.of(by, tables, tables.format.aliases)
    if not has_text and not keys.columns.isdisjoint(_private_columns(tables.format)):
        raise UsageError("grouping by users or their text would show them; leave out --by or --no-text")
    names = [key if isinstance(key, str) else key.meta.output_name() for key in listed(by)]
    # A key that is also a metric has another name in the frame.
    key_columns = frame.columns[: len(keys.labels)]
    columns = [name for name in dict.fromkeys([*key_columns, *shown]) if name in frame]
    name, title = f"by_{'_'.join(names)}", f"By {' and '.join(names)}"
    return ReportTable(name, title, frame, columns=columns, rows=MANY_ROWS, keys=key_columns)


def _private_columns(format: Format) -> set[str]:
    """Name the columns of the main table by which a report for sharing cannot be grouped."""
    if isinstance(format, UserDefined):
        return set()  # Only the user knows which are private, so a key that they group by is shown.
    columns = format.tables[format.main].columns.items()
    private = {name for name, column in columns if column.is_text or column.is_identity or column.is_digest}
    return private - format.added_columns.keys()


def add_group_means(
    section: Section, table: ReportTable, count_column: str, bounds: Mapping[str, tuple[str, str]]
) -> None:
    """Add a grouped table of means to a section of one entry, a few means abreast, with a chart of each.

    `bounds` names each mean's column, and the two columns of its interval.
    """
    # For people the means are numbered, so that no name of the user's is taken for one of ours.
    terms: dict[str, Term] = {}
    renamed: dict[str, str] = {}
    for at, (name, (low, high)) in enumerate(bounds.items()):
        terms[f"mean {at}"] = section.terms[name]
        renamed |= {f"mean {at}": name, f"mean {at}_low": low, f"mean {at}_high": high}
    section.terms.update(terms)
    numbered = replace(table, frame=table.frame.select(*table.keys, count_column, **renamed))

    pieces = []
    for at in range(0, max(len(terms), 1), _MEANS_ABREAST):
        columns = [*table.keys, count_column, *list(terms)[at : at + _MEANS_ABREAST]]
        title = f"{table.title}, continued" if at else table.title
        pieces.append(replace(numbered, title=title, columns=columns))
    section.entries[0].tables.append(replace(table, pieces=pieces))
    if table.frame.height <= _MOST_CHARTED_GROUPS:
        section.charts += _mean_charts(numbered, terms)


def _mean_charts(table: ReportTable, terms: Mapping[str, Term]) -> Iterator[Chart]:
    labels = [pl.col(name).cast(pl.String).fill_null("(none)") for name in table.keys]
    for name, term in terms.items():
        yield Chart(
            f"{term.label} by group",
            f"{term.label} by {' and '.join(table.keys)}",
            "intervals",
            estimates(table.frame, pl.concat_str(labels, separator=", "), name).drop_nulls("value"),
            "With 95% intervals.",
            value_title="share that is true" if term.kind == "rate" else "mean",
            is_share=term.kind == "rate",
        )


def leading_group(
    table: ReportTable, metric: str, bounds: tuple[str, str], term: Term, direction: int
) -> list[str]:
    """Say which group is ahead, if at least two have the metric."""
    by_name = {}
    for *labels, value, low, high in (
        table.frame.drop_nulls(metric).select(*table.keys, metric, *bounds).rows()
    ):
        name = " and ".join("(none)" if label is None else spelt(label) for label in labels)
        by_name[name] = Estimate(value, low, high)
    if len(by_name) < 2:
        return []
    return [f"By {' and '.join(table.keys)}: {leader(by_name, term, direction)}"]
