"""The little that we need to know of SQL text, and of Polars' complaints about it."""

import re
from collections.abc import Collection
from itertools import accumulate

import polars as pl

SQL_FAULTS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)

_HOW_TO_WRITE_A_TIME = "compare it with '2026-03-01' or '2026-03-01 12:00:00'"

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
_COMPARES = r"\s*(?:[<>]=?|<>|!=|=)\s*"
_BARE_DATE = re.compile(r"\b(?:(?:19|20)\d\d[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?/(?:19|20)\d\d)\b")
_CHAINED = re.compile(r"(?<![-#>])[<>]=?\s*+-?[\w.]+\s*+[<>]")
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


def slip_in(sql: str, time_columns: Collection[str]) -> str | None:
    """A mistake that Polars would run without a word, to give a wrong answer."""
    code = _TOKEN.sub(_as_plain_word, sql)
    if date := _BARE_DATE.search(code):
        return f"without quotes {date[0]} is arithmetic; write a date as '2026-03-01'"
    if _CHAINED.search(code):
        return "comparisons cannot be chained; write x > 1 AND x < 9, or x BETWEEN 2 AND 8"
    for column in time_columns:
        name = rf"\b{re.escape(column)}\b"
        is_redefined = re.search(rf"(?i)\bAS\s+{name}", code)
        before_a_number = rf"{name}(?:{_COMPARES}|\s+(?:NOT\s+)?(?:BETWEEN\s+|IN\s*\(\s*))\d"
        after_a_number = rf"\b\d+{_COMPARES}{name}(?!\s*[(:])"
        if not is_redefined and re.search(f"(?i){before_a_number}|{after_a_number}", code):
            return f"{column} is a time, not a number; {_HOW_TO_WRITE_A_TIME}"
    return None


def _as_plain_word(token: re.Match[str]) -> str:
    if token["quoted"]:
        return re.sub(r"\W", "_", token["quoted"][1:-1])
    if token[0].startswith(("--", "/*")):
        return " "
    return "TEXT" if token[0].startswith("'") else token[0]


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
        return (
            "it compares text with a number; only a column of text takes a value in quotes, "
            "and CAST(column AS DOUBLE) makes numbers of one"
        )
    if "'date/datetime/time' to a string" in cause or "datetime(" in cause.lower() or "datetime[" in cause:
        return f"it takes a time for something else; {_HOW_TO_WRITE_A_TIME}, or use CAST(column AS DATE)"
    return cause[:300]
