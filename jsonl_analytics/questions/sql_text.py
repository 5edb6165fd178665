"""The little that we need to know of SQL text, and of Polars' complaints about it."""

import re
from itertools import accumulate

import polars as pl

SQL_FAULTS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)

_TOKEN = re.compile(
    r"""'(?:[^']|'')*+' | --[^\n]* | /\*.*?\*/ | \d[\w.]*
    | (?P<quoted>"(?:[^"]|"")*+" | `[^`]*`)
    | (?P<bare>[^\W\d]\w*(?:\.\w+)*)""",
    re.VERBOSE | re.DOTALL,
)
_UNKNOWN_COLUMN = re.compile(
    r"""unable to find column "(.*?)"; valid columns|no column named '(.*?)' found"""
    r"|unsupported function '(user)'"
)
_UNKNOWN_TABLE = re.compile(r"relation '(.*?)' was not found")


def bare_words(sql: str) -> set[str]:
    """In lower case."""
    return {token["bare"].lower() for token in _TOKEN.finditer(sql) if token["bare"]}


def names_in(sql: str) -> set[str]:
    """Every word that could name a table or a column."""
    names = set()
    for token in _TOKEN.finditer(sql):
        if token["bare"]:
            names.add(token["bare"])
        elif token["quoted"]:
            names.add(token["quoted"][1:-1])
    return names


def closes_an_unopened_bracket(sql: str) -> bool:
    steps = (1 if sign == "(" else -1 for sign in _TOKEN.sub("", sql) if sign in "()")
    return any(depth < 0 for depth in accumulate(steps))


def with_paths_quoted(condition: str) -> str:
    """SQL would take `meta.width` for a table's column, and `user` for a function."""

    def quoted(token: re.Match[str]) -> str:
        name = token["bare"] or ""
        return f'"{name}"' if "." in name or name.lower() == "user" else token[0]

    return _TOKEN.sub(quoted, condition)


def unknown_column(error: BaseException) -> str | None:
    match = _UNKNOWN_COLUMN.search(str(error))
    return match[match.lastindex or 0] if match else None


def unknown_table(error: BaseException) -> str | None:
    match = _UNKNOWN_TABLE.search(str(error))
    return match[1] if match else None


def cause_of(error: BaseException) -> str:
    """Without the query plan that Polars adds."""
    cause = " ".join(str(error).split("\n\n")[0].split()).removeprefix("sql parser error: ")
    if "cannot compare string with numeric" in cause:
        return "it compares text with a number; quote the value, or use CAST(column AS DOUBLE)"
    if "'date/datetime/time' to a string" in cause or "of dtype: Datetime(" in cause:
        return "it compares a time with something else; write '2026-03-01' or '2026-03-01 12:00:00'"
    return cause[:300]
