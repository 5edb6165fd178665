"""Splits SQL text into tokens, answers simple questions about it, and reads Polars' complaints about it."""

import re
from collections.abc import Collection, Iterator
from itertools import accumulate

import polars as pl

SQL_FAULTS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)

HOW_TO_WRITE_A_TIME = "compare it with '2026-03-01' or '2026-03-01 12:00:00'"
_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]* | /\*.*?\*/)
    | (?P<text>'(?:[^']|'')*+' | E'(?:[^'\\]|''|\\.)*+' | \$\$.*?\$\$)
    | \.?\d (?:e[-+]\d|[\w.])*
    | (?:NOT\s+(?:IN|BETWEEN) | IS\s+(?:NOT\s+)?DISTINCT\s+FROM | WITHIN\s+GROUP)\b
    | (?P<quoted>"(?:[^"]|"")*+" | `[^`]*`)
    | (?P<bare>[^\W\d]\w*(?:\.\w+)*)
    | [-\#]>>? | <=> | [<>!=]= | <> | :: | // | \|\| | \S""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
# SQL has a use for these words too, but never without a bracket or a value after them.
_NAME_UNLESS_APPLIED = re.compile(
    r"(?i)(?:all|any|exists|interval|select|some|struct|trim|user|with)\b(?!\s*[('\d]|\s+time\b)"
)
_SUBQUERY_OR_WINDOW = re.compile(
    r"(?i)\(\s*select\s+(?!(?:is|in|not|between|like|and|or)\b)[\w*(]|\)\s*over\b"
)
_UNKNOWN_COLUMN = re.compile(
    r"""unable to find column "(.*?)"; valid columns|no column named '(.*?)' found"""
    r"|unsupported function '(user)'"
)
_BARE_DATE = re.compile(r"\b(?:(?:19|20)\d\d[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?/(?:19|20)\d\d)\b")
_UNKNOWN_TABLE = re.compile(r"relation '(.*?)' was not found")


def tokens(sql: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(sql) if not token["comment"])


def bare_words(sql: str) -> set[str]:
    """Give the unquoted words, in lower case."""
    return {token["bare"].lower() for token in _TOKEN.finditer(sql) if token["bare"]}


def names_in(sql: str) -> set[str]:
    """Give every word that could name a table or a column."""
    names = set()
    for token in _TOKEN.finditer(sql):
        if token["bare"]:
            names.add(token["bare"])
        elif token["quoted"]:
            names.add(token["quoted"][1:-1])
    return names


def texts_in(sql: str) -> set[str]:
    """Give the strings, without their quotes and without the `%` that LIKE has at either end."""
    strings = (token["text"] for token in _TOKEN.finditer(sql) if token["text"])
    return {text.removeprefix("E").strip("'$%").replace("''", "'") for text in strings} - {""}


def closes_an_unopened_bracket(sql: str) -> bool:
    steps = (1 if token[0] == "(" else -1 for token in tokens(sql) if token[0] in ("(", ")"))
    return any(depth < 0 for depth in accumulate(steps))


def looks_across_rows(condition: str) -> bool:
    return _SUBQUERY_OR_WINDOW.search(_plain_words(condition)) is not None


def unquoted_date_in(sql: str) -> str | None:
    date = _BARE_DATE.search(_plain_words(sql))
    return date[0] if date else None


def _plain_words(sql: str) -> str:
    """Mask quoted names, strings and comments, so that no pattern matches inside them."""

    def masked(token: re.Match[str]) -> str:
        if token["quoted"]:
            return re.sub(r"\W", "_", token["quoted"][1:-1])
        if token["comment"]:
            return " "
        return "TEXT" if token["text"] else token[0]

    return _TOKEN.sub(masked, sql)


def with_names_quoted(condition: str, known_names: Collection[str]) -> str:
    """Quote `meta.width`, which SQL would take for a table's column, and keywords such as `user`."""

    def quoted(token: re.Match[str]) -> str:
        name = token["bare"] or ""
        hides_a_function = name.startswith("current_") and name in known_names
        is_a_name = "." in name or hides_a_function or _NAME_UNLESS_APPLIED.match(condition, token.start())
        return f'"{name}"' if is_a_name else token[0]

    return _TOKEN.sub(quoted, condition)


def unknown_column(error: BaseException) -> str | None:
    match = _UNKNOWN_COLUMN.search(str(error))
    return match[match.lastindex or 0] if match else None


def unknown_table(error: BaseException) -> str | None:
    match = _UNKNOWN_TABLE.search(str(error))
    return match[1] if match else None


def cause_of(error: BaseException) -> str:
    """Reword an error of Polars in one line, without the query plan that Polars adds."""
    cause = " ".join(str(error).split("\n\n")[0].split()).removeprefix("sql parser error: ")
    if "cannot compare string with numeric" in cause:
        return (
            "it compares text with a number; only a column of text takes a value in quotes, "
            "and CAST(column AS DOUBLE) makes numbers of one"
        )
    if re.search(r"conversion from `(i128|decimal\[38,0\]|f64)` to `i64`|overflow in decimal", cause):
        return "a whole number is too large for 64 bits; write CAST(column AS DOUBLE) in place of the column"
    if "'date/datetime/time' to a string" in cause or "datetime(" in cause.lower() or "datetime[" in cause:
        return f"it takes a time for something else; {HOW_TO_WRITE_A_TIME}, or use CAST(column AS DATE)"
    return cause[:300]
