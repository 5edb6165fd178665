"""Applies `--select` and `--completion-choices`, and copies a log with its selected tokens marked."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from jsonl_analytics.core.part import Part
from jsonl_analytics.core.tables import Tables
from jsonl_analytics.errors import UsageError
from jsonl_analytics.formats.lmchallenge.definitions import CLUSTER
from jsonl_analytics.formats.lmchallenge.load import with_completions
from jsonl_analytics.formats.lmchallenge.tables import USUAL_CHOICES
from jsonl_analytics.frames import detached, eager
from jsonl_analytics.settings import strings_of
from jsonl_analytics.stats import sums

# \p{Emoji} would match digits too. A keycap is a digit and U+20E3.
_EMOJI = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u20e3]"
_NAMED = {
    "$nospace": r"~\s",
    "$alpha": r"\p{L}",
    "$alphaonly": r"~\P{L}",
    "$emoji": _EMOJI,
    "$alphaemoji": rf"\p{{L}}|{_EMOJI}",
}
_KEYS = {"$user": "user_id", "$message": "message", "$token": "token", "$character": "character"}
_MARK = r'("select"\s*:\s*)(?:true|false)'


class _Pattern(NamedTuple):
    column: str
    expression: str
    negated: bool = False

    def matching(self, distinct: pl.Series) -> pl.Series:
        import regex  # Polars has no lookarounds or backreferences.

        compiled = regex.compile(self.expression)
        test = compiled.search if self.column == "target" else compiled.fullmatch
        matches = [bool(test(str(value))) != self.negated for value in distinct]
        return distinct.filter(pl.Series(matches, dtype=pl.Boolean))


def select(tables: Tables, patterns: Sequence[str]) -> Tables:
    """Unselect the tokens that do not match every pattern. No row is removed."""
    # Matched here and not on the workers, as Ctrl-C can stop a slow pattern only in the main thread.
    wanted = [pattern.matching(_distinct(tables, pattern.column)) for pattern in map(_parse, patterns)]
    tables = tables.with_view("tokens", partial(_selected, wanted)).with_context("patterns", patterns)
    for run in tables.runs():
        has_selected = run.map_rows(lambda tokens: eager(tokens.select(pl.any("selected"))).item())
        if run.counts.accepted and not any(has_selected):
            raise UsageError(f"no token of {run.name} matches {' and '.join(map(repr, patterns))}")
    return tables


def check_patterns(patterns: str | Sequence[str]) -> None:
    for pattern in strings_of("select", patterns):
        _parse(pattern)


def _parse(written: str) -> _Pattern:
    import regex

    text = _NAMED.get(written, written)
    key, _, value = text.partition("=")
    if key in _KEYS and value:
        pattern = _Pattern(_KEYS[key], value)
    elif text.startswith("$"):
        known = ", ".join([*_NAMED, *(f"{key}=REGEX" for key in _KEYS)])
        raise UsageError(f"unknown pattern {written!r}; the named patterns are {known}")
    else:
        pattern = _Pattern("target", text.removeprefix("~"), text.startswith("~"))
    try:
        regex.compile(pattern.expression)
    except (regex.error, ValueError, RecursionError, OverflowError) as error:
        raise UsageError(f"the pattern {written!r} is not a valid regular expression: {error}") from None
    return pattern


def _distinct(tables: Tables, column: str) -> pl.Series:
    of_parts = tables.map_rows(lambda tokens: detached(eager(tokens.select(pl.col(column).unique()))))
    return sums.total(of_parts, [column])[column]


def _selected(wanted: list[pl.Series], part: Part) -> pl.LazyFrame:
    matches = (pl.col(values.name).is_in(values.implode(), nulls_equal=True) for values in wanted)
    return part["tokens"].with_columns(selected=pl.all_horizontal("selected", *matches))


def with_completion_choices(tables: Tables, choices: int) -> Tables:
    if choices < 1:
        raise UsageError(f"the number of completion choices must be at least 1, not {choices}")
    if choices == USUAL_CHOICES:
        return tables
    return tables.with_view("tokens", partial(_recompleted, choices))


def _recompleted(choices: int, part: Part) -> pl.LazyFrame:
    tokens = part["tokens"]
    targets = tokens.select("record", "target")
    offered = part["completions"].filter(pl.col("rank") <= choices).join(targets, on="record")
    hits = offered.filter(pl.col("completion") == pl.col("target").str.slice(pl.col("prefix_length")))
    return with_completions(eager(tokens), eager(hits), pl.col("completed").is_not_null()).lazy()


def marked_lines(run: Tables, keep: str) -> Iterator[pl.Series]:
    is_narrowed = "patterns" in run.context or run.unfiltered is not None
    batches = run.stream(partial(_lines, is_narrowed))
    if keep == "message":
        batches = _selected_messages(batches)
    for rows in batches:
        yield rows["text"].filter(rows["selected"]) if keep == "token" else rows["text"]


def _lines(is_narrowed: bool, part: Part) -> pl.DataFrame:
    rows = part.with_lines(*CLUSTER, "selected", "extra")
    if is_narrowed:
        rows = rows.with_columns(_marked(rows))
    return rows.drop("extra")


def _marked(rows: pl.DataFrame) -> pl.Series:
    """Set `select` in each line. The rest of the line stays as it was written."""
    text, selected = pl.col("text"), pl.col("selected").cast(pl.String)
    replaced = pl.when("selected").then(text).otherwise(text.str.replace_all(_MARK, "${1}false"))
    added = pl.concat_str(text.str.strip_suffix("}"), pl.lit(', "select": '), selected, pl.lit("}"))
    lines = rows.select(text=pl.when(text.str.contains(_MARK)).then(replaced).otherwise(added)).to_series()
    # Where an unknown key holds a `select` of its own, only a parser can tell the two apart.
    doubtful = rows["extra"].str.contains('select"', literal=True).arg_true()
    rewritten = [
        json.dumps(json.loads(line) | {"select": is_selected})
        for line, is_selected in rows[doubtful].select("text", "selected").rows()
    ]
    return lines.scatter(doubtful, pl.Series(rewritten, dtype=pl.String))


def _selected_messages(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Keep the messages that have a selected token. The last message of a batch may go on in the next."""
    stretch = pl.struct(CLUSTER).rle_id()
    unfinished: list[pl.DataFrame] = []
    for batch in batches:
        rows = pl.concat([*unfinished, batch])
        is_last = stretch == stretch.max()
        unfinished = [rows.filter(is_last)]
        yield rows.filter(~is_last & pl.col("selected").any().over(stretch))
    yield from (rows for rows in unfinished if rows["selected"].any())
