"""Builds the common tables of a report, and the one that `by=` adds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from jsonl_analytics.core.capabilities import UserDefined
from jsonl_analytics.core.declarations import Term
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query.grouping import By, Keys, listed
from jsonl_analytics.query.lists import with_a_row_for_each_value
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.charts import estimates
from jsonl_analytics.reporting.model import Chart, CrossTable, ReportTable, Section
from jsonl_analytics.reporting.prose import Estimate, leader

EXAMPLE_ROWS, MANY_ROWS = 10, 50
_ROWS_BY_PERIOD = {"day": 31, "hour": 24}


def share_table(name: str, title: str, counts: pl.DataFrame, *remarks: str) -> ReportTable:
    """Show counts with their `share`. The note gives the `total`, which counts what `share_of` names."""
    note = ""
    if counts.height:
        whole = f"{counts['total'][0]:,} {counts['share_of'][0].removeprefix('all ')}"
        note = " ".join([f"Shares are of the {whole}.", *remarks])
    columns = counts.drop("total", "share_of", "share_low", "share_high", strict=False).columns
    return ReportTable(name, title, counts, note, columns)


def period_table(period: str, frame: pl.DataFrame, metrics: Sequence[str], zone: str) -> ReportTable:
    """Show the metrics of each `day` or each `hour`."""
    table = ReportTable(f"by_{period}", f"By {period}", frame, f"In {zone}.", (period, *metrics))
    return replace(table, rows=_ROWS_BY_PERIOD[period], is_detail=period == "hour")


def example_table(
    name: str, title: str, frame: pl.DataFrame, columns: Sequence[str] = (), note: str = ""
) -> ReportTable:
    """Show the first few rows of a list, in those of the columns that the frame has."""
    shown = [column for column in columns if column in frame]
    return ReportTable(name, title, frame, note, shown, rows=EXAMPLE_ROWS)


def shown_as(table: ReportTable, frame: pl.DataFrame) -> ReportTable:
    """Show people another frame, while JSON keeps the table's."""
    return replace(table, pieces=[replace(table, frame=frame)])


def crossed(table: ReportTable, cells: pl.DataFrame) -> ReportTable:
    """Show a table as a cross table. The three columns of `cells` go down, across and inside."""
    down, across, inside = cells.columns
    # A heading across must differ from the one in the corner.
    frame = cells.with_columns(pl.col(across).replace(down, f"{down} "))
    frame = frame.pivot(across, index=down, values=inside)
    return replace(table, pieces=[CrossTable("", table.title, frame, table.note, is_main=table.is_main)])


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
    keys = Keys.of(by, with_a_row_for_each_value(tables, by))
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
