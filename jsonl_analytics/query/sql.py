"""Runs SQL over every table that an export would hold. Only those that a query names are built."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import polars as pl

from jsonl_analytics.core.capabilities import Exporting, option_tables, with_cost_columns
from jsonl_analytics.core.declarations import STRING, Column, Table
from jsonl_analytics.core.format import Format
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.exports import manifest
from jsonl_analytics.exports.manifest import TYPE_NAMES
from jsonl_analytics.exports.shaping import as_declared, declared_tables, single_tables, summaries_of
from jsonl_analytics.query import sql_text
from jsonl_analytics.query.facts import Facts
from jsonl_analytics.query.join import widened
from jsonl_analytics.query.sql_casts import MisleadingSqlError, with_casts
from jsonl_analytics.query.where import check_condition
from jsonl_analytics.wording import suggestion


def plan(query: str, all_tables: Sequence[Tables]) -> pl.LazyFrame:
    """Plan a query. Call this function, and collect its result, inside `explained`."""
    query = _exact(query, [tables.format for tables in all_tables])
    entries = [entry for tables in all_tables for entry in manifest.joined_segments(tables, {}, None)]
    named = {
        name: [table.declared.frame([]).lazy()]
        for tables in all_tables
        for name, table in option_tables(tables.format).items()
    }
    named |= {name: [rows.lazy()] for name, (_, rows) in single_tables(all_tables, entries).items()}
    for tables in all_tables:
        for name in declared_tables(tables.format).keys() & sql_text.names_in(query):
            named.setdefault(name, []).append(scan_table(tables, name))
    return _planned(query, {name: pl.concat(frames) for name, frames in named.items()})


def _exact(query: str, formats: Sequence[Format]) -> str:
    """Give the query with the casts that make its answer exact."""
    empty = {name: table.frame([]).lazy() for name, table in _declared(formats).items()}
    try:
        return with_casts(query, lambda variant: _planned(variant, empty).collect())
    except MisleadingSqlError as error:
        raise UsageError(f"the query would mislead: {error}") from None


def _planned(query: str, frames: Mapping[str, pl.LazyFrame]) -> pl.LazyFrame:
    return pl.SQLContext(frames, eager=False).execute(query)


def scan_table(tables: Tables, name: str) -> pl.LazyFrame:
    if name in tables.format.public_tables:
        return tables.scan(name)
    table, summaries = Exporting.of(tables.format).export_tables[name], summaries_of(tables)
    if name in summaries:
        return as_declared(summaries[name]().lazy(), table)
    return tables.scan_query(partial(_export_rows, name), table.schema)


def _export_rows(name: str, part: Part) -> pl.LazyFrame:
    exporting = Exporting.of(part.format)
    return as_declared(exporting.export_rows(part)[name], exporting.export_tables[name])


def check_before_reading(
    formats: Sequence[Format], all_facts: Sequence[Facts], where: Sequence[str | pl.Expr], query: str | None
) -> None:
    """Refuse, before reading, a join, condition or query that fits no format that the input may have."""
    wider, refusals = [], []
    for format in formats:
        try:
            for facts in all_facts:
                format = widened(format, facts)
            for condition in (condition for condition in where if isinstance(condition, str)):
                check_condition(condition, format)
        except UsageError as error:
            refusals.append(error)
        wider.append(format)
    if refusals and len(refusals) == len(formats):
        raise refusals[0]
    if query is not None:
        # A run on no rows shows any wrong name and most wrong types.
        priced = [with_cost_columns(format) for format in wider]
        with explained(query, priced):
            _exact(query, priced)


def list_of_columns(formats: Iterable[Format]) -> pl.DataFrame:
    """List the tables and columns that a query can name."""
    rows = [
        (table_name, name, TYPE_NAMES[column.dtype], column.description)
        for table_name, table in _declared(formats).items()
        for name, column in table.columns.items()
    ]
    return pl.DataFrame(rows, dict.fromkeys(("table", "column", "type", "meaning"), STRING), orient="row")


def may_show(query: str, formats: Sequence[Format], column: str) -> bool:
    """Tell whether the result may depend on a column, which the query names or takes with `*`."""
    words = [token[0].strip('"').rpartition(".")[2].lower() for token in sql_text.tokens(query)]
    takes_all = any(
        word == "*" and before in ("select", "distinct", ",", "") for before, word in pairwise(words)
    )
    return column in _columns_in_reach(query, formats) and (takes_all or column in words)


def _declared(formats: Iterable[Format]) -> dict[str, Table]:
    declared: dict[str, Table] = {}
    for format in formats:
        declared |= declared_tables(format)
        declared |= {name: table.declared for name, table in option_tables(format).items()}
    return declared | {manifest.INPUTS_NAME: manifest.INPUTS}


def _columns_in_reach(query: str, formats: Sequence[Format]) -> dict[str, Column]:
    """Give the columns of the tables that the query names."""
    words = sql_text.names_in(query)
    tables = [table for name, table in _declared(formats).items() if name in words]
    return {name: column for table in tables for name, column in table.columns.items()}


@contextmanager
def explained(query: str, formats: Sequence[Format]) -> Iterator[None]:
    """Turn an error of Polars into one line, with the nearest right name."""
    try:
        yield
    except sql_text.SQL_FAULTS as error:
        raise UsageError(_explanation(error, query, formats)) from None


def _explanation(error: BaseException, query: str, formats: Sequence[Format]) -> str:
    declared = _declared(formats)
    if table := sql_text.unknown_table(error):
        return f"no table {table!r}; {suggestion(table, declared)}"
    columns = _columns_in_reach(query, formats)
    if hint := _hint_for_a_path(query, columns, formats):
        return hint
    wrong = sql_text.unknown_column(error)
    if wrong is None:
        return f"the query fails: {sql_text.cause_of(error)}"
    if wrong in columns:
        return (
            f"the column {wrong!r} is not there at that point of the query; check its table and any subquery"
        )
    if wrong in _columns_in_reach(query, [with_cost_columns(format) for format in formats]):
        return f"no column {wrong!r}; it comes with --prices"
    message = f"no column {wrong!r}; {suggestion(_column_behind(wrong, formats), columns)}"
    if f'"{wrong}"' in query:
        message += " (text goes in single quotes)"
    elif "extra" in columns:
        message += f" (a key in extra is written extra->>'{wrong}')"
    return message


def _hint_for_a_path(query: str, columns: Collection[str], formats: Sequence[Format]) -> str | None:
    """Explain a path such as `metadata.team`, which options take and SQL reads as a table and a column."""
    for path in sorted(name for name in sql_text.names_in(query) if "." in name):
        head, *keys = path.split(".")
        if (column := _column_behind(path, formats)) in columns:
            return f"no column {path!r}; did you mean {column!r}?"
        if head in columns and keys[0] not in columns:
            steps = "".join(f"->'{key}'" for key in keys[:-1])
            return f"no column {path!r}; a key inside JSON is written {head}{steps}->>'{keys[-1]}'"
    return None


def _column_behind(name: str, formats: Sequence[Format]) -> str:
    """Give the column that an alias stands for, since SQL knows no aliases."""
    for format in formats:
        if name in format.aliases:
            return format.aliases[name].meta.root_names()[0]
    return name
