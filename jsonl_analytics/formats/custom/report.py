"""The report of any records: means, groups and a profile of each column."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from jsonl_analytics.formats.custom import charts, summary
from jsonl_analytics.formats.custom.analysis import profile
from jsonl_analytics.formats.custom.analysis.columns import (
    in_order_of_interest,
    is_identifier,
    label_of,
    main_columns,
    terms_of,
)
from jsonl_analytics.formats.custom.analysis.means import bound_names, means
from jsonl_analytics.formats.custom.analysis.summaries import Summary
from jsonl_analytics.formats.custom.analysis.unmeasured import caveats_on, fields_without_a_mean
from jsonl_analytics.formats.custom.layout import MAIN, OUR_NAMES
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.glossary import Term
from jsonl_analytics.reporting.model import Entry, ReportTable, Section
from jsonl_analytics.stats.grouped_table import grouped_table
from jsonl_analytics.tables.format import By
from jsonl_analytics.tables.quality import quality
from jsonl_analytics.tables.tables import Tables
from jsonl_analytics.wording import shortened

MOST_SHOWN_MEANS, _MOST_SHOWN_COLUMNS = 30, 100
_MOST_FIGURES = 4
_MEANS_ABREAST, _MOST_CHARTED_GROUPS, _MOST_IN_BRIEF = 3, 30, 20
_INTERVALS = (
    "Means leave out nulls. In brackets: 95% intervals (Student's t, or Wilson's for true and false), "
    "which take the rows as independent."
)


def section(tables: Tables, by: By, has_text: bool) -> Section:
    columns, terms = main_columns(tables), terms_of(tables)
    overall = means(tables, None, {}).row(0, named=True)
    entry = Entry(tables.name, {name: overall[name] for name in terms}, quality=quality(tables, has_text))
    names = [name for name in terms if name != "records"]
    for name in names:
        ends = [overall[end] for end in bound_names(name, columns)]
        if None not in ends:
            entry.intervals[name] = ends

    telling = [name for name in names if overall[name] is not None and not is_identifier(name, columns[name])]
    shown, summaries = telling[:MOST_SHOWN_MEANS], profile.all_summaries(tables, has_text)
    without_a_mean = fields_without_a_mean(tables, has_text)
    found = Section(tables.format.title, [entry], ["records", *shown], terms)
    found.quality = [entry.quality] if entry.quality else []
    interesting = in_order_of_interest(shown)
    found.summary = [summary.of_records(entry, interesting, terms, summaries)]
    found.key_metrics = ["records", *interesting]
    found.notes, found.caveats = (
        list(_notes(tables, telling, summaries)),
        [*_caveats(summaries, interesting[:_MOST_FIGURES]), *caveats_on(without_a_mean)],
    )
    if by is not None:
        _add_groups(found, tables, by, interesting)
    entry.tables.append(
        replace(_profile_table(summaries), is_main=by is None and len(summaries) <= _MOST_IN_BRIEF)
    )
    charted = [own for own in summaries[:_MOST_SHOWN_COLUMNS] if own.present]
    found.charts += map(charts.column_chart, _main_chart_first(charted, interesting))
    return found


def _main_chart_first(summaries: list[Summary], metrics: list[str]) -> list[Summary]:
    if metrics:
        first = [own for own in summaries if own.table == MAIN and own.name == metrics[0]]
    else:
        first = [own for own in summaries if own.distinct <= own.present / 2][:1]  # Its values recur.
    return first + [own for own in summaries if not any(own is main for main in first)]


def _caveats(summaries: list[Summary], metrics: list[str]) -> Iterator[str]:
    sparse = [
        own for own in summaries if own.table == MAIN and own.name in metrics and own.present < own.rows
    ]
    if sparse:
        counts = ", ".join(
            f"{label_of(own.name, own.column)} in {own.rows - own.present:,}" for own in sparse
        )
        yield f"Means leave out nulls, which may fall unevenly in groups: {counts} of {sparse[0].rows:,}."


def _notes(tables: Tables, metrics: list[str], summaries: list[Summary]) -> Iterator[str]:
    if metrics:
        yield _INTERVALS
    if len(metrics) > MOST_SHOWN_MEANS:
        yield f"These are the first {MOST_SHOWN_MEANS} of {len(metrics):,} means; JSON has them all."
    if len(summaries) > _MOST_SHOWN_COLUMNS:
        yield f"Only the first {_MOST_SHOWN_COLUMNS} of {len(summaries):,} columns are shown and charted."
    for name, column in main_columns(tables).items():
        if column.path in OUR_NAMES:
            yield f'The key "{column.path}" is the column {name} in SQL and in JSON, as that name is taken.'


def _add_groups(found: Section, tables: Tables, by: By, shown: list[str]) -> None:
    groups = means(tables, by, tables.format.aliases)
    table = grouped_table(tables, by, True, groups, ())
    keys, columns = list(table.keys), main_columns(tables)

    # For people the means are numbered, so that no name of the user's is taken for one of ours.
    terms: dict[str, Term] = {}
    values: dict[str, str] = {}
    for at, name in enumerate(name for name in shown if name in groups and name not in keys):
        low, high = bound_names(name, columns)
        terms[f"mean {at}"] = found.terms[name]
        values |= {f"mean {at}": name, f"mean {at}_low": low, f"mean {at}_high": high}
    found.terms.update(terms)
    numbered = groups.select(*keys, "records", **values)

    if terms:
        lead = values["mean 0"]
        found.summary += summary.of_groups(groups, keys, lead, bound_names(lead, columns), terms["mean 0"])

    pieces = []
    for at in range(0, max(len(terms), 1), _MEANS_ABREAST):
        some = [*keys, "records", *list(terms)[at : at + _MEANS_ABREAST]]
        title = f"{table.title}, continued" if at else table.title
        pieces.append(replace(table, title=title, frame=numbered, columns=some))
    found.entries[0].tables.append(replace(table, pieces=pieces))
    if groups.height <= _MOST_CHARTED_GROUPS:
        found.charts += charts.group_charts(numbered, keys, terms)


def _profile_table(summaries: list[Summary]) -> ReportTable:
    frame = profile.profile(summaries)
    headings = ["Column", "Type", "Present", "Distinct", "Range and quartiles, or commonest"]
    rows = [_for_people(own, row) for own, row in zip(summaries, frame.to_dicts(), strict=True)]
    shown = pl.DataFrame(rows, dict.fromkeys(headings, pl.String), orient="row")
    note = "≈ marks an estimate." if frame["approximate"].count() else ""
    return ReportTable("columns", "Columns", frame, note, rows=_MOST_SHOWN_COLUMNS, shown=shown)


def _for_people(own: Summary, row: dict[str, Any]) -> list[str | None]:
    label = label_of(own.name, own.column)
    if own.name == "extra" and own.table != MAIN:
        label = f"extra in {own.table}"
    distinct = _marked(own, "distinct values", f"{own.distinct:,}")
    return [label, row["type"], _share(own.present, own.rows), distinct, _values(own, row)]


def _marked(own: Summary, figure: str, text: str) -> str:
    return f"≈ {text}" if figure in profile.approximate_figures(own) else text


def _values(own: Summary, row: dict[str, Any]) -> str | None:
    if row["median"] is not None:
        quartiles = _marked(own, "quartiles", " / ".join(_number(row[name]) for name in profile.QUARTILES))
        return f"{_number(own.least)} to {_number(own.most)} ({quartiles})"
    if row["earliest"]:
        return f"{spelt(own.least)} to {spelt(own.most)}"
    if not own.commonest:
        return None
    shown = (f"{shortened(value, 16) or '(empty)'} ({count:,})" for value, count in own.commonest[:3])
    return _marked(own, "choice of commonest values", ", ".join(shown)) + (", …" if own.distinct > 3 else "")


def _number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _share(some: int, rows: int) -> str | None:
    """Never rounded to none or all."""
    if not rows:
        return None
    text = f"{some / rows:.0%}"
    if text == "100%" and some < rows:
        return ">99%"
    return "<1%" if text == "0%" and some else text
