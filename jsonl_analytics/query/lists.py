"""Groups and filters by a key that has several values for a record, such as its tags."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import polars as pl

from jsonl_analytics.core.declarations import added_column
from jsonl_analytics.core.format import ListKey
from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.query import sql_text
from jsonl_analytics.query.fields import UnknownKeyError, field
from jsonl_analytics.query.grouping import By, listed

_LITERAL = r"(?:'(?:[^']|'')*+'|-?[\d.]+(?:e[-+]?\d+)?|TRUE|FALSE)"
_COMPARISON = re.compile(
    rf"""\s*(?: (?P<is_not>!=|<>|NOT\s+(?=IN|I?LIKE))? (?P<test>
        (?:[<>]=?|==?|I?LIKE\b)? \s* {_LITERAL} | IN \s* \( \s* {_LITERAL} (?:\s*,\s*{_LITERAL})* \s* \) )
    | IS \s+ (?P<has_any>NOT\s+)? NULL ) (?=\s*(?:$|\)|AND\b|OR\b))""",
    re.VERBOSE | re.IGNORECASE,
)
_BEFORE_A_COMPARISON = ("", "(", "and", "or", "not")

TestOfValues = Callable[[str, pl.LazyFrame], Callable[[pl.LazyFrame], pl.Series]]
"""It turns a condition in SQL into a test of rows, given a frame with their columns."""


def _list_key(name: str, tables: Tables) -> ListKey | None:
    if name not in tables.format.list_keys:
        return None
    with suppress(UnknownKeyError):
        field(name, tables, "")
        return None
    return tables.format.list_keys[name]


def _list_keys_in(by: By, tables: Tables) -> dict[str, ListKey]:
    names = (name for name in listed(by) if isinstance(name, str))
    return {name: key for name in names if (key := _list_key(name, tables))}


def _values(key: ListKey, part: Part) -> pl.LazyFrame:
    return part[key.table].select("record", value=key.value).drop_nulls()


def with_a_row_for_each_value(tables: Tables, by: By) -> Tables:
    """Repeat each record for each distinct value of the lists among the keys. An empty list gives a null."""
    keys = _list_keys_in(by, tables)
    if len({key.table for key in keys.values()}) < len(keys):
        # Crossing them would give groups that no item of the list has.
        raise UsageError(f"{' and '.join(keys)} have a list in common; group by one, or use the sql command")
    for name, key in keys.items():
        (dtype,) = tables.format.tables[key.table].frame([]).select(key.value).dtypes
        tables = tables.with_view(tables.format.main, partial(_repeated, name, key))
        # The views so far must not see the new column, so only `Tables` has the wider format.
        tables = replace(tables, format=tables.format.with_columns({name: added_column(dtype, "")}))
    return tables


def _repeated(name: str, key: ListKey, part: Part) -> pl.LazyFrame:
    values = _values(key, part).unique(maintain_order=True).rename({"value": name})
    return part[part.format.main].join(values, on="record", how="left", maintain_order="left_right")


def caveats_on_lists(tables: Tables, by: By, noun: str) -> Iterator[str]:
    for name in _list_keys_in(by, tables):
        yield f"A {noun} counts in the group of each {name} value that it has, so the groups overlap."


def with_list_tests(condition: str, tables: Tables, test_of: TestOfValues) -> tuple[str, dict[str, pl.Expr]]:
    """Put a name in place of each comparison with a list, and give the test that each name stands for.

    `tag = 'a'` holds if any of the values is 'a', and `tag != 'a'` if none is.
    """
    tests: dict[str, pl.Expr] = {}
    pieces, done = [], 0
    tokens = list(sql_text.tokens(condition))
    for before, token in zip(["", *(token[0].lower() for token in tokens)], tokens, strict=False):
        name = token["bare"] or (token["quoted"] or "")[1:-1]
        if token.start() < done or not (key := _list_key(name, tables)):
            continue
        comparison = _COMPARISON.match(condition, token.end())
        if comparison is None or before not in _BEFORE_A_COMPARISON:
            raise UsageError(
                f"--where {condition}: {name} is a list, so compare it with values, as in {name} = 'a', "
                f"{name} > 1 or {name} NOT IN ('a', 'b')"
            )
        label = f":list {len(tests)}"
        tests[label] = _test_of_records(comparison, key, tables, test_of)
        pieces += [condition[done : token.start()], f'"{label}"']
        done = comparison.end()
    return "".join([*pieces, condition[done:]]), tests


def _test_of_records(
    comparison: re.Match[str], key: ListKey, tables: Tables, test_of: TestOfValues
) -> pl.Expr:
    sql, is_negated = "IS NOT NULL", not comparison["has_any"]
    if comparison["test"]:
        is_negated = bool(comparison["is_not"])
        sql = f"= {comparison['test']}" if comparison["is_not"] in ("!=", "<>") else comparison["test"]
    no_rows = tables.format.tables[key.table].frame([]).lazy().select("record", value=key.value)
    test = test_of(f"value {sql}", no_rows)

    def records_with_a_match(part: Part) -> pl.LazyFrame:
        values = _values(key, part)
        return values.filter(test(values)).select("record").unique()

    records = tables.gather(records_with_a_match)
    has_one = pl.col("record").is_in(records["record"].implode())
    return ~has_one if is_negated else has_one
