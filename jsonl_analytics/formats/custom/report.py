"""Declares the report of any records, with their means, groups and columns, and lists records for `show`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from jsonl_analytics.core.declarations import STRING, TIME, Glossary, Table
from jsonl_analytics.core.quality import quality
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.custom import profile
from jsonl_analytics.formats.custom.layout import MAIN, OUR_NAMES, place_columns
from jsonl_analytics.formats.custom.means import (
    bound_names,
    caveats_on_repeats,
    main_columns,
    means,
    metrics_of,
    name_of_items,
    terms_of,
)
from jsonl_analytics.formats.custom.name_hints import (
    in_order_of_interest,
    is_bookkeeping,
    label_of,
    sounds_like_a_cost,
)
from jsonl_analytics.formats.custom.profile import Summary
from jsonl_analytics.formats.custom.unmeasured import (
    caveats_on,
    fields_without_a_mean,
    with_mixed_fields_as_numbers,
)
from jsonl_analytics.query.averaging import Averaging, key_columns
from jsonl_analytics.query.grouping import By
from jsonl_analytics.query.lists import caveats_on_lists
from jsonl_analytics.reporting.cells import brief_number, brief_percent, spelt
from jsonl_analytics.reporting.charts import histogram, share_chart, value_bars
from jsonl_analytics.reporting.model import Chart, Entry, MarkedText, MarkedWord, ReportTable, Section
from jsonl_analytics.reporting.prose import percent
from jsonl_analytics.reporting.tables import add_group_means, grouped_table, leading_group, shown_as
from jsonl_analytics.wording import counted, first_few, shortened, visible

_MOST_SHOWN_MEANS, _MOST_SHOWN_COLUMNS = 30, 100
_MOST_FIGURES, _MOST_COLUMNS_IN_BRIEF, _LONGEST_VALUE = 4, 20, 2000
_HEADINGS = ("Column", "Type", "Present", "Distinct", "Range and quartiles, or commonest")
# Text is charted by its commonest values if they cover this share of it, and otherwise by its length.
_TELLING_SHARE = 0.2


def section(as_read: Tables, by: By, has_text: bool) -> Section:
    tables = with_mixed_fields_as_numbers(as_read)
    averaging, columns, metrics = Averaging.of(tables), main_columns(tables), metrics_of(tables)
    terms, overall = terms_of(tables, metrics), means(tables, None, metrics).row(0, named=True)
    bounds = {metric.name: bound_names(metric.name, columns) for metric in metrics}
    # A column of the user's may end in `_low`, so the intervals cannot be found by their names.
    entry = Entry(tables.name, {name: overall[name] for name in terms}, quality=quality(tables, has_text))
    for name, (low, high) in bounds.items():
        if overall[low] is not None and overall[high] is not None:
            entry.intervals[name] = [overall[low], overall[high]]

    keys = key_columns(tables, averaging.item, "--item")
    telling = [
        name
        for name, column, _ in metrics
        if entry.has(name)
        and column not in keys
        and not is_bookkeeping(column, columns[column], overall[name])
    ]
    shown, counts = telling[:_MOST_SHOWN_MEANS], [name for name in terms if name not in bounds]
    by_interest = in_order_of_interest(shown)
    summaries = profile.all_summaries(as_read, has_text)
    section = Section(
        tables.format.title,
        [entry],
        [*counts, *shown],
        terms,
        key_metrics=[counts[-1], *by_interest],
        summary=[_of_records(entry, by_interest, terms, summaries, tables)],
        notes=list(_notes(tables, telling, summaries)),
    )
    if shown:
        without_interval = [terms[name].label for name in shown if name not in entry.intervals]
        section.caveats += [*_on_averaging(averaging, without_interval), *caveats_on_repeats(tables)]
    section.caveats += _null_caveats(summaries, by_interest[:_MOST_FIGURES])
    section.caveats += caveats_on(fields_without_a_mean(tables, has_text))
    if by is not None:
        table = grouped_table(tables, by, True, means(tables, by, metrics), ())
        section.caveats += caveats_on_lists(tables, by, "record")
        _add_groups(section, table, counts[-1], {name: bounds[name] for name in by_interest}, averaging)
    entry.tables.append(_column_table(summaries, by is None and len(summaries) <= _MOST_COLUMNS_IN_BRIEF))
    section.charts += _column_charts(summaries, next(iter(by_interest), None))
    return section


def _add_groups(
    section: Section, table: ReportTable, count: str, bounds: dict[str, tuple[str, str]], averaging: Averaging
) -> None:
    bounds = {name: ends for name, ends in bounds.items() if name in table.frame and name not in table.keys}
    if not averaging.macro:
        table = replace(
            table, note=f"In the overall means, each {averaging.unit} counts once, and not each group."
        )
    add_group_means(section, table, count, bounds)
    if bounds:
        lead = next(iter(bounds))
        direction = -1 if sounds_like_a_cost(lead) else 1
        section.summary += leading_group(table, lead, bounds[lead], section.terms[lead], direction)
    for name in bounds:
        groups = table.frame.select(value=name, count=count)
        overall, label = section.entries[0].metrics[name], section.terms[name].label
        section.caveats += averaging.disagreement(f"mean of {label}", overall, groups, table.keys)


def _on_averaging(averaging: Averaging, without_interval: list[str]) -> Iterator[str]:
    if not averaging.is_plain:
        yield averaging.in_words()
    if averaging.macro and without_interval:
        cause = f"some {averaging.macro} has only one {averaging.unit}"
        yield f"There is no interval for {first_few(without_interval)}, as {cause}."


def _of_records(
    entry: Entry, metrics: list[str], terms: Glossary, summaries: list[Summary], tables: Tables
) -> str:
    """Sum up the first two metrics, or else the commonest value of a column whose values recur."""
    averaging, records = Averaging.of(tables), counted(entry.metrics["records"], "record")
    columns = {summary.name: summary for summary in summaries if summary.table == MAIN}
    clauses = []
    for name in metrics[:2]:
        is_a_share = terms[name].kind == "rate" and averaging.is_plain
        verb, preposition = ("is true in", "of") if is_a_share else ("averages", "over")
        clause = f"{terms[name].label} {verb} {entry.in_words(name, terms)}"
        if name in columns and columns[name].present < entry.metrics["records"] and not averaging.item:
            clause += f" {preposition} the {spelt(columns[name].present)} that have it"
        clauses.append(clause)
    if clauses:
        if averaging.item:
            records = f"{counted(entry.metrics[name_of_items(tables)], 'item')} ({records})"
        macro = f", with each {averaging.macro} counting once" if averaging.macro else ""
        return f"In {records}{macro}, {' and '.join(clauses)}."
    start = f"There is no number or boolean to average in {records} of {counted(len(summaries), 'column')}"
    for name, summary in columns.items():
        if summary.commonest and 1 < summary.distinct <= summary.present / 2:
            value, count = summary.commonest[0]
            label, share = label_of(name, summary.column), percent(count, summary.present)
            return f'{start}; the commonest {label} is "{shortened(value, 40)}", in {share}.'
    return f"{start}."


def _null_caveats(summaries: list[Summary], metrics: list[str]) -> Iterator[str]:
    of_metrics = [summary for summary in summaries if summary.table == MAIN and summary.name in metrics]
    counts = ", ".join(
        f"{label_of(summary.name, summary.column)} in {spelt(summary.rows - summary.present)}"
        for summary in of_metrics
        if summary.present < summary.rows
    )
    if counts:
        total = spelt(of_metrics[0].rows)
        yield f"Means leave out nulls, which may fall unevenly in groups: {counts} of {total}."


def _notes(tables: Tables, metrics: list[str], summaries: list[Summary]) -> Iterator[str]:
    if metrics:
        averaging = Averaging.of(tables)
        if averaging.is_plain:  # Otherwise the opening says it.
            yield averaging.in_words()
        method = "Welch's t" if averaging.macro else "Student's t, or Wilson's for zeros and ones"
        yield (
            f"Means leave out nulls. In brackets: 95% intervals ({method}), "
            f"which take the {averaging.unit}s as independent."
        )
    if len(metrics) > _MOST_SHOWN_MEANS:
        yield f"These are the first {_MOST_SHOWN_MEANS} of {len(metrics):,} means; JSON has them all."
    if len(summaries) > _MOST_SHOWN_COLUMNS:
        columns = counted(len(summaries), "column")
        yield f"Only the first {_MOST_SHOWN_COLUMNS} of {columns} are shown and charted."
    for name, column in main_columns(tables).items():
        if column.path in OUR_NAMES:
            yield f'The key "{column.path}" is the column {name} in SQL and in JSON, as that name is taken.'


def _column_table(summaries: list[Summary], is_main: bool) -> ReportTable:
    frame = profile.profile(summaries)
    note = "≈ marks an estimate." if frame["approximate"].count() else ""
    table = ReportTable("columns", "Columns", frame, note, rows=_MOST_SHOWN_COLUMNS, is_main=is_main)
    rows = list(map(_row_for_people, summaries, frame.to_dicts()))
    return shown_as(table, pl.DataFrame(rows, dict.fromkeys(_HEADINGS, pl.String), orient="row"))


def _row_for_people(summary: Summary, row: dict[str, Any]) -> list[str | None]:
    label = label_of(summary.name, summary.column)
    if summary.name == "extra" and summary.table != MAIN:
        label = f"extra in {summary.table}"
    present = brief_percent(summary.present, summary.rows) if summary.rows else None
    distinct = _marked(summary, "distinct values", spelt(summary.distinct))
    return [label, row["type"], present, distinct, _values(summary, row)]


def _values(summary: Summary, row: dict[str, Any]) -> str | None:
    if row["median"] is not None:
        numbers = " / ".join(brief_number(row[name]) for name in profile.QUARTILES)
        quartiles = _marked(summary, "quartiles", numbers)
        return f"{brief_number(summary.least)} to {brief_number(summary.most)} ({quartiles})"
    if row["earliest"]:
        return f"{spelt(summary.least)} to {spelt(summary.most)}"
    if not summary.commonest:
        return None
    shown = (
        f"{shortened(value, 16) or '(empty)'} ({spelt(count)})" for value, count in summary.commonest[:3]
    )
    more = ", …" if summary.distinct > 3 else ""
    return _marked(summary, "choice of commonest values", ", ".join(shown)) + more


def _marked(summary: Summary, figure: str, text: str) -> str:
    return f"≈ {text}" if figure in profile.approximate_figures(summary) else text


def _column_charts(summaries: list[Summary], lead: str | None) -> list[Chart]:
    """Chart each column that has values. The lead metric comes first, or else a column whose values recur."""
    charted = [summary for summary in summaries[:_MOST_SHOWN_COLUMNS] if summary.present]
    if lead:
        fits = [summary.table == MAIN and summary.name == lead for summary in charted]
    else:
        fits = [summary.distinct <= summary.present / 2 for summary in charted]
    if any(fits):
        charted.insert(0, charted.pop(fits.index(True)))
    return list(map(_column_chart, charted))


def _column_chart(summary: Summary) -> Chart:
    name, title = f"{summary.table}.{summary.name}", label_of(summary.name, summary.column)
    rows = "records" if summary.table == MAIN else "items"
    covered = sum(count for _, count in summary.commonest)
    if covered == summary.present or (summary.is_string and covered >= _TELLING_SHARE * summary.present):
        bars = value_bars(summary.commonest, summary.column.dtype.is_numeric())
        is_cut = bars.height < summary.distinct
        note = f"The commonest of {counted(summary.distinct, 'value')}." if is_cut else ""
        return Chart(name, title, "bars", bars, note, value_title=rows)
    note = f"From a sample of {counted(len(summary.sample), 'value')}." if summary.is_sampled else ""
    unit = {STRING: "length in characters", TIME: "UTC"}.get(summary.column.dtype, "")
    return share_chart(name, title, "histogram", histogram(summary.sample), note, of=rows, key_title=unit)


def records_for_reading(tables: Tables, limit: int | None) -> MarkedText:
    """List the first records, with a line for each value."""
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
