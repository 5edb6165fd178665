"""Finds numbers in JSON and text. A field of booleans and numbers gets a mean, and reports name the rest."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.core.declarations import FLOAT, INT, STRING, Column
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.formats.custom.layout import MAIN, place_columns
from jsonl_analytics.formats.custom.means import main_columns
from jsonl_analytics.formats.custom.name_hints import IDENTIFIER, label_of
from jsonl_analytics.validation.rows import decode_json
from jsonl_analytics.validation.rules import leaves
from jsonl_analytics.wording import first_few

_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
# A digit outside any string, or else one boolean or one number in quotes.
_JSON_WITH_A_NUMBER = rf'^(?:[^"]|"(?:[^"\\]|\\.)*")*?[0-9]|^(?:true|false|"{_NUMBER}")$'
_STRING_VALUE = r':"(?:[^"\\]|\\.)*"'
_BOOLEANS = ["false", "true"]
_EXACT_NUMBER = r"^-?[0-9]{1,15}(\.[0-9]+)?([eE][-+]?[0-9]+)?$"
_MOST_SHAPES = 500
_IS_JSON = (
    "has mixed types or no fixed shape; under a schema that gives it one type, validate names the others"
)
_IS_TEXT = "is text; in sql, average CAST(column AS DOUBLE)"
_IS_UNLISTED = "is in extra; list it in the schema, with a type that holds it"


def fields_without_a_mean(tables: Tables, has_text: bool = True) -> dict[str, str]:
    """Give the path of each field that holds numbers and has no mean, with the cause. Skip identifiers."""
    in_extra = _numbers_in_extra(tables)
    if in_extra and not has_text:  # Such a key may be data, such as a name.
        in_extra = ["some key"]
    causes = dict.fromkeys(in_extra, _IS_UNLISTED)
    for name, table in tables.format.tables.items():
        if not table.is_optional and tables.has_table(name):
            causes |= _causes_in_table(tables, name)
    return {path: cause for path, cause in causes.items() if not IDENTIFIER.search(path)}


def _numbers_in_extra(tables: Tables) -> list[str]:
    extra = pl.col("extra")
    with_numbers = extra.filter(extra.str.contains(_JSON_WITH_A_NUMBER))
    shape = with_numbers.str.replace_all(_STRING_VALUE, ':""').str.replace_all(f"([:,\\[]){_NUMBER}", "${1}0")
    examples = with_numbers.filter(shape.is_first_distinct()).head(_MOST_SHAPES)
    texts = tables.gather(partial(_selected, [examples])).to_series()
    values = (leaf for text in texts for leaf in leaves(decode_json(text)))
    return list(dict.fromkeys(path for path, value in values if type(value) in (int, float)))


def _selected(columns: list[pl.Expr], part: Part) -> pl.LazyFrame:
    return part[part.format.main].select(columns)


def _causes_in_table(tables: Tables, table: str) -> dict[str, str]:
    columns = {
        name: column
        for name, column in tables.format.tables[table].columns.items()
        if name not in (*place_columns(table), "extra") and name not in tables.format.added_columns
    }
    tests = {
        name: test
        for name, column in columns.items()
        if (test := _evidence_of_numbers(table, name, column)) is not None
    }
    if not tests:
        return {}
    evidence = tables.gather(lambda part: part[table].select(**tests)).sum().row(0, named=True)
    causes = {}
    for name in (name for name in tests if evidence[name] > 0):
        path = label_of(name, columns[name]).removesuffix("[]")
        if table == MAIN:
            causes[path] = _IS_JSON if columns[name].is_json else _IS_TEXT
        else:
            causes[path] = f"is in a list; in sql, average it in the table {table}"
    return causes


def _evidence_of_numbers(table: str, name: str, column: Column) -> pl.Expr | None:
    """Give a count that adds up to more than 0 if the column holds numbers and has no mean."""
    values = pl.col(name)
    if column.is_json:
        return values.str.contains(_JSON_WITH_A_NUMBER).sum().cast(pl.Int64)
    if column.dtype == pl.String:  # Most of its strings must be numbers.
        return 2 * values.str.contains(f"^{_NUMBER} ?%?$").sum().cast(pl.Int64) - values.count()
    if table != MAIN and (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return values.count().cast(pl.Int64)
    return None


def caveats_on(causes: Mapping[str, str]) -> Iterator[str]:
    paths_by_cause: dict[str, list[str]] = {}
    for path, cause in causes.items():
        paths_by_cause.setdefault(cause, []).append(path)
    for cause, paths in paths_by_cause.items():
        subject = "it" if len(paths) == 1 else "each"
        yield f"No mean for {first_few(paths, 10)}: {subject} holds numbers, but {cause}."


def with_mixed_fields_as_numbers(tables: Tables) -> Tables:
    """Turn each column of JSON text that holds only booleans and numbers into numbers, with true as 1."""
    columns = main_columns(tables)
    # A frame does not say which of its strings are JSON.
    texts = [
        name
        for name, column in columns.items()
        if (column.is_json and name != "extra") or (tables.is_from_frame and column.dtype == STRING)
    ]
    if not texts:
        return tables
    counts = {}
    for name in texts:
        counts[f"booleans:{name}"] = pl.col(name).is_in(_BOOLEANS).sum()
        counts[f"numbers:{name}"] = pl.col(name).str.contains(_EXACT_NUMBER).sum()
        counts[name] = pl.col(name).count()
    total = tables.gather(lambda part: part[MAIN].select(**counts).cast(INT)).sum().row(0, named=True)
    mixed = [
        name
        for name in texts
        if 0 < total[name] == total[f"booleans:{name}"] + total[f"numbers:{name}"]
        and (columns[name].is_json or (total[f"booleans:{name}"] and total[f"numbers:{name}"]))
    ]
    as_numbers = pl.col(mixed).replace(_BOOLEANS, ["0", "1"]).cast(FLOAT)
    format = tables.format.with_retyped(
        {name: columns[name]._replace(dtype=FLOAT, is_json=False) for name in mixed}
    )
    return replace(tables.with_view(MAIN, lambda part: part[MAIN].with_columns(as_numbers)), format=format)
