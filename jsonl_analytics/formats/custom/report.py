"""Builds the report of any records: means, groups and a profile of each column."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from jsonl_analytics.core.declarations import FLOAT, INT, STRING, TIME, Table
from jsonl_analytics.core.glossary import Glossary, Term
from jsonl_analytics.core.quality import quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.custom import profile
from jsonl_analytics.formats.custom.layout import MAIN, OUR_NAMES, place_columns
from jsonl_analytics.formats.custom.means import (
    bound_names,
    caveats_on,
    fields_without_a_mean,
    in_order_of_interest,
    is_identifier,
    label_of,
    main_columns,
    means,
    sounds_like_a_cost,
    terms_of,
)
from jsonl_analytics.formats.custom.profile import Summary
from jsonl_analytics.query.grouping import By
from jsonl_analytics.reporting.cells import spelt
from jsonl_analytics.reporting.grouped_table import grouped_table
from jsonl_analytics.reporting.model import Chart, Entry, MarkedText, MarkedWord, ReportTable, Section
from jsonl_analytics.reporting.prose import Estimate, leader, percent, with_interval
from jsonl_analytics.wording import counted, shortened, visible


def of_records(entry: Entry, metrics: list[str], terms: Glossary, summaries: list[Summary]) -> str:
    """`metrics` come in order of interest."""
    records = counted(entry.metrics["records"], "record")
    present = {own.name: own.present for own in summaries if own.table == MAIN}
    clauses = []
    for name in metrics[:2]:
        term = terms[name]
        verb = "is true in" if term.kind == "rate" else "averages"
        clause = f"{term.label} {verb} {with_interval(entry.estimate(name), term)}"
        if present[name] < entry.metrics["records"]:
            clause += f" {'of' if term.kind == 'rate' else 'over'} the {present[name]:,} that have it"
        clauses.append(clause)
    if clauses:
        return f"In {records}, {' and '.join(clauses)}."
    start = f"There is no number or boolean to average in {records} of {counted(len(summaries), 'column')}"
    for own in summaries:
        if own.table == MAIN and own.commonest and 1 < own.distinct <= own.present / 2:
            value, count = own.commonest[0]
            label, share = label_of(own.name, own.column), percent(count, own.present)
            return f'{start}; the commonest {label} is "{shortened(value, 40)}", in {share}.'
    return f"{start}."


def of_groups(
    groups: pl.DataFrame, keys: list[str], metric: str, bounds: tuple[str, str], term: Term
) -> list[str]:
    by_name = {}
    for *labels, value, low, high in groups.drop_nulls(metric).select(*keys, metric, *bounds).rows():
        name = " and ".join("(none)" if label is None else spelt(label) for label in labels)
        by_name[name] = Estimate(value, low, high)
    if len(by_name) < 2:
        return []
    return [f"By {' and '.join(keys)}: {leader(by_name, term, -1 if sounds_like_a_cost(metric) else 1)}"]


_BINS, _TELLING_SHARE = 20, 0.2
_TIME_BIN_WIDTHS = (1e6, 1e7, 6e7, 3e8, 9e8, 3.6e9, 1.08e10, 2.16e10, 8.64e10, 6.048e11)
"""In microseconds, from a second to a week."""


def column_chart(own: Summary) -> Chart:
    name, title = f"{own.table}.{own.name}", label_of(own.name, own.column)
    rows = "records" if own.table == MAIN else "items"
    if _is_told_by_its_commonest(own):
        bars = pl.DataFrame(own.commonest, {"key": pl.String, "value": INT}, orient="row")
        # Long values are cut short, and may then be the same.
        nth = pl.int_range(1, pl.len() + 1).over("key")
        bars = bars.with_columns(key=pl.when(nth > 1).then(pl.format("{} ({})", "key", nth)).otherwise("key"))
        if own.column.dtype.is_numeric():
            bars = bars.sort(pl.col("key").cast(FLOAT))
        note = f"The commonest of {counted(own.distinct, 'value')}." if bars.height < own.distinct else ""
        return Chart(name, title, "bars", bars, note, value_title=rows)
    note = f"From a sample of {counted(len(own.sample), 'value')}." if own.is_sampled else ""
    unit = {STRING: "length in characters", TIME: "UTC"}.get(own.column.dtype, "")
    bins = _histogram(own.sample)
    return Chart(
        name, title, "histogram", bins, note, key_title=unit, value_title=f"share of {rows}", is_share=True
    )


def _is_told_by_its_commonest(own: Summary) -> bool:
    covered = sum(count for _, count in own.commonest)
    return covered == own.present or (own.is_string and covered >= _TELLING_SHARE * own.present)


def _histogram(values: pl.Series) -> pl.DataFrame:
    """`key` and `end` bound each bin."""
    is_time = values.dtype.is_temporal()
    numbers = (values.cast(TIME).cast(INT) if is_time else values).cast(FLOAT)
    numbers = numbers.filter(numbers.is_finite())
    if not len(numbers):
        return pl.DataFrame()
    least, most = numbers.sort().gather([0, -1])
    width = _round_width(most / _BINS - least / _BINS, is_time)
    if values.dtype.is_integer():
        width = max(width, 1)
    # The small steps keep 0.3 out of the bin that ends there, and a top score of 1 in the bin that does.
    indices = (numbers / width + 1e-9).floor().alias("bin")
    if values.dtype.is_float() and least < most:
        indices = indices.clip(upper_bound=math.floor(most / width - 1e-9))
    bins = indices.value_counts(normalize=True, name="value").sort("bin")
    bins = bins.select("value", key=pl.col("bin") * width, end=(pl.col("bin") + 1) * width)
    return bins.with_columns(pl.col("key", "end").cast(INT).cast(TIME)) if is_time else bins


def _round_width(least: float, is_time: bool) -> float:
    if is_time and least <= _TIME_BIN_WIDTHS[-1]:
        return next(width for width in _TIME_BIN_WIDTHS if width >= least)
    if least < 1e-300:
        return 1
    power = 10.0 ** math.floor(math.log10(least))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= least * 0.999)


def group_charts(groups: pl.DataFrame, keys: list[str], terms: dict[str, Term]) -> Iterator[Chart]:
    """`groups` has `NAME`, `NAME_low` and `NAME_high` for each of `terms`."""
    key = pl.concat_str((pl.col(name).cast(pl.String).fill_null("(none)") for name in keys), separator=", ")
    for name, term in terms.items():
        frame = groups.select(key=key, value=name, low=f"{name}_low", high=f"{name}_high").drop_nulls("value")
        is_share = term.kind == "rate"
        yield Chart(
            f"{term.label} by group",
            f"{term.label} by {' and '.join(keys)}",
            "intervals",
            frame,
            "With 95% intervals.",
            value_title="share that is true" if is_share else "mean",
            is_share=is_share,
        )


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
    found.summary = [of_records(entry, interesting, terms, summaries)]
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
    found.charts += map(column_chart, _main_chart_first(charted, interesting))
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
        found.summary += of_groups(groups, keys, lead, bound_names(lead, columns), terms["mean 0"])

    pieces = []
    for at in range(0, max(len(terms), 1), _MEANS_ABREAST):
        some = [*keys, "records", *list(terms)[at : at + _MEANS_ABREAST]]
        title = f"{table.title}, continued" if at else table.title
        pieces.append(replace(table, title=title, frame=numbered, columns=some))
    found.entries[0].tables.append(replace(table, pieces=pieces))
    if groups.height <= _MOST_CHARTED_GROUPS:
        found.charts += group_charts(numbered, keys, terms)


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


_LONGEST_VALUE = 2000


def listing(tables: Tables, limit: int | None) -> MarkedText:
    format = tables.format
    records = tables.scan(format.main).slice(0, limit).collect()
    words: dict[int, list[MarkedWord]] = {record: [] for record in records["record"]}
    for name, table in format.tables.items():
        if table.is_optional or not tables.has_table(name):
            continue
        rows = tables.scan(name).filter(pl.col("record").is_in(records["record"].implode()))
        for row in rows.collect().iter_rows(named=True):
            words[row["record"]] += _lines(row, name, table)
    places = records.select("record", "file", "line").iter_rows()
    return MarkedText([], [(visible(f"{file}:{line}"), words[record]) for record, file, line in places])


def _lines(row: dict[str, Any], table_name: str, table: Table) -> Iterator[MarkedWord]:
    for name, value in row.items():
        if name not in place_columns(table_name) and value is not None:
            path = table.columns[name].path or name
            if table_name != MAIN:
                position = f"[{row['position']}]"
                path = f"extra in {table_name}{position}" if name == "extra" else path.replace("[]", position)
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield MarkedWord("\n", visible(f"{path}:"), "label")
            yield MarkedWord(" ", shortened(text, _LONGEST_VALUE), "plain")
